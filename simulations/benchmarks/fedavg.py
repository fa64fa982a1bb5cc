"""Flower's own FedAvg, on parties that all agree to use one net."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg
from torch import nn

from flower_cl import EmbeddedGrid, Party, Task, TorchLearner

CLASSES = 10
LOCAL_EPOCHS = 3
COOLDOWN = 0.3


@dataclass(frozen=True)
class Averaged:
    """The shared net's test accuracy, and what one party sent in all."""

    accuracy: float
    bytes_sent: int


def federated_averaging(
    parties: Sequence[Party], net: Callable[[], nn.Module], augment: Any, epochs: int, seed: int
) -> Averaged:
    """As many epochs as training alone takes, with the same optimiser and the same cooldown."""
    torch.manual_seed(seed)
    app = ClientApp()
    sent = []
    rounds = epochs // LOCAL_EPOCHS

    def learner_with(weights: ArrayRecord, server_round: int = 0) -> TorchLearner:
        pace = min((1 - (server_round - 1) / rounds) / COOLDOWN, 1)
        adam = partial(torch.optim.Adam, lr=0.001 * pace, fused=True)
        learner = TorchLearner(
            net(), optimizer=adam, augment=augment, epochs=LOCAL_EPOCHS, cooldown=0
        )
        learner.module.load_state_dict(weights.to_torch_state_dict())
        learner.setup(Task(tuple(range(CLASSES)), seed))
        return learner

    @app.train()
    def train(message: Message, context: Context) -> Message:
        rows, labels = parties[int(context.node_config["partition-id"])].train
        server_round: Any = message.content["config"]["server-round"]
        learner = learner_with(message.content.array_records["arrays"], server_round)
        learner.learn(rows, np.eye(CLASSES)[labels], np.ones(len(rows)))
        weights = ArrayRecord(learner.module.state_dict())
        sent.append(weights.count_bytes())
        size = MetricRecord({"num-examples": len(rows)})
        return Message(RecordDict({"arrays": weights, "metrics": size}), reply_to=message)

    with EmbeddedGrid(app, len(parties)).running() as grid:
        result = FedAvg(fraction_evaluate=0).start(grid, ArrayRecord(net().state_dict()), rounds)
    rows, labels = parties[0].test
    right = learner_with(result.arrays).predict(rows).argmax(axis=1) == labels
    return Averaged(float(right.mean()), sum(sent) // len(parties))
