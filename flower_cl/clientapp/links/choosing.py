"""The link and the participant that some terms call for."""

from typing import Any

from flower_cl.clientapp.labels.participant import LabelParticipant
from flower_cl.clientapp.links.open import Link
from flower_cl.clientapp.links.open_lessons import OpenLessons
from flower_cl.clientapp.links.sealed_labels import SealedLabels
from flower_cl.clientapp.links.sealed_lessons import SealedLessons
from flower_cl.clientapp.links.summed_lessons import SummedLessons
from flower_cl.clientapp.links.votes import OpenVotes, SummedVotes
from flower_cl.clientapp.matching import as_matched
from flower_cl.clientapp.predictions.choosing import participant_for
from flower_cl.clientapp.votes.participant import VotingParticipant
from flower_cl.party import Party
from flower_cl.privacy.keys import Keyring
from flower_cl.protocol.messages import LabelTerms, PredictionTerms, Terms
from flower_cl.protocol.packing import Malformed
from flower_cl.protocol.votes import PrivateTerms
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
