"""What a comparison shows: the means, whose the gain is, and how much of the gap it closes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import pandas as pd
from scipy import stats

from flower_cl.errors import listing
from flower_cl.evaluation.changes import decimals_for, least_shown, written
from flower_cl.evaluation.scores import metric_name
from flower_cl.metrics.builtin import is_loss

BASELINES = ("no_edges", "pooled", "flower")
COLUMNS = ("alone", "no_edges", "together", "pooled", "flower")
MEAN = "mean"


@dataclass(frozen=True)
class Comparison:
    """The scores of a scenario's parties, beside their baselines.

    Attributes
    ----------
    scores : by seed and party, with those of the ``COLUMNS`` that were asked for.
    flower : the name of Flower's strategy, if one was run.
    notes : a sentence for each score that is missing, or that needs care.
    """

    scores: pd.DataFrame
    metric: str
    flower: str | None
    notes: Sequence[str]

    @classmethod
    def over(cls, by_seed: Sequence[Self]) -> Self:
        """Join the comparisons of several seeds."""
        scores = pd.concat([own.scores for own in by_seed])
        notes = dict.fromkeys(note for own in by_seed for note in own.notes)
        flower = next((own.flower for own in by_seed if own.flower), None)
        return cls(scores[[x for x in COLUMNS if x in scores]], by_seed[0].metric, flower, [*notes])

    def as_frame(self) -> pd.DataFrame:
        """Copy the scores, with the other attributes in ``attrs``."""
        frame = self.scores.copy()
        frame.attrs = {"metric": self.metric, "flower": self.flower, "notes": list(self.notes)}
        return frame

    @property
    def metric_name(self) -> str:
        """The metric, as it is written on an axis."""
        return metric_name({"metric": self.metric})

    @property
    def heading(self) -> str:
        """A sentence that names the metric and the seeds."""
        first, *others = self.scores.index.unique("seed")
        seeds = f"means over seeds {first} to {others[-1]}" if others else f"seed {first}"
        return f"Scores are {self.metric_name}, {seeds}."

    @cached_property
    def filled(self) -> pd.DataFrame:
        """The scores, without the columns that have none."""
        return self.scores.dropna(axis="columns", how="all")

    @cached_property
    def complete(self) -> pd.DataFrame:
        """The rows that have every score, so that all the means are of the same parties."""
        return self.filled.dropna()

    def title(self, column: str) -> str:
        """A column's name as people read it."""
        return (self.flower or column) if column == "flower" else column.replace("_", " ")

    def groups(self) -> list[tuple[str, pd.DataFrame]]:
        """Each party's rows and then, under ``MEAN``, those that the means are of."""
        by_party = self.filled.groupby(level="party", sort=False)
        groups = [(str(name), rows) for name, rows in by_party]
        return groups if self.complete.empty else [*groups, (MEAN, self.complete)]

    def as_text(self) -> pd.DataFrame:
        """The means as text, with a row for each of the ``groups``."""
        groups = self.groups()
        table = pd.DataFrame([self._cells(rows) for _, rows in groups], [x for x, _ in groups])
        return table.loc[:, (table != "-").any()]

    @property
    def findings(self) -> list[str]:
        """What the means show, in sentences."""
        if self.complete.empty or not {"alone", "together"} <= set(self.complete):
            return []
        return [*self._whose_gain(), *self._gap(), *self._against_flower()]

    @property
    def caveats(self) -> list[str]:
        """The notes, and which parties the means leave out."""
        if self.filled.empty:
            return [*self.notes, "No party reported a score."]
        lacking = self.filled.index.difference(self.complete.index).unique("party")
        if lacking.empty:
            return list(self.notes)
        return [*self.notes, f"The means leave out {listing(lacking)}, for lack of a score."]

    @cached_property
    def _places(self) -> int:
        return decimals_for(self.filled.mean())

    def _cells(self, rows: pd.DataFrame) -> dict[str, str]:
        cells = {self.title(str(x)): written(rows[x].mean(), self._places) for x in rows}
        cells["pool's gain"] = self._signed(self._gain(rows, "alone", "no_edges"))
        cells["peers' gain"] = self._signed(self._gain(rows, "no_edges", "together"))
        closed = self._closed(rows)
        return cells | {"gap closed": "-" if closed is None else f"{closed:z.0%}"}

    def _gain(self, rows: pd.DataFrame, before: str, after: str) -> "pd.Series[float]":
        """By how much one column is better than another, in each row that has both."""
        both = rows.reindex(columns=[before, after]).dropna()
        rise = both[after] - both[before]
        return -rise if is_loss(self.metric) else rise

    def _signed(self, gains: "pd.Series[float]") -> str:
        return written(gains.mean(), self._places, "+")

    def _closed(self, rows: pd.DataFrame) -> float | None:
        """The share of the gap from alone to pooled that together closes, if the gap is clear.

        It is clear if its 95% interval over these rows lies above zero, which takes two rows.
        """
        rows = rows.reindex(columns=["alone", "together", "pooled"]).dropna()
        gaps = self._gain(rows, "alone", "pooled")
        if len(gaps) < 2:
            return None
        margin = stats.t.ppf(0.975, len(gaps) - 1) * gaps.std() / math.sqrt(len(gaps))
        if gaps.mean() <= max(margin, least_shown(self._places)):
            return None
        return float(self._gain(rows, "alone", "together").mean() / gaps.mean())

    def _whose_gain(self) -> Iterator[str]:
        rows = self.complete
        gain = f"The mean gain over alone is {self._signed(self._gain(rows, 'alone', 'together'))}"
        if "no_edges" not in rows:
            yield f"{gain}."
            return
        pool = self._signed(self._gain(rows, "alone", "no_edges"))
        peers = self._signed(self._gain(rows, "no_edges", "together"))
        yield f"{gain}: {pool} from the pool, with no edges, and {peers} from the peers."

    def _gap(self) -> Iterator[str]:
        if "pooled" not in self.complete:
            return
        closed = self._closed(self.complete)
        gaps = self._gain(self.complete, "alone", "pooled")
        opening = f"Pooling the rows gains {self._signed(gaps)}"
        if closed is not None:
            yield f"{opening}, and together closes {closed:z.0%} of that gap."
        elif gaps.mean() > least_shown(self._places):
            yield f"{opening}, but it takes more seeds to tell that gap from chance."
        else:
            yield f"{opening}, so there is no gap to close."

    def _against_flower(self) -> Iterator[str]:
        if "flower" in self.complete:
            gain = self._signed(self._gain(self.complete, "alone", "flower"))
            yield f"Flower's {self.flower}, in which the parties share one model, gains {gain}."
