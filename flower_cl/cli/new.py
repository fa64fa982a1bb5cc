"""flower-cl new: write a small project that runs as it is."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

from flower_cl.cli import templates
from flower_cl.cli.console import output
from flower_cl.cli.samples import (
    label_sharing_tables,
    prediction_sharing_tables,
    sample_images,
    sample_texts,
)
from flower_cl.errors import SetupError, require
from flower_cl.storage.files import Files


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
    """Fill an empty folder with a scenario of this family, a model and made-up data."""
    if folder.is_file() or any(path.name != ".git" for path in folder.glob("*")):
        raise SetupError(f"{folder} is not empty. Choose a new folder.")
    project = _of_tables(family) if rows == "tables" else _of_media(family, rows)
    parties = project.scenario.count("[[party]]")
    texts = {
        "scenario.toml": project.scenario,
        "my_model.py": project.model,
        "pyproject.toml": templates.PYPROJECT.format(name=_app_name(folder)),
        "README.md": project.needs + templates.README.format(pool=project.pool, parties=parties),
        ".gitignore": "runs/\n__pycache__/\n",
    }
    files = {path: text.encode() for path, text in texts.items()} | project.data
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
    output.print(f"Wrote {folder}, with made-up data. Next:\n")
    output.print(f"  cd {shlex.quote(str(folder))}\n  flower-cl run scenario.toml")
    if project.needs:
        output.print(f"\n{project.needs.strip()}")


def _of_tables(family: str) -> Project:
    tables = label_sharing_tables() if family == "label-sharing" else prediction_sharing_tables()
    data = {f"data/{stem}.csv": x.to_csv(index=False).encode() for stem, x in tables.items()}
    return Project(templates.SCENARIOS[family], templates.MODEL, data)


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
