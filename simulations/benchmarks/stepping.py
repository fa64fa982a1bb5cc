"""Models with partial_fit, given a block's steps in one call or in one each: accuracy and time."""

import time
import warnings

import pandas as pd
from sklearn.linear_model import SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier

from flower_cl import Party, PredictionSharing, load_scenario, simulate
from simulations.benchmarks.harness import SCENARIOS, flags, show, sweep

MODELS = {
    "sgd": SGDClassifier(loss="log_loss"),
    "mlp": MLPClassifier((32,)),
    "bayes": GaussianNB(var_smoothing=0.1),
}


def measure(case: str, seed: int) -> pd.DataFrame:
    """Three rounds on digits, with 100 rows a party."""
    warnings.simplefilter("ignore")  # the MLP's first fit ends at its limit
    dealt = load_scenario(SCENARIOS / "tables.toml", seed=seed, changes={"data.train_rows": 100})
    parties = [
        Party(name, model, rows.train, pool=rows.pool, test=rows.test)
        for (name, model), rows in zip(MODELS.items(), dealt.parties, strict=False)
    ]
    strategy = PredictionSharing(rounds=3, merge_steps=case == "merged", seed=seed)
    start = time.process_time()
    scores = simulate(strategy, parties, workers=1).scores
    return scores.assign(seconds=time.process_time() - start).reset_index()


if __name__ == "__main__":
    runs = sweep(measure, flags(__doc__, ["merged", "stepwise"], seeds=3))
    show("Means", runs.groupby(["party", "case"])[["alone", "together", "seconds"]].mean())
