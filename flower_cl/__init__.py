"""Learn from each other's private models by exchanging predictions and labels, on Flower."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flower_cl.clientapp.handlers import add_handlers
    from flower_cl.data.media.images import image_files
    from flower_cl.errors import Paused, RunError, SetupError
    from flower_cl.learners.base import Learner, Task
    from flower_cl.learners.contract import check_learner
    from flower_cl.learners.model import Model
    from flower_cl.learners.pytorch import TorchLearner as TorchLearner
    from flower_cl.methods.graph import Schedule, Topology
    from flower_cl.methods.predictions.heard import Heard
    from flower_cl.party import Party
    from flower_cl.privacy.disclosure import Disclosure
    from flower_cl.privacy.limits import Limits
    from flower_cl.results.result import RunResult, load
    from flower_cl.runtime.embedded.grid import EmbeddedGrid
    from flower_cl.runtime.simulation import simulate
    from flower_cl.scenario.loading import load_scenario
    from flower_cl.serverapp.labeling.oracles import Person
    from flower_cl.serverapp.strategies.c2al import C2AL
    from flower_cl.serverapp.strategies.collective_learning import CollectiveLearning
    from flower_cl.serverapp.strategies.dsfl import DSFL
    from flower_cl.serverapp.strategies.fedct import FedCT
    from flower_cl.serverapp.strategies.fedmd import FedMD
    from flower_cl.serverapp.strategies.joint_scoring import JointScoring
    from flower_cl.serverapp.strategies.label_sharing import LabelSharing
    from flower_cl.serverapp.strategies.prediction_sharing import PredictionSharing
    from flower_cl.serverapp.strategies.private_sharing import PrivateSharing

# TorchLearner is public too, but is left out so that a star import needs no torch.
__all__ = [
    "C2AL",
    "DSFL",
    "CollectiveLearning",
    "Disclosure",
    "EmbeddedGrid",
    "FedCT",
    "FedMD",
    "Heard",
    "JointScoring",
    "LabelSharing",
    "Learner",
    "Limits",
    "Model",
    "Party",
    "Paused",
    "Person",
    "PredictionSharing",
    "PrivateSharing",
    "RunError",
    "RunResult",
    "Schedule",
    "SetupError",
    "Task",
    "Topology",
    "add_handlers",
    "check_learner",
    "image_files",
    "load",
    "load_scenario",
    "simulate",
]

# Each name is imported when first used, so that the command line starts at once.
_HOMES = {
    "clientapp.handlers": ["add_handlers"],
    "methods.predictions.heard": ["Heard"],
    "privacy.disclosure": ["Disclosure"],
    "privacy.limits": ["Limits"],
    "data.media.images": ["image_files"],
    "errors": ["Paused", "RunError", "SetupError"],
    "methods.graph": ["Schedule", "Topology"],
    "learners.base": ["Learner", "Task"],
    "learners.contract": ["check_learner"],
    "learners.model": ["Model"],
    "learners.pytorch": ["TorchLearner"],
    "party": ["Party"],
    "runtime.embedded.grid": ["EmbeddedGrid"],
    "results.result": ["RunResult", "load"],
    "runtime.simulation": ["simulate"],
    "scenario.loading": ["load_scenario"],
    "serverapp.strategies.c2al": ["C2AL"],
    "serverapp.strategies.collective_learning": ["CollectiveLearning"],
    "serverapp.strategies.dsfl": ["DSFL"],
    "serverapp.strategies.fedct": ["FedCT"],
    "serverapp.strategies.fedmd": ["FedMD"],
    "serverapp.strategies.joint_scoring": ["JointScoring"],
    "serverapp.strategies.label_sharing": ["LabelSharing"],
    "serverapp.labeling.oracles": ["Person"],
    "serverapp.strategies.prediction_sharing": ["PredictionSharing"],
    "serverapp.strategies.private_sharing": ["PrivateSharing"],
}


def __getattr__(name: str) -> Any:
    if name == "TorchLearner":
        importlib.import_module("flower_cl.errors").require("torch", name, "torch")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"flower_cl.{module}"), name)
    raise AttributeError(f"module 'flower_cl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
