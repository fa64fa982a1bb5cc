"""C2AL, as in its paper: Z.-K. Chong, H. Ohsaki and B. Ng, arXiv:2403.18436."""

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from flower_cl import C2AL

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Buy labels for the run config's ``parties``, and print the rounds' metrics."""
    config = context.run_config
    strategy = C2AL(
        parties=str(config["parties"]).split(","),
        oracle=str(config["labels"]),  # a file of ids and labels; or a function of ids
        budget=int(config.get("budget", 100)),
        out=str(config.get("out", "")) or None,
    )
    print(strategy.start(grid))
