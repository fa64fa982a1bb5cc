"""What a real site does with a message: it answers from its own files, and writes its report."""

import importlib.util
from collections.abc import Callable
from pathlib import Path

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode

from flower_cl.client.handlers import Handler, register
from flower_cl.party import Party
from flower_cl.protocol.records import is_declined
from flower_cl.protocol.replies import Refusal
from flower_cl.scenario.site import Site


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
    """

    def __init__(self, site: Site, log: Callable[[str], None] = lambda _: None) -> None:
        self._site = site
        self._log = log
        site.membership()  # so that a wrong key shows at the start
        self._run: int | None = None
        self._settings = self._read_settings()
        self._party: Party | None = site.party()  # so that a wrong file shows at the start
        self._app = self._new_app()

    def answer(self, message: Message) -> Message:
        """Return the reply. A message of another app gets an error, which reveals nothing."""
        run = message.metadata.run_id
        settings = self._read_settings()
        if run != self._run or settings != self._settings:
            self._run = run
            self._settings = settings
            self._party = None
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
        note = self._site.home() / "last_error.txt"
        try:
            return note.read_text(encoding="utf-8")
        except OSError:
            return None

    def _new_app(self) -> ClientApp:
        handler = Handler(
            self._find_party,
            self._site.state,
            audited=True,
            warm=True,
            membership=lambda _: Site.read(self._site.path).membership(),
            finished=self._write_report,
            needs_approval=self._site.file.approve,
            tell_owner=self._log,
        )
        return register(ClientApp(), handler)

    def _write_report(self, run_folder: Path) -> None:
        report = write_site_report_if_possible(run_folder)
        if report is None:
            self._log("A run has finished. For a report, install the report extra.")
        else:
            self._log(f"A run has finished. This site's report: {report}")

    def _find_party(self, context: Context) -> Party:
        if self._party is None:
            try:
                self._party = Site.read(self._site.path).party()
            except Exception as error:  # it runs the user's code
                raise Refusal("setup", str(error), party=self._site.file.name) from error
        return self._party

    def _read_settings(self) -> bytes | None:
        try:
            return self._site.path.read_bytes()
        except OSError:
            return None
