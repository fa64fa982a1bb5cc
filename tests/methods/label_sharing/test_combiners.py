import numpy as np

from flower_cl.methods.label_sharing.combiners import Stack, evidence


def test_weight_goes_to_the_model_that_is_right_and_never_below_zero():
    rng = np.random.RandomState(0)
    codes = rng.randint(2, size=400)
    truth = np.eye(2)[codes] - 0.5
    logits = np.stack([truth, 0 * truth, -truth]) + rng.normal(size=(3, 400, 2))
    right, noise, wrong = Stack.fit(logits, codes, np.full(3, 1 / 3)).weights
    assert right > 0.7
    assert noise < 0.15
    assert wrong == 0


def test_a_model_has_no_opinion_on_a_class_that_it_never_met():
    logits = evidence(np.array([[0.9, 0.1]]), ["a", "c"], ["a", "b", "c"])
    np.testing.assert_allclose(logits, [[np.log(3), 0, -np.log(3)]])
