"""Telling which kind of ``Rows`` a user gave."""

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

WIDE = 100
"""From so many columns, it matters whether pandas keeps them together."""


def as_pandas(given: Any) -> Any:
    """A table as a pandas DataFrame, and a column as a Series. Anything else stays as it is."""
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
    """narwhals knows Arrow's tables and their columns, but not the pieces that those consist of."""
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
    """polars' own conversion needs pyarrow, which a site may not have."""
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
    """``read_csv`` leaves an array for each column, and every step then loops over them all."""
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


# From a folder, a data set or a list of texts to rows, and to their labels if it has them.


def is_collection(given: Any) -> bool:
    """Whether it is a path or a data set, either of which may hold its own labels."""
    return isinstance(given, str | PathLike) or is_dataset(given)


def open_rows(given: Any, source: str, **fields: Any) -> Rows | None:
    """Its rows, or None if it is none of these. ``fields`` are for ``OpenDataset``."""
    if not is_collection(given):
        return Lazy.wrap(given)
    if is_image_name(given) and not Path(given).is_dir():
        return listed_images([given], Path(), None, source)
    found = _located(given, source)
    if isinstance(found, Path):
        return images_in(found)
    return OpenDataset(found, source, **fields).rows()


def open_labeled(given: Any, source: str, **fields: Any) -> tuple[Rows, NDArray[Any]]:
    """The rows and labels of a collection."""
    found = _located(given, source)
    if isinstance(found, Path):
        return images_by_class(found)
    dataset = OpenDataset(found, source, **fields)
    return dataset.rows(), dataset.labels()


def _located(given: Any, source: str) -> Any:
    """A data set, or the path of a folder of images."""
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


KINDS: list[type[Rows]] = [Table, Sparse, Array]
"""Tried in order. ``Array`` comes last, because NumPy takes almost anything."""


def as_rows(given: Any, source: str) -> Rows:
    """Whatever a user gave as rows. ``source`` names it in an error."""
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
