"""Made-up rows for multi_label.toml, multi_output.toml and survival.toml. Nothing here is real."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

ASSAYS = ("toxic", "soluble", "stable", "permeable", "binds", "clears")
HORIZONS = (1, 6, 24)
PAST_HOURS = 24


def assays(rows: int = 3000, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Compounds, and the results of six assays, of which a fifth were never run."""
    rng = np.random.default_rng(seed)
    traits = rng.normal(size=(rows, 4))
    descriptors = traits @ rng.normal(size=(4, 16)) + rng.normal(size=(rows, 16))
    activity = traits @ rng.normal(size=(4, len(ASSAYS))) + rng.normal(size=(rows, len(ASSAYS))) / 2
    results = pd.DataFrame(activity > 0.5, columns=ASSAYS).astype(float)
    not_run = rng.random(results.shape) < 0.2
    return pd.DataFrame(descriptors).add_prefix("descriptor_"), results.mask(not_run)


def demand(rows: int = 2000, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A day of each household's load in kW, the next hours' loads, and the next day's use in Wh."""
    rng = np.random.default_rng(seed)
    hours = np.arange(PAST_HOURS + max(HORIZONS)) + rng.integers(24, size=(rows, 1))
    level, swing = rng.uniform(1, 3, (rows, 1)), rng.uniform(0.2, 1, (rows, 1))
    load = level + swing * np.sin(2 * np.pi * hours / 24) + rng.normal(0, 0.25, hours.shape)
    past = pd.DataFrame(load[:, :PAST_HOURS], columns=range(PAST_HOURS, 0, -1))
    future = {f"kw_in_{hour}h": load[:, PAST_HOURS + hour - 1] for hour in HORIZONS}
    future["wh_next_day"] = 1000 * load[:, PAST_HOURS:].sum(axis=1)
    return past.add_suffix("h_ago"), pd.DataFrame(future)


def patients(rows: int = 2000, seed: int = 0) -> tuple[pd.DataFrame, NDArray[Any]]:
    """Patients, and the days until each died or was last seen, as scikit-survival takes them."""
    rng = np.random.default_rng(seed)
    age, stage = rng.normal(62, 11, rows).round(), rng.integers(4, size=rows)
    is_treated, markers = rng.random(rows) < 0.5, rng.normal(size=(rows, 6))
    table = pd.DataFrame(markers).add_prefix("marker_")
    table = table.assign(age=age, stage=np.array(["I", "II", "III", "IV"])[stage])
    table["therapy"] = np.where(is_treated, "yes", "no")
    risk = 0.04 * (age - 62) + 0.5 * stage - 0.6 * is_treated + markers[:, :2] @ [0.6, -0.4]
    death = 2000 * rng.weibull(1.3, rows) * np.exp(-risk / 1.3)
    last_seen = rng.uniform(100, 3000, rows)
    outcomes = pd.DataFrame(
        {"died": death <= last_seen, "days": np.ceil(np.fmin(death, last_seen))}
    )
    return table, np.asarray(outcomes.to_records(index=False))
