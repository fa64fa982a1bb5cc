"""A party's progress through one run, turn by turn."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from flower_cl.clientapp.participant import Participant, Refusal
from flower_cl.clientapp.stores import Store
from flower_cl.party import Party, identity
from flower_cl.protocol.messages import Body, Terms
from flower_cl.protocol.records import Header, dump_body, restore_body
from flower_cl.storage.files import from_json, nest, to_json, unnest
from flower_cl.storage.migrations import differences


@dataclass
class Turn:
    """The state after one request, with the reply, which a repeat of that request gets again."""

    number: int
    request: str
    reply: Body
    role: Participant[Any]


class Checkpoints:
    """Saved turns. All since the coordinator's own checkpoint are kept: it may go back to that."""

    def __init__(
        self, store: Store, party: Party, make_role: Callable[[Party, Terms], Participant[Any]]
    ) -> None:
        self._store, self._party, self._make_role = store, party, make_role

    def repeated(self, header: Header, request: str) -> Turn | None:
        if header.turn not in self._numbers():
            return None
        turn = self._read(header.turn)
        return turn if turn.request == request else None

    def before(self, header: Header) -> Turn:
        number = max((n for n in self._numbers() if n < header.turn), default=0)
        if number < max(header.after, 1):
            raise Refusal(
                "state-lost", f"Its state after turn {header.after} is not in its folder."
            )
        return self._read(number)

    def save(self, turn: Turn, settled: int) -> None:
        about = {"request": turn.request, "party": identity(self._party)}
        files = {
            "turn.json": to_json(about),
            **nest("terms", dump_body(turn.role.terms)),
            **nest("reply", dump_body(turn.reply)),
            **nest("role", turn.role.dump()),
        }
        self._store.write(f"turn-{turn.number}", files)
        for number in sorted(n for n in self._numbers() if n <= settled)[:-1]:
            self._store.remove(f"turn-{number}")

    def _numbers(self) -> list[int]:
        names = (name.partition("-") for name in self._store.names())
        return [int(number) for kind, _, number in names if kind == "turn"]

    def _read(self, number: int) -> Turn:
        files = self._store.read(f"turn-{number}")
        about = from_json(files["turn.json"])
        if changes := list(differences(about["party"], identity(self._party))):
            raise Refusal("changed", f"It has changed since the run began: {'; '.join(changes)}.")
        role = self._make_role(self._party, restore_body(unnest("terms", files)))
        role.restore(unnest("role", files))
        return Turn(number, about["request"], restore_body(unnest("reply", files)), role)
