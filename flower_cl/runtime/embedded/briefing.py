"""What a worker must know to answer for the parties exactly as its caller would."""

import importlib
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import sklearn
from flwr.app import Context
from flwr.clientapp import ClientApp

from flower_cl.client.handlers import Handler, register
from flower_cl.core.seeds import repeatable
from flower_cl.learners.blueprint import Blueprint
from flower_cl.party import Party
from flower_cl.runtime.embedded.grid import EmbeddedGrid

FRAMEWORKS = ("torch", "xgboost")


@dataclass(frozen=True)
class Briefing:
    """The parties by place, with None for one that stays behind, and the caller's settings."""

    parties: Sequence[Party | None]
    folder: Path
    frameworks: list[str]
    sklearn_config: dict[str, Any]
    torch_dtype: str | None

    @classmethod
    def from_this_process(cls, parties: Sequence[Party | None], folder: Path) -> Self:
        """Note which frameworks are imported here, and how they are set."""
        frameworks = [name for name in FRAMEWORKS if name in sys.modules]
        torch_dtype = None
        if "torch" in frameworks:
            torch_dtype = str(sys.modules["torch"].get_default_dtype()).removeprefix("torch.")
        return cls(parties, folder, frameworks, sklearn.get_config(), torch_dtype)

    def set_up(self) -> EmbeddedGrid:
        """Make this process like the caller's, and return a grid that saves every turn.

        What is slow only the first time is done here, where no deadline counts.
        """
        models = self._models()
        # An instance's framework came in with its pickle. A factory may import one when called.
        may_use_torch = "torch" in sys.modules or any(map(_is_factory, models))
        for name in self.frameworks:
            importlib.import_module(name)  # a framework must be imported before it can be seeded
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
                _make_first_optimizer()
        app = register(ClientApp(), Handler(self._party, self.folder))
        return EmbeddedGrid(app, len(self.parties))

    def _party(self, context: Context) -> Party | None:
        return self.parties[int(context.node_config["partition-id"])]

    def _models(self) -> list[Any]:
        models = []
        for party in self.parties:
            if party is not None:
                models += [party.model, party.ensemble]
        return models


def _is_factory(model: Any) -> bool:
    return isinstance(model, Blueprint) or callable(model)


def _make_first_optimizer() -> None:
    # The first one makes torch import its compiler, which takes seconds.
    import torch

    torch.optim.SGD([torch.zeros(1, requires_grad=True)]).step()
