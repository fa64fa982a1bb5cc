"""Finds which node each party is on. Node ids change, so the nodes are asked their names."""

import time
import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from flwr.app import Message
from flwr.serverapp import Grid

from flower_cl.errors import PartiesUnfit, SetupError
from flower_cl.protocol.records import ACTION, Header, sender, size, to_records
from flower_cl.protocol.replies import Profile
from flower_cl.protocol.requests import Hello
from flower_cl.server.failures import NAMELESS, Failure, Unusable, read_reply, send, sentences

POLL_SECONDS = 0.5
GREETING_SECONDS = 60


class Unfit(NamedTuple):
    """A node that can't take part. Its name is empty if it gave none."""

    name: str
    failure: Failure


class Nodes:
    """The parties that have been met, and those that were dismissed for the whole run."""

    def __init__(self, grid: Grid, names: Sequence[str], run: str, hello: Hello) -> None:
        self.grid = grid
        self.names = names
        self.run = run
        self.ids: dict[str, int] = {}
        self.profiles: dict[str, Profile] = {}
        self.profile_bytes = Counter[str]()
        self.dismissed: dict[str, Failure] = {}
        self.hello = hello
        self._turned_away: set[int] = set()
        self._met = False

    @property
    def missing(self) -> list[str]:
        """The parties that should be here, and aren't."""
        return [name for name in self.names if name not in self.ids and name not in self.dismissed]

    def meet(self, wait: float, deadline: float, spare: int = 0) -> None:
        """Wait for every party. Up to ``spare`` that are unfit are dismissed; more stop the run."""
        give_up = time.monotonic() + wait
        timeout = min(deadline, max(wait, GREETING_SECONDS))
        unfit: dict[int, Unfit] = {}
        while True:
            unfit |= self.greet(lost=(), timeout=timeout)
            self._dismiss_or_stop(unfit.values(), spare)
            if not self.missing or time.monotonic() >= give_up:
                break
            time.sleep(POLL_SECONDS)
        self._met = True

    def greet(self, lost: Collection[str], timeout: float) -> dict[int, Unfit]:
        """Ask unknown nodes who they are. One may take the place of a party that is ``lost``."""
        strangers = set(self.grid.get_node_ids()) - set(self.ids.values()) - self._turned_away
        if not strangers:
            return {}
        header = Header(run=self.run)
        messages = [
            Message(to_records(header, self.hello), node, f"query.{ACTION}", ttl=timeout + 60)
            for node in sorted(strangers)
        ]
        unfit = {}
        vacant = set(lost)
        for node, reply in send(self.grid, messages, timeout):
            name = "" if reply.has_error() else sender(reply.content)
            try:
                _, profile = read_reply(reply, self.hello)
            except Unusable as fault:
                if fault.failure.cause != "gone":
                    self._turned_away.add(node)
                if fault.failure.cause not in {"gone", "no-party"}:
                    unfit[node] = Unfit(name, fault.failure)
                continue
            assert isinstance(profile, Profile)
            if not self._admits(name, profile, replacing=name in vacant):
                self._turned_away.add(node)
                continue
            vacant.discard(name)
            self.ids[name] = node
            self.profiles[name] = profile
            self.profile_bytes[name] += size(reply.content)
        return unfit

    def ask_anew(self, **changes: object) -> None:
        """Change the ``Hello``, and forget the parties' nodes so that each is greeted again."""
        self.hello = self.hello.model_copy(update=changes)
        self.ids = {}
        self.profiles = {}

    def take_profiles(self, hello: Hello, profiles: Mapping[str, Profile]) -> None:
        """Replace the parties' profiles. A party that has none here is greeted again later."""
        self.hello = hello
        self.profiles = dict(profiles)
        self.ids = {name: self.ids[name] for name in profiles}

    def dismiss(self, failures: Mapping[str, Failure]) -> None:
        """Go on without these parties, to the end of the run."""
        for name in failures.keys() & self.ids.keys():
            self._turned_away.add(self.ids.pop(name))
            del self.profiles[name]
        self.dismissed |= failures
        if failures:
            text = f"The run has its quorum, and goes on without these:\n{sentences(failures)}"
            warnings.warn(text, stacklevel=2)

    def _dismiss_or_stop(self, unfit: Collection[Unfit], spare: int) -> None:
        missing = self.missing
        failures = {node.name: node.failure for node in unfit if node.name in missing}
        nameless = [node.failure for node in unfit if node.name not in self.names]
        too_few = any(failure.cause == "too-few-nodes" for failure in nameless)
        # A node that gave no name is to blame only once no other can be the missing party's.
        unexplained = [name for name in missing if name not in failures]
        hopeless = bool(unexplained) and (too_few or len(nameless) >= len(unexplained))

        doomed = dict(failures)
        if hopeless:
            doomed |= dict.fromkeys(unexplained, nameless[0])
        if not doomed:
            return
        if len(doomed) + len(self.dismissed) <= spare and not too_few:
            self.dismiss(doomed)
            return
        if hopeless:
            failures[NAMELESS] = nameless[0]
        failures |= self.dismissed
        raise PartiesUnfit(sentences(failures), failures)

    def _admits(self, name: str, profile: Profile, *, replacing: bool) -> bool:
        if name in self.dismissed:
            return False
        if name not in self.names:
            warnings.warn(f"Ignored a node that calls itself {name!r:.60}.", stacklevel=2)
            return False
        if name in self.ids and not replacing:
            if not self._met:
                raise SetupError(f"Two nodes claim to be {name!r}. Each party needs its own name.")
            warnings.warn(f"Refused a second node that claims to be {name!r}.", stacklevel=2)
            return False
        # A party that has lost the key for its ids gives no fingerprint, and says why later.
        before = self.profiles.get(name, profile).fingerprint
        if before and profile.fingerprint and profile.fingerprint != before:
            warnings.warn(f"Refused {name!r}, which came back with another pool.", stacklevel=2)
            return False
        return True
