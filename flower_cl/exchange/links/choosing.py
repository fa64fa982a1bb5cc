"""The link and the participant that some terms call for."""

from typing import Any

from flower_cl.client.matching import as_matched
from flower_cl.exchange.keys import Keyring
from flower_cl.exchange.links.open import Link
from flower_cl.exchange.links.open_lessons import OpenLessons
from flower_cl.exchange.links.sealed_labels import SealedLabels
from flower_cl.exchange.links.sealed_lessons import SealedLessons
from flower_cl.exchange.links.summed_lessons import SummedLessons
from flower_cl.exchange.links.votes import OpenVotes, SummedVotes
from flower_cl.methods.label_sharing.client import LabelParticipant
from flower_cl.methods.prediction_sharing.pretrained import participant_for
from flower_cl.methods.private_sharing.client import VotingParticipant
from flower_cl.methods.private_sharing.messages import PrivateTerms
from flower_cl.party import Party
from flower_cl.protocol.messages import LabelTerms, PredictionTerms, Terms
from flower_cl.protocol.packing import Malformed
from flower_cl.storage.files import Files


def link_for(party: Party, terms: Terms, keyring: Keyring | None, start: Files) -> Link[Any]:
    """There is a ``keyring`` unless the exchange is open. ``start`` may hold an earlier model."""
    party = as_matched(party, terms)
    match terms, terms.exchange, keyring:
        case PredictionTerms(), "open", None:
            return OpenLessons(participant_for(party, terms, start))
        case PredictionTerms(), "sealed", Keyring():
            return SealedLessons(participant_for(party, terms, start), keyring)
        case PredictionTerms(), "summed", Keyring():
            return SummedLessons(participant_for(party, terms, start), keyring)
        case LabelTerms(), "open", None:
            return Link(LabelParticipant(party, terms))
        case LabelTerms(), "sealed", Keyring():
            return SealedLabels(LabelParticipant(party, terms), keyring)
        case PrivateTerms(), "open", None:
            return OpenVotes(VotingParticipant(party, terms))
        case PrivateTerms(), "summed", Keyring():
            return SummedVotes(VotingParticipant(party, terms), keyring)
    raise Malformed("terms for no known method")
