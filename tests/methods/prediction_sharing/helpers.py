"""What the tests of prediction sharing have in common."""

import numpy as np

from flower_cl import Heard
from flower_cl.protocol.replies import Sent
from tests.helpers import payloads


def sent_by(wire, name=None):
    """The ``Predictions`` that a party, or every party, sent in open exchange, in order."""
    return [payload for _, reply in wire.exchanged(Sent, name) for payload in payloads(reply)]


def heard(predictions, scores, counts, edges=None, task="classification"):
    return Heard(
        listener="0",
        round=0,
        names=tuple(str(i) for i in range(len(scores))),
        predictions=np.array(predictions, float),
        edge_weights=np.array(edges or [1.0] * len(scores)),
        scores=np.array(scores, float),
        class_counts=np.array(counts, float),
        task=task,
    )
