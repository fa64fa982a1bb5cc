"""What the coordinator and one party hold after a run, each read as the others' probabilities.

The coordinator's is taken from the wire. The party's is taken as it opens or uncovers it.
"""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import numpy as np

from flower_cl.core.arrays import normalise
from flower_cl.exchange.masking import TAG_WORDS, Masks
from flower_cl.exchange.sealing import unseal
from flower_cl.methods.label_sharing.messages import CombineRequest, RefitRequest
from flower_cl.methods.prediction_sharing.messages import SumWeights, TrainRequest
from flower_cl.methods.private_sharing.aggregation import VoteRegression
from flower_cl.methods.private_sharing.messages import VoteRequest, VoteTotal
from flower_cl.methods.private_sharing.voting import Voter
from flower_cl.privacy.noise import ONE_ROW, scale_for
from flower_cl.protocol.records import from_bytes
from flower_cl.protocol.replies import LevelOnePredictions, MaskedShare, Predictions, Sent, Votes
from simulations.benchmarks.columns import Intercepted
from simulations.benchmarks.views import for_all_rows, intercept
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
        """The messages of this class that went to or came from a party."""
        return [note.body for note in self.notes if (note.party, note.kind) == (party, kind.tag)]


@contextmanager
def observing(insider):
    """Watch the simulation that runs within this block."""
    cover = Masks.cover
    uncover = Masks.uncover

    def unseal_and_keep(keyring, sender, envelope, sequence, topic):
        content = unseal(keyring, sender, envelope, sequence, topic)
        if keyring.name == insider:
            seen.opened.append((sender, topic, content))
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
        stack.enter_context(patch("flower_cl.exchange.client.unseal", unseal_and_keep))
        stack.enter_context(patch.object(Masks, "cover", cover_and_keep))
        stack.enter_context(patch.object(Masks, "uncover", uncover_and_keep))
        yield seen


def from_ciphertext(envelope, shape, from_end=0):
    """Encryption keeps a payload's layout, so its bytes are read where the probabilities lie."""
    size = 4 * shape[0] * shape[1]
    stop = len(envelope["ciphertext"]) - TAG_BYTES - from_end * (size + ARRAY_HEADER_BYTES)
    numbers = np.frombuffer(envelope["ciphertext"][stop - size : stop].tobytes(), np.float32)
    return _as_probabilities(np.nan_to_num(numbers), shape)


def from_words(share, shape):
    """A share is a vote in fixed point, and then its tag."""
    return _as_probabilities(share[:-TAG_WORDS].astype(np.int64), shape)


def _as_probabilities(numbers, shape):
    return normalise(np.abs(numbers.astype(float)).reshape(shape) + TINY)


# Prediction sharing, in a run of one round. A holding has predictions by party.


def coordinators_holdings(seen, exchange, names, shape):
    """Each party's message and, in summed exchange, their sum."""
    if exchange == "open":
        return [{name: _first_envelope(seen, name)["payload"]["predictions"] for name in names}]
    if exchange == "sealed":
        envelopes = {name: _first_envelope(seen, name) for name in names}
        return [{name: from_ciphertext(envelope, shape) for name, envelope in envelopes.items()}]
    shares = {name: from_words(seen.bodies(name, MaskedShare)[1]["share"], shape) for name in names}
    total = from_words(seen.bodies(seen.insider, SumWeights)[1]["total"], shape)
    return [shares, _standing_for_all(total, names, {seen.insider: shares[seen.insider]})]


def insiders_holdings(seen, exchange, names, shape):
    """The predictions that it was passed or opened, or the sum less its own share."""
    insider = seen.insider
    if exchange == "open":
        deliveries = seen.bodies(insider, TrainRequest)[1]["incoming"][0]["deliveries"]
        return [{x["sender"]: x["envelope"]["payload"]["predictions"] for x in deliveries}]
    if exchange == "sealed":
        return [{name: from_bytes(x, Predictions).predictions for name, _, x in seen.opened}]
    own = _as_probabilities(seen.own_share, shape)
    others = _as_probabilities(seen.total - seen.own_share, shape)
    return [_standing_for_all(others, names, {insider: own})]


def private_holdings(seen, observer, exchange, party, config):
    """Turn the noisy votes into predictions for the pool, as a party with no model would."""
    voter = Voter(party, config)
    kernel = voter.kernel(seen.bodies(seen.insider, VoteRequest)[0]["landmarks"])
    nearness = voter.nearness(kernel)
    variance = (scale_for(config.epsilon, config.delta) / ONE_ROW) ** 2

    def as_predictions(words):
        count = nearness.shape[1] * len(config.classes)
        votes = words[:count].astype(np.int64).reshape(nearness.shape[1], -1) / ONE_ROW
        if words.dtype == np.uint64:  # masked, and so brought down to the size of real votes
            votes /= votes.std()
        return VoteRegression(nearness, 0 * votes, votes, 0, variance).targets(None, merit=0)

    sent = {name: as_predictions(seen.bodies(name, Votes)[0]["share"]) for name in config.parties}
    if observer == "coordinator":
        return [sent]
    if exchange == "open":
        total = seen.bodies(seen.insider, VoteTotal)[0]["total"]
        others = total - seen.bodies(seen.insider, Votes)[0]["share"]
        own = sent[seen.insider]
    else:
        others = seen.total - seen.own_share
        own = as_predictions(seen.own_share)
    return [_standing_for_all(as_predictions(others), config.parties, {seen.insider: own})]


def _first_envelope(seen, name):
    return next(body["envelopes"][0] for body in seen.bodies(name, Sent) if body["envelopes"])


def _standing_for_all(blend, names, besides):
    return dict.fromkeys(names, blend) | besides


# Label sharing. ``shape`` is that of a model's level 1, whose first ``rows`` are the pool's.


def coordinator_overhears(seen, exchange, party, shape, rows):
    """All of a party's level 1 and level 2, or the ciphertexts that hold them."""
    if exchange == "open":
        return intercept(seen.notes, party, rows)
    notes = [note for note in seen.notes if note.party == party]
    linear = []
    others = []
    for request, reply in zip(notes[::2], notes[1::2], strict=True):
        if request.kind == RefitRequest.tag:
            views, *bases = reply.body["envelopes"]
            others += [from_ciphertext(base, shape)[:rows] for base in bases]
            if len(views["ciphertext"]) > 4 * shape[0] * shape[1]:
                linear.append(from_ciphertext(views, shape)[:rows])
                others.append(from_ciphertext(views, shape, from_end=1)[:rows])
        if request.kind == CombineRequest.tag and request.body["bought"]["classes"]:
            labeled = request.body["bought"]["positions"]
            level_two = from_ciphertext(reply.body["envelopes"][0], (rows - len(labeled), shape[1]))
            others.append(for_all_rows(level_two, labeled))
    return Intercepted(linear, others)


def insider_overhears(seen, exchange, party, rows):
    """The level 1 of ``party`` that was passed to it, or that it opened."""
    if exchange == "open":
        requests = seen.bodies(seen.insider, CombineRequest)
        passed = [
            x["envelope"]["payload"] for body in requests for x in body["bases"] + body["views"]
        ]
    else:
        level_one = [content for _, topic, content in seen.opened if topic != "level 2"]
        passed = [from_bytes(content, LevelOnePredictions).model_dump() for content in level_one]
    linear = {}
    others = {}
    for view in (view for payload in passed for view in payload["views"] if view["party"] == party):
        predictions = view["predictions"][:rows]
        kept = linear if view["view"] == "linear" else others
        kept[predictions.tobytes()] = predictions
    return Intercepted(list(linear.values()), list(others.values()))
