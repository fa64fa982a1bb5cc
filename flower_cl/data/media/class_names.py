"""The names that a data set has for its class numbers. Each set numbers only its own classes."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from flower_cl.data.labels import UNLABELED
from flower_cl.data.media.items import is_instance
from flower_cl.data.tables.labelling import parse_labels


def named(dataset: Any, key: str | int, values: list[Any], *, is_target: bool) -> list[Any]:
    """One part of every item, with each class's name in place of its number, if the set has names.

    Those are a Hugging Face ``ClassLabel``'s or, for the target, torchvision's ``class_to_idx`` or
    ``classes``. They are found through torch's ``Subset`` and ``ConcatDataset`` too.
    """
    by_owner: dict[int, tuple[Any, list[int]]] = {}
    for place, owner in enumerate(_owners(dataset)):
        by_owner.setdefault(id(owner), (owner, []))[1].append(place)
    result = list(values)
    for owner, places in by_owner.values():
        codes = [values[place] for place in places]
        names = _declared(owner, key) or (_stated(owner, codes) if is_target else {})
        if not names:
            continue
        labels = parse_labels(pd.Series(list(names.values()), dtype=object)).tolist()
        by_code = dict(zip(names, labels, strict=True))
        for place, code in zip(places, codes, strict=True):
            result[place] = by_code.get(code)
    return result


def _owners(dataset: Any) -> list[Any]:
    """For each item, the data set that it comes from."""
    if is_instance(dataset, "torch.utils.data", "Subset"):
        inner = _owners(dataset.dataset)
        return [inner[int(position)] for position in dataset.indices]
    if is_instance(dataset, "torch.utils.data", "ConcatDataset"):
        return [owner for part in dataset.datasets for owner in _owners(part)]
    return [dataset] * len(dataset)


def _declared(dataset: Any, key: str | int) -> dict[int, str]:
    if not is_instance(dataset, "datasets", "Dataset"):
        return {}
    return dict(enumerate(getattr(dataset.features.get(key), "names", ())))


def _stated(dataset: Any, codes: list[Any]) -> dict[int, str]:
    """No names if the labels may be other numbers than those, as after a ``target_transform``."""
    numbering = getattr(dataset, "class_to_idx", None)
    classes: Any = getattr(dataset, "classes", None)
    if isinstance(numbering, Mapping):
        pairs = [(code, name) for name, code in numbering.items()]
    else:
        pairs = list(enumerate(classes)) if pd.api.types.is_list_like(classes) else []
    names = {code: str(name) for code, name in pairs if isinstance(name, str)}
    is_one_to_one = len(set(names.values())) == len(pairs)
    if not is_one_to_one or getattr(dataset, "target_transform", None) is not None:
        return {}
    fits = all(pd.api.types.is_integer(x) and (x in names or x == UNLABELED) for x in codes)
    return names if fits else {}
