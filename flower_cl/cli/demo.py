"""flower-cl demo: four kinds of model learn handwritten digits together."""

from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from flower_cl.cli.console import output
from flower_cl.cli.display import progress, show_results
from flower_cl.cli.run import new_folder
from flower_cl.core.seeds import stream
from flower_cl.data.splits import split_among_parties
from flower_cl.errors import SetupError, require
from flower_cl.learners.blueprint import Blueprint
from flower_cl.methods.prediction_sharing.strategy import PredictionSharing
from flower_cl.party import Party
from flower_cl.runtime.simulation import simulate

OWN_ROWS = 40
TEST_ROWS = 500


def run_demo(out: Path | None) -> None:
    """Split the digits between four parties, run prediction sharing, and show the gains."""
    pixels, labels = load_digits(return_X_y=True)
    rows = (pixels / 16).astype(np.float32)
    models = _models()
    shares, rest = split_among_parties(labels, len(models), OWN_ROWS, stream("demo"))
    test = rest[:TEST_ROWS]
    pool = rest[TEST_ROWS:]
    parties = [
        Party(name, model, train=(rows[share], labels[share]))
        for (name, model), share in zip(models.items(), shares, strict=True)
    ]
    output.print(
        f"{len(parties)} parties have {OWN_ROWS} labeled digits each, and share {len(pool):,} "
        "unlabeled ones. No rows or models leave a party."
    )
    folder = out or new_folder("demo")
    with progress("round") as bar:
        result = simulate(
            PredictionSharing(rounds=3, trackers=[bar]),
            parties,
            rows[pool],
            test=(rows[test], labels[test]),
            out=folder,
        )
    show_results([result.summary], folder)


def net() -> Any:
    """The demo's torch model. Stored demo runs name this function, so it must stay here."""
    from torch import nn

    return nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))


def _models() -> dict[str, Any]:
    models = {"logistic": LogisticRegression(max_iter=1000), "forest": RandomForestClassifier()}
    if _is_installed("torch", fallback=KNeighborsClassifier):
        models["torch"] = Blueprint(f"{__name__}:net")
    else:
        models["neighbours"] = KNeighborsClassifier(3)
    if _is_installed("xgboost", fallback=DecisionTreeClassifier):
        models["xgboost"] = Blueprint("xgboost:XGBClassifier", {"n_estimators": 30})
    else:
        models["tree"] = DecisionTreeClassifier()
    return models


def _is_installed(extra: str, fallback: type) -> bool:
    """Whether an extra is installed. If not, print how to get it and which model replaces it."""
    try:
        require(extra, f"The demo's {extra} model", extra)
    except SetupError as missing:
        output.print(f"{missing}\nFor now, {fallback.__name__} is used instead.")
        return False
    return True
