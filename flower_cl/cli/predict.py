"""flower-cl predict"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd

from flower_cl.base.arrays import Floats
from flower_cl.base.importing import extend_path
from flower_cl.cli.console import messages, pairs
from flower_cl.data.tables.cells import TableFormat
from flower_cl.data.tables.columns import Column, Schema, as_text, find_column
from flower_cl.data.tables.files import Roles, read_file
from flower_cl.errors import SetupError, listing
from flower_cl.learners.model import Model
from flower_cl.results.result import load
from flower_cl.scenario.documents import Problems, parse_value, read_toml, validate
from flower_cl.scenario.sections import DataSection
from flower_cl.scenario.site import Site
from flower_cl.storage.files import folder_name, read_archive, to_csv, write_atomically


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
    extend_path([str(Path.cwd())])
    model, saved, party = _open(source, party)
    problems = Problems()
    data = validate(
        DataSection, saved | {k: parse_value(x) for k, x in pairs(changes).items()}, problems
    )
    problems.raise_if_any()
    schema: Schema | None = model.features.schema
    predict: Callable[[Any], Floats] = model.outputs
    if together:
        result = load(source)
        schemas = [
            result.models[name].features.schema or {}
            for name in result.summary.get("hears", {}).get(party, [party])
        ]
        schema = schema and {name: column for one in schemas for name, column in one.items()}
        predict = partial(result.predict_proba, party=party)
    rows, ids = _read(path, data, schema)
    outputs, classes = predict(rows), model.task.classes
    columns = {
        "prediction": [classes[at] for at in outputs.argmax(axis=1)] if classes else outputs[:, 0]
    }
    columns |= {f"p({label})": column for label, column in zip(classes, outputs.T, strict=False)}
    columns = ids | columns
    text = to_csv([list(columns), *zip(*columns.values(), strict=True)])
    if out is None:
        sys.stdout.write(text.replace("\r\n", "\n"))
    elif out.resolve() == path.resolve():
        raise SetupError(f"--out {out} would overwrite the rows.")
    else:
        write_atomically(out, text.encode())
        messages.print(f"Wrote {len(outputs):,} predictions to {out}")


def _open(source: Path, party: str | None) -> tuple[Model, dict[str, Any], str]:
    """The model, the ``[data]`` that it was trained with, and its party."""
    if source.is_file():
        site = Site.read(source)
        if party not in {None, site.file.name}:
            raise SetupError(f"{source} is the site of {site.file.name!r}, not of {party!r}.")
        data = site.file.data.model_dump(exclude_none=True)
        return _latest(site.state / folder_name(site.file.name)), data, site.file.name
    if not (source / "run.json").exists():
        for folder in (
            source / folder_name(party) if party else source,
            source,
            *source.glob("*/"),
        ):
            if any(folder.glob("run-*/model.zip")) and party in {None, unquote(folder.name)}:
                return _latest(folder), {}, folder.name
    models, resolved = load(source).models, source / "resolved.toml"
    if party is None or party not in models:
        raise SetupError(f"Choose a party with --party: {listing(models, most=30)}.")
    return models[party], read_toml(resolved)["data"] if resolved.exists() else {}, party


def _latest(folder: Path) -> Model:
    if not (paths := list(folder.glob("run-*/model.zip"))):
        raise SetupError(f"{folder} holds no trained model. Has a run finished?")
    return Model.restore(read_archive(max(paths, key=lambda path: path.stat().st_mtime)))


def _read(path: Path, data: DataSection, schema: Schema | None) -> tuple[Any, dict[str, Any]]:
    form = TableFormat(**{key: getattr(data, key) for key in TableFormat.model_fields})
    file = read_file(path, form, Roles(data.target), labeled=False)
    if not isinstance(cells := file.cells, pd.DataFrame):
        return cells, {}
    key = find_column(cells, data.id) if data.id else None
    ids = {} if key is None else {str(data.id): cells[key].map(as_text).tolist()}
    if schema is None:  # the model was trained on arrays, so every column is a number
        schema = {name: Column("number") for name in cells.columns if name != key}
        return pd.DataFrame(file.rows(schema)).to_numpy(np.float32), ids
    return file.rows(schema), ids
