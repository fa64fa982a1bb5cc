"""Dealing labeled rows out to the parties with a partitioner of Flower Datasets."""

import inspect
import io
import os
from collections.abc import Sequence
from contextlib import redirect_stderr
from typing import Any

import numpy as np
import pandas as pd

from flower_cl.core.arrays import Ints
from flower_cl.core.importing import import_callable
from flower_cl.core.seeds import repeatable
from flower_cl.data.holdings import Labeled
from flower_cl.data.records import names_of
from flower_cl.data.tables.files import TableFile
from flower_cl.data.tables.reader import as_text, find_name
from flower_cl.errors import SetupError, listing, require, suggestion
from flower_cl.scenario.reader import Reader

LABEL = "label"
POSITION = "flower-cl position"
"""The column by which a partition's rows are found again."""


def partition(
    reader: Reader, whole: Labeled, strata: Ints, dealt: Ints, parties: Sequence[str], seed: int
) -> list[Ints]:
    """Deal out the rows of ``whole`` that are at ``dealt``. Each party gets positions in ``dealt``.

    The partitioner sees only those positions and the one column that it goes by. Where a row has
    several labels, its ``label`` is its code among the ``strata``.
    """
    name = reader.data.partitioner
    assert name is not None
    kind = _partitioner_class(name, reader.python_path)
    defaults = {"num_partitions": len(parties), "partition_by": LABEL, "seed": seed % 2**32}
    taken = inspect.signature(kind).parameters
    arguments = {key: value for key, value in defaults.items() if key in taken}
    arguments |= reader.data.partitioner_params or {}

    column = str(arguments.get("partition_by", LABEL))
    values = _plain_values(_column(reader, whole, strata, column).iloc[dealt], column)
    try:
        # Some partitioners draw a progress bar, and a user's own may use the global generators.
        with redirect_stderr(io.StringIO()), repeatable(seed % 2**32):
            shares = _shares(kind(**arguments), column, values, len(parties))
    except SetupError:
        raise
    except Exception as error:  # it may be the user's code
        said = " ".join(str(error).split())
        raise SetupError(f"data: {name} can't deal out {len(dealt):,} rows: {said}") from error

    empty = [party for party, share in zip(parties, shares, strict=True) if not len(share)]
    if empty:
        raise SetupError(
            f"data: {name} leaves {listing(empty)} with no rows. Raise train_rows, or change "
            "partitioner_params."
        )
    return _by_name(shares, values, parties)


def _partitioner_class(name: str, python_path: list[str]) -> Any:
    """Find one of Flower Datasets' partitioners by its name, or any by ``module:Class``."""
    require("partitioners", "data: partitioner", "flwr_datasets")
    os.environ.setdefault("FLWR_TELEMETRY_ENABLED", "0")  # it is read once, on importing
    from flwr_datasets import partitioner

    known = [own for own in partitioner.__all__ if own != "Partitioner"]
    if ":" in name:
        return import_callable(name, python_path)
    if name not in known:
        raise SetupError(f"data: there is no partitioner {name!r}. {suggestion(name, known)}")
    return getattr(partitioner, name)


def _column(reader: Reader, whole: Labeled, strata: Ints, name: str) -> "pd.Series[Any]":
    """Find a column of the data set: a feature, one that is dropped, or the labels."""
    data = reader.data
    columns: dict[Any, Any] = {}
    if whole.rows.names:
        columns |= dict(pd.DataFrame(whole.rows.plain).items())
    if data.drop and data.dataset is not None and reader.path(data.dataset).is_file():
        file = reader.read(data.dataset, labeled=True, target=reader.whole_target)
        if isinstance(file, TableFile):
            columns |= file.apart
    if names_of(whole.labels):
        columns |= {LABEL: strata} | {x: whole.labels[x] for x in names_of(whole.labels)}
    else:
        columns |= dict.fromkeys((LABEL, data.target or LABEL), np.asarray(whole.labels))
    found = find_name(columns, name)
    if found is None:
        raise SetupError(
            f"data: partition_by names {name!r}, and the dataset has no such column. "
            f"{suggestion(name, columns)}"
        )
    values: pd.Series[Any] = pd.Series(columns[found])
    return values


def _plain_values(cells: "pd.Series[Any]", name: str) -> list[Any]:
    """Give a column as numbers or as texts, since Arrow takes no mixture."""
    blank = cells.isna() | (cells.astype(object) == "")
    if blank.any():
        raise SetupError(
            f"data: partition_by names {name!r}, which is blank in {blank.sum():,} of the rows "
            "to deal out."
        )
    if pd.api.types.is_numeric_dtype(cells):
        return list(cells.tolist())
    return [as_text(cell) for cell in cells.tolist()]


def _shares(partitioner: Any, column: str, values: list[Any], parties: int) -> list[Ints]:
    from datasets import Dataset

    name = type(partitioner).__name__
    partitioner.dataset = Dataset.from_dict({POSITION: range(len(values)), column: values})
    count = partitioner.num_partitions
    if count != parties:
        raise SetupError(
            f"data: {name} makes {count:,} partitions of the {len(values):,} rows to deal out, "
            f"and {parties:,} parties need train rows. There must be one for each."
        )
    parts = [partitioner.load_partition(number) for number in range(count)]
    if any(part.column_names != [POSITION, column] for part in parts):
        raise SetupError(
            f"data: {name} deals out columns, not rows. Give each party its columns instead."
        )
    return [np.array(part.to_dict()[POSITION], np.intp) for part in parts]


def _by_name(shares: list[Ints], values: list[Any], parties: Sequence[str]) -> list[Ints]:
    """If each share has one value of the column, and that is a party's name, give it that share."""
    held = [{str(values[position]) for position in share} for share in shares]
    if all({party} in held for party in parties):
        return [shares[held.index({party})] for party in parties]
    return shares
