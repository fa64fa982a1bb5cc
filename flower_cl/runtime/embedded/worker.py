"""The program that runs inside a worker process.

A worker loads its ``WorkerConfig``, and writes None when it is ready, or else the reason why it
can't start. Then it reads a message and writes an ``Answer``, until its input ends. All of these
are pickles, which pass only between our own processes.
"""

import faulthandler
import importlib
import os
import pickle
import sys
import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, Self

import sklearn
from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from flower_cl.client.handlers import Handler, register
from flower_cl.core.seeds import repeatable
from flower_cl.learners.blueprint import Blueprint
from flower_cl.party import Party
from flower_cl.runtime import pickling
from flower_cl.runtime.embedded.grid import EmbeddedGrid

FRAMEWORKS = ("torch", "xgboost")
"""A worker imports those of these that its caller has, since only then can they be seeded."""

IMPORT_SECONDS = 5.0
"""The CPU time that is not counted as work in a message during which Python imported modules."""


@dataclass(frozen=True)
class Answer:
    """A party's reply to one message, with what it cost.

    Attributes
    ----------
    seconds : the time on the clock, which the deadline limits.
    work : the CPU seconds, imports aside. Other programs on the machine don't raise it.
    used_gpu : whether the process that answered holds GPU memory.
    warnings : those raised in a worker, for the caller to raise again.
    """

    reply: Message
    seconds: float
    work: float
    used_gpu: bool
    warnings: Sequence[Warning] = ()


def measured_call(grid: EmbeddedGrid, message: Message) -> Answer:
    """Answer a message in this process, and measure the cost."""
    modules = len(sys.modules)
    start = time.thread_time()
    reply, seconds = grid.call(message)
    work = time.thread_time() - start
    if len(sys.modules) > modules:
        work = max(work - IMPORT_SECONDS, 0.0)
    return Answer(reply, seconds, work, gpu_in_use())


def gpu_in_use() -> bool:
    """Whether this process holds GPU memory. Each further process would need its own."""
    if "torch" not in sys.modules:
        return False
    return bool(sys.modules["torch"].cuda.is_initialized())


@dataclass(frozen=True)
class WorkerConfig:
    """What a worker needs to answer for the parties exactly as its caller would.

    Attributes
    ----------
    parties : by partition id, with None for a party that stays in the caller's process.
    folder : where the parties save their state.
    frameworks, sklearn_config, torch_dtype : the caller's imports and global settings.
    """

    parties: Sequence[Party | None]
    folder: Path
    frameworks: list[str]
    sklearn_config: dict[str, Any]
    torch_dtype: str | None

    @classmethod
    def from_this_process(cls, parties: Sequence[Party | None], folder: Path) -> Self:
        """Record which frameworks this process has imported, and how they are set."""
        frameworks = [name for name in FRAMEWORKS if name in sys.modules]
        torch_dtype = None
        if "torch" in frameworks:
            torch_dtype = str(sys.modules["torch"].get_default_dtype()).removeprefix("torch.")
        return cls(parties, folder, frameworks, sklearn.get_config(), torch_dtype)

    def set_up(self) -> EmbeddedGrid:
        """Apply the caller's settings, and return a grid that saves state after every message.

        Whatever is slow only the first time is done here, so that it counts against no deadline.
        """
        parties = [party for party in self.parties if party is not None]
        models = [model for party in parties for model in (party.model, party.ensemble)]
        # An instance's framework came in with its pickle. A factory may import one when called.
        may_use_torch = "torch" in sys.modules or any(map(_is_factory, models))
        for name in self.frameworks:
            importlib.import_module(name)
        for model in models:
            if isinstance(model, Blueprint):
                with suppress(Exception):  # the party will say what is wrong with its model
                    model.factory()
        sklearn.set_config(**self.sklearn_config)
        if self.torch_dtype is not None:
            torch = sys.modules["torch"]
            torch.set_default_dtype(getattr(torch, self.torch_dtype))
        with repeatable(0):
            if may_use_torch and "torch" in sys.modules:
                _warm_up_torch()
        app = register(ClientApp(), Handler(self._party, self.folder))
        return EmbeddedGrid(app, len(self.parties))

    def _party(self, context: Context) -> Party | None:
        return self.parties[int(context.node_config["partition-id"])]


def _is_factory(model: Any) -> bool:
    return isinstance(model, Blueprint) or callable(model)


def _warm_up_torch() -> None:
    """Take one optimizer step. The first makes torch import its compiler, which takes seconds."""
    import torch

    torch.optim.SGD([torch.zeros(1, requires_grad=True)]).step()


def main(folder: str) -> None:
    """Answer messages for the parties whose ``WorkerConfig`` is saved in ``folder``."""
    faulthandler.enable()  # a crash shows the line of Python at which it happened
    requests, answers = _take_streams()
    try:
        grid = pickling.load(Path(folder)).set_up()
    except Exception as error:
        _write(answers, f"{type(error).__name__}: {error}")
        return
    _write(answers, None)
    with grid.running():
        while True:
            try:
                message = pickle.load(requests)
            except EOFError:
                return
            with warnings.catch_warnings(record=True) as caught:
                answer = measured_call(grid, message)
            _write(answers, replace(answer, warnings=[_picklable(x.message) for x in caught]))


def _take_streams() -> tuple[BinaryIO, BinaryIO]:
    """Reserve standard input and output for the caller. What a model prints goes to stderr."""
    requests = os.fdopen(os.dup(0), "rb")
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, answers


def _write(stream: BinaryIO, value: Any) -> None:
    pickle.dump(value, stream)
    stream.flush()


def _picklable(warning: Warning | str) -> Warning:
    """Keep a warning's class, for the caller's filters, if it pickles. Otherwise keep its text."""
    try:
        copied: Warning = pickle.loads(pickle.dumps(warning))
    except Exception:
        return UserWarning(str(warning))
    return copied
