"""Label sharing, by our default recipe."""

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from flower_cl import LabelSharing

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Buy labels for the run config's ``parties``, and print the rounds' metrics."""
    config = context.run_config
    strategy = LabelSharing(
        parties=str(config["parties"]).split(","),
        oracle=str(config["labels"]),  # a file of ids and labels; or a function of ids
        budget=int(config.get("budget", 100)),
        out=str(config.get("out", "")) or None,
    )
    print(strategy.start(grid))
