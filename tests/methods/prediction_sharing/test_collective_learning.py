"""The strategy against the paper's equations, written out as a plain loop."""

from functools import partial

import networkx as nx
import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score
from torch.nn.functional import cross_entropy

from flower_cl import CollectiveLearning, Party, TorchLearner, simulate
from flower_cl.methods.prediction_sharing.messages import TrainRequest
from flower_cl.methods.prediction_sharing.schedule import BatchSchedule
from tests.helpers import EXACT, POOL, TEST, Wire, net, own, quick, trio

pytestmark = pytest.mark.usefixtures("no_reports")

STEPS, BATCH, GAMMA, RATE, SCORE_EVERY = 12, 10, 20.0, 0.2, {"a": 2, "b": 3, "c": 5}
GRAPHS = [nx.DiGraph(["ab", "bc", "ca"]), nx.DiGraph(["ba", "ca", "ac"])]


def self_trained(number):
    module, (rows, labels) = net(dropout=0), map(torch.tensor, own(number))
    optimizer = torch.optim.Adam(module.parameters(), 0.02)
    for _ in range(10 + 5 * number):
        optimizer.zero_grad()
        cross_entropy(module(rows), labels).backward()
        optimizer.step()
    return module


def transcription(nets, validation, targets):
    def accuracy(name):
        rows, labels = validation[name]
        return np.mean(nets[name](torch.tensor(rows)).argmax(1).numpy() == labels)

    score = {name: accuracy(name) for name in nets}
    for t, batch in enumerate(BatchSchedule(0, len(POOL), BATCH).batches(0, STEPS)):
        x, graph = torch.tensor(POOL[batch]), GRAPHS[t % 2]
        z = {i: f(x).softmax(1).detach() for i, f in nets.items()}  # equation 3
        weight = {j: np.exp(GAMMA * score[j]) for j in nets}  # equation 7
        for i, f in nets.items():
            neighbours = [i, *graph.predecessors(i)]
            mixed = sum(weight[j] * z[j] for j in neighbours) / sum(weight[j] for j in neighbours)
            y = mixed.argmax(1) if targets == "hard" else mixed  # equations 4 and 6
            gradients = torch.autograd.grad(cross_entropy(f(x), y), list(f.parameters()))
            for parameter, gradient in zip(f.parameters(), gradients, strict=True):
                parameter.data -= RATE * gradient  # equation 5
            if (t + 1) % SCORE_EVERY[i] == 0:
                score[i] = accuracy(i)


@pytest.mark.parametrize("targets", ["hard", "soft"])
def test_a_block_of_one_step_is_equations_3_to_7(targets):
    nets = {name: self_trained(i) for i, name in enumerate("abc")}
    validation = {name: own(4 + i) for i, name in enumerate(nets)}
    sgd = partial(torch.optim.SGD, lr=RATE)
    parties = [
        Party(
            name,
            TorchLearner(nets[name], optimizer=sgd, epochs=0),
            own(i),
            validation=validation[name],
            score_every=SCORE_EVERY[name],
            disclosure=EXACT,
        )
        for i, name in enumerate(nets)
    ]
    strategy = CollectiveLearning(block=1, rounds=STEPS, gamma=GAMMA, graph=GRAPHS, targets=targets)
    result = simulate(strategy, parties, POOL)
    before = nets["a"][0].weight.detach().clone()
    transcription(nets, validation, targets)
    assert (nets["a"][0].weight - before).abs().max() > 0.01
    for name, module in nets.items():
        trained = result.models[name].learner.module
        torch.testing.assert_close(trained.state_dict(), module.state_dict(), atol=1e-5, rtol=0)


class Diary:
    """A learner that only notes the size of each step, and when it is scored."""

    events = None

    def __init__(self, name):
        self.name = name

    def setup(self, task):
        self.width = task.outputs

    def learn(self, rows, targets, weights):
        pass

    def step(self, rows, targets, weights, pace):
        Diary.events[self.name] += "r" if np.isin(rows[:, 0], [-1]).all() else "."

    def predict(self, rows):
        Diary.events[self.name] += "S" if (rows[:, 0] == -2).all() else ""
        return np.full((len(rows), self.width), 1 / self.width)

    def dump(self):
        return {}

    def restore(self, files):
        pass


def test_each_party_scores_and_reviews_at_its_own_periods():
    Diary.events = {"usual": "", "own": ""}
    data = {
        "train": (np.full((20, 1), -1), np.arange(20) % 2),
        "validation": (np.full((4, 1), -2), [0, 1, 0, 1]),
    }
    parties = [
        Party("usual", Diary("usual"), **data),
        Party("own", Diary("own"), score_every=5, review_every=0, **data),
    ]
    simulate(
        CollectiveLearning(rounds=2, block=4, score_every=3, review_every=6),
        parties,
        np.zeros((50, 1)),
    )
    # The first and last scores are "alone" and "together". A review is one pass: two batches.
    assert Diary.events == {"usual": "S...S...rrS..S", "own": "S.....S...S"}


def test_a_score_that_falls_due_inside_a_block_goes_out_at_its_end():
    wire = Wire([Party("a", quick(net(), epochs=2), own(0), validation=own(1), pool=POOL)])
    wire.start(
        CollectiveLearning(parties=["a"], rounds=3, block=20, score_every=30, review_every=1)
    )
    scores = [reply.score for _, reply in wire.exchanged(TrainRequest)]
    assert scores[0] == scores[1] != scores[2]


@pytest.mark.parametrize("metric", ["f1", partial(f1_score, average="macro")])
def test_the_metric_is_f1_or_the_users_on_a_common_validation_set(metric):
    result = simulate(
        CollectiveLearning(rounds=0, metric=metric), trio(), POOL, test=TEST, validation=own(5)
    )
    model = result.models["b"]
    assert result.scores.loc["b", "together"] == f1_score(
        TEST[1], model.predict(TEST[0]), average="macro"
    )
    assert result.history["validation"][1] == f1_score(
        own(5)[1], model.predict(own(5)[0]), average="macro"
    )


def test_three_epochs_end_with_a_short_block():
    result = simulate(CollectiveLearning(block=50), trio(), POOL)
    assert result.history["steps"].unique().tolist() == [0, 50, 100, 120]
