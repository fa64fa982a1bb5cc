"""Fitted estimators in their framework's own format, with the version that wrote them."""

import math
import pickle
import sys
from typing import Any

import cloudpickle

from flower_cl.errors import SetupError, require
from flower_cl.storage.files import Files, from_json, to_json


def dump_estimator(estimator: Any) -> Files:
    kind = type(estimator)
    package = kind.__module__.partition(".")[0]
    versions = {
        name: getattr(sys.modules.get(name), "__version__", None) for name in ("sklearn", package)
    }
    about = {"class": kind.__name__, "versions": {k: str(v) for k, v in versions.items() if v}}
    if package != "xgboost" or callable(estimator.objective):
        return {"estimator.json": to_json(about), "estimator.pkl": cloudpickle.dumps(estimator)}
    settings = {
        name: value
        for name, value in estimator.get_params().items()
        if isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))
    }
    return {
        "estimator.json": to_json(about | {"settings": settings}),
        "estimator.ubj": bytes(estimator.get_booster().save_raw("ubj")),
    }


def restore_estimator(files: Files) -> Any:
    if "estimator.json" not in files:
        return None
    about = from_json(files["estimator.json"])
    if "estimator.ubj" in files:
        require("xgboost", "This model", "xgboost")
    try:
        if "estimator.pkl" in files:
            return pickle.loads(files["estimator.pkl"])
        import xgboost

        estimator = getattr(xgboost, about["class"])(**about["settings"])
        estimator.load_model(bytearray(files["estimator.ubj"]))
    except Exception as error:  # unpickling can raise anything
        writers = " and ".join(f"{name} {number}" for name, number in about["versions"].items())
        raise SetupError(
            f"The saved {about['class']} can't be read here: {error}. It was written by {writers}."
        ) from error
    return estimator
