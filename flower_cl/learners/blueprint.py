"""A model as a scenario file names it, with enough to build it again in another process."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import joblib

from flower_cl.core.importing import import_callable
from flower_cl.errors import SetupError

SIZES = ("n_features", "n_classes")
"""Parameters that we fill in for a factory, since encoding a table changes its width."""


@dataclass(frozen=True)
class Blueprint:
    """The model ``target(**params)``, with weights from ``file`` and the ``torch`` options.

    The paths of its code and its file are not compared, so a project can be moved and resumed.
    """

    target: str | None
    params: dict[str, Any] = field(default_factory=dict)
    python_path: list[str] = field(default_factory=list, compare=False)
    torch: dict[str, Any] = field(default_factory=dict)
    file: str | None = field(default=None, compare=False)
    file_hash: str | None = None

    def factory(self) -> Callable[..., Any]:
        """The function that makes the model, with its parameters bound."""
        if self.target is None:
            return partial(joblib.load, self.file)
        make = import_callable(self.target, self.python_path)
        try:
            inspect.signature(make).bind_partial(**self.params)
        except TypeError as error:
            raise SetupError(f"params: {self.target} {error}.") from error
        return partial(make, **self.params)

    def finish(self, model: Any) -> Any:
        """Load the saved weights into what the factory made, and apply the ``torch`` options."""
        if self.file and hasattr(model, "load_state_dict"):
            import torch

            model.load_state_dict(torch.load(self.file, map_location="cpu", weights_only=True))
        elif self.file and self.target:
            if not hasattr(model, "load_model"):
                raise SetupError(
                    f"For a pickled model like {Path(self.file).name}, leave out model."
                )
            model.load_model(self.file)
        if not self.torch:
            return model
        if not hasattr(model, "state_dict"):
            raise SetupError(
                f"{self.target} is not a torch module, so torch = {{...}} can't apply."
            )
        return self._torch_learner(model)

    def _torch_learner(self, module: Any) -> Any:
        from flower_cl.learners.pytorch import TorchLearner

        options = dict(self.torch)
        for key in ("inputs", "optimizer", "loss", "augment"):
            arguments = options.pop(f"{key}_params", {})
            if key == "optimizer" and arguments:
                options.setdefault(key, "torch.optim:Adam")
            if key not in options:
                continue
            found = import_callable(options[key], self.python_path)
            # An optimiser is made later, from the module's parameters.
            if isinstance(found, type) and key != "optimizer":
                options[key] = found(**arguments)
            else:
                options[key] = partial(found, **arguments)
        return TorchLearner(module, **options)


def sizes_wanted(factory: Callable[..., Any]) -> list[str]:
    """The names in ``SIZES`` that a factory takes, and has not been given already."""
    wanted = set(inspect.signature(factory).parameters)
    if isinstance(factory, partial):
        wanted -= factory.keywords.keys()
    return [name for name in SIZES if name in wanted]
