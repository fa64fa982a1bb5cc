"""Label-sharing runs that take little time, and one that waits for a person's labels."""

import json
from pathlib import Path

import pandas as pd

from flower_cl import C2AL, Paused, Person, simulate
from tests.helpers import Consortium

SHEETS = Path("run/labeling")
WORDS = ["no", "yes"]


def level_one_in(envelopes):
    """Each model's predictions in these envelopes of an open exchange."""
    return [view for envelope in envelopes for view in envelope.payload.views]


class QuickConsortium(Consortium):
    """Its parties give their models the columns as they are, which are plain numbers."""

    def parties(self, **changes):
        return super().parties(**{"prepare": False, **changes})


class LightConsortium(QuickConsortium):
    """Its parties also skip the comparison by folds with their base models, which ends a run."""

    def parties(self, **changes):
        return super().parties(**{"trained": False, **changes})


class Study:
    """A run of two batches of four, which a person labels. It starts paused at the first."""

    def __init__(self, ids=None, show=None, words=WORDS):
        self.world = QuickConsortium(pool=30, ids=ids or [f"{n:03}" for n in range(30)])
        self.truth = self.world.truth.map(words.__getitem__)
        self.words = words
        self.oracle = Person(show)
        self.go()

    def go(self, *answers, **options):
        options = {"oracle": self.oracle, "budget": 8, "classes": self.words, **options}
        try:
            return simulate(
                C2AL(answers=answers, batch_size=4, **options),
                self.world.parties(model=None)[:2],
                out="run",
                resume=Path("run").exists(),
            )
        except Paused as pause:
            return str(pause)

    def asked(self, number):
        return [
            task["data"]["pool_id"]
            for task in json.loads((SHEETS / f"batch-{number:03}.json").read_text())
        ]

    def fill(self, number, labels=None, path=None, **style):
        sheet = SHEETS / f"batch-{number:03}.csv"
        table = pd.read_csv(sheet, dtype=str).assign(
            label=labels or self.truth[self.asked(number)].tolist()
        )
        table.to_csv(path or sheet, index=False, **style)

    def accepted(self):
        queries = json.loads(Path("run/labels.json").read_text())["queries"]
        return {q["id"]: q["label"] for q in queries if q["status"] == "labeled"}
