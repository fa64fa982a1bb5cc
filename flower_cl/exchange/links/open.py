"""Open exchange, in which requests reach the participant as they are. The others build on it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from flower_cl.client.base import Participant, assessment_archive
from flower_cl.client.matching import warn_if_unlike_pool
from flower_cl.core.seeds import derive_seed, repeatable
from flower_cl.exchange.keys import Membership
from flower_cl.metrics.peers import PartyLog
from flower_cl.privacy.gate import Gate
from flower_cl.protocol.messages import Body, Outcome, Ready, Request
from flower_cl.protocol.records import Header
from flower_cl.storage.files import Files
from flower_cl.storage.run_folder import dump_own_scores

P = TypeVar("P", bound=Participant[Any])


@dataclass(frozen=True)
class Occasion:
    """What comes with a request.

    Attributes
    ----------
    digest : the request's hash.
    rewound : whether the party has taken this turn before.
    membership : reads the party's own key and its copy of the members, if it has them.
    complain : writes to the party's own log.
    simulated : whether all the parties have one owner, who needs no proof of who they are.
    """

    header: Header
    digest: str
    rewound: bool
    gate: Gate
    membership: Callable[[], Membership | None]
    complain: Callable[[str], None]
    simulated: bool = False


class Link(Generic[P]):
    """With its participant, it is all of a party's state in one run.

    Every turn of a link that ``is_private`` is saved at once and kept, so that a run which starts
    again gets the same replies, and costs no more privacy. A party that weighs its peers'
    predictions itself keeps a ``log`` of them.
    """

    is_private = False

    def __init__(self, participant: P) -> None:
        self.participant = participant
        self.log = PartyLog()

    def begin(self, occasion: Occasion) -> Body:
        """Answer the terms."""
        with self.seeded(occasion.header):
            self.participant.begin()
            self.participant.check_metrics()
            self.participant.check_unlabeled_rows()
        warn_if_unlike_pool(self.participant.party.name, self.participant.unlike_pool)
        return self.accept(occasion)

    def accept(self, occasion: Occasion) -> Body:
        """Its answer to terms that it takes, or to a renewal of them."""
        return Ready()

    def answer(self, request: Request, occasion: Occasion) -> Body:
        """Take one turn of a round."""
        reply: Body = self.work(request, occasion)
        return reply

    def finish(self, header: Header) -> tuple[Outcome, dict[str, Files]]:
        """The final scores, and the archives that the party keeps, by name."""
        with self.seeded(header):
            outcome, archives = self.participant.finish()
            own, archives = self.participant.take_home(outcome, archives)
            archives |= assessment_archive(self.participant, own)
        if self.log:
            archives["listening"] = self.log.dump()
        return outcome, archives | self.own_scores(outcome, own)

    def own_scores(self, sent: Outcome, own: Outcome) -> dict[str, Files]:
        """An archive with the scores that no message carries, if there are any."""
        if own == sent:
            return {}
        disclosed = self.participant.party.disclosure.scores
        return {"scores": dump_own_scores(own.model_dump(), [], disclosed)}

    def work(self, request: Request, occasion: Occasion) -> Any:
        """The participant's own answer to an open request."""
        with self.seeded(occasion.header):
            return self.participant.answer(request)

    def seeded(self, header: Header) -> AbstractContextManager[None]:
        """Turns that are aside don't count, so that every exchange trains on the same draws."""
        party = self.participant.party
        seed = derive_seed(self.participant.terms.seed, party.name, header.turn - header.aside)
        return repeatable(seed, party.threads)

    def dump(self) -> Files:
        """Its part of a checkpoint, beside the participant's."""
        return self.log.dump() if self.log else {}

    def restore(self, files: Files) -> None:
        """Carry on from a dump."""
        self.log = PartyLog.restore(files)
