"""One labeled data set, dealt out to the parties, the pool and the test set."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

from flower_cl.base.arrays import Ints
from flower_cl.base.importing import import_callable
from flower_cl.base.seeds import stream
from flower_cl.data.datasets import fashion_mnist
from flower_cl.data.datasets.splits import deal
from flower_cl.data.features import as_rows
from flower_cl.data.holdings import Labeled
from flower_cl.data.labels import agree_on_classes, distinct, encode
from flower_cl.errors import SetupError, suggestion
from flower_cl.scenario.reader import Reader

BUILT_IN = ("digits", "fashion-mnist")


@dataclass
class Dealt:
    """The pool's labels go only to the oracle. ``own`` has each party's arguments."""

    pool: Labeled
    test: Labeled | None
    own: dict[str, dict[str, Any]] = field(default_factory=dict)

    def labels_by_id(self) -> "pd.Series[Any]":
        rows = self.pool.rows
        return pd.Series(self.pool.labels, rows.index if isinstance(rows, pd.DataFrame) else None)


def deal_dataset(
    reader: Reader, takers: Sequence[str], seed: int, python_path: list[str], *, regression: bool
) -> Dealt:
    """``takers`` are the parties that get labeled rows."""
    data, loaded = reader.data, _load(reader, seed, python_path)
    if isinstance(loaded, Dealt):
        return loaded
    whole, test = loaded[0], loaded[1] if data.official_test else None
    rng, size = stream(seed, "split"), len(whole.labels)
    order = rng.permutation(size)

    def set_aside(count: int, key: str) -> Ints:
        nonlocal order
        if count >= len(order):
            raise SetupError(f"data: {key} = {count:,} leaves nothing of {len(order):,} rows.")
        taken, order = order[:count], order[count:]
        return taken

    if test is None and data.test_rows != 0:
        test = whole.at(set_aside(data.test_rows or size // 5, "test_rows"))
    elif test and data.test_rows is not None:
        test = (
            test.at(rng.permutation(len(test.labels))[: data.test_rows]) if data.test_rows else None
        )
    common = data.validation_rows if data.common_validation else 0
    validation = whole.at(set_aside(common, "validation_rows")) if common else None
    train_rows = data.train_rows or max(size // 5 // max(len(takers), 1), 1)
    hands, rest = deal(
        _strata(whole.labels, regression=regression)[order],
        len(takers),
        train_rows + data.validation_rows - common,
        rng,
        data.alpha if data.split == "dirichlet" else None,
    )
    if len(rest) == 0:
        raise SetupError(
            "data: the parties take every row, so the pool is empty. Lower train_rows."
        )
    everyones = [position for hand in hands for position in hand[:train_rows]]
    pooled = whole.at(order[everyones]) if data.pooled else None
    own = {
        name: {
            "train": pooled or whole.at(order[hand[:train_rows]]),
            "validation": whole.at(order[hand[train_rows:]])
            if len(hand) > train_rows
            else validation,
        }
        for name, hand in zip(takers, hands, strict=True)
    }
    return Dealt(whole.at(order[rest[: data.pool_rows]]), test, own)


def _strata(labels: Any, *, regression: bool) -> Ints:
    if regression:
        return np.asarray(pd.qcut(pd.Series(labels).rank(method="first"), 5, labels=False))
    return encode(labels, agree_on_classes(distinct(labels)))


def _load(
    reader: Reader, seed: int, python_path: list[str]
) -> tuple[Labeled, Labeled | None] | Dealt:
    data = reader.data
    assert data.dataset is not None
    if data.dataset == "digits":
        pixels, labels = load_digits(return_X_y=True)
        return Labeled((pixels / 16).astype(np.float32), labels), None
    if data.dataset == "fashion-mnist":
        train, test = fashion_mnist.load(reader.path(data.folder) if data.folder else None)
        return Labeled(*train), Labeled(*test)
    if isinstance(data.dataset, str) and not reader.path(data.dataset).exists():
        if ":" in data.dataset:
            return _call(import_callable(data.dataset, python_path), data.params, seed)
        if not reader.path(data.dataset).suffix:
            raise SetupError(
                f"data: there is no dataset {data.dataset!r}. {suggestion(data.dataset, BUILT_IN)}"
            )
    files = [reader.read(file, labeled=True) for file in (data.dataset, data.test) if file]
    schema = reader.schema(files[0], files[1:])
    whole, *given = (Labeled(*reader.labeled(file, schema)) for file in files)
    return whole, given[0] if given else None


def _call(function: Any, params: dict[str, Any], seed: int) -> tuple[Labeled, None] | Dealt:
    """The function returns rows and labels or, to deal them itself, a dict."""
    made = function(
        **params, **({"seed": seed} if "seed" in inspect.signature(function).parameters else {})
    )

    def labeled(pair: Any) -> Labeled:
        if not (isinstance(pair, tuple) and len(pair) == 2):
            raise SetupError("data: the dataset's function must return (rows, labels).")
        return Labeled(as_rows(pair[0], "The dataset"), np.asarray(pair[1]))

    if isinstance(made, Mapping) and "pool" in made:
        test = labeled(made["test"]) if "test" in made else None
        return Dealt(labeled(made["pool"]), test, dict(made.get("parties", {})))
    return labeled(made), None
