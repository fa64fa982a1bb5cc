"""Made-up tables, texts and images for a new project.

Each party has most of its labels in one class, so that it has something to learn from the others.
"""

import io

import numpy as np
import pandas as pd

from flower_cl.core.arrays import Ints
from flower_cl.core.seeds import stream
from flower_cl.storage.files import Files

SUBJECTS = {
    "billing": ["invoice", "refund", "payment", "receipt", "charge", "discount", "bill", "fee"],
    "delivery": ["parcel", "courier", "shipment", "package", "driver", "tracking", "box", "van"],
    "account": ["password", "login", "username", "profile", "email", "passcode", "avatar", "pin"],
}
SENTENCES = [
    "There is a problem with the {} and the {}.",
    "Can you check my {}? The {} looks wrong.",
    "I asked about the {} last week, and now the {} too.",
    "Please help with the {}, not only the {}.",
]
SHAPES = ["circle", "square", "triangle"]
MIXES = {"north": [0.6, 0.3, 0.1], "south": [0.1, 0.3, 0.6], "west": [0.2, 0.6, 0.2]}
"""Each party's share of each class. The pool and the test set have even shares."""
FARMS = {"north": (27, 14, 4), "south": (4, 14, 27), "west": (12, 27, 6)}
"""How many of each farm's fields are on clay, on loam and on sand."""
SURVEYS = {
    "north": ["ph", "moisture"],
    "south": ["carbon", "drainage", "sampled"],
    "west": ["slope", "greenness", "crop"],
}
"""The columns that each site has, in label sharing."""


def as_csv(tables: dict[str, pd.DataFrame], prefix: str = "") -> Files:
    """A CSV file for each table, named after it."""
    return {f"{prefix}{name}.csv": x.to_csv(index=False).encode() for name, x in tables.items()}


def sample_texts() -> Files:
    """Messages to a help desk, as CSV files."""
    sizes = {"north": 15, "south": 15, "west": 15, "west_validation": 15, "pool": 300, "test": 150}
    tables = {name: _messages(name, size) for name, size in sizes.items()}
    tables["pool"] = tables["pool"].drop(columns="topic")
    return as_csv(tables, "data/")


def sample_images() -> Files:
    """Drawn shapes, in a folder for each class, and a flat folder of them as the pool."""
    sizes = {"north": 20, "south": 20, "south_validation": 20, "pool": 200, "test": 100}
    files = {}
    for name, size in sizes.items():
        rng = stream("sample", name)
        for number, code in enumerate(_classes(name, size, rng), start=1):
            folder = name if name == "pool" else f"{name}/{SHAPES[code]}"
            files[f"data/{folder}/{number:03}.png"] = _drawn(SHAPES[code], rng)
    return files


def _classes(name: str, size: int, rng: np.random.RandomState) -> Ints:
    shares = MIXES.get(name.removesuffix("_validation"), [1 / 3] * 3)
    return rng.permutation(np.searchsorted(np.cumsum(shares), (np.arange(size) + 0.5) / size))


def _messages(name: str, size: int) -> pd.DataFrame:
    rng = stream("sample", name)
    topics = np.array(list(SUBJECTS))[_classes(name, size, rng)]
    messages = [
        rng.choice(SENTENCES).format(*rng.choice(SUBJECTS[topic], 2, replace=False))
        for topic in topics
    ]
    tickets = [f"{name}-{number}" for number in range(1, size + 1)]
    return pd.DataFrame({"ticket": tickets, "message": messages, "topic": topics})


def _drawn(shape: str, rng: np.random.RandomState) -> bytes:
    from PIL import Image, ImageDraw

    side = rng.randint(40, 64)
    image = Image.new("RGB", (side, side), tuple(rng.randint(90, size=3).tolist()))
    x, y = side * rng.uniform(0.4, 0.6, size=2)
    corners = {"circle": 40, "square": 4, "triangle": 3}[shape]
    colour = tuple(rng.randint(130, 256, size=3).tolist())
    around = (x, y, side * rng.uniform(0.25, 0.4))
    ImageDraw.Draw(image).regular_polygon(around, corners, rng.randint(360), fill=colour)
    content = io.BytesIO()
    image.save(content, "png")
    return content.getvalue()


def _fields(count: int, purpose: str) -> pd.DataFrame:
    """Fields from the whole region, where the three soils are equally common."""
    rng = stream("sample", purpose)
    return _fields_on(rng.randint(3, size=count), purpose, rng)


def _farm(name: str) -> pd.DataFrame:
    """One farm's fields."""
    rng = stream("sample", name)
    soil = np.repeat([0, 1, 2], FARMS[name])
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


def prediction_sharing_tables() -> dict[str, pd.DataFrame]:
    """Two farms' labeled fields, a pool and a test set, all with the same columns."""
    return {
        "north": _farm("north"),
        "south": _farm("south"),
        "pool": _fields(1000, "pool").drop(columns="soil"),
        "test": _fields(500, "test"),
    }


def label_sharing_tables() -> dict[str, pd.DataFrame]:
    """A pool and its labels, a test set, and a laboratory's archive with some of the columns."""
    pool = _fields(1000, "pool")
    return {
        "lab_archive": _fields(30, "archive")[["ph", "moisture", "carbon", "soil"]],
        "pool": pool.drop(columns="soil"),
        "labels": pool[["field", "soil"]],
        "test": _fields(500, "test"),
    }


def prediction_sharing_sites() -> dict[str, pd.DataFrame]:
    """By path, each of three farms' labeled fields, and its copy of the pool and the test set."""
    shared = prediction_sharing_tables()
    tables = {}
    for name in FARMS:
        tables[f"{name}/data/train"] = _farm(name)
        tables[f"{name}/data/pool"] = shared["pool"]
        tables[f"{name}/data/test"] = shared["test"]
    return tables


def label_sharing_sites() -> dict[str, pd.DataFrame]:
    """By path, the pool's labels, and each site's columns of an archive, the pool and the test."""
    shared = label_sharing_tables()
    tables = {"data/labels": shared["labels"]}
    for name, columns in SURVEYS.items():
        tables[f"{name}/data/train"] = _fields(30, name)[[*columns, "soil"]]
        tables[f"{name}/data/pool"] = shared["pool"][["field", *columns]]
        tables[f"{name}/data/test"] = shared["test"][["field", *columns, "soil"]]
    return tables
