"""Opens torch and Hugging Face data sets. Their labels are set apart, and never reach a model."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_integer

from flower_cl.core.seeds import repeatable
from flower_cl.data.label_tables import as_table, single_column, structured
from flower_cl.data.labels import UNLABELED, label_values
from flower_cl.data.media.lazy import Lazy
from flower_cl.data.media.sources import Source, is_instance, kind_of_items
from flower_cl.data.rows import Rows, Table
from flower_cl.data.tables.labelling import parse_labels
from flower_cl.data.tables.reader import Column
from flower_cl.errors import SetupError, listing, require, suggestion
from flower_cl.migrations.labels import former_of, with_former

LABEL_FIELDS = ("label", "labels", "target")
ID_FIELDS = ("id", "idx")
SAMPLE_ROWS = 8
LABELS_AT_ONCE = 16


def is_dataset(given: Any) -> bool:
    """Whether this is a data set, or something from those libraries that users take for one."""
    kinds = [
        *(("torch.utils.data", name) for name in ("Dataset", "DataLoader")),
        *(("datasets", name) for name in ("Dataset", "DatasetDict", "IterableDataset", "Column")),
    ]
    return any(is_instance(given, *kind) for kind in kinds)


def is_saved_dataset(folder: Path) -> bool:
    """Whether Hugging Face's ``save_to_disk`` wrote the folder."""
    return any((folder / name).is_file() for name in ("state.json", "dataset_dict.json"))


def load_saved(folder: Path) -> Any:
    """Open the data set that ``save_to_disk`` wrote, which stays on disk."""
    require("datasets", f"Reading {folder.name}", "datasets")
    import datasets

    try:
        return datasets.load_from_disk(str(folder.absolute()))
    except Exception as error:  # it has no one exception for a bad folder
        raise SetupError(f"{folder} can't be read as a saved data set: {error}") from error


class Items(Source):
    """A source of what ``pick`` takes from each of a data set's items."""

    def __init__(
        self,
        dataset: Any,
        pick: Callable[[Any], Any],
        sample: Sequence[Any],
        ids: "pd.Index[Any] | None",
    ) -> None:
        super().__init__(kind_of_items([pick(item) for item in sample]), len(dataset), ids)
        self._dataset = dataset
        self._pick = pick

    def read(self, positions: list[int]) -> list[Any]:
        """Read the rows at these positions, without their labels."""
        return [self._pick(item) for item in _fetch(self._dataset, positions)]


class OpenDataset:
    """A data set whose items are rows, pairs of a row and its label, or mappings of fields.

    ``target`` and ``id`` name those fields, and ``only`` the one that is the row. Without names,
    the usual ones are looked for.
    """

    def __init__(
        self,
        dataset: Any,
        source: str,
        *,
        target: str | None = None,
        id: str | None = None,
        only: str | None = None,
        drop: Sequence[str] = (),
    ) -> None:
        _check_indexable(dataset, source)
        self._dataset = dataset
        self._source = source
        self._is_hugging_face = is_instance(dataset, "datasets", "Dataset")
        spread = np.unique(np.linspace(0, len(dataset) - 1, SAMPLE_ROWS).astype(int))
        with repeatable(0):
            self._sample = _fetch(dataset, spread.tolist())
        first = self._sample[0]
        self.fields = list(first) if isinstance(first, Mapping) else []
        self._id = self._first_of([id] if id else ID_FIELDS)
        self._target = self._first_of([target] if target else LABEL_FIELDS) or self._class_field()
        self._own = [name for name in self.fields if name not in {self._id, self._target, *drop}]
        if only and self.fields:
            if only not in self.fields:
                raise SetupError(
                    f"{source} has no column {only!r}. {suggestion(only, self.fields)}"
                )
            self._own = [only]

    def rows(self) -> Rows:
        """Give the rows. Several plain columns are read whole as a table, and all else is lazy."""
        if not self.fields:
            return Lazy(Items(self._dataset, self._row_of_item(), self._sample, None))
        if not self._own:
            raise SetupError(f"{self._source} has only {listing(self.fields)}, and no rows.")
        ids = None if self._id is None else pd.Index(self._column(self._id), dtype=object)
        first = self._sample[0]
        if len(self._own) > 1 and all(_is_cell(first[name]) for name in self._own):
            return named_table(self._dataset, {name: self._column(name) for name in self._own}, ids)
        pick = itemgetter(*self._own) if len(self._own) == 1 else partial(_only, self._own)
        return Lazy(Items(self._dataset, pick, self._sample, ids))

    def labels(self) -> NDArray[Any]:
        """Give each row's label, by name if possible, since data sets number them differently."""
        if self._target is None and not self._is_pair:
            has = f"Its fields are {listing(self.fields)}. " if self.fields else ""
            raise SetupError(
                f"{self._source} has no labels. {has}Each item must be a pair of a row and its "
                "label, or have a field called 'label'. Or give a pair, (rows, labels)."
            )
        key = 1 if self._target is None else self._target
        source = f"The labels of {self._source}"
        # This refuses masks and the like before all of them are read.
        as_table([_plain(item[key]) for item in self._sample], source)
        labels = self._column(key)
        if not all(map(_is_cell, labels)):
            several = structured(labels, source=source)
            return label_values(single_column(labels, source)) if several is None else several
        return named_labels(self._dataset, key, labels)

    def table_of(self, names: Sequence[str]) -> pd.DataFrame:
        """Read those of these fields that the items have."""
        return pd.DataFrame({name: self._column(name) for name in names if name in self.fields})

    @property
    def _features(self) -> Mapping[Any, Any]:
        return self._dataset.features if self._is_hugging_face else {}

    @property
    def _is_pair(self) -> bool:
        first = self._sample[0]
        if isinstance(first, list):  # which may be a row of two numbers
            return len(first) == 2 and not _is_cell(_plain(first[0]))
        return isinstance(first, tuple) and len(first) == 2

    def _first_of(self, names: Sequence[str]) -> str | None:
        return next((name for name in names if name in self.fields), None)

    def _class_field(self) -> str | None:
        """Find which of two fields is declared to hold classes."""
        fields = [name for name in self.fields if name != self._id]
        declared = [name for name in fields if hasattr(self._features.get(name), "names")]
        return declared[0] if (len(fields), len(declared)) == (2, 1) else None

    def _row_of_item(self) -> Callable[[Any], Any]:
        first = self._sample[0]
        if not (self._is_pair or isinstance(first, tuple)):
            return _itself
        if len(first) > 2:
            raise SetupError(
                f"{self._source} has items of {len(first)} parts, so its label can't be told. Make "
                "each a pair of a row and its label, or a dict with a field called 'label'."
            )
        return itemgetter(0)

    def _column(self, key: str | int) -> list[Any]:
        """Read one part of every item. Hugging Face can give it without reading the rest."""
        dataset = self._dataset
        if key in self._features:
            return list(dataset.with_format(None)[key][:])
        values: list[Any] = []
        with repeatable(0):
            for start in range(0, len(dataset), LABELS_AT_ONCE):
                positions = list(range(start, min(start + LABELS_AT_ONCE, len(dataset))))
                values.extend(_plain(item[key]) for item in _fetch(dataset, positions))
        return values


def _check_indexable(dataset: Any, source: str) -> None:
    if is_instance(dataset, "torch.utils.data", "DataLoader"):
        raise SetupError(f"{source} is a DataLoader. Give its data set: loader.dataset.")
    if is_instance(dataset, "datasets", "DatasetDict"):
        raise SetupError(f"{source} has the splits {listing(dataset)}. Give one of them.")
    is_stream = is_instance(dataset, "torch.utils.data", "IterableDataset")
    if is_stream or not hasattr(dataset, "__len__"):
        raise SetupError(
            f"{source} is a stream, or has no length. Parties pick rows by position, so give a "
            "data set with __len__ and __getitem__."
        )
    if len(dataset) == 0:
        raise SetupError(f"{source} is empty.")


def _fetch(dataset: Any, positions: list[int]) -> list[Any]:
    """Read items, in one call where the data set offers that, as torch's own loader does."""
    if positions and getattr(dataset, "__getitems__", None):
        return list(dataset.__getitems__(positions))
    return [dataset[position] for position in positions]


def _plain(value: Any) -> Any:
    """Convert a tensor or an array of one number to that number."""
    if hasattr(value, "shape") and np.prod(tuple(value.shape)) == 1:
        return value.item()
    return value


def _is_cell(value: Any) -> bool:
    if hasattr(value, "ndim"):  # pandas takes any tensor for a scalar
        return bool(value.ndim == 0)
    return pd.api.types.is_scalar(value)


def _only(names: list[str], item: Mapping[str, Any]) -> dict[str, Any]:
    return {name: item[name] for name in names}


def _itself(item: Any) -> Any:
    return item


# Class names. Each data set numbers only the classes that it has.


def named_labels(dataset: Any, key: str | int, values: list[Any]) -> NDArray[Any]:
    """Replace each class's number by its name, if the data set has names.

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
    """Make a table of a data set's fields. A ``ClassLabel`` becomes categories with its names."""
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
    """List each underlying data set that items come from, with their positions."""
    by_owner: dict[int, tuple[Any, list[int]]] = {}
    for place, owner in enumerate(_owners(dataset)):
        by_owner.setdefault(id(owner), (owner, []))[1].append(place)
    return list(by_owner.values())


def _owners(dataset: Any) -> list[Any]:
    """List for each item the underlying data set that it comes from."""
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
    """Find a torch data set's class names, unless a ``target_transform`` may renumber them."""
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
