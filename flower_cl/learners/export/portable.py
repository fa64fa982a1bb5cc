"""The steps of an exported Pipeline that are our own code, and that load without flower_cl.

A class of ours could be pickled by name, which needs this package, or as bytecode, which needs this
version of Python. So a ``Portable`` step is pickled as the source of its module, with that of the
flower_cl modules that it imports. Keep those few: tests/learners/test_export.py lists them.
"""

import ast
import importlib
import inspect
import io
from collections.abc import Iterator
from functools import cache, cached_property
from typing import Any, Literal, NoReturn

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

Layout = Literal["as given", "array", "float32", "flat"]
"""How an estimator takes the rows. "flat" makes a vector of each image."""


class Portable(BaseEstimator):  # type: ignore[misc]
    """A fitted step that is pickled as its source code and its constructor's arguments.

    The arguments must be plain data or the libraries' own objects.
    """

    def fit(self, rows: Any, targets: Any = None) -> NoReturn:
        """Refuse, since fitting would throw away what the model learned from the other parties."""
        raise TypeError(
            "An exported model can't be fitted again. Where scikit-learn would fit it, pass "
            "sklearn.frozen.FrozenEstimator(model)."
        )

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        # A step that was loaded finds its source among its globals, and so can be saved again.
        source = globals().get("SOURCE") or portable_source(type(self).__module__)
        arguments = self.get_params(deep=False)
        namespace = {"__name__": "exported", "SOURCE": source, "ARGUMENTS": arguments}
        return eval, (f"exec(SOURCE) or {type(self).__name__}(**ARGUMENTS)", namespace)


@cache
def portable_source(module: str) -> str:
    """Give a module's source, with each import from flower_cl replaced by that module's source."""
    return ast.unparse(ast.Module(list(_statements(module, set())), type_ignores=[]))


def _statements(module: str, included: set[str]) -> Iterator[ast.stmt]:
    included.add(module)
    for node in ast.parse(inspect.getsource(importlib.import_module(module))).body:
        origin = (node.module or "") if isinstance(node, ast.ImportFrom) else ""
        if not origin.startswith("flower_cl."):
            yield node
        elif origin not in included:
            yield from _statements(origin, included)


def from_polars_or_arrow(rows: Any) -> Any:
    """Convert a polars or Arrow table to pandas, and leave anything else as it is."""
    for method in ("collect", "to_pandas"):
        if hasattr(type(rows), method):
            rows = getattr(rows, method)()
    return rows


class ReadArray(Portable):
    """Gives the model rows that are sparse or dense, as its pool was.

    A model that sees only some of the pool's ``width`` columns gets those at ``positions``.
    """

    def __init__(self, is_sparse: bool, width: int | None, positions: list[int] | None) -> None:
        self.is_sparse = is_sparse
        self.width = width
        self.positions = positions

    def transform(self, rows: Any) -> Any:
        """Convert the rows, and pick the model's columns."""
        rows = from_polars_or_arrow(rows)
        if self.is_sparse:
            rows = sparse.csr_matrix(rows, copy=True)
            rows.sum_duplicates()
            rows.eliminate_zeros()  # XGBoost would tell a stored zero from an absent one
        else:
            rows = rows.toarray() if sparse.issparse(rows) else np.asarray(rows)
        if self.positions is None:
            return rows
        if rows.shape[1:2] != (self.width,):
            raise ValueError(
                f"The input has shape {rows.shape}, and the model is expecting {self.width} "
                "features, as its pool had."
            )
        return rows[:, self.positions]


class ScalePixels(Portable):
    """Scales images so that the value ``black`` becomes 0, and ``white`` becomes 1."""

    def __init__(self, black: float, white: float) -> None:
        self.black = black
        self.white = white

    def transform(self, images: Any) -> Any:
        """Scale the images. Values below ``black`` become 0 too."""
        return (np.maximum(images, self.black) - self.black) / (self.white - self.black)


class Net(Portable):
    """Runs a ``torch.export`` program, given as the bytes of its file, in batches."""

    def __init__(self, program: bytes, dtype: Any, batch_size: int) -> None:
        self.program = program
        self.dtype = dtype
        self.batch_size = batch_size

    @cached_property
    def _module(self) -> Any:
        import torch

        return torch.export.load(io.BytesIO(self.program)).module()

    def predict(self, rows: Any) -> Any:
        """Give the net's predictions, with a column for each of the task's outputs."""
        import torch

        inputs = torch.tensor(np.array(rows, np.float64, order="C"), dtype=self.dtype)
        outputs = torch.cat([self._module(batch) for batch in torch.split(inputs, self.batch_size)])
        return outputs.double().numpy(force=True)


class Regressor(RegressorMixin, Portable):  # type: ignore[misc]
    """Predicts with a fitted ``estimator``. Any NaN among its answers becomes ``fill_value``."""

    def __init__(self, estimator: Any, layout: Layout, fill_value: float | None = None) -> None:
        self.estimator = estimator
        self.layout = layout
        self.fill_value = fill_value

    def predict(self, rows: Any) -> NDArray[np.float64]:
        """Give a number for each row."""
        answers = _ask(self.estimator.predict, rows, self.layout, self.fill_value)
        return _finite(answers.astype(np.float64).ravel())


class Classifier(ClassifierMixin, Portable):  # type: ignore[misc]
    """Turns a fitted estimator's answers into calibrated probabilities of the user's classes.

    Parameters
    ----------
    estimator : the fitted estimator, or None if the model has met only one class.
    layout : how the estimator takes the rows.
    method : the name of the estimator's method that comes nearest to probabilities.
    classes : all the classes of the task.
    known : the position among ``classes`` of each class that the estimator has met.
    fill_value : what replaces a NaN among the estimator's answers, where that is no fault.
    calibration : the fields of the model's ``Calibration``, and the ``tiny`` that it adds.
    """

    def __init__(
        self,
        estimator: Any,
        layout: Layout,
        method: str,
        classes: NDArray[Any],
        known: list[int],
        fill_value: float | None = None,
        calibration: dict[str, Any] | None = None,
    ) -> None:
        self.estimator = estimator
        self.layout = layout
        self.method = method
        self.classes = classes
        self.known = known
        self.fill_value = fill_value
        self.calibration = calibration

    @property
    def classes_(self) -> NDArray[Any]:
        """The classes, in the order of the probabilities."""
        return self.classes

    def predict(self, rows: Any) -> NDArray[Any]:
        """Give the most likely class of each row."""
        shares = self.predict_proba(rows).T
        # This is argmax, with ties going to the first class. NumPy's own is slow on a short axis.
        from_the_end = np.arange(len(shares), 0, -1, dtype=np.int16)[:, None]
        best = len(shares) - ((shares == shares.max(axis=0)) * from_the_end).max(axis=0)
        labels: NDArray[Any] = self.classes.take(best)
        return labels

    def predict_proba(self, rows: Any) -> NDArray[np.float64]:
        """Give each row's probabilities, in the order of ``classes_``."""
        # Arrays hold a row for each class here, since NumPy is slow to reduce over a short axis.
        of_known = self._of_known_classes(rows)
        shares = np.zeros((len(self.classes), of_known.shape[1]))
        shares[self.known] = of_known.astype(np.float32, "C")  # so that ties fall as in a run
        totals = _finite(shares.sum(axis=0))
        if not totals.all():  # the estimator has no answer for these rows
            shares[np.ix_(self.known, totals == 0)] = 1
            totals = shares.sum(axis=0)
        shares /= totals
        if self.calibration is not None:
            _calibrate(shares, **self.calibration)
        return shares.T

    def _of_known_classes(self, rows: Any) -> NDArray[Any]:
        if self.estimator is None:
            return np.ones((1, rows.shape[0] if sparse.issparse(rows) else len(rows)))
        method = getattr(self.estimator, self.method)
        answers = np.atleast_2d(_ask(method, rows, self.layout, self.fill_value).T)
        if self.method == "decision_function":
            if len(answers) == 1:  # of two classes, estimators give only the second's
                answers = np.vstack([-answers, answers])
            return _softmax(np.array(answers, np.float64, order="C"))
        if self.method == "predict_proba" or len(answers) > 1:
            return answers
        own = list(getattr(self.estimator, "classes_", range(len(self.known))))
        if own == [0, 1]:  # the answers are labels, or the second class's probabilities
            return np.vstack([1 - answers, answers])
        return np.asarray(np.array(own, object)[:, None] == answers)


def _ask(method: Any, rows: Any, layout: Layout, fill_value: float | None) -> NDArray[Any]:
    if layout != "as given":
        rows = np.asarray(rows, np.float32 if layout == "float32" else None)
    if layout == "flat":
        rows = rows.reshape(len(rows), -1)
    answers = np.asarray(method(rows))
    if fill_value is not None and np.isnan(answers).any():
        answers = np.nan_to_num(answers, nan=fill_value)
    return answers


def _finite(values: NDArray[Any]) -> NDArray[Any]:
    if not np.isfinite(values).all():
        raise ValueError("The model predicted NaN or infinity.")
    return values


def _softmax(logits: NDArray[np.float64]) -> NDArray[np.float64]:
    """Turn each column of logits into probabilities, in place."""
    logits -= logits.max(axis=0)
    np.exp(logits, out=logits)
    logits /= logits.sum(axis=0)
    return logits


def _calibrate(
    shares: NDArray[np.float64],
    slope: float,
    shift: list[float],
    doubt: float,
    mix: list[float],
    tiny: float,
) -> None:
    """Apply the formula of ``Calibration`` to each column of probabilities, in place."""
    shares += tiny
    np.log(shares, out=shares)
    shares *= slope
    shares += np.array(shift)[:, None]
    _softmax(shares)
    shares *= 1 - doubt
    shares += doubt * np.array(mix)[:, None]
