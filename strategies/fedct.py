"""Prediction sharing, by FedCT."""

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from flower_cl import FedCT

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Let the run config's ``parties`` teach each other, and print the rounds' metrics."""
    config = context.run_config
    strategy = FedCT(
        parties=str(config["parties"]).split(","),
        rounds=int(config.get("rounds", 12)),
        out=str(config.get("out", "")) or None,
    )
    print(strategy.start(grid))
