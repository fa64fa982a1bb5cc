"""What the coordinator and one party hold after a run, each read as the others' probabilities.

The coordinator's is taken from the wire. The party's is taken as it opens or uncovers it.
"""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import numpy as np

from flower_cl.core.arrays import normalise
from flower_cl.data.landmarks import ONE_ROW
from flower_cl.exchange.masking import TAG_WORDS, Masks
from flower_cl.exchange.sealing import unseal
from flower_cl.methods.private_sharing.training import Poll
from flower_cl.methods.private_sharing.voting import Voter
from flower_cl.privacy.noise import scale_for
from flower_cl.protocol.records import from_bytes
from flower_cl.protocol.replies import Predictions
from simulations.benchmarks.columns import Overheard
from simulations.benchmarks.views import for_all_rows, overheard
from simulations.benchmarks.wire import tapped

TAG_BYTES = 16
ARRAY_HEADER_BYTES = 128
TINY = 1e-38


class Observed:
    """``notes`` are the wire's. The rest is what the party ``insider`` had in its own memory."""

    def __init__(self, insider, notes):
        self.insider = insider
        self.notes = notes
        self.opened = []
        self.own_share = None
        self.total = None

    def bodies(self, party, kind):
        return [note.body for note in self.notes if (note.party, note.kind) == (party, kind)]


@contextmanager
def observing(insider):
    """Watch the simulation that runs within this block."""
    cover = Masks.cover
    uncover = Masks.uncover

    def unseal_and_keep(keyring, delivery, turn, topic):
        content = unseal(keyring, delivery, turn, topic)
        if keyring.name == insider:
            seen.opened.append((delivery.sender, topic, content))
        return content

    def cover_and_keep(masks, values):
        if masks.keyring.name == insider:
            seen.own_share = values
        return cover(masks, values)

    def uncover_and_keep(masks, total, length):
        values = uncover(masks, total, length)
        if masks.keyring.name == insider:
            seen.total = values
        return values

    with ExitStack() as stack:
        seen = Observed(insider, stack.enter_context(tapped()))
        stack.enter_context(patch.object(sealed_lessons, "unseal", unseal_and_keep))
        stack.enter_context(patch.object(sealed_labels, "unseal", unseal_and_keep))
        stack.enter_context(patch.object(Masks, "cover", cover_and_keep))
        stack.enter_context(patch.object(Masks, "uncover", uncover_and_keep))
        yield seen


def from_ciphertext(parcel, shape, from_end=0):
    """Encryption keeps a voice's layout, so its bytes are read where the probabilities lie."""
    size = 4 * shape[0] * shape[1]
    stop = len(parcel["ciphertext"]) - TAG_BYTES - from_end * (size + ARRAY_HEADER_BYTES)
    numbers = np.frombuffer(parcel["ciphertext"][stop - size : stop].tobytes(), np.float32)
    return _as_probabilities(np.nan_to_num(numbers), shape)


def from_words(share, shape):
    """A share is a vote in fixed point, and then its tag."""
    return _as_probabilities(share[:-TAG_WORDS].astype(np.int64), shape)


def _as_probabilities(numbers, shape):
    return normalise(np.abs(numbers.astype(float)).reshape(shape) + TINY)


# Prediction sharing, in a run of one round. A holding is a voice for each party that it stands for.


def coordinators_holdings(seen, exchange, names, shape):
    """Each party's message and, in summed exchange, their sum."""
    if exchange == "open":
        return [{name: seen.bodies(name, "Predictions")[0]["predictions"] for name in names}]
    if exchange == "sealed":
        parcels = {name: _first_parcel(seen, name) for name in names}
        return [{name: from_ciphertext(parcel, shape) for name, parcel in parcels.items()}]
    shares = {name: from_words(seen.bodies(name, "Masked")[1]["share"], shape) for name in names}
    total = from_words(seen.bodies(seen.insider, "SummedLesson")[1]["total"], shape)
    return [shares, _standing_for_all(total, names, {seen.insider: shares[seen.insider]})]


def insiders_holdings(seen, exchange, names, shape):
    """Each voice that it was passed or opened, or the sum less its own share."""
    insider = seen.insider
    if exchange == "open":
        voices = seen.bodies(insider, "OpenLesson")[1]["hearings"][0]["voices"]
        return [{name: voice["predictions"] for name, voice in voices.items()}]
    if exchange == "sealed":
        return [{name: from_bytes(said, Predictions).predictions for name, _, said in seen.opened}]
    own = _as_probabilities(seen.own_share, shape)
    others = _as_probabilities(seen.total - seen.own_share, shape)
    return [_standing_for_all(others, names, {insider: own})]


def private_holdings(seen, observer, exchange, party, terms):
    """Noisy votes are read as a party with no model would read them, into a voice on the pool."""
    voter = Voter(party, terms)
    chart = voter.chart(seen.bodies(seen.insider, "Ballot")[0]["landmarks"])
    nearness = voter.nearness(chart)
    variance = (scale_for(terms.epsilon, terms.delta) / ONE_ROW) ** 2

    def voice(words):
        count = nearness.shape[1] * len(terms.classes)
        votes = words[:count].astype(np.int64).reshape(nearness.shape[1], -1) / ONE_ROW
        if words.dtype == np.uint64:  # masked, and so brought down to the size of real votes
            votes /= votes.std()
        return Poll(nearness, 0 * votes, votes, 0, variance).targets(None, merit=0)

    sent = {name: voice(seen.bodies(name, "Votes")[0]["share"]) for name in terms.parties}
    if observer == "coordinator":
        return [sent]
    if exchange == "open":
        others = seen.bodies(seen.insider, "Outturn")[0]["total"]
        own = sent[seen.insider]
    else:
        others = seen.total - seen.own_share
        own = voice(seen.own_share)
    return [_standing_for_all(voice(others), terms.parties, {seen.insider: own})]


def _first_parcel(seen, name):
    return next(body["parcels"][0] for body in seen.bodies(name, "Sealed") if body["parcels"])


def _standing_for_all(blend, names, besides):
    return dict.fromkeys(names, blend) | besides


# Label sharing. ``shape`` is that of a level-1 voice, whose first ``rows`` are the pool's.


def coordinator_overhears(seen, exchange, party, shape, rows):
    """All of a party's level 1 and level 2, or the ciphertexts that hold them."""
    if exchange == "open":
        return overheard(seen.notes, party, rows)
    notes = [note for note in seen.notes if note.party == party]
    linear = []
    others = []
    for request, reply in zip(notes[::2], notes[1::2], strict=True):
        if request.kind == "SealedRefit":
            views, *bases = reply.body["parcels"]
            others += [from_ciphertext(base, shape)[:rows] for base in bases]
            if len(views["ciphertext"]) > 4 * shape[0] * shape[1]:
                linear.append(from_ciphertext(views, shape)[:rows])
                others.append(from_ciphertext(views, shape, from_end=1)[:rows])
        if request.kind == "SealedCombine" and request.body["bought"]["classes"]:
            labeled = request.body["bought"]["positions"]
            said = from_ciphertext(reply.body["parcels"][0], (rows - len(labeled), shape[1]))
            others.append(for_all_rows(said, labeled))
    return Overheard(linear, others)


def insider_overhears(seen, exchange, party, rows):
    """The level 1 of ``party`` that was passed to it, or that it opened."""
    if exchange == "open":
        passed = [body["voices"] for body in seen.bodies(seen.insider, "Combine")]
    else:
        level_one = [content for _, topic, content in seen.opened if topic != "level 2"]
        passed = [from_bytes(content, Voices).model_dump()["voices"] for content in level_one]
    linear = {}
    others = {}
    for voice in (voice for voices in passed for voice in voices if voice["party"] == party):
        said = voice["predictions"][:rows]
        kept = linear if voice["view"] == "linear" else others
        kept[said.tobytes()] = said
    return Overheard(list(linear.values()), list(others.values()))
