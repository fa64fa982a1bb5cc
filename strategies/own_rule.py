"""Prediction sharing with a consensus rule of your own.

The rule runs at each party, and no message names code. So each ``Party`` needs it too, as
``consensus=surest_voice``.
"""

from typing import Any

import numpy as np
from flwr.app import Context
from flwr.serverapp import Grid, ServerApp
from numpy.typing import NDArray

from flower_cl import Heard, PredictionSharing

app = ServerApp()


def surest_voice(heard: Heard) -> NDArray[Any]:
    """For each row, believe whoever is most confident about it."""
    surest = heard.predictions.max(axis=2).argmax(axis=0)
    return np.take_along_axis(heard.predictions, surest[None, :, None], axis=0).squeeze(0)


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Let the run config's ``parties`` teach each other, and print the rounds' metrics."""
    config = context.run_config
    strategy = PredictionSharing(
        parties=str(config["parties"]).split(","),
        rounds=int(config.get("rounds", 12)),
        consensus=surest_voice,
        out=str(config.get("out", "")) or None,
    )
    print(strategy.start(grid))
