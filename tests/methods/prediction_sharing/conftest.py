"""Fixtures for the tests of prediction sharing."""

import pytest

from flower_cl.methods.prediction_sharing.local import PredictionModel


@pytest.fixture
def decisions(monkeypatch):
    """Each party's first ``Decision``, by its name, in runs with one worker."""
    decided = {}
    finish = PredictionModel.finish

    def noting(local):
        finished = finish(local)
        decided.setdefault(local.party.name, local.decision)
        return finished

    monkeypatch.setattr(PredictionModel, "finish", noting)
    return decided
