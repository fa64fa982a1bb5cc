"""Small consortia, and a real embedded Grid that a test can watch and disturb."""

import random
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from flwr.clientapp import ClientApp
from sklearn.datasets import load_digits, make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier
from typer.testing import CliRunner

from flower_cl import Disclosure, Party, add_handlers
from flower_cl.cli import app
from flower_cl.core.settings import amended, is_stated
from flower_cl.methods.prediction_sharing.local import PredictionModel
from flower_cl.protocol.records import from_records, to_records
from flower_cl.protocol.replies import Plaintext
from flower_cl.protocol.requests import WithKeys
from flower_cl.runtime.embedded.grid import EmbeddedGrid
from flower_cl.runtime.job import with_population

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent

_pixels, _digits = load_digits(return_X_y=True)
_order = np.random.RandomState(0).permutation(len(_digits))
X, Y = (_pixels[_order] / 16).astype(np.float32), _digits[_order]
POOL, TEST = X[400:800], (X[1400:], Y[1400:])

EXACT = Disclosure(predictions="full")


def own(number, size=50):
    rows = slice(number * size, (number + 1) * size)
    return X[rows], Y[rows]


def textures(count, side=16):
    """Images of slanted stripes, whose class is their direction. Their place and width vary."""
    rng = np.random.RandomState(0)
    labels = np.arange(count) % 2
    down, across = np.mgrid[:side, :side]
    along = np.where(labels[:, None, None], down + across, down - across)
    pitch, phase = rng.uniform(0.4, 1.7, (count, 1, 1)), rng.uniform(0, 7, (count, 1, 1))
    noise = rng.normal(0, 0.05, along.shape)
    return (0.5 + 0.3 * np.sin(pitch * along + phase) + noise).clip(0, 1).astype("f4"), labels


def net(outputs=10, dropout=0.2):
    import torch
    from torch import nn

    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(
            nn.Linear(64, 24), nn.ReLU(), nn.Dropout(dropout), nn.Linear(24, outputs)
        )


def quick(module, **options):
    from flower_cl import TorchLearner

    return TorchLearner(module, **{"epochs": 30, "batch_size": 16, **options})


def trio(**shared):
    models = {
        "a": LogisticRegression(),
        "b": DecisionTreeClassifier(),
        "c": GaussianNB(var_smoothing=0.1),
    }
    return [Party(name, model, own(i), **shared) for i, (name, model) in enumerate(models.items())]


class Consortium:
    """Three parties with two columns each, about the same rows."""

    def __init__(self, classes=2, pool=200, ids=None, seed=0):
        rows, labels = make_classification(
            pool + 400, 6, n_informative=6, n_redundant=0, n_classes=classes,
            n_clusters_per_class=1, random_state=seed,
        )  # fmt: skip
        table = pd.DataFrame(rows, columns=list("uvwxyz"))
        self.old, self.test = (table[:100], labels[:100]), (table[100:400], labels[100:400])
        self.pool = table[400:].set_axis(range(0, 3 * pool, 3) if ids is None else ids)
        self.truth = pd.Series(labels[400:], self.pool.index)
        self.columns = {"a": ["u", "v"], "b": ["w", "x"], "c": ["y", "z"]}
        self.asked = []

    def oracle(self, ids):
        self.asked += ids
        return self.truth.loc[ids]

    def base(self, name):
        return LogisticRegression().fit(self.old[0][self.columns[name]], self.old[1])

    def parties(self, **changes):
        shared = {"pool": self.pool, "test": self.test, "ensemble": LogisticRegression()}
        shared["disclosure"] = Disclosure(family="label-sharing")
        return [
            Party(name, **{"model": self.base(name), "columns": columns, **shared, **changes})
            for name, columns in self.columns.items()
        ]


def listing_open(party):
    """A copy that takes part in open exchange too, unless it lists its exchanges itself."""
    if is_stated(party.disclosure, "exchanges"):
        return amended(party)
    exchanges = ("open", "sealed", "summed")
    return amended(party, disclosure=amended(party.disclosure, exchanges=exchanges))


class Wire(EmbeddedGrid):
    """Builds every party anew for every message, as a deployment does, and keeps all messages.

    ``tamper(name, request, reply)`` may return another body, another Message, or False to drop it.
    ``targets`` has, by party, those that it has worked out for each round.
    """

    def __init__(self, parties, tamper=None, shuffle=None, folder=None, app=None):
        def find(context):
            return listing_open(with_population(list(parties))[context.node_config["partition-id"]])

        self.targets = {}
        self.folder = folder or tempfile.mkdtemp(prefix="wire-")
        super().__init__(add_handlers(app or ClientApp(), find, folder=self.folder), len(parties))
        self.tamper, self.log, self.raw = tamper, [], []
        self.rng = None if shuffle is None else random.Random(shuffle)
        if self.rng:
            self.contexts = {
                self.rng.getrandbits(60): context for context in self.contexts.values()
            }

    def send_and_receive(self, messages, *, timeout=None):
        messages = list(messages)
        if self.rng:
            self.rng.shuffle(messages)
        replies = []
        for message in messages:
            for reply in super().send_and_receive([message], timeout=timeout):
                self.raw += [message, reply]
                if reply.has_content():
                    reply = self._seen(message, reply)
                replies += [reply] if reply else []
        if self.rng:
            self.rng.shuffle(replies)
        return replies

    def _seen(self, message, reply):
        (_, request), (header, body) = from_records(message.content), from_records(reply.content)
        if isinstance(request, WithKeys):
            request = request.request
        self.log.append((header.party, request, body))
        changed = self.tamper and self.tamper(header.party, request, body)
        if hasattr(changed, "model_dump"):
            reply.content = to_records(header, changed)
            return reply
        return reply if changed is None else changed

    def start(self, strategy, **options):
        aggregate = PredictionModel.aggregate

        def noting(local, *arguments):
            block = aggregate(local, *arguments)
            self.targets.setdefault(local.party.name, []).append(block.targets)
            return block

        with self.running(), patch.object(PredictionModel, "aggregate", noting):
            return strategy.start(self, **options)

    def exchanged(self, kind, name=None):
        """The requests of this class, or whose replies are of it, each with its reply."""
        return [
            (x, y)
            for party, x, y in self.log
            if name in {None, party} and (isinstance(x, kind) or isinstance(y, kind))
        ]


def payloads(reply):
    """What the coordinator can read in a reply's envelopes."""
    return [x.payload for x in getattr(reply, "envelopes", ()) if isinstance(x, Plaintext)]


def with_payloads(reply, change):
    """The reply of an open exchange, with ``change(payload)`` in each of its envelopes."""
    envelopes = [Plaintext.model_construct(payload=change(x)) for x in payloads(reply)]
    return reply.model_copy(update={"envelopes": envelopes})


def cli(*words):
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


def run(*words, **options):
    words = [str(word) for word in words]
    return subprocess.run(words, capture_output=True, text=True, check=False, **options)


def same_numbers(one, other):
    assert one.summary["parties"] == other.summary["parties"]
    pd.testing.assert_frame_equal(one.history, other.history, check_exact=True)
    assert one.queried == other.queried


def first_scores_of(history):
    """The test scores of the first round. ``query`` would take "round" for numexpr's function."""
    return history.loc[history["round"] == history["round"].min(), "test"].tolist()


def same_scores(one, other):
    """As ``same_numbers``, but for the traffic, which depends on the exchange."""
    traffic = ["bytes_sent", "bytes_received"]
    parties = [pd.DataFrame(x.summary["parties"]).drop(traffic) for x in (one, other)]
    pd.testing.assert_frame_equal(*parties, check_exact=True)
    histories = [x.history.drop(columns=traffic) for x in (one, other)]
    pd.testing.assert_frame_equal(*histories, check_exact=True)
    assert one.queried == other.queried


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
