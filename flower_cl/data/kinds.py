"""Turns whatever a user gave as rows into ``Rows``: arrays, tables, folders and data sets."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flower_cl.data.media.datasets import OpenDataset, is_dataset, is_saved_dataset, load_saved
from flower_cl.data.media.images import images_by_class, images_in, is_image_name, listed_images
from flower_cl.data.media.lazy import Lazy
from flower_cl.data.rows import Array, Rows, Table
from flower_cl.data.sparse import Sparse
from flower_cl.data.tables.reader import Cells
from flower_cl.errors import SetupError

KINDS: list[type[Rows]] = [Table, Sparse, Array]
"""The kinds of rows, tried in order. ``Array`` comes last, because NumPy takes almost anything."""


WIDE = 100
"""From this many columns on, it matters for speed whether pandas keeps them in one array."""


def as_rows(given: Any, source: str) -> Rows:
    """Wrap whatever a user gave as rows. ``source`` names it in an error."""
    if isinstance(given, Rows):
        return given
    given = as_pandas(given)
    opened = open_rows(given, source)
    if opened is not None:
        return opened
    for kind in KINDS:
        rows = kind.wrap(given)
        if rows is not None:
            return rows
    raise SetupError(f"{source} must be an array or a DataFrame, not {given!r:.60}.")


# polars and Arrow


def as_pandas(given: Any) -> Any:
    """Convert a polars or Arrow table to a DataFrame, or a column to a Series. Leave all else."""
    if isinstance(given, pd.DataFrame):
        return _kept_together(given)
    if given is None or isinstance(given, pd.Series | np.ndarray | list | tuple):
        return given
    wrapped = nw.from_native(_chunked(given), allow_series=True, pass_through=True)
    if isinstance(wrapped, nw.LazyFrame):
        wrapped = wrapped.collect()
    if isinstance(wrapped, nw.DataFrame):
        return _kept_together(_frame(wrapped))
    if isinstance(wrapped, nw.Series):
        return _frame(wrapped.to_frame()).iloc[:, 0].rename(wrapped.name or None)
    return given


def _chunked(given: Any) -> Any:
    """Wrap Arrow's batches and arrays as tables and columns, which are what narwhals knows."""
    pyarrow = nw.dependencies.get_pyarrow()
    if pyarrow is not None and isinstance(given, pyarrow.RecordBatch):
        return pyarrow.Table.from_batches([given])
    if pyarrow is not None and isinstance(given, pyarrow.Array):
        return pyarrow.chunked_array([given])
    return given


def _frame(table: "nw.DataFrame[Any]") -> pd.DataFrame:
    # pandas would hold these two as objects, which count as text.
    casts = {nw.Decimal: nw.Float64(), nw.Date: nw.Datetime()}
    for name, dtype in table.schema.items():
        if type(dtype) in casts:
            table = table.with_columns(table.get_column(name).cast(casts[type(dtype)]))
    if not table.implementation.is_polars():
        frame: pd.DataFrame = table.to_pandas()  # which restores an index that pandas wrote
        return frame
    return pd.DataFrame({name: _cells(table.get_column(name)) for name in table.columns})


def _cells(column: "nw.Series[Any]") -> Cells:
    """Convert a polars column without pyarrow, which polars itself needs and a site may lack."""
    dtype = column.dtype
    if isinstance(dtype, nw.Enum):
        return pd.Series(pd.Categorical(column.to_list(), list(dtype.categories)))
    if isinstance(dtype, nw.Categorical):
        return pd.Series(pd.Categorical(column.to_list()))
    if dtype.is_nested():
        return pd.Series(column.to_list(), dtype=object)
    cells: Cells = pd.Series(column.to_numpy())
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        return cells.dt.tz_localize("UTC").dt.tz_convert(dtype.time_zone)
    return cells


def _kept_together(frame: pd.DataFrame) -> pd.DataFrame:
    """Join a wide table's columns in one array. ``read_csv`` leaves one for each, which is slow."""
    if frame.shape[1] < WIDE:
        return frame
    dtypes = frame.dtypes
    commonest = dtypes.value_counts().index[0]
    alike = np.flatnonzero(dtypes == commonest)
    if not isinstance(commonest, np.dtype) or len(alike) < WIDE:
        return frame
    probed = [frame.iloc[:, alike[place]].to_numpy().base for place in (0, len(alike) // 2, -1)]
    if all(base is not None and base is probed[0] for base in probed):
        return frame
    return frame.copy()  # which joins the columns of each type


# Folders, data sets, and lists of texts or images


def is_collection(given: Any) -> bool:
    """Whether this is a path or a data set, either of which may hold its own labels."""
    return isinstance(given, str | PathLike) or is_dataset(given)


def open_rows(given: Any, source: str, **fields: Any) -> Rows | None:
    """Open a folder, a data set, or a list of texts or images. Anything else gives None.

    ``fields`` are passed to ``OpenDataset``.
    """
    if not is_collection(given):
        return Lazy.wrap(given)
    if is_image_name(given) and not Path(given).is_dir():
        return listed_images([given], Path(), None, source)
    found = _located(given, source)
    if isinstance(found, Path):
        return images_in(found)
    return OpenDataset(found, source, **fields).rows()


def open_labeled(given: Any, source: str, **fields: Any) -> tuple[Rows, NDArray[Any]]:
    """Open a folder or a data set as rows and their labels."""
    found = _located(given, source)
    if isinstance(found, Path):
        return images_by_class(found)
    dataset = OpenDataset(found, source, **fields)
    return dataset.rows(), dataset.labels()


def open_with_fields(
    given: Any, source: str, names: Sequence[str], **fields: Any
) -> tuple[Rows, pd.DataFrame]:
    """Open a data set as rows, and a table of the named fields."""
    found = _located(given, source)
    if isinstance(found, Path):
        raise SetupError(
            f"{source} is a folder of images, with one class for each. For other labels, list the "
            "images in a table, and set image_column."
        )
    dataset = OpenDataset(found, source, **fields)
    return dataset.rows(), dataset.table_of(names)


def _located(given: Any, source: str) -> Any:
    """Find the data set, or the path of the folder of images, that a user means."""
    if is_dataset(given):
        return given
    folder = Path(given).expanduser()
    if not _is_folder(folder):
        raise SetupError(
            f"{source}: there is no folder {str(given)!r:.80}. Rows are an array, a table, a list "
            "of texts, a folder of images or a data set."
        )
    return load_saved(folder) if is_saved_dataset(folder) else folder


def _is_folder(path: Path) -> bool:
    try:
        return path.is_dir()
    except OSError:  # a text, and too long for a name
        return False
