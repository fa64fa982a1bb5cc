"""The ServerApp of private sharing: parties send noisy votes once, with differential privacy.

Name the two apps in your pyproject.toml, and run them with a node for each party:

    [tool.flwr.app.components]
    serverapp = "strategies.private_sharing:app"
    clientapp = "clients.private_sharing:app"

    flwr run . --stream --federation-config num-supernodes=3

It needs the ``private`` extra. No score reaches the coordinator. To see a party's own, run:

    flower-cl report runs/sites/private-sharing --party north
"""

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from flower_cl import PrivateSharing

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Have the parties vote once, and each train its model on the sum of the votes."""
    strategy = PrivateSharing(
        parties=["north", "south", "west"],
        classes=list(range(10)),  # stated here, since a party's own list would reveal its rows
        epsilon=3,
        delta=1e-5,
        out=f"runs/private-sharing-{context.run_id}",
    )
    strategy.start(grid)
