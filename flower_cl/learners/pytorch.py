"""``TorchLearner``, which makes a learner of a ``torch.nn.Module``. Its parts are in ``nets``."""

import copy
import math
from collections.abc import Callable, Collection
from contextlib import nullcontext, suppress
from dataclasses import asdict, is_dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from flower_cl.core.arrays import Floats, Ints, PlainRows, count_of
from flower_cl.data.identity import Tagged, printed
from flower_cl.data.media.lazy import at_hand
from flower_cl.errors import SetupError
from flower_cl.learners.nets import huggingface, losses
from flower_cl.learners.nets.heads import HEADS, Head, like
from flower_cl.learners.nets.inputs import Feed, batch_at, call, lookups_to_try, refusal
from flower_cl.learners.nets.optimizer import MakeOptimizer, Updater, state_in
from flower_cl.learners.nets.outputs import answers_in, last_operation, name_of
from flower_cl.learners.nets.trial import Traits, check_repeats, traced
from flower_cl.learners.nets.weights import (
    dump_weights,
    frozen_layers,
    redraw,
    restore_weights,
    set_mode,
    taking_one_row,
)
from flower_cl.migrations.models import net_record
from flower_cl.storage.files import Files, from_json, to_json
from flower_cl.tasks import Task

MIN_EPOCHS = 20
MIN_STEPS = 600
PREDICTION_BATCH = 256
RAW_PREDICTION_BATCH = 32


class TorchLearner(Tagged):
    """A module, and how its owner wants it trained. A bare module gets these defaults.

    Parameters
    ----------
    module : maps a batch to an output for each class, to one for two classes, or to one number in
        regression. It may end in a softmax or a sigmoid, and return other things too. With several
        labels or numbers it has one for each, and in survival one for each time, or a single risk.
    inputs : turns a batch of raw rows into a tensor, or into a mapping of keyword arguments. The
        batch is a list of texts or images, an array or a DataFrame, as the party's rows are.
    optimizer : makes the optimiser from the parameters. By default Adam, at 0.001, or less for a
        pretrained transformer.
    loss : ``loss(outputs, targets)``, with targets as class probabilities. If it returns a value
        per row, the rows are weighted. By default cross-entropy, or squared error.
    augment : changes a batch, as the module takes it, before each training step.
    device : by default a GPU where there is one.
    epochs : for training alone. By default 20, or enough for 600 steps.
    batch_size : for training alone.
    cooldown : the last share of training alone, over which the learning rate falls to zero.
    """

    tag = "TorchLearner"
    reads_batches: ClassVar = True
    """Rows that are on disk reach it unread, and it reads them a batch at a time."""

    def __init__(
        self,
        module: nn.Module,
        *,
        inputs: Callable[[Any], Any] | None = None,
        optimizer: MakeOptimizer | None = None,
        loss: Callable[[Tensor, Tensor], Tensor] | None = None,
        augment: Callable[[Any], Any] | None = None,
        device: str | torch.device | None = None,
        epochs: int | None = None,
        batch_size: int = 32,
        cooldown: float = 0.3,
    ) -> None:
        if batch_size < 1 or (epochs is not None and epochs < 0):
            raise SetupError(f"epochs = {epochs} or batch_size = {batch_size} is too small.")
        if not 0 <= cooldown <= 1:
            raise SetupError(f"cooldown = {cooldown} must be between 0 and 1.")
        if optimizer is not None and not callable(optimizer):
            raise SetupError("optimizer must make one: functools.partial(torch.optim.SGD, lr=0.1).")
        if inputs is not None and not callable(inputs):
            raise SetupError(f"inputs must be a function of a batch of rows, not {inputs!r:.60}.")
        if isinstance(loss, type):
            raise SetupError(f"loss must be an instance: {loss.__name__}(), with the brackets.")
        self.module = module
        self.inputs = inputs
        self.optimizer = optimizer
        self.loss = loss
        self.augment = augment
        self.device = device
        self.epochs = epochs
        self.batch_size = batch_size
        self.cooldown = cooldown

        # These four are settled by setup and check, on the machine that trains.
        self._head: Head = HEADS["regression"](Task(classes=(), seed=0))
        self._device = torch.device("cpu")
        self._dtype = torch.float32
        self._traits = Traits()

        self._training: bool | None = None
        self._live_updater: Updater | None = None
        self._saved_updater: Files = {}

    def stored_tag(self) -> str | None:
        """A user's subclass is known by its name or, if it describes itself, in that way."""
        kind = type(self)
        if kind is TorchLearner:
            return self.tag
        has_own_repr = kind.__repr__ is not object.__repr__
        if has_own_repr or is_dataclass(kind) or hasattr(self, "get_params"):
            return None
        return kind.__name__

    def identity(self) -> dict[str, Any]:
        """Its settings as they print, and any public attributes that a subclass adds."""
        settings = {
            "module": self.module,
            "inputs": self.inputs,
            "optimizer": self.optimizer,
            "loss": self.loss,
            "augment": self.augment,
            "device": self.device,
            "epochs": self.epochs,
            "batch_size": self.batch_size,
            "cooldown": self.cooldown,
        }
        added = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        facts = added | settings
        if self.inputs is None:
            del facts["inputs"]
        return {name: printed(value) for name, value in facts.items()}

    @property
    def dtype(self) -> torch.dtype:
        """The type of the module's weights, which its input is given too."""
        return self._dtype

    @property
    def has_embedding(self) -> bool:
        """Whether the module looks its input up, and so gets whole numbers as they are."""
        return self._traits.lookup != "never"

    @property
    def places(self) -> Ints | None:
        """The positions of its outputs among the task's classes, if it was trained on others."""
        return self._head.places

    def move_to(self, task: Task, places: Ints) -> None:
        """Predict another task's classes, among which the present ones are at ``places``."""
        self._head = self._head.moved_to(task, places)

    def forget(self) -> None:
        """Draw anew the weights that training changes."""
        redraw(self.module, self._traits.frozen)
        self._head = replace(self._head, state=None)
        self._live_updater = None
        self._saved_updater = {}

    def setup(self, task: Task) -> None:
        """Move the module to its device, and see what kind of input it takes."""
        self._head = HEADS[task.name](task)
        self._device = _choose_device(self.device)
        types = (weight.dtype for weight in self.module.parameters() if weight.is_floating_point())
        self._dtype = next(types, torch.float32)
        self._traits = Traits.from_layers(self.module)
        self._training = None
        self.module.to(self._device)
        if isinstance(self.loss, nn.Module):
            self.loss.to(self._device)

    def check(self, rows: PlainRows) -> None:
        """Try the net on a few rows, to see how it is written and to size its lazy layers."""
        widths = self._head.widths
        answers = self._first_answers(rows, widths)
        self._head.check(self.module, answers.shape[1], self.loss)
        self._check_repeats(rows, widths)
        unreached: set[int] = set()
        with suppress(RuntimeError):  # a net may run only without gradients
            answers, unreached = traced(self.module, lambda: self._answers(rows, widths))
        ending = self._head.ending(answers, self.loss)
        frozen = frozen_layers(self.module, self._updater().learning - unreached)
        self._traits = replace(self._traits, ending=ending, frozen=frozen)

        width = self._head.task.outputs
        even = np.full((len(answers), width), 1 / width)
        self._mean_loss(self._head, answers, even, np.ones(len(answers)))

    def learn(self, rows: PlainRows, targets: Floats, weights: Floats) -> None:
        """Train for whole epochs, carrying on from the weights that the module has."""
        self._head = self._head.before_learning(targets, self._traits.ending)
        rows = self._quick_to_take(rows)
        steps = max(len(targets) // self.batch_size, 1)
        epochs = self.epochs
        if epochs is None:
            epochs = max(MIN_EPOCHS, math.ceil(MIN_STEPS / steps))
        for epoch in range(epochs):
            batches = np.array_split(torch.randperm(len(targets)).numpy(), steps)
            for step, batch in enumerate(batches, epoch * steps):
                scale = self._rate_scale(share_left=1 - step / (epochs * steps))
                self.step(batch_at(rows, batch), targets[batch], weights[batch], scale)

    def step(self, rows: PlainRows, targets: Floats, weights: Floats, pace: float) -> None:
        """Make one update, with the learning rate multiplied by ``pace``."""
        ending = self._traits.ending
        head = self._head = self._head.before_step(targets, ending)

        def loss() -> Tensor:
            answers = self._answers(rows, head.widths, training=True)
            self._head = head.after_step(answers, targets, weights, ending)
            return self._mean_loss(head, answers, targets, weights)

        with taking_one_row(self.module) if len(targets) == 1 else nullcontext():
            self._updater().update(loss, pace)

    def predict(self, rows: PlainRows) -> Floats:
        """Probabilities, numbers in the targets' own units, or survival curves."""
        rows = self._quick_to_take(rows)
        size = PREDICTION_BATCH
        if self.inputs is not None:
            size = max(self.batch_size, RAW_PREDICTION_BATCH)  # a text or an image is a large row
        positions = np.arange(count_of(rows))
        parts = []
        with torch.no_grad():
            for start in range(0, len(positions), size):
                batch = batch_at(rows, positions[start : start + size])
                # A copy, since a view would keep a whole batch's hidden states alive.
                parts.append(self._answers(batch, self._head.widths).clone())
        return self._head.read(torch.cat(parts), self._traits.ending).float().cpu().numpy()

    def dump(self) -> Files:
        """The weights and the optimiser's state, but not the module's code."""
        about: dict[str, Any] = {
            "version": torch.__version__,
            "targets": self._head.state,
            "traits": asdict(self._traits),
        }
        if self.places is not None:
            about["places"] = self.places.tolist()
        weights = dump_weights(self.module, self._traits.frozen)
        return {"torch.json": to_json(about), **weights, **self._updater().dump()}

    def restore(self, files: Files) -> None:
        """Put a dump's weights into this module."""
        about = net_record(from_json(files["torch.json"]), Traits.from_layers(self.module).lookup)
        try:
            restore_weights(self.module, files)
        except RuntimeError as error:
            raise SetupError(
                f"The weights saved by torch {about['version']} don't fit this module: {error}"
            ) from error
        traits = about["traits"]
        self._traits = Traits(traits["lookup"], traits["ending"], tuple(traits["frozen"]))
        places = np.array(about["places"], np.intp) if "places" in about else None
        self._head = replace(self._head, places=places, state=about["targets"])
        self._training = None
        self._saved_updater = state_in(files)
        self._live_updater = None

    def __deepcopy__(self, copied: dict[int, Any]) -> Self:
        """Copy it, with the optimiser in its saved form, since torch copies only a part of one."""
        state = dict(vars(self))
        if self._live_updater is not None:
            state |= {"_live_updater": None, "_saved_updater": self._live_updater.dump()}
        twin = copied[id(self)] = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(state, copied))
        return twin

    def _updater(self) -> Updater:
        """The optimiser, made at its first use. A model that only predicts never needs one."""
        if self._live_updater is None:
            make = self.optimizer or self._adam
            self._live_updater = Updater(self.module, make, self._saved_updater)
            self._saved_updater = {}
        return self._live_updater

    def _adam(self, weights: Any) -> torch.optim.Optimizer:
        rate = huggingface.USUAL_RATE
        if self.inputs is not None or huggingface.is_hugging_face(self.module):
            rate = huggingface.learning_rate(self.module)
        return torch.optim.Adam(weights, rate, fused=self._device.type in {"cpu", "cuda"})

    def _rate_scale(self, share_left: float) -> float:
        if share_left < self.cooldown:
            return share_left / self.cooldown
        return 1.0

    def _quick_to_take(self, rows: Any) -> Any:
        if self.inputs is None and isinstance(rows, pd.DataFrame):
            return np.asarray(rows)
        return rows

    def _first_answers(self, rows: Any, widths: Collection[int]) -> Tensor:
        """Run the net for the first time, and settle whether it takes whole numbers as integers."""
        expected = self._traits.lookup
        errors = []
        for lookup in lookups_to_try(expected, rows, self.inputs):
            self._traits = replace(self._traits, lookup=lookup)
            try:
                with torch.no_grad():
                    return self._answers(rows, widths)
            except (RuntimeError, IndexError) as error:
                errors.append(error)
        raise refusal(errors[0], rows, expected, self.inputs) from errors[0]

    def _check_repeats(self, rows: Any, widths: Collection[int]) -> None:
        """Refuse a net whose outputs vary. The rows are read once, as a data set may vary them."""
        two = at_hand(batch_at(rows, np.arange(2) % count_of(rows)))
        feed = Feed(self._device, self._dtype, self._traits.lookup)

        def answer() -> Tensor:
            return answers_in(call(self.module, feed(copy.deepcopy(two), self.inputs)), 2, widths)

        check_repeats(answer, self._device)

    def _answers(self, rows: Any, widths: Collection[int], *, training: bool = False) -> Tensor:
        if not self._training == self.module.training == training:  # switching visits every layer
            self._training = training
            set_mode(self.module, self._traits.frozen, training=training)
        try:
            return self._forward(rows, widths, training=training)
        except (RuntimeError, IndexError, SetupError):
            if count_of(rows) > 1:
                raise
        # A net that calls squeeze() loses the axis of the rows when there is only one.
        twice = batch_at(rows, np.zeros(2, np.intp))
        return self._forward(twice, widths, training=training)[:1]

    def _forward(self, rows: Any, widths: Collection[int], *, training: bool) -> Tensor:
        batch = Feed(self._device, self._dtype, self._traits.lookup)(rows, self.inputs)
        if training and self.augment:
            batch = self.augment(batch)
        return answers_in(call(self.module, batch), count_of(rows), widths)

    def _mean_loss(self, head: Head, answers: Tensor, targets: Floats, weights: Floats) -> Tensor:
        by_row = head.losses(self.loss, answers, targets, self._traits.ending)
        return losses.weighted_mean(by_row, like(answers, weights))


def width_of(learner: TorchLearner, rows: Any) -> int:
    """How many outputs a net has, where no task says how many it should."""
    return learner._first_answers(rows, widths=()).shape[1]


def ends_in_softmax(learner: TorchLearner, rows: Any) -> bool:
    """Whether a net's outputs come from a softmax or a log-softmax. Call ``width_of`` first."""
    with suppress(RuntimeError):  # a net may run only without gradients
        answers, _ = traced(learner.module, lambda: learner._answers(rows, widths=()))
        return name_of(last_operation(answers)) in {"Softmax", "LogSoftmax"}
    return False


def head_of(learner: TorchLearner) -> Head:
    """What turns the net's outputs into predictions."""
    return learner._head


def traits_of(learner: TorchLearner) -> Traits:
    """What the net's trial on a few rows showed."""
    return learner._traits


def _choose_device(stated: str | torch.device | None) -> torch.device:
    if stated:
        return torch.device(stated)
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("cpu")
