"""The names that a data set has for its class numbers. Each set numbers only its own classes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_integer

from flower_cl.data.former import former_of, with_former
from flower_cl.data.labels import UNLABELED, label_values
from flower_cl.data.media.items import is_instance
from flower_cl.data.rows import Table
from flower_cl.data.tables.labelling import parse_labels
from flower_cl.data.tables.schema import Column


def named_labels(dataset: Any, key: str | int, values: list[Any]) -> NDArray[Any]:
    """The labels, with each class's name in place of its number, if the set has names.

    Those are a Hugging Face ``ClassLabel``'s, or torchvision's ``class_to_idx`` or ``classes``.
    They are found through torch's ``Subset`` and ``ConcatDataset`` too.
    """
    labels, former = list(values), list(values)
    declared = np.full(len(values), None, object)
    has_names = False
    for owner, places in _by_owner(dataset):
        own = _declared(owner, key)
        names = own or _stated(owner)
        if not names:
            continue
        has_names = True
        parsed = parse_labels(pd.Series(list(names.values()), dtype=object))
        by_code = dict(zip(names, parsed.tolist(), strict=True))
        codes = [values[place] if is_integer(values[place]) else None for place in places]
        found = [by_code.get(code) for code in codes]  # type: ignore[arg-type]
        declared[places] = found
        if own or all(code in names or code == UNLABELED for code in codes):
            for place, label in zip(places, found, strict=True):
                labels[place] = label
        if own and owner is dataset:
            then = former_of(parsed)
            by_code = dict(enumerate((parsed if then is None else then).tolist()))
            former = [by_code.get(code) for code in values]
    if not has_names:
        return label_values(values)
    return with_former(label_values(labels), np.asarray(pd.Series(former)), declared)


def named_table(dataset: Any, cells: dict[str, list[Any]], ids: "pd.Index[Any] | None") -> Table:
    """The set's fields. A ``ClassLabel`` has its names, as categories in their order."""
    owners = _by_owner(dataset)
    columns: dict[str, Any] = dict(cells)
    numbered = []
    for key, values in cells.items():
        names = [_declared(owner, key) for owner, _ in owners]
        if not all(names):
            continue
        texts = np.full(len(values), None, object)
        for own, (_, places) in zip(names, owners, strict=True):
            texts[places] = [own.get(values[place]) for place in places]
        order = dict.fromkeys(name for own in names for name in own.values())
        columns[key] = pd.Categorical(texts, list(order))
        numbered.append(key)
    table = Table.of(pd.DataFrame(columns, ids))
    if not numbered:
        return table
    schema = table.schema | dict.fromkeys(numbered, Column("text", numbered=True))
    return Table.from_file(table.plain, schema)


def _by_owner(dataset: Any) -> list[tuple[Any, list[int]]]:
    """Each data set that items come from, with their positions."""
    by_owner: dict[int, tuple[Any, list[int]]] = {}
    for place, owner in enumerate(_owners(dataset)):
        by_owner.setdefault(id(owner), (owner, []))[1].append(place)
    return list(by_owner.values())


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


def _stated(dataset: Any) -> dict[int, str]:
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
    return names
