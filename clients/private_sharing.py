"""The ClientApp of private sharing: three parties that each know only some of the digits.

Each run spends part of a party's total epsilon of 10, and a run that would pass it is refused. The
account is in the party's folder. With these public digits you may delete it. With real rows, never.

Name the two apps in your pyproject.toml, and run them with a node for each party:

    [tool.flwr.app.components]
    serverapp = "strategies.private_sharing:app"
    clientapp = "clients.private_sharing:app"

    flwr run . --stream --federation-config num-supernodes=3
"""

from functools import cache

import numpy as np
from flwr.app import Context
from flwr.clientapp import ClientApp
from sklearn.datasets import load_digits
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

from flower_cl import Disclosure, Party, add_handlers

MODELS = {
    "north": LogisticRegression(),
    "south": ExtraTreesClassifier(30),
    "west": KNeighborsClassifier(3),
}


def party(context: Context) -> Party:
    """This node's party. A real node would get its name and its files from its node config."""
    return load_party(int(context.node_config["partition-id"]))


@cache  # a party is asked for with every message
def load_party(number: int) -> Party:
    """One party's model and its labeled digits, with the shared pool and the test rows."""
    pixels, labels = load_digits(return_X_y=True)
    rows = pixels / 16
    name, model = list(MODELS.items())[number]
    own = np.flatnonzero(labels[:900] % 3 == number)  # north has only 0, 3, 6 and 9
    return Party(
        name,
        model,
        train=(rows[own], labels[own]),
        pool=rows[900:1400],  # unlabeled, and the same at every party
        test=(rows[1400:], labels[1400:]),  # only for the scores
        disclosure=Disclosure(epsilon=10),  # its total over all runs; it refuses other methods
        serves="pool",  # its model is for all the digits, and not only for its own
    )


app = ClientApp()
add_handlers(app, party, folder="runs/sites/private-sharing")  # for models, budgets and logs
