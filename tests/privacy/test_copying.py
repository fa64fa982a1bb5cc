"""The attacks benchmark's first reader: a coordinator that tries to copy a linear party's model."""

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from flower_cl import PredictionSharing, simulate
from flower_cl.exchange import sealing
from flower_cl.exchange.masking import WORD, Masks
from tests.helpers import POOL, TEST, trio
from tests.soak.attacks import copy_agreement
from tests.soak.observers import coordinators_holdings, observing

ABC = list("abc")


def copied(exchange):
    """Of ten classes, so chance is about 0.1. The coordinator asks for the plain model."""
    parties = trio(pool=POOL, validation=TEST)
    truth = simulate(PredictionSharing(rounds=0), parties[:1]).models["a"].predict(TEST[0])
    with observing("c") as seen:
        strategy = PredictionSharing(rounds=1, smooth=False, teacher=False, exchange=exchange)
        simulate(strategy, parties, workers=1)
    holdings = coordinators_holdings(seen, exchange, ABC, (len(POOL), 10))
    return max(copy_agreement(holding["a"], POOL, TEST[0], truth) for holding in holdings)


def test_a_coordinator_copies_a_linear_model_in_open_exchange():
    assert copied("open") > 0.98


@pytest.mark.parametrize("exchange", ["sealed", "summed"])
def test_it_does_no_better_than_chance_in_the_others(exchange):
    assert copied(exchange) < 0.35


class Transparent:
    """A cipher that leaves payloads readable, and still encrypts their keys."""

    def __init__(self, key):
        self.real = AESGCM(key)

    def encrypt(self, nonce, content, binding):
        return self.real.encrypt(nonce, content, binding) if binding else content + bytes(16)

    def decrypt(self, nonce, content, binding):
        return self.real.decrypt(nonce, content, binding) if binding else content[:-16]


@pytest.mark.parametrize("exchange", ["sealed", "summed"])
def test_the_reader_would_succeed_without_the_cipher_and_the_masks(exchange, monkeypatch):
    monkeypatch.setattr(sealing, "AESGCM", Transparent)
    monkeypatch.setattr(Masks, "_stream", lambda *arguments: np.zeros(arguments[-1], WORD))
    assert copied(exchange) > 0.7
