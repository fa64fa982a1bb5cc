"""Private sharing: one exchange of noisy votes, under differential privacy."""

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from flower_cl import PrivateSharing

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Let the run config's ``parties`` vote on its ``classes``. Each keeps its scores at home."""
    config = context.run_config
    strategy = PrivateSharing(
        parties=str(config["parties"]).split(","),
        classes=str(config["classes"]).split(","),
        epsilon=float(config.get("epsilon", 3)),
        delta=float(config.get("delta", 1e-5)),
        out=str(config.get("out", "")) or None,
    )
    strategy.start(grid)
