"""flower-cl predict"""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from flower_cl.base.arrays import Floats
from flower_cl.base.importing import extend_path
from flower_cl.cli.console import messages, pairs
from flower_cl.cli.trained import open_trained
from flower_cl.data.labels import Label
from flower_cl.data.rows import Array, Rows
from flower_cl.data.tables.columns import as_text, find_column
from flower_cl.data.tables.files import Roles, TableFile, read_file
from flower_cl.data.tables.schema import Column, Schema
from flower_cl.errors import SetupError
from flower_cl.results.result import RunResult, load
from flower_cl.scenario.documents import Problems, parse_value, validate
from flower_cl.scenario.sections import DataSection
from flower_cl.storage.files import to_csv, write_atomically


def predict_file(
    source: Path,
    path: Path,
    party: str | None,
    out: Path | None,
    changes: list[str],
    *,
    together: bool,
) -> None:
    """The rows are read as the run's own files were, unless ``changes`` says otherwise."""
    if out is not None and out.resolve() == path.resolve():
        raise SetupError(f"--out {out} would overwrite the rows.")
    extend_path([str(Path.cwd())])
    trained = open_trained(source, party)
    data = _data_section(trained.data, changes)
    if together:
        result = load(source)
        rows, ids = _read(path, data, _everyones_schema(result, trained.party))
        outputs = result.predict_proba(rows, trained.party)
    else:
        rows, ids = _read(path, data, trained.model.features.schema)
        outputs = trained.model.outputs(rows)
    columns = ids | _answers(outputs, trained.model.task.classes)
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
    """The columns of all whom a party hears. Each model then finds its own gaps in the text."""
    if result.models[party].features.schema is None:
        return None
    schema: Schema = {}
    for speaker in result.summary.get("hears", {}).get(party, [party]):
        schema |= result.models[speaker].features.schema or {}
    for name, column in schema.items():
        if column.kind == "text" and column.missing is not None:
            schema[name] = replace(column, missing=frozenset({""}), gap=None)
    return schema


def _read(path: Path, data: DataSection, schema: Schema | None) -> tuple[Rows, dict[str, Any]]:
    """The rows and, if the file has them, the column of their ids."""
    file = read_file(path, data.form, Roles(data.target), labeled=False)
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


def _answers(outputs: Floats, classes: Sequence[Label]) -> dict[str, Any]:
    """The prediction and, unless in regression, a column of probabilities for each class."""
    if not classes:
        return {"prediction": outputs[:, 0]}
    columns: dict[str, Any] = {"prediction": [classes[code] for code in outputs.argmax(axis=1)]}
    for label, probabilities in zip(classes, outputs.T, strict=True):
        columns[f"p({label})"] = probabilities
    return columns
