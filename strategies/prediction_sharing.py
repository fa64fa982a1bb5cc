"""The ServerApp of prediction sharing: parties learn from each other's predictions on a pool.

Name the two apps in your pyproject.toml, and run them with a node for each party:

    [tool.flwr.app.components]
    serverapp = "strategies.prediction_sharing:app"
    clientapp = "clients.prediction_sharing:app"

    flwr run . --stream --federation-config num-supernodes=3

For a paper's method, put CollectiveLearning, DSFL, FedCT or FedMD in place of PredictionSharing.
"""

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from flower_cl import PredictionSharing

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Run until the parties stop improving, and print each round's mean scores."""
    strategy = PredictionSharing(
        parties=["north", "south", "west"],
        out=f"runs/prediction-sharing-{context.run_id}",  # for the scores, and to resume from
    )
    print(strategy.start(grid))
