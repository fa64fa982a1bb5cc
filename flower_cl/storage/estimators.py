"""Fitted estimators in their framework's own format, with the version that wrote them."""

import math
import pickle
import sys
from typing import Any

import cloudpickle

from flower_cl.errors import SetupError, require
from flower_cl.storage.files import Files, from_json, source_of, to_json


def dump_estimator(estimator: Any) -> Files:
    """An XGBoost model as its booster, which later versions read. Any other is pickled."""
    kind = type(estimator)
    package = kind.__module__.partition(".")[0]
    about = {"class": kind.__name__, "versions": _versions("sklearn", package)}
    if package != "xgboost" or callable(estimator.objective):
        return {"estimator.json": to_json(about), "estimator.pkl": cloudpickle.dumps(estimator)}
    settings = {name: value for name, value in estimator.get_params().items() if _is_plain(value)}
    return {
        "estimator.json": to_json(about | {"settings": settings}),
        "estimator.ubj": bytes(estimator.get_booster().save_raw("ubj")),
    }


def restore_estimator(files: Files) -> Any:
    """The estimator that was dumped among these files, or None if there is none."""
    if not any(name.startswith("estimator.") for name in files):
        return None
    about = from_json(files["estimator.json"], source_of(files), needs=["class", "versions"])
    is_booster = "settings" in about
    if is_booster:
        require("xgboost", "This model", "xgboost")
        content = files["estimator.ubj"]
    else:
        content = files["estimator.pkl"]
    try:
        if not is_booster:
            return pickle.loads(content)
        import xgboost

        kind = getattr(xgboost, about["class"])
        settings = about["settings"]
        if isinstance(settings.get("monotone_constraints"), list):
            settings["monotone_constraints"] = tuple(settings["monotone_constraints"])
        estimator = kind(**settings)
        estimator.load_model(bytearray(content))
    except Exception as error:  # unpickling can raise anything
        writers = " and ".join(f"{name} {number}" for name, number in about["versions"].items())
        raise SetupError(
            f"The saved {about['class']} can't be read here: {error}. It was written by {writers}."
        ) from error
    return estimator


def _versions(*packages: str) -> dict[str, str]:
    versions = {}
    for package in packages:
        version = getattr(sys.modules.get(package), "__version__", None)
        if version:
            versions[package] = str(version)
    return versions


def _is_plain(value: object) -> bool:
    """Whether strict JSON can hold a setting."""
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_plain(item) for key, item in value.items())
    return isinstance(value, str | int)
