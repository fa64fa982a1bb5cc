"""A coordinator that cheats, and the ways in which it tries. Each way asserts that it failed."""

import secrets

import numpy as np
from flwr.app import Message
from scipy.stats import chisquare

from flower_cl.exchange.keys import Keyring
from flower_cl.exchange.server import delivery
from flower_cl.methods.prediction_sharing.aggregation import Recipe
from flower_cl.protocol.messages import Declined, Hello, Lesson, PredictionTerms, Save
from flower_cl.protocol.private import (
    Audience,
    GroupSecret,
    Hearing,
    Introductions,
    SealedLesson,
    SummedLesson,
    Vote,
)
from flower_cl.protocol.records import ACTION, Header, from_records, to_records

RECIPE = Recipe(
    consensus="class-wise", gamma=10, blending="probabilities", sharpening="power",
    temperature=0.5, balance=True, class_mix=None, hard=False, regression=False, seed=0,
)  # fmt: skip


def prediction_terms(**changes):
    usual = {
        "seed": 0, "classes": list(range(10)), "metric": "accuracy", "precision": "float32",
        "rows": 100, "steps": 4, "batch_size": 64, "own_batch_size": 32, "score_every": None,
        "review_every": 0, "anneal": None, "confidence": True, "validation_share": 0.0,
        "refits": None, "refit_rows": 1000, "keep_own": False, "class_counts": True,
    }  # fmt: skip
    return PredictionTerms(**usual | changes)


class Caller:
    """Sends any request to any site, and keeps every reply. ``state`` is the sites' folder."""

    def __init__(self, grid, state):
        self.grid = grid
        self.state = state
        self.run = secrets.token_hex(6)
        self.replies = []
        self.arrays = []

    def send(self, node, request, turn=0):
        content = to_records(Header(run=self.run, turn=turn), request)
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
            name, profile = self.send(node, Hello(family="prediction-sharing", exchange="sealed"))
            self.nodes[name] = node
            self.classes |= set(profile.classes)
        self.names = sorted(self.nodes)

    def ask(self, name, request, turn):
        return self.send(self.nodes[name], request, turn)[1]

    def ask_all(self, request, turn):
        return {name: self.ask(name, request, turn) for name in self.names}

    def refused(self, name, request, turn, code, words):
        assert self.ask(name, request, turn).code == code
        assert words in self.why(name)

    def terms(self, exchange, parties=None, **recipe):
        return prediction_terms(
            exchange=exchange,
            parties=parties or self.names,
            nonce=secrets.token_hex(16),
            classes=sorted(self.classes),
            recipe=RECIPE.model_copy(update=recipe),
        )

    def own_key(self, name, terms):
        return Keyring.agree(name, self.run, terms, membership=None).offer(membership=None)

    def lesson(self, step, listeners, deliveries=()):
        edges = dict.fromkeys(self.names, 1.0)
        heard = Hearing(span=[max(step - 1, 0), step], edges=edges, deliveries=list(deliveries))
        ahead = [step, step + 1]
        return SealedLesson(
            hearings=[heard] if deliveries else [],
            made_in=0,
            ahead=ahead,
            audiences=[Audience(span=ahead, listeners=listeners)],
            test=False,
        )

    def begin_sealed(self, **recipe):
        """Up to turn 2."""
        self.ask_all(Introductions(keys=self.ask_all(self.terms("sealed", **recipe), 1)), 2)

    def begin_summed(self):
        """Up to turn 4. Returns the shares of the weights."""
        first = self.names[0]
        keys = self.ask_all(self.terms("summed"), 1)
        (parcel,) = self.ask_all(Introductions(keys=keys), 2)[first].parcels
        for name in self.names:
            self.ask(name, GroupSecret(delivery=delivery(parcel, first, name, 2)), 3)
        return self.ask_all(SummedLesson(total=None, ahead=[0, 1], test=False), 4)

    def has_read_nothing(self):
        """No reply has a field for a voice, and the arrays' bytes are evenly spread."""
        assert not [x for x in self.replies if {"predictions", "voices"} & x.model_fields_set]
        assert {array.dtype.name for array in self.arrays} <= {"uint8", "uint64"}
        for array in self.arrays:
            assert looks_random(array)


def looks_random(array):
    """Random bytes fail this once in 10^12 times."""
    half_bytes = np.frombuffer(array.tobytes(), np.uint8) >> 4
    return chisquare(np.bincount(half_bytes, minlength=16)).pvalue > 1e-12


def add(shares):
    return np.sum([masked.share for masked in shares], axis=0, dtype=np.uint64)


def swaps_a_key(cheat):
    a, b, _ = cheat.names
    terms = cheat.terms("sealed")
    keys = cheat.ask_all(terms, 1)
    own = cheat.own_key(b, terms)
    for forged in (own, own.model_copy(update={"signature": keys[b].signature}), keys[a]):
        cheat.refused(
            a, Introductions(keys=keys | {b: forged}), 2, "bad-key", f"{b!r} isn't signed"
        )
    cheat.refused(a, cheat.lesson(0, [b]), 3, "bad-request", "before the keys")


def brings_a_key_from_other_terms(cheat):
    a, b, _ = cheat.names
    old = cheat.ask(b, cheat.terms("sealed"), 1)
    keys = cheat.ask_all(cheat.terms("sealed"), 1)
    cheat.refused(a, Introductions(keys=keys | {b: old}), 2, "bad-key", "these terms")


def adds_itself_as_a_listener(cheat):
    a, *_ = cheat.names
    with_eve = cheat.terms("sealed", [*cheat.names, "eve"])
    cheat.refused(a, with_eve, 1, "stranger", "'eve', whom its consortium file doesn't")
    keys = cheat.ask_all(cheat.terms("sealed"), 1)
    more = keys | {"eve": cheat.own_key("eve", with_eve)}
    cheat.refused(a, Introductions(keys=more), 2, "stranger", "'eve'")
    cheat.ask(a, Introductions(keys=keys), 2)
    cheat.refused(a, cheat.lesson(0, [a, "eve"]), 3, "stranger", "'eve', whom the run's terms")


def asks_in_the_open(cheat):
    a, *_ = cheat.names
    in_the_open = Lesson(spans=[], targets=None, ahead=[0, 1], test=False)
    cheat.begin_sealed()
    cheat.refused(a, in_the_open, 3, "bad-request", "no place in sealed exchange")
    cheat.refused(a, prediction_terms(), 1, "exchange", "allows only 'sealed', 'summed'")


def redirects_and_replays_a_ciphertext(cheat):
    a, b, c = cheat.names
    cheat.begin_sealed()
    (parcel,) = cheat.ask(a, cheat.lesson(0, [b]), 3).parcels
    for_b = delivery(parcel, a, b, 3)
    assert cheat.ask(b, cheat.lesson(1, [b], [for_b]), 4).dropped == []

    assert cheat.ask(c, cheat.lesson(1, [c], [for_b]), 4).dropped == [a]
    assert f"dropped the voice of {a!r}" in cheat.why(c)
    as_if_from_c = for_b.model_copy(update={"sender": c})
    assert cheat.ask(b, cheat.lesson(1, [b], [as_if_from_c]), 4).dropped == [c]
    assert cheat.ask(b, cheat.lesson(1, [b], [for_b]), 5).dropped == [a]
    assert "didn't seal for this listener, turn and topic" in cheat.why(b)


def rewinds_a_turn(cheat):
    a, *_ = cheat.names
    weights = cheat.begin_summed()
    again = cheat.ask(a, SummedLesson(total=None, ahead=[0, 1], test=False), 4)
    np.testing.assert_array_equal(again.share, weights[a].share)
    other_rows = SummedLesson(total=None, ahead=[1, 2], test=False)
    cheat.refused(a, other_rows, 4, "rewound", "A second sum")
    cheat.refused(a, Vote(total=add(weights.values())), 9, "rewound", "out of order")

    # A repeat brings an older turn back into memory, and saving that must not erase the later.
    cheat.ask(a, Vote(total=add(weights.values())), 5)
    cheat.ask(a, SummedLesson(total=None, ahead=[0, 1], test=False), 4)
    cheat.ask(a, Save(), 4)
    cheat.refused(a, Vote(total=weights[a].share), 5, "rewound", "A second sum")


def sums_over_fewer_parties(cheat):
    a, b, c = cheat.names
    cheat.refused(a, cheat.terms("summed", [a, b]), 1, "few-parties", "would hide nobody")
    keys = cheat.ask_all(cheat.terms("summed"), 1)
    without_c = Introductions(keys={a: keys[a], b: keys[b]})
    cheat.refused(a, without_c, 2, "few-parties", f"no key for {c!r}")

    weights = cheat.begin_summed()
    cheat.refused(a, Vote(total=add([weights[a], weights[b]])), 5, "bad-sum", "every party's")
    votes = cheat.ask_all(Vote(total=add(weights.values())), 5)
    assert not [vote for vote in votes.values() if isinstance(vote, Declined)]
    for some in ([a, b], [a, c], [a, b, c]):
        assert looks_random(add([votes[name] for name in some]))


def shifts_a_sum(cheat):
    """Were a shifted sum taken, the point at which a target turned negative would show it."""
    a, *_ = cheat.names
    total = add(cheat.ask_all(Vote(total=add(cheat.begin_summed().values())), 5).values())
    for place, shift in ((0, 1), (5, 2**63), (-1, 1)):
        shifted = total.copy()
        shifted[[place]] += np.uint64(shift)
        lesson = SummedLesson(total=shifted, ahead=[1, 2], test=False)
        cheat.refused(a, lesson, 6, "bad-sum", "every party's")


WAYS = [
    swaps_a_key,
    brings_a_key_from_other_terms,
    adds_itself_as_a_listener,
    asks_in_the_open,
    redirects_and_replays_a_ciphertext,
    rewinds_a_turn,
    sums_over_fewer_parties,
    shifts_a_sum,
]
