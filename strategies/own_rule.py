"""The ServerApp of prediction sharing with your own rule for combining predictions.

Name the two apps in your pyproject.toml, and run them with a node for each party:

    [tool.flwr.app.components]
    serverapp = "strategies.own_rule:app"
    clientapp = "clients.own_rule:app"

    flwr run . --stream --federation-config num-supernodes=3

The rule runs at each party, so it is written in clients/own_rule.py. The coordinator can't read
the encrypted predictions, and no message can make a party run code.
"""

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from clients.own_rule import most_confident
from flower_cl import PredictionSharing

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Run three rounds under the rule, and print each round's mean scores."""
    strategy = PredictionSharing(
        parties=["north", "south", "west"],
        consensus=most_confident,  # a party that has no rule of its own then refuses the run
        rounds=3,
        out=f"runs/own-rule-{context.run_id}",
    )
    print(strategy.start(grid))
