"""Write the data of texts.toml or images.toml under data/, as a user would have it.

questions: "Experimental Data for Question Classification", labeled by Xin Li and Dan Roth at UIUC
("Learning Question Classifiers"). `python -m nltk.downloader qc` fetches it.

clothes: a part of Fashion-MNIST, by H. Xiao, K. Rasul and R. Vollgraf, as folders of PNG files.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from flower_cl import load_scenario

HERE = Path(__file__).parent
DATA = HERE.parent / "data"
CLOTHES = (
    "top",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "boot",
)
CLOTHES_ROWS = {"data.train_rows": 6000, "data.validation_rows": 0, "data.test_rows": 1000}


def write_questions(corpus: Path, folder: Path) -> None:
    """Each line of the corpus is "CLASS:subclass question". Only the six classes are kept."""
    folder.mkdir(parents=True, exist_ok=True)
    for part in ("train", "test"):
        lines = pd.Series((corpus / f"{part}.txt").read_text(encoding="latin-1").splitlines())
        table = lines.str.extract(r"(?P<asks_for>\w+):\S+ (?P<question>.*)")
        table.to_csv(folder / f"{part}.csv", index=False)


def write_clothes(folder: Path) -> None:
    """A random part of the official training set, and one of the official test set."""
    party = load_scenario(HERE / "fashion_default.toml", changes=CLOTHES_ROWS).parties[0]
    _write_by_class(party.train, folder / "train")
    _write_by_class(party.test, folder / "test")


def _write_by_class(labeled: tuple[NDArray[Any], NDArray[Any]], folder: Path) -> None:
    rows, labels = labeled
    pixels = (255 * rows).round().astype(np.uint8).reshape(-1, 28, 28)
    for name in CLOTHES:
        (folder / name).mkdir(parents=True, exist_ok=True)
    for number, (image, label) in enumerate(zip(pixels, labels, strict=True)):
        Image.fromarray(image).save(folder / CLOTHES[label] / f"{number:04}.png")


def main() -> None:
    """Write one of the two."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=["questions", "clothes"])
    parser.add_argument("corpus", nargs="?", type=Path, default=Path("~/nltk_data/corpora/qc"))
    args = parser.parse_args()
    if args.name == "questions":
        write_questions(args.corpus.expanduser(), DATA / args.name)
    else:
        write_clothes(DATA / args.name)
    print(f"Wrote {DATA / args.name}")


if __name__ == "__main__":
    main()
