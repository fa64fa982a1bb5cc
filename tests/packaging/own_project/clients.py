from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.mod import message_size_mod
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from flower_cl import Party, add_handlers


def note_the_type(message, context, call_next):
    Path(f"{message.metadata.message_type}.seen").touch()
    return call_next(message, context)


app = ClientApp(mods=[message_size_mod, note_the_type])


@app.train()
def train(message, context):
    arrays = ArrayRecord([np.full(1, 1.0 + context.node_config["partition-id"])])
    content = RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": 1})})
    return Message(content, reply_to=message)


def party(context):
    place, (X, y) = context.node_config["partition-id"], load_digits(return_X_y=True)
    model = [LogisticRegression(), DecisionTreeClassifier()][place]
    own, test = slice(place, 100, 2), slice(1000, None)
    return Party(f"p{place}", model, (X[own], y[own]), pool=X[100:1000], test=(X[test], y[test]))


add_handlers(app, party)
