"""polars and Arrow tables as pandas ones, with their columns' names and types."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from flower_cl.data.tables.schema import Cells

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
