"""The steps of an export that predicts several labels, several numbers or survival curves.

They are apart from ``portable``, so that other exports don't carry them.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import ClassifierMixin, RegressorMixin

from flower_cl.learners.blending import ColumnCalibrations, blended
from flower_cl.learners.export.portable import Portable
from flower_cl.learners.survival.link import Link


class Columns(Portable):
    """Gathers the columns that several fitted steps predict.

    Parameters
    ----------
    members : each with its columns' places, its step, and the name of that step's method.
    scales : the lists of the model's ``Scales``.
    are_labels : whether the columns are probabilities.
    calibrations : the fields of the model's ``ColumnCalibrations``.
    """

    def __init__(
        self,
        members: list[tuple[list[int], Any, str]],
        scales: list[list[float]],
        are_labels: bool,
        calibrations: dict[str, Any] | None,
    ) -> None:
        self.members = members
        self.scales = scales
        self.are_labels = are_labels
        self.calibrations = calibrations

    def predict(self, rows: Any) -> NDArray[Any]:
        """Give every column, with NaN in those that the model has not learned."""
        mean, shift, factor = np.array(self.scales)
        outputs = np.tile(mean, (_count(rows), 1))
        for places, step, method in self.members:
            answers = getattr(step, method)(rows).reshape(len(outputs), -1)[:, -len(places) :]
            outputs[:, places] = answers * factor[places] + shift[places]
        if not self.are_labels:
            return outputs
        shares = outputs.clip(0, 1).astype(np.float32)
        return ColumnCalibrations(**self.calibrations)(shares) if self.calibrations else shares


class Curves(Portable):
    """Turns the risks or times that ``scores`` predicts into curves, by a ``Link``'s fields."""

    def __init__(self, scores: Any, link: dict[str, Any], times: list[float]) -> None:
        self.scores = scores
        self.link = link
        self.times = times

    def predict(self, rows: Any) -> NDArray[Any]:
        """Give each row's chance of no event until each of the times."""
        scores = np.zeros(_count(rows)) if self.scores is None else self.scores.predict(rows)
        return Link(**self.link).curves(scores, self.times)


class Blend(Portable):
    """Predicts by one Pipeline, or by the weighted mean of two: trained together, and alone."""

    def __init__(self, pipelines: list[Any], shares: list[float], classes: NDArray[Any]) -> None:
        self.pipelines = pipelines
        self.shares = shares
        self.classes = classes

    @property
    def classes_(self) -> NDArray[Any]:
        """The columns' names or, in survival, the times."""
        return self.classes

    def _outputs(self, rows: Any) -> NDArray[np.float64]:
        first, *others = (np.asarray(one.predict(rows), np.float64) for one in self.pipelines)
        return blended(first, others[0], self.shares) if others else first


class MultiLabelClassifier(ClassifierMixin, Blend):  # type: ignore[misc]
    """Predicts several labels a row. One that the model has not learned is NaN."""

    def predict_proba(self, rows: Any) -> NDArray[np.float64]:
        """Give each label's probability, in the order of ``classes_``."""
        return self._outputs(rows)

    def predict(self, rows: Any) -> NDArray[Any]:
        """Give 0 or 1 for each label."""
        shares = self._outputs(rows)
        answers = (shares > 0.5).astype(np.intp)
        return np.where(np.isnan(shares), np.nan, answers) if np.isnan(shares).any() else answers


class MultiOutputRegressor(RegressorMixin, Blend):  # type: ignore[misc]
    """Predicts several numbers a row. One that the model has not learned is NaN."""

    def predict(self, rows: Any) -> NDArray[np.float64]:
        """Give the numbers, in the order of ``classes_``."""
        return self._outputs(rows)


class SurvivalModel(Blend):
    """Predicts a survival curve and a risk for each row."""

    def predict_survival(self, rows: Any) -> NDArray[np.float64]:
        """Give the chance of no event until each of the times in ``classes_``."""
        return self._outputs(rows)

    def predict(self, rows: Any) -> NDArray[np.float64]:
        """Give the share of the time up to the last of those that a row is expected to lose."""
        widths = np.diff(self.classes, prepend=0)
        return np.asarray((1 - self._outputs(rows)) @ widths / self.classes[-1])


def _count(rows: Any) -> int:
    return int(rows.shape[0]) if sparse.issparse(rows) else len(rows)
