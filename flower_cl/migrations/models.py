"""Reading an earlier format's records of models, and of their assessments, as today's."""

from collections.abc import Mapping
from typing import Any


def model_record(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A stored model.json, with ``keeps_rare`` off if the model is older than that setting.

    Without the task's ``name``, its classes tell classification from regression.

    >>> model_record({"classes": [0, 1]})
    {'keeps_rare': False, 'name': '', 'classes': [0, 1]}
    """
    return {"keeps_rare": False, "name": "", **stored}


def net_record(stored: Mapping[str, Any], lookup: str) -> dict[str, Any]:
    """A stored torch.json, with the traits that a net was taken to have before any were saved.

    Such a net gave logits, and none of its layers was frozen. It took whole numbers as its layers
    suggest, which the caller gives as ``lookup``.
    """
    return {"traits": {"lookup": lookup, "ending": "free", "frozen": []}, **stored}


def assessment_record(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A stored assessment.json with its task's name. Formats 2 and 3 had a boolean for that.

    >>> assessment_record({"regression": True})
    {'task': 'regression'}
    """
    record = dict(stored)
    if "regression" in record:
        record["task"] = "regression" if record.pop("regression") else "classification"
    return record
