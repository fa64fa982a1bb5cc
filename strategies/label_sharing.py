"""The ServerApp of label sharing: parties choose rows together, and share the labels bought.

Name the two apps in your pyproject.toml, and run them with a node for each party:

    [tool.flwr.app.components]
    serverapp = "strategies.label_sharing:app"
    clientapp = "clients.label_sharing:app"

    flwr run . --stream --federation-config num-supernodes=3

For the paper's method, put C2AL in place of LabelSharing.
"""

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp
from sklearn.datasets import load_breast_cancer

from flower_cl import LabelSharing

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Buy 60 labels in batches of 20, and print each round's mean scores."""
    strategy = LabelSharing(
        parties=["means", "errors", "extremes"],
        oracle=diagnose,  # or a file of ids and labels, or flower_cl.Person()
        budget=60,
        batch_size=20,
        out=f"runs/label-sharing-{context.run_id}",  # for the scores and the labels
    )
    print(strategy.start(grid))


def diagnose(ids: list[int]) -> list[str]:
    """The oracle, which labels the pool rows with these ids. A real one asks an expert."""
    cancer = load_breast_cancer()
    return [str(cancer.target_names[cancer.target[row]]) for row in ids]
