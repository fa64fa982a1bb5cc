"""The usual private alternative: a logistic model, trained by Opacus on everyone's pooled rows."""

import warnings
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import torch
from opacus import GradSampleModule
from opacus.accountants.utils import get_noise_multiplier
from opacus.optimizers import DPOptimizer
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, OneHotEncoder, StandardScaler

from flower_cl import Party

STEPS = 40
DIMENSIONS = 50
RATES = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0)


class Pooled:
    """The parties' rows at one trusted place. The pool, being public, scales and reduces them."""

    def __init__(self, parties: list[Party], classes: list[Any]) -> None:
        pool = _flat(parties[0].pool)
        encoder = _encoder(pool).fit(pool)

        def tensors(pairs: list[Any]) -> tuple[torch.Tensor, torch.Tensor]:
            rows = np.concatenate([encoder.transform(_flat(rows)) for rows, _ in pairs])
            labels = np.concatenate([labels for _, labels in pairs])
            codes = pd.Index(classes).get_indexer(pd.Index(labels))
            return torch.tensor(rows, dtype=torch.float32), torch.tensor(codes)

        self._train = tensors([party.train for party in parties])
        self._test = tensors([parties[0].test])
        self._classes = len(classes)

    def accuracy(self, epsilon: float, delta: float, rate: float) -> float:
        """After full-batch steps, with each row's gradient clipped to length 1."""
        rows, codes = self._train
        linear = torch.nn.Linear(rows.shape[1], self._classes)
        for weights in linear.parameters():
            torch.nn.init.zeros_(weights)
        model = GradSampleModule(linear)
        optimizer = DPOptimizer(
            torch.optim.SGD(model.parameters(), lr=rate),
            noise_multiplier=_noise(epsilon, delta),
            max_grad_norm=1.0,
            expected_batch_size=len(rows),
        )
        with warnings.catch_warnings(action="ignore"):  # that the rows need no gradient
            for _ in range(STEPS):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(rows), codes).backward()  # type: ignore[no-untyped-call]
                optimizer.step()
        rows, codes = self._test
        return float((linear(rows).argmax(dim=1) == codes).float().mean())


@cache
def _noise(epsilon: float, delta: float) -> float:
    with warnings.catch_warnings(action="ignore"):
        multiplier = get_noise_multiplier(
            target_epsilon=epsilon, target_delta=delta, sample_rate=1, steps=STEPS, accountant="prv"
        )
    return float(multiplier)


def _flat(rows: Any) -> Any:
    return rows if isinstance(rows, pd.DataFrame) else rows.reshape(len(rows), -1)


def _encoder(pool: Any) -> Any:
    if not isinstance(pool, pd.DataFrame):
        return make_pipeline(PCA(DIMENSIONS, random_state=0), Normalizer())
    columns = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    return make_pipeline(columns, StandardScaler(with_std=False), Normalizer())
