"""Sites that hold a consortium file, against a coordinator that cheats."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB

from flower_cl import Disclosure, Party, PredictionSharing, SetupError
from flower_cl.exchange.keys import Keyring
from flower_cl.exchange.members import Membership, new_private_key, parse_private_key
from flower_cl.exchange.sealing import seal, unseal
from flower_cl.methods.prediction_sharing.messages import SumVotes, SumWeights
from flower_cl.protocol.base import Malformed
from flower_cl.protocol.replies import Plaintext, Predictions
from flower_cl.protocol.requests import PeerKeys
from tests.cheats import (
    AGGREGATOR,
    WAYS,
    Cheat,
    add,
    delivery,
    listed_sites,
    looks_random,
    prediction_config,
)
from tests.helpers import POOL, own

PRIVATE = ["sealed", "summed"]


def members(names="abc", impostor=None):
    disclosure = Disclosure(exchanges=PRIVATE)
    parties = [
        Party(name, GaussianNB(var_smoothing=0.1), own(i), pool=POOL, disclosure=disclosure)
        for i, name in enumerate(names)
    ]
    return listed_sites(parties, impostor, warm=True)


@pytest.mark.parametrize("way", WAYS)
def test_it_reads_nothing_and_the_sites_say_why(way):
    with members() as grid:
        cheat = Cheat(grid, Path("sites"))
        way(cheat)
    cheat.has_read_nothing()


def test_the_check_for_readable_bytes_can_fail():
    assert not looks_random(np.random.RandomState(0).dirichlet([1] * 10, 64).astype(np.float32))
    assert not looks_random(np.arange(23, dtype=np.uint64) << 20)


def test_a_sum_must_be_over_all_the_members():
    with members("abcd") as grid:
        cheat = Cheat(grid, Path("sites"))
        three = cheat.config("summed", ["a", "b", "c"])
        cheat.refused("a", three, 1, "few-parties", "would leave out 'd'")


def test_parties_that_were_told_different_things_add_up_to_noise():
    with members() as grid:
        cheat = Cheat(grid, Path("sites"))
        votes = cheat.ask_all(SumVotes(total=add(cheat.begin_summed().values())), 5)
        total = add(votes.values())
        weights = [
            cheat.ask(name, SumWeights(total=total, ahead=[1, 2], test=name == "a"), 6)
            for name in "abc"
        ]
        cheat.refused("b", SumVotes(total=add(weights)), 7, "bad-sum", "every party's share")


def test_no_mask_comes_from_anything_that_the_coordinator_chooses():
    def shares(folder):
        with members() as grid:
            cheat = Cheat(grid, Path("sites"))
            cheat.run = "a" * 12
            config = cheat.config("summed").model_copy(update={"nonce": ""})
            cheat.config = lambda _: config
            weights = cheat.begin_summed()
        Path("sites").rename(folder)
        return weights["a"].share

    assert not (shares("first") == shares("second")).any()


def test_a_receiver_cannot_forge_a_payload_for_another_receiver():
    config = prediction_config(exchange="sealed", parties=list("abc"))
    rings = {name: Keyring.agree(name, "0" * 12, config, None) for name in "abc"}
    keys = {name: ring.offer(None) for name, ring in rings.items()}
    for ring in rings.values():
        ring.accept(keys, None)
    envelope = seal(rings["a"], b"true", ["b", "c"], 3, "topic")
    assert unseal(rings["c"], "a", envelope, 3, "topic") == b"true"

    forged = seal(rings["b"], b"false", ["c"], 3, "topic")
    swapped = envelope.model_copy(update={"ciphertext": forged.ciphertext})
    for attempt in (swapped, forged, Plaintext(payload=Predictions())):
        with pytest.raises(Malformed, match="didn't seal"):
            unseal(rings["c"], "a", attempt, 3, "topic")
    with pytest.raises(Malformed, match="didn't seal"):
        unseal(rings["c"], "a", envelope, 3, "another topic")


def test_keys_cannot_be_changed_in_the_middle_of_a_run():
    with members() as grid:
        cheat = Cheat(grid, Path("sites"))
        config = cheat.config("sealed")
        keys = cheat.ask_all(config, 1)
        cheat.ask("a", PeerKeys(keys=keys), 2)
        later = cheat.ask("b", config, 5)  # b makes and signs a second key for the same config
        cheat.refused("a", PeerKeys(keys=keys | {"b": later}), 3, "rewound", "other keys")


def test_a_party_with_a_wrong_key_is_blamed_and_not_those_who_refuse_it():
    strategy = {"parties": list("abcd"), "exchange": "sealed", "rounds": 1, "block": 1}
    with members("abcd", impostor="c") as grid:
        with pytest.raises(SetupError, match=r"^'c' has a key that the others refuse[^\n]*$"):
            PredictionSharing(**strategy).start(grid)
        with pytest.warns(UserWarning, match="goes on without these:\n'c' has a key"):
            result = PredictionSharing(**strategy, quorum=3).start(grid)
    assert result.train_metrics_clientapp[1]["validation"] > 0.3


def test_no_aggregator_makes_a_receiver_fail_on_some_predictions_and_not_on_others():
    with members() as grid:
        cheat = Cheat(grid, Path("sites"))
        cheat.begin_sealed(sharpening="softmax", temperature=0.9 / 1.797e308)
        (envelope,) = cheat.ask("a", cheat.train(0, ["b"]), 3).envelopes
        assert cheat.ask("b", cheat.train(1, ["b"], [delivery(envelope, "a", "b", 3)]), 4).envelopes
        for_numbers = AGGREGATOR.model_copy(update={"task": "regression"})
        mismatched = cheat.config("sealed").model_copy(update={"aggregator": for_numbers})
        cheat.refused("b", mismatched, 1, "bad-request", "invalid")


def test_a_former_member_receives_no_more():
    with members() as grid:
        cheat = Cheat(grid, Path("sites"))
        cheat.begin_sealed()
        del grid.members["c"]
        reply = cheat.ask("a", cheat.train(0, ["b", "c"]), 3)
    assert (list(reply.envelopes[0].keys), reply.dropped) == (["b"], ["c"])
    assert "'c', whose key has left its consortium file" in cheat.why("a")


def test_a_replaced_key_receives_no_more():
    with members() as grid:
        cheat = Cheat(grid, Path("sites"))
        cheat.begin_sealed()
        grid.members["c"] = parse_private_key(new_private_key()).public_key()
        reply = cheat.ask("a", cheat.train(0, ["b", "c"]), 3)
    assert (list(reply.envelopes[0].keys), reply.dropped) == (["b"], ["c"])


def test_the_holder_of_a_replaced_key_cannot_read_what_is_sealed_for_the_new_one():
    config = prediction_config(exchange="sealed", parties=["a", "b"])
    own, old, new = (parse_private_key(new_private_key()) for _ in range(3))
    rings, offers = {}, {}
    for key, name in ((own, "a"), (old, "b"), (new, "b")):
        rings[key] = Keyring.agree(name, "0" * 12, config, None)
        offers[key] = rings[key].offer(Membership(key, {}))
    for key in (old, new):
        membership = Membership(own, {"a": own.public_key(), "b": key.public_key()})
        rings[own].forget_former(membership)
        rings[own].accept({"b": offers[key]}, membership)
        rings[key].accept({"a": offers[own]}, None)
        envelope = seal(rings[own], b"secret", ["b"], 3, "topic")
        assert unseal(rings[key], "a", envelope, 3, "topic") == b"secret"
    with pytest.raises(Malformed, match="didn't seal"):
        unseal(rings[old], "a", envelope, 3, "topic")


def test_a_sum_stops_once_a_party_has_left_the_consortium():
    with members() as grid:
        cheat = Cheat(grid, Path("sites"))
        weights = cheat.begin_summed()
        del grid.members["c"]
        cheat.refused(
            "a", SumVotes(total=add(weights.values())), 5, "stranger", "no longer has 'c'"
        )
