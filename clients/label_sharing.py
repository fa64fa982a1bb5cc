"""The ClientApp of label sharing: three parties with different columns about the same tumours.

No pool row has a label yet. Put your own table in ``load_party``: rows are matched by its index.

Name the two apps in your pyproject.toml, and run them with a node for each party:

    [tool.flwr.app.components]
    serverapp = "strategies.label_sharing:app"
    clientapp = "clients.label_sharing:app"

    flwr run . --stream --federation-config num-supernodes=3
"""

from functools import cache

from flwr.app import Context
from flwr.clientapp import ClientApp
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from flower_cl import Disclosure, Party, add_handlers

COLUMNS = {
    "means": ["mean texture", "mean smoothness", "mean symmetry"],
    "errors": ["radius error", "area error", "concavity error"],
    "extremes": ["worst texture", "worst compactness", "worst concavity"],
}


def party(context: Context) -> Party:
    """This node's party. A real node would get its name and its files from its node config."""
    return load_party(int(context.node_config["partition-id"]))


@cache  # a party is asked for with every message
def load_party(number: int) -> Party:
    """One party's own columns of the pool, of the test rows, and of a few earlier cases."""
    name, columns = list(COLUMNS.items())[number]
    cancer = load_breast_cancer(as_frame=True)
    diagnoses = cancer.target_names[cancer.target]
    pool, test = train_test_split(cancer.data[columns], test_size=200, random_state=0)
    earlier, pool = pool[:20], pool[20:]
    return Party(
        name,
        LogisticRegression(),  # its base model, which only C2AL can't do without
        train=(earlier, diagnoses[earlier.index]),
        pool=pool,
        test=(test, diagnoses[test.index]),  # only for the scores
        ensemble=LogisticRegression(),  # the model that it keeps, for use without the others
        disclosure=Disclosure(family="label-sharing"),  # lets it predict the test rows for peers
    )


app = ClientApp()
add_handlers(app, party, folder="runs/sites/label-sharing")  # for models and audit logs
