"""The parties' side of ``FedXgbCyclic``, in which they take turns to add trees to one booster."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import xgboost
from flwr.app import ArrayRecord

from flower_cl.core.seeds import derive_seed
from flower_cl.data.holdings import weights_of
from flower_cl.learners.model import Model
from flower_cl.runtime.comparison.estimators import Template
from flower_cl.runtime.comparison.global_model import Member
from flower_cl.runtime.comparison.pooling import NotApplicable, Pooling

MOST_TURNS = 300
"""A turn adds one tree, or more if there would be more turns: each sends the whole booster."""


class GlobalTrees:
    """A booster with as many trees as the largest of the parties' own."""

    strategy = "FedXgbCyclic"

    def __init__(self, members: Sequence[Member], pooling: Pooling) -> None:
        self._template = Template(members, pooling)
        estimators = [self._template.settings_of(member) for member in members]
        if any(isinstance(x, xgboost.XGBRFClassifier | xgboost.XGBRFRegressor) for x in estimators):
            raise NotApplicable("FedXgbCyclic is for boosting, and not for XGBoost's forests")
        if any(callable(x.objective) or x.objective != estimators[0].objective for x in estimators):
            raise NotApplicable("FedXgbCyclic needs one of XGBoost's objectives at every party")
        self._seed = pooling.seed
        self._trees = max(map(_trees_of, estimators))
        self._in_a_turn = math.ceil(self._trees / MOST_TURNS)
        self.rounds = math.ceil(self._trees / self._in_a_turn)
        self._settings = [x.get_xgb_params() | self._common_settings() for x in estimators]
        self._rows = [self._matrix(member) for member in members]

    def initial(self) -> ArrayRecord:
        """No booster yet."""
        return _as_arrays(bytearray())

    def train(self, place: int, arrays: ArrayRecord, server_round: int) -> ArrayRecord:
        """Add a turn's trees, fitted to the party's rows with its own settings."""
        left = self._trees - (server_round - 1) * self._in_a_turn
        # With one seed for all turns, every tree would sample the same rows and columns.
        seed = {"random_state": derive_seed(self._seed, "trees", server_round)}
        booster = xgboost.train(
            self._settings[place] | seed,
            self._rows[place],
            min(self._in_a_turn, left),
            xgb_model=_as_bytes(arrays) or None,
        )
        return _as_arrays(booster.save_raw())

    def model(self, arrays: ArrayRecord) -> Model:
        """A model with this booster."""
        model, estimator = self._template.copy()
        estimator.load_model(_as_bytes(arrays))
        return model

    def _common_settings(self) -> dict[str, Any]:
        """The classes and the intercept, which XGBoost would take from the first party's rows."""
        config = json.loads(self._template.estimator.get_booster().save_config())
        common = config["learner"]["learner_model_param"]
        return {"num_class": int(common["num_class"]), "base_score": common["base_score"]}

    def _matrix(self, member: Member) -> xgboost.DMatrix:
        estimator = self._template.estimator
        return xgboost.DMatrix(
            self._template.inputs(member),
            self._template.answers(member),
            weight=weights_of(member.train),
            missing=estimator.missing,
            feature_types=estimator.feature_types,
            enable_categorical=estimator.enable_categorical,
        )


def _trees_of(fitted: Any) -> int:
    """The rounds of boosting that a fitted model uses, which are fewer if it stopped early."""
    best = getattr(fitted, "best_iteration", None)
    return int(fitted.get_booster().num_boosted_rounds() if best is None else best + 1)


def _as_arrays(booster: bytearray) -> ArrayRecord:
    return ArrayRecord([np.frombuffer(booster, np.uint8)])


def _as_bytes(arrays: ArrayRecord) -> bytearray:
    return bytearray(arrays.to_numpy_ndarrays()[0].tobytes())
