"""Which node each party is on. Node ids change, so parties are asked their names."""

import time
import warnings
from collections.abc import Collection, Sequence

from flwr.app import Message
from flwr.serverapp import Grid

from flower_cl.errors import PartiesUnfit, SetupError
from flower_cl.protocol.messages import Hello, Profile
from flower_cl.protocol.records import ACTION, Header, sender, size, to_records
from flower_cl.serverapp.run.replies import GONE, NO_PARTY, Unusable, read_reply

POLL_SECONDS = 0.5
NAMELESS = "A node"


class Nodes:
    def __init__(self, grid: Grid, names: Sequence[str], run: str, hello: Hello) -> None:
        self.grid, self.names, self._run, self._hello = grid, names, run, hello
        self.nodes: dict[str, int] = {}
        self.profiles: dict[str, Profile] = {}
        self.profile_bytes: dict[str, int] = {}
        self._turned_away: set[int] = set()
        self._met = False

    def meet(self, wait: float, deadline: float) -> list[str]:
        """Wait for every party, and return those that never came."""
        give_up, faults = time.monotonic() + wait, dict[int, tuple[str, str]]()
        while True:
            faults |= self.greet(lost=(), timeout=min(deadline, max(wait, 60)))
            missing = [name for name in self.names if name not in self.nodes]
            unfit = {name: why for name, why in faults.values() if name in missing}
            nameless = [why for name, why in faults.values() if not name]
            hopeless = len(nameless) >= len(missing) or any("num-supernodes" in x for x in nameless)
            if missing and nameless and hopeless:
                unfit[NAMELESS] = nameless[0]
            if unfit:
                raise PartiesUnfit(sentences(unfit), unfit)
            if not missing or time.monotonic() >= give_up:
                self._met = True
                return missing
            time.sleep(POLL_SECONDS)

    def greet(self, lost: Collection[str], timeout: float) -> dict[int, tuple[str, str]]:
        """Ask unknown nodes who they are. One may take the place of a party that is ``lost``.

        Returns the name, if any, and the fault of each node that is unfit.
        """
        strangers = set(self.grid.get_node_ids()) - set(self.nodes.values()) - self._turned_away
        if not strangers:
            return {}
        header, faults, lost = Header(run=self._run), {}, set(lost)
        messages = [
            Message(to_records(header, self._hello), node, f"query.{ACTION}", ttl=timeout + 60)
            for node in sorted(strangers)
        ]
        for reply in self.grid.send_and_receive(messages, timeout=timeout):
            if (node := reply.metadata.src_node_id) not in strangers:
                continue  # the SuperLink, speaking for a node that has gone
            name = "" if reply.has_error() else sender(reply.content)
            try:
                _, profile = read_reply(reply, self._hello)
            except Unusable as fault:
                if str(fault) != GONE:
                    self._turned_away.add(node)
                if str(fault) not in {GONE, NO_PARTY}:
                    faults[node] = name, str(fault)
                continue
            assert isinstance(profile, Profile)
            if self._admit(name, profile, replacing=name in lost):
                lost.discard(name)
                self.nodes[name], self.profiles[name] = node, profile
                self.profile_bytes[name] = size(reply.content)
            else:
                self._turned_away.add(node)
        return faults

    def _admit(self, name: str, profile: Profile, *, replacing: bool) -> bool:
        if name not in self.names:
            warnings.warn(f"Ignored a node that calls itself {name!r:.60}.", stacklevel=2)
            return False
        if name in self.nodes and not replacing:
            if not self._met:
                raise SetupError(f"Two nodes claim to be {name!r}. Each party needs its own name.")
            warnings.warn(f"Refused a second node that claims to be {name!r}.", stacklevel=2)
            return False
        if name in self.profiles and profile.fingerprint != self.profiles[name].fingerprint:
            warnings.warn(f"Refused {name!r}, which came back with another pool.", stacklevel=2)
            return False
        return True


def sentences(failures: dict[str, str], most: int = 10) -> str:
    """One line for each reason.

    >>> sentences({"b": GONE, "a": GONE})
    "'a' and 'b': each is not connected."
    """
    by_reason: dict[str, list[str]] = {}
    for name, reason in sorted(failures.items()):
        by_reason.setdefault(reason, []).append(name if name == NAMELESS else repr(name))
    lines = []
    for reason, (*others, last) in by_reason.items():
        last = last if len(others) <= most else f"{len(others) + 1 - most} more"
        subject = f"{', '.join(others[:most])} and {last}: each" if others else last
        lines.append(f"{subject} {reason}.")
    return "\n".join(lines)
