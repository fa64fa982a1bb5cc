"""Runs at sites that are killed between two parties' replies, so that some parties are ahead.

tests/fixtures/halfway-in-format-3.tar.xz holds each of ``STOPS`` as format 3 left it.
"""

import networkx as nx
from flwr.clientapp import ClientApp
from sklearn.datasets import make_classification
from sklearn.naive_bayes import GaussianNB

import flower_cl as cl

ROWS, LABELS = make_classification(300, 4, n_informative=3, n_redundant=0, random_state=0)
ROWS = ROWS.round(2)
NAMES = list("abc")
RING = nx.cycle_graph(NAMES, nx.DiGraph)
SHORT = {"rounds": 2, "block": 4, "own_batch_size": 32, "keep_own": False, "calibrate": False}
PRIVATE = {"classes": [0, 1], "epsilon": 1}
STRATEGIES = {
    "sealed": (cl.PredictionSharing, SHORT),
    "summed": (cl.PredictionSharing, SHORT | {"exchange": "summed"}),
    "open": (
        cl.PredictionSharing,
        SHORT | {"exchange": "open", "graph": cl.Schedule([RING, RING.reverse()], every=3)},
    ),
    "private-summed": (cl.PrivateSharing, PRIVATE),
    "private-open": (cl.PrivateSharing, PRIVATE | {"exchange": "open"}),
}
STOPS = [
    ("sealed", 14),
    ("summed", 20),
    ("summed", 23),
    ("open", 10),
    ("private-summed", 14),
    ("private-summed", 17),
    ("private-open", 13),
]
"""Each strategy, with the number of replies after which it was killed."""


def parties(name):
    """A private party's budget pays for one run, and not for a second."""
    epsilon = 1.2 if name.startswith("private") else None
    disclosure = cl.Disclosure(exchanges=["open", "sealed", "summed"], epsilon=epsilon)
    shared = {"pool": ROWS[150:250], "test": (ROWS[250:], LABELS[250:]), "disclosure": disclosure}
    return [
        cl.Party(party, GaussianNB(), (ROWS[i:150:3], LABELS[i:150:3]), **shared)
        for i, party in enumerate(NAMES)
    ]


class Killed(cl.EmbeddedGrid):
    replies_left = -1

    def send_and_receive(self, messages, *, timeout=None):
        replies = []
        for message in messages:
            replies += super().send_and_receive([message], timeout=timeout)
            self.replies_left -= 1
            if self.replies_left == 0:
                raise KeyboardInterrupt
        return replies


def run(name, out, *, replies=-1, resume=False):
    kind, settings = STRATEGIES[name]
    sites = parties(name)
    app = cl.add_handlers(
        ClientApp(), lambda x: sites[x.node_config["partition-id"]], folder=f"{out}/parties"
    )
    grid = Killed(app, len(sites))
    grid.replies_left = replies
    with grid.running():
        kind(parties=NAMES, out=out, resume=resume, wait=0, **settings).start(grid)
    return cl.load(out)
