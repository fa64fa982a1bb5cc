import hashlib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from flower_cl import LabelSharing, Party, PredictionSharing, simulate
from flower_cl.data.kinds import as_rows
from flower_cl.data.rows import Rows
from tests.helpers import TEST, own, same_numbers

pytestmark = pytest.mark.usefixtures("no_reports")

NUMBERS = np.arange(10).reshape(5, 2)
TABLE = pd.DataFrame(
    {
        "size": [1.5, np.nan, 3, 4, 5],
        "symptom": ["none", "mild", None, "NA", "Mild"],
        "when": pd.to_datetime(["2024-01-05", None, "2024-02-01", "2024-09-01", "2024-10-01"]),
    },
    index=list("edcba"),
)


class OnDemand(Rows):
    """A kind of rows that the package knows nothing of: it holds only positions in an array."""

    def __init__(self, source, positions=None):
        self.source = source
        self.positions = np.arange(len(source)) if positions is None else positions

    @classmethod
    def wrap(cls, given):
        return None

    def __len__(self):
        return len(self.positions)

    def take(self, positions):
        return OnDemand(self.source, self.positions[positions])

    def fingerprint(self):
        return hashlib.sha256(self.plain.tobytes()).hexdigest()

    @property
    def plain(self):
        return self.source[self.positions]


@pytest.mark.parametrize("given", [NUMBERS, TABLE, OnDemand(NUMBERS)], ids=type)
def test_batches_make_up_the_rows_and_order_counts(given):
    rows = as_rows(given, "rows")
    first, *later = rows.batches(2)
    assert [len(batch) for batch in (first, *later)] == [2, 2, 1]
    assert pd.DataFrame(first.followed_by(*later).plain).equals(
        pd.DataFrame(rows.plain).reset_index(drop=True)
    )
    assert rows.take(np.arange(5)).fingerprint() == rows.fingerprint()
    assert rows.take(np.arange(5)[::-1]).fingerprint() != rows.fingerprint()


def test_a_table_keeps_its_ids_and_schema_when_rows_are_taken():
    taken = as_rows(TABLE, "rows").take(np.array([4, 0]))
    assert taken.ids.tolist() == ["a", "e"]
    assert [column.kind for column in taken.schema.values()] == ["number", "text", "date"]


def test_fingerprints_are_those_of_the_first_release():
    assert as_rows(NUMBERS, "rows").fingerprint()[:12] == "5613b108e68d"
    assert as_rows(TABLE, "rows").fingerprint()[:12] == "9fe73e911d3e"


@pytest.mark.parametrize("family", ["predictions", "labels"])
def test_a_new_kind_of_rows_needs_nothing_but_its_class(family):
    def run(kind):
        strategy = PredictionSharing(rounds=1, block=2, validation_share=0)
        if family == "labels":
            strategy = LabelSharing(oracle=lambda ids: TEST[1][ids] % 2, budget=10)
        rows, labels = own(0)
        model = LogisticRegression()
        party = Party("a", model, (kind(rows), labels % 2), columns=[20, 21, 42], ensemble=model)
        parties = [party, replace(party, name="b", columns=[26, 36])]
        test = (kind(TEST[0][60:90]), TEST[1][60:90] % 2)
        return simulate(strategy, parties, kind(TEST[0][:60]), test=test)

    same_numbers(run(OnDemand), run(np.asarray))
