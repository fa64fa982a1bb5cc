"""flower-cl new"""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from flower_cl.cli import media_templates as media
from flower_cl.cli import templates
from flower_cl.cli.console import output
from flower_cl.cli.media_samples import sample_images, sample_texts
from flower_cl.core.arrays import Ints
from flower_cl.core.seeds import stream
from flower_cl.errors import SetupError, require
from flower_cl.storage.files import Files


class Project(NamedTuple):
    """What differs between new projects. ``needs`` says what else must be installed."""

    scenario: str
    model: str
    data: Files
    pool: str = "data/pool.csv"
    needs: str = ""


def write_project(folder: Path, family: str, rows: str = "tables") -> None:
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
    tables = _shared_rows() if family == "label-sharing" else _shared_columns()
    data = {f"data/{stem}.csv": x.to_csv(index=False).encode() for stem, x in tables.items()}
    return Project(templates.SCENARIOS[family], templates.MODEL, data)


def _of_media(family: str, rows: str) -> Project:
    if family != "prediction-sharing":
        raise SetupError(f"The project for --rows {rows} shares predictions. Leave out --family.")
    if rows == "text":
        return Project(media.TEXT_SCENARIO, media.TEXT_MODEL, sample_texts(), needs=media.NEEDS)
    require("images", "A project of images", "PIL")
    images = sample_images()
    return Project(media.IMAGE_SCENARIO, media.IMAGE_MODEL, images, "data/pool", media.NEEDS)


def _app_name(folder: Path) -> str:
    """The folder's name, as far as Flower allows it as an app's."""
    name = re.sub(r"[^a-z0-9]+", "-", folder.resolve().name.lower()).strip("-")
    if not name[:1].isalpha():
        return "my-project"
    return name[:30]


def _fields(count: int, purpose: str) -> pd.DataFrame:
    """Fields from the whole region, where the three soils are equally common."""
    rng = stream("sample", purpose)
    return _fields_on(rng.randint(3, size=count), purpose, rng)


def _farm(name: str, *, clay: int, loam: int, sand: int) -> pd.DataFrame:
    """One farm's fields, with this many on each soil."""
    rng = stream("sample", name)
    soil = np.repeat([0, 1, 2], [clay, loam, sand])
    return _fields_on(rng.permutation(soil), name, rng)


def _fields_on(soil: Ints, purpose: str, rng: np.random.RandomState) -> pd.DataFrame:
    """Made-up fields, whose soil shows faintly in each of their columns."""
    count = len(soil)

    def measured(*means: float, spread: float) -> "pd.Series[float]":
        values = pd.Series(rng.normal(np.array(means)[soil], spread)).round(1).abs()
        return values.mask(rng.rand(count) < 0.03)

    def observed(*kinds: str) -> list[str]:
        follows_soil = rng.rand(count) < 0.35
        codes = np.where(follows_soil, soil, rng.randint(3, size=count))
        return [kinds[code] for code in codes]

    days = pd.to_timedelta(rng.randint(365, size=count), unit="D")
    return pd.DataFrame(
        {
            "field": [f"{purpose[0].upper()}{number:04}" for number in range(1, count + 1)],
            "sampled": pd.Timestamp("2025-01-01") + days,
            "ph": measured(7.1, 6.5, 6.1, spread=0.6),
            "moisture": measured(34, 28, 21, spread=7),
            "carbon": measured(2.4, 3.6, 2.0, spread=1.0),
            "drainage": observed("slow", "moderate", "fast"),
            "slope": measured(5, 6, 9, spread=3),
            "greenness": measured(52, 66, 50, spread=11),
            "crop": observed("wheat", "maize", "potato"),
            "soil": np.array(["clay", "loam", "sand"])[soil],
        }
    )


def _shared_columns() -> dict[str, pd.DataFrame]:
    return {
        "north": _farm("north", clay=27, loam=14, sand=4),
        "south": _farm("south", clay=4, loam=14, sand=27),
        "pool": _fields(1000, "pool").drop(columns="soil"),
        "test": _fields(500, "test"),
    }


def _shared_rows() -> dict[str, pd.DataFrame]:
    pool = _fields(1000, "pool")
    return {
        "lab_archive": _fields(30, "archive")[["ph", "moisture", "carbon", "soil"]],
        "pool": pool.drop(columns="soil"),
        "labels": pool[["field", "soil"]],
        "test": _fields(500, "test"),
    }
