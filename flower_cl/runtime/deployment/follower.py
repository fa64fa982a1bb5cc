"""A joined site's side of the hub's news: changes of members, and how its runs have ended."""

from collections.abc import Callable
from contextlib import suppress

from flower_cl.errors import SetupError
from flower_cl.runtime.deployment import news
from flower_cl.runtime.deployment.fleet import Dropped, Fleet
from flower_cl.runtime.deployment.site_status import Recorder, keep_hub_members
from flower_cl.runtime.responder import Responder
from flower_cl.scenario.consortium import Consortium
from flower_cl.scenario.members import MemberChange


class Follower:
    """Asks the hub whenever the answer may have changed. It never changes the site's members."""

    def __init__(
        self, own: Consortium, responder: Responder, recorder: Recorder, log: Callable[[str], None]
    ) -> None:
        self._own = own
        self._fingerprint = own.fingerprint()
        self._responder = responder
        self._recorder = recorder
        self._log = log
        self._fleet: Fleet | None = None
        self._answered: object = None
        self._announced: str | None = None

    def catch_up(self, fleet: Fleet) -> None:
        """Take any news. Call it on joining, and between requests."""
        self._read_own_file()
        tag = fleet.news_tag
        runs = self._recorder.open_runs()
        has_just_joined, self._fleet = fleet is not self._fleet, fleet
        is_current = self._answered == (tag, self._fingerprint, runs) and not has_just_joined
        if tag is None or is_current:
            return
        query = news.Query(members=news.list_hash(self._own.lines), runs=list(runs))
        try:
            told = fleet.ask_news(query)
        except Dropped:
            self._log("Ignored the hub's news of members and runs, as unreadable or too large.")
        else:
            self._take_members(told.members)
            for run, before in runs.items():
                if run in told.runs:
                    self._take_state(run, before, told.runs[run])
                elif before == "running" and has_just_joined:  # the hub has forgotten it
                    self._recorder.note_state(run, "unknown")
        self._answered = tag, self._fingerprint, self._recorder.open_runs()

    def _read_own_file(self) -> None:
        with suppress(SetupError, OSError):  # the next request is declined, with the reason
            own = self._responder.site.consortium()
            if own is None or own is self._own:
                return
            before, self._fingerprint, self._own = self._fingerprint, own.fingerprint(), own
            if self._fingerprint != before:
                self._log(f"The consortium's fingerprint is now {self._fingerprint}")

    def _take_members(self, lines: dict[str, str] | None) -> None:
        site = self._responder.site
        try:
            proposed = None if lines is None else self._own.with_members(lines)
            keep_hub_members(self._responder.home, self._own, proposed)
            fingerprint = None if proposed is None else proposed.fingerprint()
        except (SetupError, OSError) as error:
            self._log(f"Ignored the hub's member list: {error!s:.300}")
            return
        if proposed is not None and fingerprint not in {self._announced, self._fingerprint}:
            change = MemberChange.between(self._own.lines, proposed.lines)
            self._log(
                f"The hub's member list {change}. With it, the fingerprint would be {fingerprint}\n"
                f"This site keeps its own list until you accept: flower-cl members {site.path}"
            )
        self._announced = fingerprint

    def _take_state(self, run: str, before: str, state: news.RunState) -> None:
        if state not in {before, "running"}:
            self._responder.end_run(run, state)
        self._recorder.note_state(run, state)
