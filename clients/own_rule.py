"""The ClientApp of prediction sharing with your own rule for combining predictions.

A rule takes a ``Heard``, with the predictions that a party has received, and returns its targets.

Name the two apps in your pyproject.toml, and run them with a node for each party:

    [tool.flwr.app.components]
    serverapp = "strategies.own_rule:app"
    clientapp = "clients.own_rule:app"

    flwr run . --stream --federation-config num-supernodes=3
"""

from functools import cache
from typing import Any

import numpy as np
from flwr.app import Context
from flwr.clientapp import ClientApp
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

from flower_cl import Heard, Party, add_handlers

MODELS = {
    "north": LogisticRegression(),
    "south": ExtraTreesClassifier(30),
    "west": KNeighborsClassifier(3),
}


def most_confident(heard: Heard) -> NDArray[Any]:
    """For each pool row, take the prediction of the sender that is most confident about it."""
    predictions = heard.predictions  # (senders, rows, classes)
    senders = predictions.max(axis=2).argmax(axis=0)
    return np.asarray(predictions[senders, np.arange(len(senders))])


def party(context: Context) -> Party:
    """This node's party. A real node would get its name and its files from its node config."""
    return load_party(int(context.node_config["partition-id"]))


@cache  # a party is asked for with every message
def load_party(number: int) -> Party:
    """One party's model and its 40 labeled digits, with the shared pool and the test rows."""
    pixels, labels = load_digits(return_X_y=True)
    rows = pixels / 16
    name, model = list(MODELS.items())[number]
    own = slice(40 * number, 40 * (number + 1))
    return Party(
        name,
        model,
        train=(rows[own], labels[own]),
        pool=rows[400:1400],  # unlabeled, and the same at every party
        test=(rows[1400:], labels[1400:]),  # only for the scores
        consensus=most_confident,
    )


app = ClientApp()
add_handlers(app, party, folder="runs/sites/own-rule")  # for models and audit logs
