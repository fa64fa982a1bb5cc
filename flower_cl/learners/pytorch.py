"""A plain ``torch.nn.Module`` that returns logits, as a learner."""

import io
import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from flower_cl.base.arrays import Floats, Ints, PlainRows
from flower_cl.errors import SetupError
from flower_cl.learners.base import Task
from flower_cl.learners.nets.feeding import Feed, batch_at, call, count_of
from flower_cl.learners.nets.outputs import answers_in
from flower_cl.storage.files import Files, from_json, to_json

MIN_EPOCHS = 20
MIN_STEPS = 600
PREDICTION_BATCH = 256
RAW_PREDICTION_BATCH = 32


class TorchLearner:
    """A module, and how its owner wants it trained. A bare module gets these defaults.

    Parameters
    ----------
    module : maps a batch to one logit per class, or to one number in regression.
    inputs : turns a batch of raw rows into a tensor, or into a mapping of keyword arguments. The
        batch is a list of texts or images, an array or a DataFrame, as the party's rows are.
    optimizer : makes the optimiser from the parameters. By default Adam, at 0.001.
    loss : ``loss(outputs, targets)``, with targets as class probabilities. If it returns a value
        per row, the rows are weighted. By default cross-entropy, or squared error.
    augment : changes a batch before each training step.
    device : by default a GPU where there is one.
    epochs : for training alone. By default 20, or enough for 600 steps.
    batch_size : for training alone.
    cooldown : the last share of training alone, over which the learning rate falls to zero.
    """

    def __init__(
        self,
        module: nn.Module,
        *,
        inputs: Callable[[Any], Any] | None = None,
        optimizer: Callable[[Iterable[nn.Parameter]], torch.optim.Optimizer] | None = None,
        loss: Callable[[Tensor, Tensor], Tensor] | None = None,
        augment: Callable[[Tensor], Tensor] | None = None,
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
        self.module = module
        self.inputs = inputs
        self.optimizer = optimizer
        self.loss = loss
        self.augment = augment
        self.device = device
        self.epochs = epochs
        self.batch_size = batch_size
        self.cooldown = cooldown

        # These four are settled by setup, on the machine that trains.
        self._task = Task(classes=(), seed=0)
        self._device = torch.device("cpu")
        self._dtype = torch.float32
        self._has_embedding = False

        self._target_scale: tuple[float, float] | None = None
        self._places: Ints | None = None
        self._training: bool | None = None
        self._live_optimizer: torch.optim.Optimizer | None = None
        self._saved_optimizer: bytes | None = None

    @property
    def dtype(self) -> torch.dtype:
        """The type of the module's weights, which its input is given too."""
        return self._dtype

    @property
    def has_embedding(self) -> bool:
        """Whether the module has an embedding, and so gets whole numbers as they are."""
        return self._has_embedding

    @property
    def target_scale(self) -> tuple[float, float] | None:
        """In regression, the centre and the spread that turn its outputs into the user's units."""
        return self._target_scale

    @property
    def places(self) -> Ints | None:
        """Where its outputs stand among the task's classes, if it was trained on others."""
        return self._places

    def move_to(self, task: Task, places: Ints) -> None:
        """Answer in another task's classes, among which the present ones are at ``places``."""
        if self._places is not None:
            places = places[self._places]
        self._task = task
        self._places = None
        if places.tolist() != list(range(len(task.classes))):
            self._places = places

    def forget(self) -> None:
        """Draw anew the weights that training changes."""
        for layer in self.module.modules():
            is_trained = any(weight.requires_grad for weight in layer.parameters(recurse=False))
            if is_trained and hasattr(layer, "reset_parameters"):
                layer.reset_parameters()  # type: ignore[operator]
        self._target_scale = None
        self._live_optimizer = None
        self._saved_optimizer = None

    def setup(self, task: Task) -> None:
        """Move the module to its device, and see what kind of input it takes."""
        self._task = task
        self._device = _choose_device(self.device)
        self._dtype = next((weight.dtype for weight in self.module.parameters()), torch.float32)
        self._has_embedding = any(
            isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in self.module.modules()
        )
        self._target_scale = None
        self._places = None
        self.module.to(self._device)
        if isinstance(self.loss, nn.Module):
            self.loss.to(self._device)

    def check(self, rows: PlainRows) -> None:
        """Try the net on a few rows. That also gives lazy layers their sizes."""
        try:
            with torch.no_grad():
                outputs = self._outputs(rows, training=False)
        except RuntimeError as error:
            raise SetupError(
                f"The net can't take its rows: {error}. For a table, whose "
                "width is known only once it is encoded, start the net with nn.LazyLinear."
            ) from error
        if outputs.shape[1] != self._task.outputs:
            wanted = f"there are {self._task.outputs} classes"
            if self._task.regression:
                wanted = "regression needs 1"
            raise SetupError(f"The net has {outputs.shape[1]} outputs, but {wanted}.")
        self._mean_loss(outputs, outputs.softmax(dim=1), torch.ones_like(outputs[:, 0]))
        self._optimizer().zero_grad()

    def learn(self, rows: PlainRows, targets: Floats, weights: Floats) -> None:
        """Train for whole epochs, carrying on from the weights that the module has."""
        if self._task.regression and self._target_scale is None:
            self._target_scale = _centre_and_spread(targets)
        rows = self._quick_to_take(rows)
        steps = max(len(targets) // self.batch_size, 1)
        epochs = self.epochs
        if epochs is None:
            epochs = max(MIN_EPOCHS, math.ceil(MIN_STEPS / steps))
        for epoch in range(epochs):
            batches = np.array_split(torch.randperm(len(targets)).numpy(), steps)
            for step, batch in enumerate(batches, epoch * steps):
                pace = self._pace(share_left=1 - step / (epochs * steps))
                self.step(batch_at(rows, batch), targets[batch], weights[batch], pace)

    def step(self, rows: PlainRows, targets: Floats, weights: Floats, pace: float) -> None:
        """Make one update, with the learning rate multiplied by ``pace``."""
        if self._target_scale:
            centre, spread = self._target_scale
            targets = (targets - centre) / spread
        if self._places is not None:
            targets = targets[:, self._places]
        outputs = self._outputs(rows, training=True)
        loss = self._mean_loss(outputs, self._tensor(targets), self._tensor(weights))
        optimizer = self._optimizer()
        for group in optimizer.param_groups:
            group["lr"] = group.setdefault("initial_lr", group["lr"]) * pace
        optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()

    def predict(self, rows: PlainRows) -> Floats:
        """Probabilities or, in regression, numbers in the targets' own units."""
        rows = self._quick_to_take(rows)
        size = PREDICTION_BATCH
        if self.inputs is not None:
            size = max(self.batch_size, RAW_PREDICTION_BATCH)  # a text or an image is a large row
        positions = np.arange(count_of(rows))
        parts = []
        with torch.no_grad():
            for start in range(0, len(positions), size):
                batch = batch_at(rows, positions[start : start + size])
                parts.append(self._outputs(batch, training=False))
        outputs = torch.cat(parts)
        if not self._task.regression:
            outputs = outputs.softmax(dim=1)
        elif self._target_scale:
            centre, spread = self._target_scale
            outputs = outputs * spread + centre
        answers = outputs.float().cpu().numpy()
        if self._places is None:
            return answers
        wide = np.zeros((len(answers), self._task.outputs), np.float32)
        wide[:, self._places] = answers
        return wide

    def dump(self) -> Files:
        """The weights and the optimiser's state, but not the module's code."""
        about: dict[str, Any] = {"version": torch.__version__, "targets": self._target_scale}
        if self._places is not None:
            about["places"] = self._places.tolist()
        return {
            "torch.json": to_json(about),
            "weights.pt": _save(self.module.state_dict()),
            "optimizer.pt": _save(self._optimizer().state_dict()),
        }

    def restore(self, files: Files) -> None:
        """Put a dump's weights into this module."""
        about = from_json(files["torch.json"])
        try:
            self.module.load_state_dict(_load(files["weights.pt"]))
        except RuntimeError as error:
            raise SetupError(
                f"The weights saved by torch {about['version']} don't fit this module: {error}"
            ) from error
        self._target_scale = None
        if about["targets"]:
            self._target_scale = tuple(about["targets"])
        self._places = None
        if "places" in about:
            self._places = np.array(about["places"], np.intp)
        self._saved_optimizer = files["optimizer.pt"]
        self._live_optimizer = None

    def _optimizer(self) -> torch.optim.Optimizer:
        """Made late: a model that is loaded only to predict need not have its optimiser."""
        if self._live_optimizer is not None:
            return self._live_optimizer
        make = self.optimizer
        if make is None:
            make = partial(torch.optim.Adam, fused=self._device.type in {"cpu", "cuda"})
        optimizer = make(self.module.parameters())
        if self._saved_optimizer:
            optimizer.load_state_dict(_load(self._saved_optimizer))
        self._saved_optimizer = None
        self._live_optimizer = optimizer
        return optimizer

    def _pace(self, share_left: float) -> float:
        if share_left < self.cooldown:
            return share_left / self.cooldown
        return 1.0

    def _tensor(self, values: PlainRows) -> Tensor:
        return torch.tensor(np.ascontiguousarray(values), dtype=self._dtype, device=self._device)

    def _quick_to_take(self, rows: Any) -> Any:
        if self.inputs is None and isinstance(rows, pd.DataFrame):
            return np.asarray(rows)
        return rows

    def _outputs(self, rows: Any, *, training: bool) -> Tensor:
        if self._training != training:  # switching visits every layer
            self._training = training
            self.module.train(training)
        batch = Feed(self._device, self._dtype, self._has_embedding)(rows, self.inputs)
        if training and self.augment:
            batch = self.augment(batch)
        width = self._task.outputs if self._places is None else len(self._places)
        return answers_in(call(self.module, batch), count_of(rows), [width])

    def _mean_loss(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        if self.loss:
            losses = self.loss(outputs, targets)
        elif self._task.regression:
            losses = nn.functional.mse_loss(outputs, targets, reduction="none")
        else:
            losses = nn.functional.cross_entropy(outputs, targets, reduction="none")
        if losses.ndim == 0:
            return losses
        by_row = losses.reshape(len(weights), -1).sum(dim=1)
        return (by_row * weights).mean()


def _choose_device(stated: str | torch.device | None) -> torch.device:
    if stated:
        return torch.device(stated)
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("cpu")


def _centre_and_spread(targets: Floats) -> tuple[float, float]:
    spread = float(targets.std())
    if spread == 0:
        spread = 1.0
    return float(targets.mean()), spread


def _save(state: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    torch.save(state, buffer)
    return buffer.getvalue()


def _load(content: bytes) -> Any:
    return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
