"""What the parties would get by handing over their data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from flower_cl import Party, PredictionSharing, simulate


def pooled(parties: Sequence[Party], seed: int) -> "pd.Series[float]":
    """The test score of each party's model, trained alone on everyone's training rows."""
    rows, labels = zip(*(party.train for party in parties), strict=True)
    join: Any = pd.concat if isinstance(rows[0], pd.DataFrame) else np.concatenate
    train = join(rows), np.concatenate(labels)
    strategy = PredictionSharing(rounds=0, validation_share=0)
    everyone = [replace(party, train=train) for party in parties]
    return simulate(strategy, everyone, seed=seed, workers=1).scores["alone"]
