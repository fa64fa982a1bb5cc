"""Finds which node each party is on. Node ids change, so the nodes are asked their names."""

import time
import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from logging import WARNING
from typing import NamedTuple, Self

from flwr.app import Message
from flwr.common.logger import log
from flwr.serverapp import Grid

from flower_cl.core.limits import MAX_MESSAGE_BYTES
from flower_cl.errors import PartiesFailed, PartiesUnfit, SetupError
from flower_cl.protocol.records import ACTION, Header, sender, size, to_records
from flower_cl.protocol.replies import Profile
from flower_cl.protocol.requests import Hello
from flower_cl.server.failures import (
    GONE,
    NAMELESS,
    Failure,
    Unusable,
    read_reply,
    send,
    sentences,
)
from flower_cl.server.status import RunStatus, ShowsStatus

POLL_SECONDS = 0.5
GREETING_SECONDS = 60
GRACE_SECONDS = 3.0
"""A run that has its quorum starts or ends once no further party has come for this long."""
APPROVAL_POLL_SECONDS = 2.0
SILENT_REST = 9
"""A node that left a greeting unanswered isn't greeted for so many times as long as that took."""


@dataclass(frozen=True)
class FaultTolerance:
    """How many parties must answer, and how long they have to do so or to come back.

    Attributes
    ----------
    approval_wait : how long a site's owner has to approve the run, if longer than ``wait``.
    all_will_come : whether the run starts only with every party, since all are being started.
    """

    quorum: int
    deadline: float
    wait: float
    approval_wait: float = 0.0
    all_will_come: bool = False
    reply_bytes: int = MAX_MESSAGE_BYTES

    @property
    def greeting(self) -> float:
        """How long a node has to say which party it is."""
        return min(self.deadline, max(self.wait, GREETING_SECONDS))

    def without_waiting(self) -> Self:
        """The same, for requests that can as well be tried again later."""
        return replace(self, wait=0.0)


class Unfit(NamedTuple):
    """A node that couldn't take part when last greeted. Its name is empty if it gave none."""

    name: str
    failure: Failure


class Nodes:
    """The parties that have been met, and those that were dismissed for the whole run.

    Attributes
    ----------
    ignored : the parties that count as not connected for now, even if they are.
    round, rounds : where the run stands, for its status.
    """

    def __init__(self, grid: Grid, names: Sequence[str], run: str, hello: Hello) -> None:
        self.grid = grid
        self.names = names
        self.run = run
        self.ids: dict[str, int] = {}
        self.profiles: dict[str, Profile] = {}
        self.profile_bytes = Counter[str]()
        self.dismissed: dict[str, Failure] = {}
        self.ignored: Collection[str] = ()
        self.hello = hello
        self.round: int | None = None
        self.rounds: int | None = None
        self._unfit: dict[int, Unfit] = {}
        self._turned_away: set[int] = set()
        self._ignored_at: dict[int, str] = {}
        self._second_of: dict[int, str] = {}
        self._rests_until: dict[int, float] = {}
        self._met = False
        self._shown: RunStatus | None = None

    @property
    def members(self) -> list[str]:
        """The parties that are here or may yet come, in sorted order."""
        return sorted(set(self.names) - self.dismissed.keys())

    @property
    def missing(self) -> dict[str, Failure]:
        """The parties that should be here and haven't been met, each with the reason."""
        reasons = {node.name: node.failure for node in self._unfit.values()}
        return {
            name: reasons.get(name, GONE)
            for name in self.names
            if name not in self.ids and name not in self.dismissed
        }

    def connected(self) -> set[str]:
        """The parties that have been met, and whose nodes are there now."""
        online = set(self.grid.get_node_ids())
        return {name for name, node in self.ids.items() if node in online} - set(self.ignored)

    def meet(self, tolerance: FaultTolerance) -> None:
        """Wait for the quorum, and then for as long as more parties keep coming.

        A party that is unfit is dismissed if the quorum allows it, and otherwise stops the run.
        """
        began = last_arrival = time.monotonic()
        told = ""
        self.show_status({})  # the first greeting may take a minute
        while True:
            before = len(self.ids)
            self.greet(lost=(), timeout=tolerance.greeting)
            self._dismiss_or_stop(spare=len(self.names) - tolerance.quorum)
            missing = self.missing
            self.show_status(missing)
            now = time.monotonic()
            if len(self.ids) > before:
                last_arrival = now
            if self._has_waited_enough(tolerance, now - began, now - last_arrival):
                break
            if now - began > GRACE_SECONDS and not tolerance.all_will_come:
                text = sentences(missing)
                if text != told:
                    log(WARNING, "The run is waiting. %s", text)
                told = text
            time.sleep(POLL_SECONDS)
        self._met = True
        if len(self.ids) < tolerance.quorum:
            count = (
                f"{len(self.ids)} of {len(self.names)} parties came, and {tolerance.quorum} must"
            )
            raise PartiesFailed(
                f"Gave up after {now - began:.0f} s: {count}, by the strategy's quorum.\n"
                f"{sentences(missing | self.dismissed)}",
                missing,
            )

    def greet(self, lost: Collection[str], timeout: float) -> None:
        """Ask unknown nodes who they are. One may take the place of a party that is ``lost``."""
        online = set(self.grid.get_node_ids())
        self._unfit = {node: unfit for node, unfit in self._unfit.items() if node in online}
        strangers = sorted(x for x in online - set(self.ids.values()) if self._is_due(x, lost))
        if not strangers:
            return
        header = Header(run=self.run)
        messages = [
            Message(to_records(header, self.hello), node, f"query.{ACTION}", ttl=timeout + 60)
            for node in strangers
        ]
        vacant = set(lost)
        began = time.monotonic()
        replies = dict(send(self.grid, messages, timeout))
        now = time.monotonic()
        if self._met:  # the rounds wait for each greeting
            silent = set(strangers) - replies.keys()
            self._rests_until |= dict.fromkeys(silent, now + SILENT_REST * (now - began))
        for node, reply in replies.items():
            name = "" if reply.has_error() else sender(reply.content)
            self._unfit.pop(node, None)
            if name in self.ignored:
                self._ignored_at[node] = name
                continue
            try:
                _, profile = read_reply(reply, self.hello)
            except Unusable as fault:
                if not fault.failure.may_pass:
                    self._turned_away.add(node)
                if fault.failure.cause not in {"gone", "no-party"}:
                    self._unfit[node] = Unfit(name, fault.failure)
                if fault.failure.cause == "approval":
                    self._rests_until[node] = now + APPROVAL_POLL_SECONDS
                continue
            assert isinstance(profile, Profile)
            if name in self.ids and name not in vacant:
                self._note_second(node, name)
                continue
            if not self._admits(name, profile):
                self._turned_away.add(node)
                continue
            vacant.discard(name)
            self.ids[name] = node
            self.profiles[name] = profile
            self.profile_bytes[name] += size(reply.content)

    def ask_anew(self, **changes: object) -> None:
        """Change the ``Hello``, and forget the parties' nodes so that each is greeted again."""
        self.hello = self.hello.model_copy(update=changes)
        self.forget(self.names)

    def forget(self, names: Collection[str]) -> None:
        """Have these parties greeted again, as if they had never been met."""
        for name in names:
            self.ids.pop(name, None)
            self.profiles.pop(name, None)

    def take_profiles(self, hello: Hello, profiles: Mapping[str, Profile]) -> None:
        """Replace the parties' profiles. A party that has none here is greeted again later."""
        self.hello = hello
        self.profiles = dict(profiles)
        self.ids = {name: self.ids[name] for name in profiles}

    def dismiss(self, failures: Mapping[str, Failure]) -> None:
        """Go on without these parties, to the end of the run."""
        self._turned_away |= {self.ids[name] for name in failures.keys() & self.ids.keys()}
        self.forget(failures)
        self.dismissed |= failures
        if failures:
            text = f"The run has its quorum, and goes on without these:\n{sentences(failures)}"
            warnings.warn(text, stacklevel=2)

    def show_status(self, missing: Mapping[str, Failure]) -> None:
        """Tell a Grid that shows it where the run stands, if that has changed."""
        if not isinstance(self.grid, ShowsStatus):
            return
        status = RunStatus(
            run=self.run,
            parties=list(self.names),
            round=self.round,
            rounds=self.rounds,
            missing={name: str(why) for name, why in sorted({**missing, **self.dismissed}.items())},
            awaiting_approval=sorted(x for x, why in missing.items() if why.cause == "approval"),
        )
        if status != self._shown:
            self._shown = status
            self.grid.show_status(status)

    def _is_due(self, node: int, lost: Collection[str]) -> bool:
        """Whether to greet this node now."""
        if node in self._turned_away or self._ignored_at.get(node) in self.ignored:
            return False
        name = self._second_of.get(node)
        if name in self.ids and name not in lost:
            return False
        return time.monotonic() >= self._rests_until.get(node, 0.0)

    def _note_second(self, node: int, name: str) -> None:
        """Set aside a second node of one party, until the first is lost, as after a restart."""
        if not self._met:
            raise SetupError(f"Two nodes claim to be {name!r}. Each party needs its own name.")
        warnings.warn(f"Refused a second node that claims to be {name!r}.", stacklevel=2)
        self._second_of[node] = name

    def _has_waited_enough(self, tolerance: FaultTolerance, waited: float, quiet: float) -> bool:
        """Whether to stop meeting, after ``waited`` seconds and ``quiet`` ones with no arrival."""
        expected = [why for name, why in self.missing.items() if name not in self.ignored]
        if not expected:
            return True
        if len(self.ids) >= tolerance.quorum:
            is_quiet = quiet >= GRACE_SECONDS and not tolerance.all_will_come
            return is_quiet or waited >= tolerance.wait
        approving = sum(why.cause == "approval" for why in expected)
        lacks_only_approval = len(self.ids) + approving >= tolerance.quorum
        return waited >= max(tolerance.wait, tolerance.approval_wait * lacks_only_approval)

    def _dismiss_or_stop(self, spare: int) -> None:
        missing = self.missing
        failures = {x: why for x, why in missing.items() if why.cause not in {"gone", "approval"}}
        nameless = [node.failure for node in self._unfit.values() if node.name not in self.names]
        too_few = any(failure.cause == "too-few-nodes" for failure in nameless)
        # A node that gave no name is to blame only once no other can be the missing party's.
        unexplained = sum(why.cause == "gone" for why in missing.values())
        hopeless = unexplained > 0 and (too_few or len(nameless) >= unexplained)

        lacking = len(failures) + len(self.dismissed) + unexplained * hopeless
        if not (failures or hopeless):
            return
        if lacking <= spare and not too_few:
            self.dismiss({name: why for name, why in failures.items() if not why.may_pass})
            return
        if hopeless:
            failures[NAMELESS] = nameless[0]
        failures |= self.dismissed
        raise PartiesUnfit(sentences(failures), failures)

    def _admits(self, name: str, profile: Profile) -> bool:
        if name in self.dismissed:
            return False
        if name not in self.names:
            warnings.warn(f"Ignored a node that calls itself {name!r:.60}.", stacklevel=2)
            return False
        # A party that has lost the key for its ids gives no fingerprint, and says why later.
        before = self.profiles.get(name, profile).fingerprint
        if before and profile.fingerprint and profile.fingerprint != before:
            warnings.warn(f"Refused {name!r}, which came back with another pool.", stacklevel=2)
            return False
        return True
