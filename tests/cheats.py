"""A coordinator that cheats, and the ways in which it tries. Each way asserts that it failed."""

import secrets
from contextlib import contextmanager

import numpy as np
from flwr.app import Message
from flwr.clientapp import ClientApp
from scipy.stats import chisquare

from flower_cl import EmbeddedGrid
from flower_cl.client.handlers import Handler, register
from flower_cl.exchange.keys import Keyring
from flower_cl.exchange.members import Membership, new_private_key, parse_private_key
from flower_cl.methods.prediction_sharing.aggregation import Aggregator
from flower_cl.methods.prediction_sharing.messages import (
    Incoming,
    Outgoing,
    PredictionConfig,
    SumVotes,
    SumWeights,
    TargetsRequest,
    TrainRequest,
)
from flower_cl.protocol.records import ACTION, Header, from_records, to_records
from flower_cl.protocol.replies import Declined
from flower_cl.protocol.requests import Delivery, GroupSecret, Hello, PeerKeys, Save, WithKeys
from tests.helpers import payloads

AGGREGATOR = Aggregator(
    consensus="class-wise", gamma=10, blending="probabilities", sharpening="power",
    temperature=0.5, balance=True, class_mix=None, targets="soft", task="classification", seed=0,
)  # fmt: skip


def prediction_config(**changes):
    usual = {
        "seed": 0, "classes": list(range(10)), "metric": "accuracy", "precision": "float32",
        "rows": 100, "steps": 4, "batch_size": 64, "own_batch_size": 32, "score_every": None,
        "review_every": 0, "anneal": None, "confidence": True, "validation_share": 0.0,
        "refits": None, "refit_rows": 1000, "keep_own": False, "class_counts": True,
        "merge_steps": False, "smooth": False,
    }  # fmt: skip
    return PredictionConfig(**usual | changes)


@contextmanager
def listed_sites(parties, impostor=None, **options):
    """A grid of sites whose consortium file lists them all. The ``impostor`` has another key."""
    keys = {party.name: parse_private_key(new_private_key()) for party in parties}
    publics = {name: key.public_key() for name, key in keys.items()}
    if impostor:
        keys[impostor] = parse_private_key(new_private_key())

    def party(context):
        return parties[context.node_config["partition-id"]]

    def membership(context):
        return Membership(keys[party(context).name], publics)

    app = register(ClientApp(), Handler(party, "sites", membership=membership, **options))
    with EmbeddedGrid(app, len(parties)).running() as grid:
        grid.members = publics
        yield grid


class Caller:
    """Sends any request to any site, and keeps every reply. ``state`` is the sites' folder."""

    def __init__(self, grid, state):
        self.grid = grid
        self.state = state
        self.run = secrets.token_hex(6)
        self.replies = []
        self.arrays = []

    def send(self, node, request, sequence=0, stage=None):
        content = to_records(Header(run=self.run, sequence=sequence, stage=stage), request)
        message = Message(content, node, f"{request.category}.{ACTION}")
        (reply,) = self.grid.send_and_receive([message], timeout=600)
        header, body = from_records(reply.content)
        self.replies.append(body)
        self.arrays += [array.numpy() for array in reply.content["flower_cl.arrays"].values()]
        return header.party, body

    def why(self, name):
        return (self.state / name / "last_error.txt").read_text()


class Cheat(Caller):
    def __init__(self, grid, state):
        super().__init__(grid, state)
        self.nodes = {}
        self.classes = set()
        for node in grid.get_node_ids():
            name, profile = self.send(node, Hello(method="prediction-sharing", exchange="sealed"))
            self.nodes[name] = node
            self.classes |= set(profile.classes)
        self.names = sorted(self.nodes)

    def ask(self, name, request, sequence):
        return self.send(self.nodes[name], request, sequence)[1]

    def ask_all(self, request, sequence):
        return {name: self.ask(name, request, sequence) for name in self.names}

    def refused(self, name, request, sequence, code, words):
        assert self.ask(name, request, sequence).code == code
        assert words in self.why(name)

    def config(self, exchange, parties=None, **aggregator):
        return prediction_config(
            exchange=exchange,
            parties=parties or self.names,
            nonce=secrets.token_hex(16),
            classes=sorted(self.classes),
            aggregator=AGGREGATOR.model_copy(update=aggregator),
        )

    def own_key(self, name, config):
        return Keyring.agree(name, self.run, config, membership=None).offer(membership=None)

    def train(self, step, receivers, deliveries=()):
        edges = dict.fromkeys(self.names, 1.0)
        incoming = Incoming(span=[max(step - 1, 0), step], edges=edges, deliveries=list(deliveries))
        ahead = [step, step + 1]
        return TrainRequest(
            incoming=[incoming] if deliveries else [],
            made_in=0,
            ahead=ahead,
            outgoing=[Outgoing(span=ahead, receivers=receivers)],
            test=False,
        )

    def begin_sealed(self, **aggregator):
        """Up to request 2."""
        self.ask_all(PeerKeys(keys=self.ask_all(self.config("sealed", **aggregator), 1)), 2)

    def begin_summed(self):
        """Up to request 4. Returns the shares of the weights."""
        first = self.names[0]
        keys = self.ask_all(self.config("summed"), 1)
        (envelope,) = self.ask_all(PeerKeys(keys=keys), 2)[first].envelopes
        for name in self.names:
            self.ask(name, GroupSecret(delivery=delivery(envelope, first, name, 2)), 3)
        return self.ask_all(SumWeights(total=None, ahead=[0, 1], test=False), 4)

    def has_read_nothing(self):
        """No reply has a plaintext, and the arrays' bytes are evenly spread."""
        assert not [x for x in self.replies if payloads(x)]
        assert {array.dtype.name for array in self.arrays} <= {"uint8", "uint64"}
        for array in self.arrays:
            assert looks_random(array)


def delivery(envelope, sender, receiver, sequence):
    return Delivery(sender=sender, sequence=sequence, envelope=envelope).to(receiver)


def looks_random(array):
    """Random bytes fail this once in 10^12 times."""
    half_bytes = np.frombuffer(array.tobytes(), np.uint8) >> 4
    return chisquare(np.bincount(half_bytes, minlength=16)).pvalue > 1e-12


def add(shares):
    return np.sum([masked.share for masked in shares], axis=0, dtype=np.uint64)


def swaps_a_key(cheat):
    a, b, _ = cheat.names
    config = cheat.config("sealed")
    keys = cheat.ask_all(config, 1)
    own = cheat.own_key(b, config)
    for forged in (own, own.model_copy(update={"signature": keys[b].signature}), keys[a]):
        cheat.refused(a, PeerKeys(keys=keys | {b: forged}), 2, "bad-key", f"{b!r} isn't signed")
    cheat.refused(a, cheat.train(0, [b]), 3, "bad-request", "before the keys")


def brings_a_key_from_another_config(cheat):
    a, b, _ = cheat.names
    old = cheat.ask(b, cheat.config("sealed"), 1)
    keys = cheat.ask_all(cheat.config("sealed"), 1)
    cheat.refused(a, PeerKeys(keys=keys | {b: old}), 2, "bad-key", "this config")


def adds_itself_as_a_receiver(cheat):
    a, *_ = cheat.names
    with_eve = cheat.config("sealed", [*cheat.names, "eve"])
    cheat.refused(a, with_eve, 1, "stranger", "'eve', whom its consortium file doesn't")
    keys = cheat.ask_all(cheat.config("sealed"), 1)
    more = keys | {"eve": cheat.own_key("eve", with_eve)}
    cheat.refused(a, PeerKeys(keys=more), 2, "stranger", "'eve'")
    cheat.ask(a, PeerKeys(keys=keys), 2)
    cheat.refused(
        a, cheat.train(0, [a, "eve"]), 3, "stranger", "'eve', whom the run's config lacks"
    )


def asks_in_the_open(cheat):
    a, *_ = cheat.names
    in_the_open = TargetsRequest(spans=[], targets=None, ahead=[0, 1], outgoing=[], test=False)
    cheat.begin_sealed()
    cheat.refused(a, in_the_open, 3, "bad-request", "no place in sealed exchange")
    cheat.refused(a, prediction_config(), 1, "exchange", "allows only 'sealed', 'summed'")


def redirects_and_replays_a_ciphertext(cheat):
    a, b, c = cheat.names
    cheat.begin_sealed()
    (envelope,) = cheat.ask(a, cheat.train(0, [b]), 3).envelopes
    for_b = delivery(envelope, a, b, 3)
    assert cheat.ask(b, cheat.train(1, [b], [for_b]), 4).dropped == []

    assert cheat.ask(c, cheat.train(1, [c], [for_b]), 4).dropped == [a]
    assert f"dropped the predictions of {a!r}" in cheat.why(c)
    as_if_from_c = for_b.model_copy(update={"sender": c})
    assert cheat.ask(b, cheat.train(1, [b], [as_if_from_c]), 4).dropped == [c]
    assert cheat.ask(b, cheat.train(1, [b], [for_b]), 5).dropped == [a]
    assert "didn't seal for this receiver, request and topic" in cheat.why(b)


def poses_as_a_late_party(cheat):
    a, b, late = cheat.names
    config = cheat.config("sealed")
    keys = {name: cheat.ask(name, config, 1) for name in (a, b)}
    cheat.ask(a, PeerKeys(keys=keys), 2)
    of_another_config = cheat.ask(late, cheat.config("sealed"), 1)
    train = cheat.train(0, [b, late])
    for forged in (cheat.own_key(late, config), of_another_config, keys[b]):
        reply = cheat.ask(a, WithKeys(keys={late: forged}, request=train), 3)
        assert (list(reply.envelopes[0].keys), reply.dropped) == ([b], [late])
        assert f"{late!r} isn't signed" in cheat.why(a)

    eve = WithKeys(keys={"eve": cheat.own_key(late, config)}, request=cheat.train(0, ["eve"]))
    cheat.refused(a, eve, 3, "stranger", "'eve', whom the run's config lacks")
    genuine = WithKeys(keys={late: cheat.ask(late, config, 1)}, request=train)
    assert list(cheat.ask(a, genuine, 4).envelopes[0].keys) == [b, late]


def swaps_a_key_in_a_later_round(cheat):
    a, b, _ = cheat.names
    config = cheat.config("sealed")
    keys = cheat.ask_all(config, 1)
    cheat.ask_all(PeerKeys(keys=keys), 2)
    swapped = WithKeys(keys={b: cheat.own_key(b, config)}, request=cheat.train(0, [b]))
    (envelope,) = cheat.ask(a, swapped, 3).envelopes
    assert cheat.ask(b, cheat.train(1, [b], [delivery(envelope, a, b, 3)]), 4).dropped == []


def passes_off_old_predictions_to_a_party_that_sat_out(cheat):
    a, b, _ = cheat.names
    cheat.begin_sealed()
    (envelope,) = cheat.ask(a, cheat.train(0, [b]), 3).envelopes
    for step, sequence in ((3, 6), (1, 7)):
        old = delivery(envelope, a, b, sequence - 1)
        assert cheat.ask(b, cheat.train(step, [b], [old]), sequence).dropped == [a]


def samples_the_parties_of_a_sum(cheat):
    a, b, c = cheat.names
    config = cheat.config("summed")
    keys = cheat.ask_all(config, 1)
    first = SumWeights(total=None, ahead=[0, 1], test=False)
    without_c = WithKeys(keys={a: keys[a], b: keys[b]}, request=first)
    cheat.refused(a, without_c, 2, "bad-request", "before the keys")

    total = add(cheat.ask_all(SumVotes(total=add(cheat.begin_summed().values())), 5).values())
    second = SumWeights(total=total, ahead=[1, 2], test=False)
    sample = [cheat.ask(name, second, 6) for name in (a, b)]
    cheat.refused(a, SumVotes(total=add(sample)), 7, "bad-sum", "every party's")
    cheat.refused(c, second, 8, "rewound", "out of order")


def rewinds_a_request(cheat):
    a, *_ = cheat.names
    weights = cheat.begin_summed()
    again = cheat.ask(a, SumWeights(total=None, ahead=[0, 1], test=False), 4)
    np.testing.assert_array_equal(again.share, weights[a].share)
    other_rows = SumWeights(total=None, ahead=[1, 2], test=False)
    cheat.refused(a, other_rows, 4, "rewound", "A second sum")
    cheat.refused(a, SumVotes(total=add(weights.values())), 9, "rewound", "out of order")

    # A repeat brings an older state back into memory, and saving that must not erase the later.
    cheat.ask(a, SumVotes(total=add(weights.values())), 5)
    cheat.ask(a, SumWeights(total=None, ahead=[0, 1], test=False), 4)
    cheat.ask(a, Save(), 4)
    cheat.refused(a, SumVotes(total=weights[a].share), 5, "rewound", "A second sum")


def sums_over_fewer_parties(cheat):
    a, b, c = cheat.names
    cheat.refused(a, cheat.config("summed", [a, b]), 1, "few-parties", "would hide nobody")
    keys = cheat.ask_all(cheat.config("summed"), 1)
    without_c = PeerKeys(keys={a: keys[a], b: keys[b]})
    cheat.refused(a, without_c, 2, "few-parties", f"no key for {c!r}")

    weights = cheat.begin_summed()
    cheat.refused(a, SumVotes(total=add([weights[a], weights[b]])), 5, "bad-sum", "every party's")
    votes = cheat.ask_all(SumVotes(total=add(weights.values())), 5)
    assert not [vote for vote in votes.values() if isinstance(vote, Declined)]
    for some in ([a, b], [a, c], [a, b, c]):
        assert looks_random(add([votes[name] for name in some]))


def shifts_a_sum(cheat):
    """Were a shifted sum taken, the point at which a target turned negative would show it."""
    a, *_ = cheat.names
    total = add(cheat.ask_all(SumVotes(total=add(cheat.begin_summed().values())), 5).values())
    for place, shift in ((0, 1), (5, 2**63), (-1, 1)):
        shifted = total.copy()
        shifted[[place]] += np.uint64(shift)
        train = SumWeights(total=shifted, ahead=[1, 2], test=False)
        cheat.refused(a, train, 6, "bad-sum", "every party's")


WAYS = [
    swaps_a_key,
    brings_a_key_from_another_config,
    adds_itself_as_a_receiver,
    asks_in_the_open,
    redirects_and_replays_a_ciphertext,
    poses_as_a_late_party,
    swaps_a_key_in_a_later_round,
    passes_off_old_predictions_to_a_party_that_sat_out,
    samples_the_parties_of_a_sum,
    rewinds_a_request,
    sums_over_fewer_parties,
    shifts_a_sum,
]
