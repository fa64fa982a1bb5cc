"""The kind of participant that a party's model and rows make it."""

from flower_cl.clientapp.brought.finding import brought_model
from flower_cl.clientapp.predictions.bringing import BringingParticipant
from flower_cl.clientapp.predictions.earlier import Earlier
from flower_cl.clientapp.predictions.participant import PredictionParticipant
from flower_cl.clientapp.predictions.unlabeled import UnlabeledParticipant
from flower_cl.learners.base import Task
from flower_cl.learners.model import Model
from flower_cl.party import Party, holdings_of
from flower_cl.protocol.messages import PredictionTerms
from flower_cl.storage.files import Files


def participant_for(party: Party, terms: PredictionTerms, start: Files) -> PredictionParticipant:
    """One that brings a trained model, one that has no labels, or one that trains alone first."""
    earlier = Earlier.find(party, start)
    brought = brought_model(party, Task(tuple(terms.classes), seed=0))
    if brought is not None and not _is_a_starting_point(brought, party, terms):
        return BringingParticipant(party, terms, earlier, brought)
    if holdings_of(party).train is None:
        return UnlabeledParticipant(party, terms, earlier)
    return PredictionParticipant(party, terms, earlier)


def _is_a_starting_point(net: Model, party: Party, terms: PredictionTerms) -> bool:
    """With no epochs alone and nothing to go back to, a net follows the paper from its weights."""
    if terms.keep_own or party.trained or holdings_of(party).train is None:
        return False
    return getattr(net.learner, "epochs", None) == 0
