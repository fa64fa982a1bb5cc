"""Sites whose owners approve each run, on a real embedded Grid."""

from functools import partial
from pathlib import Path

import pytest
from flwr.clientapp import ClientApp

from flower_cl import PredictionSharing, PrivateSharing, RunError
from flower_cl.client.approval import Approvals, waiting_proposals
from flower_cl.client.approval_text import in_words
from flower_cl.client.handlers import Handler, register
from flower_cl.exchange.members import Membership, new_private_key, parse_private_key
from flower_cl.protocol.replies import Declined
from tests.helpers import POOL, TEST, Wire, listing_open, trio

STATE = Path("sites")
ABC = list("abc")
AT_ONCE = {"parties": ABC, "wait": 0}
QUICK = {"block": 2, "teacher": False, "smooth": False, "calibrate": False, "keep_own": False}
brief = partial(PredictionSharing, **AT_ONCE, **QUICK, rounds=2)
private = partial(PrivateSharing, **AT_ONCE, classes=list(range(10)))


def answered_proposals(home):
    return [x for x in Approvals(home).read() if x.answers]


class Owned(Wire):
    """``parties`` may be changed between messages. ``told`` has all that the owners were shown."""

    def __init__(self, parties, tamper=None, **options):
        super().__init__(parties, tamper, folder=STATE)
        self.parties = [listing_open(party) for party in parties]
        self.names = [party.name for party in parties]
        self.keys = {name: parse_private_key(new_private_key()) for name in self.names}
        self.told = []
        self.restart(**options)

    def restart(self, needs_approval=True):
        def party(context):
            found = self.parties[context.node_config["partition-id"]]
            if isinstance(found, Exception):
                raise found
            return found

        def membership(context):
            publics = {name: key.public_key() for name, key in self.keys.items()}
            return Membership(self.keys[party(context).name], publics)

        handler = Handler(
            party,
            STATE,
            audited=True,
            warm=True,
            membership=membership,
            needs_approval=needs_approval,
            tell_owner=self.told.append,
        )
        self.app = register(ClientApp(), handler)

    def propose(self, strategy):
        """Start a run that gives up at once, and see that nothing but that one code has left."""
        self.log.clear()
        with pytest.raises(RunError, match="waits for its owner"):
            self.start(strategy)
        assert {reply for _, _, reply in self.log} == {Declined(code="approval")}

    def answer(self, *names, approved=True):
        """Answer the one proposal that waits at each of these sites, or at all."""
        for name in names or self.names:
            (proposal,) = waiting_proposals(STATE / name)
            shown = in_words(proposal, STATE / name)
            Approvals(STATE / name).answer(proposal.code, approved=approved, shown=shown)

    def run_approved(self, strategy):
        self.propose(strategy)
        self.answer()
        self.log.clear()
        self.start(strategy)
        assert not [reply for _, _, reply in self.log if isinstance(reply, Declined)]


def sites(**shared):
    return Owned(trio(pool=POOL[:60], test=TEST, **shared))


def shown(name="a"):
    """What this site's owner saw for the latest answer, on one line."""
    answers = [answer for x in answered_proposals(STATE / name) for answer in x.answers]
    return " ".join(max(answers, key=lambda answer: answer.time).shown.split())
