"""What a finished run leaves on the disk, where its models are forests."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from flower_cl import LabelSharing, Party, PredictionSharing, simulate
from simulations.benchmarks.harness import flags, show, sweep


def blobs(rows: int, classes: int, seed: int) -> tuple[Any, Any]:
    """Rows of 20 numbers around a centre for each class, and their labels."""
    centres = np.random.default_rng(0).standard_normal((classes, 20), np.float32)
    rng = np.random.default_rng([seed, rows])
    labels = rng.integers(classes, size=rows)
    return centres[labels] + rng.standard_normal((rows, 20), np.float32), labels


def forests(folder: Path, seed: int) -> None:
    """Three forests of 10 trees learn 100 classes from 2,000 pool rows, in one round."""
    model = RandomForestClassifier(10)
    parties = [Party(f"p{i}", model, blobs(500 + i, 100, seed)) for i in range(3)]
    strategy = PredictionSharing(rounds=1, seed=seed)
    simulate(strategy, parties, blobs(2000, 100, seed)[0], out=folder, workers=1)


def standalone(folder: Path, seed: int) -> None:
    """Two parties share 20 labels, and each distils the default forest from 10,000 pool rows."""
    pool, truth = blobs(10_000, 4, seed)
    parties = [Party(f"p{i}", LogisticRegression(), blobs(40 + i, 4, seed)) for i in range(2)]
    strategy = LabelSharing(oracle=truth.__getitem__, budget=20, batch_size=20, seed=seed)
    simulate(strategy, parties, pool, out=folder, workers=1)


CASES = {"forests": forests, "standalone": standalone}


def measure(case: str, seed: int) -> pd.DataFrame:
    """The MB of the whole folder, and of its largest model."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "run")
        CASES[case](folder, seed)
        sizes = {path: path.stat().st_size / 1e6 for path in folder.rglob("*") if path.is_file()}
    models = [size for path, size in sizes.items() if path.name == "model.zip"]
    return pd.DataFrame([{"folder": sum(sizes.values()), "model": max(models)}])


if __name__ == "__main__":
    runs = sweep(measure, flags(__doc__, CASES, seeds=1))
    show("MB", runs.groupby("case")[["folder", "model"]].mean())
