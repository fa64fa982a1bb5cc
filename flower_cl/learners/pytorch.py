"""A plain ``torch.nn.Module`` that returns logits, as a learner."""

import io
import math
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from flower_cl.base.arrays import Floats, Rows
from flower_cl.errors import SetupError
from flower_cl.learners.base import Task
from flower_cl.storage.files import Files, from_json, to_json

MIN_EPOCHS = 20
MIN_STEPS = 600
PREDICTION_BATCH = 256


class TorchLearner:
    """A module, and how its owner wants it trained. A bare module gets these defaults.

    Parameters
    ----------
    module : maps a batch to one logit per class, or to one number in regression.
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
        self.module, self.optimizer, self.loss, self.augment = module, optimizer, loss, augment
        self.device, self.epochs, self.batch_size = device, epochs, batch_size
        self.cooldown = cooldown

    def setup(self, task: Task) -> None:
        self._task = task
        self._device = torch.device(self.device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self._dtype = next((p.dtype for p in self.module.parameters()), torch.float32)
        self._target_scale: tuple[float, float] | None = None
        self.module.to(self._device)
        if isinstance(self.loss, nn.Module):
            self.loss.to(self._device)

    def check(self, rows: Rows) -> None:
        """Try the net on a few rows. That also gives lazy layers their sizes."""
        try:
            with torch.no_grad():
                outputs = self._outputs(self._tensor(rows), training=False)
        except RuntimeError as error:
            raise SetupError(
                f"The net can't take rows of shape {rows.shape[1:]}: {error}. For a table, whose "
                "width is known only once it is encoded, start the net with nn.LazyLinear."
            ) from error
        if outputs.shape[1] != self._task.outputs:
            classes = len(self._task.classes)
            wanted = f"there are {classes} classes" if classes else "regression needs 1"
            raise SetupError(f"The net has {outputs.shape[1]} outputs, but {wanted}.")
        self._mean_loss(outputs, outputs.softmax(dim=1), torch.ones_like(outputs[:, 0]))
        self._optimizer.zero_grad()

    def learn(self, rows: Rows, targets: Floats, weights: Floats) -> None:
        if self._task.regression and self._target_scale is None:
            self._target_scale = float(targets.mean()), float(targets.std()) or 1.0
        steps = max(len(rows) // self.batch_size, 1)
        enough = max(MIN_EPOCHS, math.ceil(MIN_STEPS / steps))
        rows, epochs = np.asarray(rows), enough if self.epochs is None else self.epochs
        for epoch in range(epochs):
            batches = np.array_split(torch.randperm(len(rows)).numpy(), steps)
            for step, batch in enumerate(batches, epoch * steps):
                left = 1 - step / (epochs * steps)
                pace = left / self.cooldown if left < self.cooldown else 1.0
                self.step(rows[batch], targets[batch], weights[batch], pace)

    def step(self, rows: Rows, targets: Floats, weights: Floats, pace: float) -> None:
        batch = self._tensor(rows)
        if self._target_scale:
            targets = (targets - self._target_scale[0]) / self._target_scale[1]
        outputs = self._outputs(self.augment(batch) if self.augment else batch, training=True)
        loss = self._mean_loss(outputs, self._tensor(targets), self._tensor(weights))
        for group in self._optimizer.param_groups:
            group["lr"] = group.setdefault("initial_lr", group["lr"]) * pace
        self._optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        self._optimizer.step()

    def predict(self, rows: Rows) -> Floats:
        rows = np.asarray(rows)
        batches = (rows[i : i + PREDICTION_BATCH] for i in range(0, len(rows), PREDICTION_BATCH))
        with torch.no_grad():
            outputs = torch.cat([self._outputs(self._tensor(x), training=False) for x in batches])
        centre, spread = self._target_scale or (0.0, 1.0)
        outputs = outputs * spread + centre if self._task.regression else outputs.softmax(dim=1)
        return outputs.float().cpu().numpy()

    def dump(self) -> Files:
        return {
            "torch.json": to_json({"version": torch.__version__, "targets": self._target_scale}),
            "weights.pt": _save(self.module.state_dict()),
            "optimizer.pt": _save(self._optimizer.state_dict()),
        }

    def restore(self, files: Files) -> None:
        about = from_json(files["torch.json"])
        try:
            self.module.load_state_dict(_load(files["weights.pt"]))
        except RuntimeError as error:
            raise SetupError(
                f"The weights saved by torch {about['version']} don't fit this module: {error}"
            ) from error
        self._target_scale = about["targets"] and tuple(about["targets"])
        self._saved_optimizer = files["optimizer.pt"]
        vars(self).pop("_optimizer", None)

    @cached_property
    def _optimizer(self) -> torch.optim.Optimizer:
        # Made late: a model that is loaded only to predict need not have its optimiser.
        fused = self._device.type in {"cpu", "cuda"}
        make = self.optimizer or partial(torch.optim.Adam, fused=fused)
        optimizer = make(self.module.parameters())
        if saved := vars(self).pop("_saved_optimizer", None):
            optimizer.load_state_dict(_load(saved))
        return optimizer

    def _tensor(self, values: Rows) -> Tensor:
        array = np.asarray(values)
        # An embedding looks its input up, so only there do whole numbers stay whole.
        looked_up = array.dtype.kind in "iu" and self._has_embedding
        dtype = torch.long if looked_up else self._dtype
        return torch.tensor(np.ascontiguousarray(array), dtype=dtype, device=self._device)

    @cached_property
    def _has_embedding(self) -> bool:
        return any(isinstance(m, nn.Embedding | nn.EmbeddingBag) for m in self.module.modules())

    def _outputs(self, batch: Tensor, *, training: bool) -> Tensor:
        if vars(self).get("_training") != training:
            self._training = training
            self.module.train(training)
        outputs: Tensor = self.module(batch)
        return outputs.reshape(len(batch), -1)

    def _mean_loss(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        usual = nn.functional.mse_loss if self._task.regression else nn.functional.cross_entropy
        losses = (self.loss or partial(usual, reduction="none"))(outputs, targets)
        if losses.ndim == 0:
            return losses
        return (losses.reshape(len(weights), -1).sum(dim=1) * weights).mean()


def _save(state: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    torch.save(state, buffer)
    return buffer.getvalue()


def _load(content: bytes) -> Any:
    return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
