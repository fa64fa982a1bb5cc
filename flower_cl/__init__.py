"""Learn from each other's private models by exchanging predictions and labels, on Flower."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flower_cl.client.dispatcher import finish_from_checkpoint
    from flower_cl.client.handlers import add_handlers
    from flower_cl.core.graph import Schedule, Topology
    from flower_cl.core.limits import Limits
    from flower_cl.data.media.images import image_files
    from flower_cl.errors import Paused, RunError, SetupError
    from flower_cl.evaluation.result import RunResult, load
    from flower_cl.learners.base import Learner
    from flower_cl.learners.contract import check_learner
    from flower_cl.learners.model import Model
    from flower_cl.learners.pytorch import TorchLearner as TorchLearner
    from flower_cl.methods.joint_scoring.strategy import JointScoring
    from flower_cl.methods.label_sharing.labeling.oracles import Person
    from flower_cl.methods.label_sharing.strategy import C2AL, LabelSharing
    from flower_cl.methods.prediction_sharing.heard import Heard
    from flower_cl.methods.prediction_sharing.strategy import PredictionSharing
    from flower_cl.methods.prediction_sharing.variants import DSFL, CollectiveLearning, FedCT, FedMD
    from flower_cl.methods.private_sharing.strategy import PrivateSharing
    from flower_cl.party import Party
    from flower_cl.privacy.disclosure import Disclosure
    from flower_cl.runtime.comparison.entry import compare
    from flower_cl.runtime.embedded.grid import EmbeddedGrid
    from flower_cl.runtime.simulation import simulate
    from flower_cl.scenario.loading import Scenario, load_scenario
    from flower_cl.tasks import Task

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
    "Scenario",
    "Schedule",
    "SetupError",
    "Task",
    "Topology",
    "add_handlers",
    "check_learner",
    "compare",
    "finish_from_checkpoint",
    "image_files",
    "load",
    "load_scenario",
    "simulate",
]

# Each name is imported when first used, so that the command line starts at once.
_HOMES = {
    "client.dispatcher": ["finish_from_checkpoint"],
    "client.handlers": ["add_handlers"],
    "core.graph": ["Schedule", "Topology"],
    "core.limits": ["Limits"],
    "data.media.images": ["image_files"],
    "errors": ["Paused", "RunError", "SetupError"],
    "evaluation.result": ["RunResult", "load"],
    "learners.base": ["Learner"],
    "learners.contract": ["check_learner"],
    "learners.model": ["Model"],
    "learners.pytorch": ["TorchLearner"],
    "methods.joint_scoring.strategy": ["JointScoring"],
    "methods.label_sharing.labeling.oracles": ["Person"],
    "methods.label_sharing.strategy": ["C2AL", "LabelSharing"],
    "methods.prediction_sharing.heard": ["Heard"],
    "methods.prediction_sharing.strategy": ["PredictionSharing"],
    "methods.prediction_sharing.variants": ["CollectiveLearning", "DSFL", "FedCT", "FedMD"],
    "methods.private_sharing.strategy": ["PrivateSharing"],
    "party": ["Party"],
    "privacy.disclosure": ["Disclosure"],
    "runtime.comparison.entry": ["compare"],
    "runtime.embedded.grid": ["EmbeddedGrid"],
    "runtime.simulation": ["simulate"],
    "scenario.loading": ["Scenario", "load_scenario"],
    "tasks": ["Task"],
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
