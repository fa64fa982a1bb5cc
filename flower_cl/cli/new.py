"""flower-cl new: write a small project that runs as it is."""

import re
import shlex
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from flower_cl.cli import new_consortium, templates
from flower_cl.cli.console import output
from flower_cl.cli.samples import (
    as_csv,
    label_sharing_tables,
    prediction_sharing_tables,
    sample_images,
    sample_texts,
)
from flower_cl.errors import SetupError, require
from flower_cl.storage.files import Files

FLOWERS_NAMES = re.compile(r"[^\W\d_]([^\W_]|-){0,31}")
"""The folders that Flower builds: a letter, and then up to 31 letters, digits or hyphens."""


class Project(NamedTuple):
    """What differs between new projects. ``needs`` says what else must be installed."""

    scenario: str
    model: str
    data: Files
    pool: str = "data/pool.csv"
    needs: str = ""


def write_project(
    folder: Path, family: str, rows: str = "tables", *, consortium: bool = False
) -> None:
    """Fill an empty folder with a scenario of this family, models and made-up data."""
    if folder.is_file() or any(path.name != ".git" for path in folder.glob("*")):
        raise SetupError(f"{folder} is not empty. Choose a new folder.")
    if consortium:
        _write_consortium(folder, family, rows)
    else:
        _write_app(folder, _of_tables(family) if rows == "tables" else _of_media(family, rows))


def _write_app(folder: Path, project: Project) -> None:
    name = _app_name(folder)
    parties = project.scenario.count("[[party]]")
    texts = {
        "scenario.toml": project.scenario,
        "my_model.py": project.model,
        "pyproject.toml": templates.PYPROJECT.format(name=name, flower=version("flwr")),
        "README.md": templates.README.format(
            name=name, needs=project.needs, pool=project.pool, parties=parties
        ),
        "LICENSE": templates.LICENSE,
        ".gitignore": templates.GITIGNORE,
    }
    _write(folder, {path: text.encode() for path, text in texts.items()} | project.data)
    output.print(f"Wrote {folder}, with made-up data. Next:\n")
    output.print(f"  cd {shlex.quote(str(folder))}\n  flower-cl run scenario.toml\n")
    if project.needs:
        output.print(project.needs)
    output.print("Its LICENSE grants nothing. Choose a licence before you publish it.")
    if not FLOWERS_NAMES.fullmatch(folder.resolve().name):
        output.print(
            f"Flower won't build or publish a folder of this name. For that, rename it to {name}."
        )


def _write_consortium(folder: Path, family: str, rows: str) -> None:
    if rows != "tables":
        raise SetupError(
            f"The sites that --consortium writes have tables. Leave out --rows. Or write a project "
            f"with --rows {rows} alone, whose [data] and party keys also work in a site file."
        )
    port = new_consortium.unused_port()
    # A site's folder has its own .gitignore, for when it is moved.
    ignoring = [".gitignore", *(f"{name}/.gitignore" for name in new_consortium.MODELS)]
    files = dict.fromkeys(ignoring, templates.GITIGNORE.encode())
    _write(folder, files | new_consortium.consortium_files(family))
    new_consortium.add_keys(folder, port)
    output.print(f"Wrote {folder}: a hub and three sites, with made-up data. Next:\n")
    output.print(f"    cd {shlex.quote(str(folder))}\n\n{new_consortium.STEPS}", end="")


def _write(folder: Path, files: Files) -> None:
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)


def _of_tables(family: str) -> Project:
    tables = label_sharing_tables() if family == "label-sharing" else prediction_sharing_tables()
    return Project(templates.SCENARIOS[family], templates.MODEL, as_csv(tables, "data/"))


def _of_media(family: str, rows: str) -> Project:
    if family != "prediction-sharing":
        raise SetupError(f"The project for --rows {rows} shares predictions. Leave out --family.")
    if rows == "text":
        return Project(
            templates.TEXT_SCENARIO, templates.TEXT_MODEL, sample_texts(), needs=templates.NEEDS
        )
    require("images", "A project of images", "PIL")
    images = sample_images()
    return Project(
        templates.IMAGE_SCENARIO, templates.IMAGE_MODEL, images, "data/pool", templates.NEEDS
    )


def _app_name(folder: Path) -> str:
    """The folder's name, changed as needed to be a valid name for a Flower app."""
    name = re.sub(r"[^a-z0-9]+", "-", folder.resolve().name.lower()).strip("-")
    if not name[:1].isalpha():
        return "my-project"
    return name[:30]
