"""flower-cl predict: apply a party's trained model to a file of new rows."""

import sys
import warnings
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from flower_cl.cli.console import messages, pairs
from flower_cl.cli.trained import open_trained
from flower_cl.core.arrays import Floats
from flower_cl.core.importing import extend_path
from flower_cl.data.features import Features
from flower_cl.data.media.datasets import is_saved_dataset
from flower_cl.data.media.files import read_rows
from flower_cl.data.media.images import is_image_name
from flower_cl.data.rows import Array, Rows
from flower_cl.data.tables.cells import read_cells
from flower_cl.data.tables.files import Roles, TableFile, read_file
from flower_cl.data.tables.formats import RowsToAnswer, TableFormat
from flower_cl.data.tables.reader import Column, Schema, as_text, find_column
from flower_cl.data.tables.targets import columns_in
from flower_cl.errors import SetupError, listing
from flower_cl.evaluation.result import RunResult, load, schema_in_run
from flower_cl.scenario.documents import Problems, parse_value, validate
from flower_cl.scenario.sections import DataSection
from flower_cl.storage.files import to_csv, write_atomically
from flower_cl.tasks.base import TaskKind
from flower_cl.tasks.columns import ByColumn

HEAD_LINES = 100


def predict_file(
    source: Path,
    path: Path,
    party: str | None,
    out: Path | None,
    changes: list[str],
    *,
    together: bool,
) -> None:
    """Predict the rows in ``path``, and write them as CSV to ``out`` or to standard output.

    The file is read as the run's own files were, unless ``changes`` says otherwise.
    """
    if out is not None and out.resolve() == path.resolve():
        raise SetupError(f"--out {out} would overwrite the rows.")
    extend_path([str(Path.cwd())])
    trained = open_trained(source, party)
    data = _data_section(trained.data, changes)
    own_targets = [DataSection(target=target).target for target in trained.targets]
    roles = Roles(data.target, other_targets=columns_in(*own_targets))
    features = trained.model.features
    result = load(source) if together else None
    if result is not None and result.summary["family"] == "label-sharing":
        rows, ids = _read(path, data, roles, features, _everyones_schema(result, trained.party))
        outputs = result.predict_proba(rows, trained.party)
    else:
        rows, ids = _read(path, data, roles, features, features.schema)
        outputs = trained.model.outputs(rows)
    columns = ids | _output_columns(outputs, trained.model.task.kind)
    text = to_csv([list(columns), *zip(*columns.values(), strict=True)])
    if out is None:
        sys.stdout.write(text.replace("\r\n", "\n"))
    else:
        write_atomically(out, text.encode())
        messages.print(f"Wrote {len(outputs):,} predictions to {out}")


def _data_section(saved: dict[str, Any], changes: list[str]) -> DataSection:
    changed = {key: parse_value(text) for key, text in pairs(changes).items()}
    problems = Problems()
    data = validate(DataSection, saved | changed, problems)
    problems.raise_if_any()
    return data


def _everyones_schema(result: RunResult, party: str) -> Schema | None:
    """The columns of a party and of all its senders, for reading the file once.

    Missing values and time zones are left as they are, since each model has its own rules.
    """
    if schema_in_run(result, party) is None:
        return None
    schema: Schema = {}
    for sender in result.summary.get("hears", {}).get(party, [party]):
        schema |= schema_in_run(result, sender) or {}
    for name, column in schema.items():
        if column.kind == "text" and column.missing is not None:
            schema[name] = replace(column, missing=frozenset({""}), fill_value=None)
        elif column.zone is not None:
            schema[name] = replace(column, by_clock=False)
    return schema


def _read(
    path: Path, data: DataSection, roles: Roles, features: Features, schema: Schema | None
) -> tuple[Rows, dict[str, Any]]:
    """The rows and, if the file has them, the column of their ids."""
    takes_media = features.media is not None or features.shape == ()
    is_table = path.suffix.lower() not in {".npy", ".npz"}
    if path.is_dir() or is_image_name(path) or (takes_media and is_table and schema is None):
        return _read_media(path, data, replace(roles, id=data.id, drop=data.drop), features)
    form = _form(_head(path, data.form), data) if is_table else data.form
    file = read_file(path, form, roles, labeled=False)
    if not isinstance(file, TableFile):
        return file.rows(schema), {}
    ids = {}
    id_column = find_column(file.cells, data.id) if data.id else None
    if id_column is not None:
        ids[str(data.id)] = file.cells[id_column].map(as_text).tolist()
    if schema is not None:
        return file.rows(schema), ids
    # The model was trained on arrays, so every column is a number.
    numbers: Schema = {name: Column("number") for name in file.cells.columns if name != id_column}
    return Array(pd.DataFrame(file.rows(numbers).plain).to_numpy(np.float32)), ids


def _read_media(
    path: Path, data: DataSection, roles: Roles, features: Features
) -> tuple[Rows, dict[str, Any]]:
    """Read texts or images, with their ids. A folder's images are identified by file name."""
    form = data.form
    if path.is_file() and not is_image_name(path):
        takes_images = features.media is not None and features.media.kind == "images"
        key = "image_column" if takes_images else "text_column"
        header = _head(path, form)
        form = _form(header, data)
        if form.keeps_empty_rows:
            roles = replace(roles, id=None)
        column = getattr(form, key) or _only_column(header, roles, path, key)
        form = form.model_copy(update={"text_column": None, "image_column": None, key: column})
    file = read_rows(path, form, roles, labeled=False)
    if file.ids is None:
        return file.rows(None), {}
    is_folder_of_images = path.is_dir() and not is_saved_dataset(path)
    name = "file" if is_folder_of_images else data.id or "id"
    return file.rows(None), {name: list(file.ids)}


def _head(path: Path, form: TableFormat) -> pd.DataFrame:
    """Read a table's first rows. Warnings are hidden, since reading the whole gives them again."""
    with warnings.catch_warnings(action="ignore"):
        return read_cells(path, form, sift=lambda lines: islice(lines, HEAD_LINES + form.skip_rows))


def _form(head: pd.DataFrame, data: DataSection) -> TableFormat:
    """The file's format. Without ids, empty rows are kept, so that answers match by position."""
    has_ids = data.id and find_column(head, data.id) is not None
    return data.form if has_ids else RowsToAnswer.of(data.form)


def _only_column(table: pd.DataFrame, roles: Roles, path: Path, key: str) -> str:
    apart = {
        find_column(table, name) for name in (*roles.label_columns, roles.id, *roles.drop) if name
    }
    left = [name for name in table.columns if name not in apart]
    if len(left) != 1:
        raise SetupError(f"{path} has the columns {listing(left)}. Choose one: --set {key}=NAME")
    return str(left[0])


def _output_columns(outputs: Floats, kind: TaskKind) -> dict[str, Any]:
    """The answers, and the probability of each class, of each label, or of lasting to each time."""
    if isinstance(kind, ByColumn):
        return _by_column(outputs, kind)
    if kind.names_outputs:
        by_time = {f"survival({as_text(x)})": outputs[:, at] for at, x in enumerate(kind.classes)}
        return {"risk": kind.answers(outputs), **by_time}
    by_class = {f"p({label})": outputs[:, code] for code, label in enumerate(kind.classes)}
    return {"prediction": kind.answers(outputs), **by_class}


def _by_column(outputs: Floats, kind: ByColumn) -> dict[str, Any]:
    """Each column's answer and probability. They are empty if the model hasn't learned it."""
    columns: dict[str, Any] = {}
    for name, values in zip(kind.classes, outputs.T, strict=True):
        own = {str(name): kind.single.answers(kind.as_single(values))}
        if kind.single.has_probabilities:
            own[f"p({name})"] = values
        columns |= dict.fromkeys(own, [""] * len(values)) if np.isnan(values).all() else own
    return columns
