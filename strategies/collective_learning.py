"""Collective Learning, as in its paper: F. Farina, arXiv:1912.02580."""

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from flower_cl import CollectiveLearning

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Let the run config's ``parties`` teach each other, and print the rounds' metrics."""
    config = context.run_config
    strategy = CollectiveLearning(
        parties=str(config["parties"]).split(","),
        epochs=float(config.get("epochs", 3)),
        out=str(config.get("out", "")) or None,
    )
    print(strategy.start(grid))
