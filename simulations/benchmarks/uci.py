"""The UCI tables that the benchmarks use, from a folder that the user names.

strong.py also reads three that R's packages republish. Save each as CSV, without row names:

- letter.csv is mlbench's LetterRecognition, by D. J. Slate.
- satellite.csv is mlbench's Satellite, from the Statlog project, by A. Srinivasan.
- spam.csv is kernlab's spam, by M. Hopkins, E. Reeber, G. Forman and J. Suermondt.
"""

from pathlib import Path

import pandas as pd

ADULT = [
    *("age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation"),
    *("relationship", "race", "sex", "capital-gain", "capital-loss", "hours-per-week", "country"),
]


def adult(folder: Path) -> tuple[pd.DataFrame, "pd.Series[int]"]:
    """B. Becker and R. Kohavi, doi:10.24432/C5XW20."""
    path = folder / "adult-train.csv"
    table = pd.read_csv(path, names=[*ADULT, "income"], skipinitialspace=True, na_values="?")
    return table[ADULT], (table["income"] == ">50K").astype(int)


def bank(folder: Path) -> tuple[pd.DataFrame, "pd.Series[int]"]:
    """S. Moro, P. Rita and P. Cortez, doi:10.24432/C5K306. A call's duration gives its end away."""
    table = pd.read_csv(folder / "bank.csv")
    return table.drop(columns=["duration", "deposit"]), (table["deposit"] == "yes").astype(int)


def credit(folder: Path) -> tuple[pd.DataFrame, "pd.Series[int]"]:
    """I-Cheng Yeh, doi:10.24432/C55S3H."""
    table = pd.read_csv(folder / "credit.csv")
    return table.drop(columns="default"), table["default"]


def wine(folder: Path) -> tuple[pd.DataFrame, "pd.Series[int]"]:
    """P. Cortez, A. Cerdeira, F. Almeida, T. Matos and J. Reis, doi:10.24432/C56S3T."""
    table = pd.read_csv(folder / "winequality-white.csv", header=None).add_prefix("x")
    return table.drop(columns="x11"), table["x11"]


def as_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """Standardised numbers and one column per category, named ``column=category``."""
    numbers = table.select_dtypes("number")
    scaled = table.copy()
    scaled[numbers.columns] = (numbers - numbers.mean()) / numbers.std()
    return pd.get_dummies(scaled, prefix_sep="=").astype("float32")
