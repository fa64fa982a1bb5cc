"""The parties' side of ``FedAvg``, for torch modules of one architecture."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from flwr.app import ArrayRecord

from flower_cl.core.arrays import Ints
from flower_cl.data.holdings import weights_of
from flower_cl.learners.model import Model
from flower_cl.learners.nets.inputs import batch_at
from flower_cl.learners.nets.outputs import HALVES
from flower_cl.learners.pytorch import MIN_EPOCHS, MIN_STEPS, TorchLearner
from flower_cl.runtime.comparison.global_model import Member
from flower_cl.runtime.comparison.pooling import NotApplicable, Pooling

ROUNDS = 100
TIMES_ALONE = 3
"""A party takes this many times the steps of training alone, since averaging slows learning."""


class GlobalNet:
    """A net that each party trains with its own optimiser, loss, augmentation and cooldown."""

    strategy = "FedAvg"

    def __init__(self, members: Sequence[Member], pooling: Pooling) -> None:
        self.rounds = ROUNDS
        self._model = members[0].model
        self._sites = [_Site(member, self._model) for member in members]
        first = self._sites[0].learner
        if any(_architecture(site.learner) != _architecture(first) for site in self._sites):
            raise NotApplicable("FedAvg needs one architecture, and the parties' nets differ")
        if any(site.learner.dtype in HALVES for site in self._sites):
            raise NotApplicable("FedAvg is not run on nets in half precision")
        targets = np.concatenate([site.targets for site in self._sites])
        for site in self._sites:
            site.take_scale_of(targets)

    def initial(self) -> ArrayRecord:
        """The first party's untrained weights."""
        return _weights(self._sites[0].learner)

    def train(self, place: int, arrays: ArrayRecord, server_round: int) -> ArrayRecord:
        """Take one round's steps from the global weights."""
        site = self._sites[place]
        _load(site.learner, arrays)
        site.train(server_round)
        return _weights(site.learner)

    def model(self, arrays: ArrayRecord) -> Model:
        """The first party's model, with these weights."""
        _load(self._sites[0].learner, arrays)
        return self._model


class _Site:
    """One party's copy of the net. Its optimiser keeps its state from round to round."""

    def __init__(self, member: Member, shared: Model) -> None:
        assert isinstance(member.model.learner, TorchLearner)
        self.learner = member.model.learner
        self.targets = shared.targets(member.train.labels)
        self._inputs = member.inputs(shared)
        self._weights = weights_of(member.train)
        in_an_epoch = max(len(self.targets) // self.learner.batch_size, 1)
        epochs = self.learner.epochs or max(MIN_EPOCHS, math.ceil(MIN_STEPS / in_an_epoch))
        self._steps = math.ceil(TIMES_ALONE * epochs * in_an_epoch / ROUNDS)
        self._batches = _endless_batches(len(self.targets), in_an_epoch)

    def take_scale_of(self, targets: Any) -> None:
        """Have the net scale its targets as all the others do. Learning for no epochs does that."""
        self.learner.epochs = 0
        self.learner.learn(self._inputs, targets, np.ones(len(targets), np.float32))

    def train(self, server_round: int) -> None:
        cooldown = self.learner.cooldown
        for step in range((server_round - 1) * self._steps, server_round * self._steps):
            share_left = 1 - step / (ROUNDS * self._steps)
            pace = share_left / cooldown if share_left < cooldown else 1.0
            batch = next(self._batches)
            inputs = batch_at(self._inputs, batch)
            self.learner.step(inputs, self.targets[batch], self._weights[batch], pace)


def _endless_batches(rows: int, in_an_epoch: int) -> Iterator[Ints]:
    while True:
        yield from np.array_split(np.random.permutation(rows), in_an_epoch)


def _architecture(learner: TorchLearner) -> tuple[Any, ...]:
    shapes = [(name, value.shape) for name, value in learner.module.state_dict().items()]
    return [type(layer) for layer in learner.module.modules()], shapes


def _weights(learner: TorchLearner) -> ArrayRecord:
    """The weights and the running statistics. Counters and indices have no mean, and stay."""
    state = learner.module.state_dict().items()
    return ArrayRecord({name: value for name, value in state if torch.is_floating_point(value)})


def _load(learner: TorchLearner, arrays: ArrayRecord) -> None:
    learner.module.load_state_dict(arrays.to_torch_state_dict(), strict=False)
