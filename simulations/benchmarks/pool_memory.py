"""The peak memory of one run, with a pool on disk and with one that is ten times as large."""

import re
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from flower_cl import load_scenario, simulate
from simulations.benchmarks.harness import flags, show, sweep

SIDE = 64
OWN_ROWS = 60
SCENARIO = """
[strategy]
rounds = 2
block = 5
[data]
pool = "{pool}"
target = "label"
{keys}
[[party]]
name = "steps"
train = "{train}"
model = "sklearn.linear_model:SGDClassifier"
[[party]]
name = "refits"
train = "{train}"
model = "sklearn.tree:ExtraTreeClassifier"
"""
TORCH_DATASETS = """
from functools import partial
from pathlib import Path

import numpy as np
from torch.utils.data import Dataset


class InFile(Dataset):
    def __init__(self, name):
        self.path = Path(__file__).with_name(name)

    def __len__(self):
        return self.path.stat().st_size // {size}

    def __getitem__(self, row):
        pixels = np.fromfile(self.path, np.uint8, {size}, offset=row * {size})
        return pixels / np.float32(255), row % 2


pool = partial(InFile, "pool")
train = partial(InFile, "train")
"""


def noise(row: int) -> NDArray[np.uint8]:
    """An image in colour that can't be compressed."""
    return np.random.default_rng(row).integers(256, size=(SIDE, SIDE, 3), dtype=np.uint8)


def texts(rows: int) -> pd.DataFrame:
    """Labeled texts of about 2,000 letters."""
    rng = np.random.default_rng(rows)
    lines = [" ".join(map(str, rng.integers(10**8, 10**8 + 999, 20).tolist())) for _ in range(rows)]
    return pd.DataFrame({"text": [f"{x} " * 10 for x in lines], "label": np.arange(rows) % 2})


def write_images(path: Path, rows: int) -> str:
    """PNG files, in a folder for each of two classes."""
    for label in "01":
        (path / label).mkdir(parents=True)
    for row in range(rows):
        Image.fromarray(noise(row)).save(path / str(row % 2) / f"{row}.png", compress_level=0)
    return path.name


def write_csv(path: Path, rows: int) -> str:
    """A table with a column of texts."""
    texts(rows).to_csv(path, index=False)
    return path.name


def write_parquet(path: Path, rows: int) -> str:
    """The same as Parquet, in one group of rows."""
    texts(rows).to_parquet(path.with_suffix(".parquet"))
    return f"{path.name}.parquet"


def write_hugging_face(path: Path, rows: int) -> str:
    """The same as a saved data set."""
    from datasets import Dataset

    Dataset.from_pandas(texts(rows)).save_to_disk(path)
    return path.name


def write_torch(path: Path, rows: int) -> str:
    """A file of pixels, and a data set that reads one row of it at a time."""
    with path.open("wb") as file:
        for row in range(rows):
            file.write(noise(row).tobytes())
    path.with_name("in_file.py").write_text(TORCH_DATASETS.format(size=noise(0).size))
    return f"in_file:{path.name}"


class Case(NamedTuple):
    """How rows are written, how many the smaller pool has, and what ``[data]`` must say."""

    write: Callable[[Path, int], str]
    rows: int
    keys: str = ""


CASES = {
    "image-folder": Case(write_images, 1500),
    "csv-column": Case(write_csv, 5000, 'text_column = "text"'),
    "parquet-column": Case(write_parquet, 5000, 'text_column = "text"'),
    "torch": Case(write_torch, 2000),
    "hugging-face": Case(write_hugging_face, 5000),
}


def peak_of_a_run(scenario: Path) -> float:
    """The most megabytes that this process has held, by Linux's count."""
    loaded = load_scenario(scenario)
    simulate(loaded.strategy, loaded.parties, workers=1)
    found: Any = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(found[1]) / 1024


def cost(case: Case, scale: int) -> dict[str, float]:
    """The run has a fresh process to itself."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        pool = case.write(folder / "pool", case.rows * scale)
        on_disk = sum(path.stat().st_size for path in folder.rglob("*")) / 2**20
        train = case.write(folder / "train", OWN_ROWS)
        scenario = folder / "scenario.toml"
        scenario.write_text(SCENARIO.format(pool=pool, train=train, keys=case.keys))
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
            peak = fresh.submit(peak_of_a_run, scenario).result()
    return {"scale": scale, "rows": case.rows * scale, "on_disk": on_disk, "megabytes": peak}


def measure(case: str, seed: int) -> pd.DataFrame:
    """A case at both scales."""
    return pd.DataFrame([cost(CASES[case], scale) for scale in (1, 10)])


if __name__ == "__main__":
    args = flags(__doc__, CASES, seeds=1)
    args.jobs = 1
    runs = sweep(measure, args)
    costs = runs.groupby(["scale", "case"])[["rows", "on_disk", "megabytes"]].mean()
    show("Measured", costs)
    show("Ratio", costs.loc[10] / costs.loc[1])
