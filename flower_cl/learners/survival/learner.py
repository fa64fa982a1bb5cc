"""``SurvivalLearner``: scikit-survival's estimators, and XGBoost's survival objectives."""

from dataclasses import asdict
from typing import Any, ClassVar

import numpy as np

from flower_cl.core.arrays import Floats, Ints, PlainRows, count_of
from flower_cl.errors import SetupError
from flower_cl.learners.introspection import last_step
from flower_cl.learners.sklearn.fit import REFUSALS, Fit
from flower_cl.learners.sklearn.learner import EstimatorLearner
from flower_cl.learners.sklearn.targets import ancestors_of, loss_of, predictor_of
from flower_cl.learners.survival.fit import SurvivalFit
from flower_cl.learners.survival.hazards import Meaning, fit_link
from flower_cl.learners.survival.link import Link
from flower_cl.storage.files import Files, from_json, to_json
from flower_cl.tasks import Task
from flower_cl.tasks.survival import Survival

FEW_EVENTS = 3
"""With fewer events than this, an estimator that fails gives every row the same curve."""
TINY = 1e-300


class SurvivalLearner(EstimatorLearner):
    """A learner around an estimator whose ``predict`` gives a risk or a time.

    Attributes
    ----------
    link : turns those scores into curves. None until it is fitted.
    """

    fit_class: ClassVar[type[Fit]] = SurvivalFit

    def __init__(self, estimator: Any) -> None:
        super().__init__(estimator)
        self.link: Link | None = None

    @property
    def kind(self) -> Survival:
        """The operations on its curves."""
        return Survival(self._task.classes)

    def move_to(self, task: Task, places: Ints) -> None:
        """Predict for another task's times."""
        self._task = task

    def check(self, rows: PlainRows) -> None:
        super().check(rows)
        last = predictor_of(self._blank)
        if loss_of(last) == "survival:aft" and last is not last_step(self._blank)[1]:
            raise SetupError(
                f"A {type(last_step(self._blank)[1]).__name__} can't give censored times to "
                "XGBoost's survival:aft. Give the XGBRegressor itself, or in a Pipeline."
            )

    def learn(
        self, rows: PlainRows, targets: Floats, weights: Floats, groups: Ints | None = None
    ) -> None:
        """Fit the estimator and then the link. With no event, every row has the same curve."""
        observed = self.kind.observed(targets)
        events = observed.events.sum() + (targets[~observed.rows, -1] < 1).sum()
        self._fitted, self.casts = None, ()
        try:
            if events:
                super().learn(rows, targets, weights, groups)
        except (*REFUSALS, ArithmeticError):
            if events >= FEW_EVENTS:
                raise
        scores = self._scores(rows)
        self.link = fit_link(scores, _meaning(self._fitted, scores), targets, weights, self.kind)

    @property
    def ready_to_step(self) -> bool:
        """Never, since its link is fitted to all the rows."""
        return False

    def predict(self, rows: PlainRows) -> Floats:
        """Each row's survival curve."""
        assert self.link is not None
        return self.link.curves(self._scores(rows), self.kind.times)

    def dump(self) -> Files:
        link = {} if self.link is None else {"link.json": to_json({"link": asdict(self.link)})}
        return super().dump() | link

    def restore(self, files: Files) -> None:
        super().restore(files)
        self.link = Link(**from_json(files["link.json"])["link"]) if "link.json" in files else None

    def _scores(self, rows: PlainRows) -> Floats:
        if self._fitted is None:
            return np.zeros(count_of(rows))
        scores = self._predict(rows)[:, 0]
        if np.isnan(scores).any():
            raise SetupError("The model predicted NaN. Has its training diverged?")
        return scores


def _meaning(fitted: Any, scores: Floats) -> Meaning:
    """What a fitted estimator's scores are. Those of one that we don't know are some risk."""
    last = predictor_of(fitted)
    ancestors, loss = ancestors_of(last), loss_of(last)
    if ancestors & {"CoxPHSurvivalAnalysis", "CoxnetSurvivalAnalysis"} or loss == "coxph":
        return Meaning(is_hazard=True)
    if loss == "survival:cox":
        return Meaning(TINY, is_hazard=True)
    if ancestors & {"SurvivalTree", "RandomSurvivalForest", "ExtraSurvivalTrees"}:
        # They are expected numbers of events, which may be 0.
        return Meaning(float(scores.mean()) / 100 + TINY, is_hazard=True)
    is_time = "IPCRidge" in ancestors or getattr(last, "rank_ratio", 1) < 1
    if is_time or loss in {"survival:aft", "squared", "ipcwls"}:
        return Meaning(TINY if scores.min() >= 0 else None, sign=-1)
    return Meaning()
