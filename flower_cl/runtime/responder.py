"""What a real site does with a message: it answers from its own files, and writes its report."""

import importlib.util
from collections.abc import Callable
from pathlib import Path

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode

from flower_cl.client.approval import Approvals
from flower_cl.client.dispatcher import finish_from_checkpoint
from flower_cl.client.handlers import Handler, register
from flower_cl.client.logs import log_error
from flower_cl.errors import SetupError
from flower_cl.party import Party
from flower_cl.privacy.budget import Budget
from flower_cl.protocol.records import is_declined
from flower_cl.protocol.replies import Refusal
from flower_cl.scenario.site import Site
from flower_cl.storage.stores import FolderStore


def write_site_report_if_possible(run_folder: Path) -> Path | None:
    """Write a site's own report of a run, if the report extra is installed, and return its path.

    Of that extra it imports only Jinja, which is small.
    """
    if importlib.util.find_spec("jinja2") is None:
        return None
    from flower_cl.evaluation.report.own_page import write_own_report

    return write_own_report(run_folder)


class Responder:
    """Answers messages for the site that a site file describes.

    Its files are read once for each run, and again if the site file changes. So a new batch, or
    a stricter disclosure, needs no restart.

    Attributes
    ----------
    site : as its file last was, when that could be read.
    home : the site's folder.
    last_finished : the latest run whose last request it has answered.
    """

    def __init__(self, site: Site, log: Callable[[str], None] = lambda _: None) -> None:
        self.site = site
        self.home = site.home()
        self._log = log
        self._run: int | None = None
        self._settings = self._read_settings()
        self.last_finished: str | None = None
        self._unreadable: Exception | None = None
        self._party: Party | None = site.party()  # so that a wrong file shows at the start
        self._app = self._new_app()

    def answer(self, message: Message) -> Message:
        """Return the reply. A message of another app gets an error, which reveals nothing."""
        run = message.metadata.run_id
        settings = self._read_settings()
        if run != self._run or settings != self._settings:
            self._run = run
            self._settings = settings
            self._read_site()
            self._app = self._new_app()
        context = Context(run, message.metadata.dst_node_id, {}, RecordDict(), {})
        try:
            return self._app(message, context)
        except ValueError:
            refusal = Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, "This site runs only flower-cl.")
            return Message(refusal, reply_to=message)

    def why_declined(self, reply: Message) -> str | None:
        """Return the site's logged reason for declining. The coordinator gets only a code."""
        if reply.has_error() or not is_declined(reply.content):
            return None
        note = self.home / "last_error.txt"
        try:
            return note.read_text(encoding="utf-8")
        except OSError:
            return None

    def end_run(self, run: str, state: str) -> None:
        """Act on the hub's word that a run has "finished", "stopped" or "failed".

        If it finished without the site, the site finishes from its own checkpoint. Nothing is sent.
        """
        folder = self.home / f"run-{run}"
        words = f"Run {run} has {state}."
        if state == "finished" and not (folder / "model.zip").exists():
            words += f" {self._finish_alone(run, folder)}"
        self._log(f"{words} {self._report(folder)}" if folder.exists() else words)

    def _finish_alone(self, run: str, folder: Path) -> str:
        """Free what the run had reserved and, unless its owner refused it, save its model."""
        try:
            if folder.exists():
                party = Site.read(self.site.path).party()
                Budget(FolderStore(self.home), party.disclosure).free(run)
                answers = {x.state for x in Approvals(self.home).read() if x.run == run}
                if "approved" in answers or "refused" not in answers:
                    finish_from_checkpoint(party, folder)
        except (Exception, SystemExit) as error:  # it runs the user's code
            log_error(self.home, error)
            return (
                f"This site missed its end, and can't finish by itself: {error} "
                f"Once that is put right, run: flower-cl report {self.site.path}"
            )
        if (folder / "model.zip").exists():
            return "This site missed its end, and has finished from its own checkpoint."
        return "This site has no model from it."

    def _read_site(self) -> None:
        self._party = None
        self._unreadable = None
        try:
            self.site = Site.read(self.site.path)
        except (SetupError, OSError) as error:
            self._unreadable = error

    def _new_app(self) -> ClientApp:
        handler = Handler(
            self._find_party,
            self.home.parent,
            audited=True,
            warm=True,
            membership=lambda _: self.site.membership(),
            finished=self._note_finish,
            needs_approval=self.site.file.approve,
            tell_owner=self._log,
        )
        return register(ClientApp(), handler)

    def _note_finish(self, folder: Path) -> None:
        self.last_finished = folder.name.removeprefix("run-")
        self._log(f"Run {self.last_finished} has finished. {self._report(folder)}")

    def _report(self, folder: Path) -> str:
        """Write the site's report of a run, and say where it is."""
        try:
            report = write_site_report_if_possible(folder)
        except Exception as error:  # the site goes on without it
            log_error(self.home, error)
            return f"Its report can't be written: {error}"
        if report is None:
            return "For a report, install the report extra."
        return f"This site's report: {report}"

    def _find_party(self, context: Context) -> Party:
        if self._party is None:
            try:
                if self._unreadable is not None:
                    raise self._unreadable
                self._party = Site.read(self.site.path).party()
            except Exception as error:  # it runs the user's code
                raise Refusal("setup", str(error), party=self.site.file.name) from error
        return self._party

    def _read_settings(self) -> bytes | None:
        try:
            return self.site.path.read_bytes()
        except OSError:
            return None
