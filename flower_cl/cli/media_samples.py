"""Made-up texts and images for a new project. Each party has most of its labels in one class."""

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
"""Every other set has even shares."""


def sample_texts() -> Files:
    """Messages to a help desk, as CSV files."""
    sizes = {"north": 15, "south": 15, "west": 15, "west_validation": 15, "pool": 300, "test": 150}
    tables = {name: _messages(name, size) for name, size in sizes.items()}
    tables["pool"] = tables["pool"].drop(columns="topic")
    return {f"data/{name}.csv": x.to_csv(index=False).encode() for name, x in tables.items()}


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
