"""What each party brought to a run: the rounds that it attended, and its help to the others."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median

import pandas as pd

from flower_cl.evaluation.assessments import read_help
from flower_cl.storage.run_folder import RunFolder


@dataclass(frozen=True)
class Help:
    """One party's help, as a multiple of an even share, by the parties that received from it.

    Attributes
    ----------
    usual : the median of their figures, which a few false ones can't move far.
    judges : how many they are.
    ignored_by : how many of them gave it no part at all.
    kept_own : how many of them kept the model trained alone, and so used no peer in the end.
    """

    party: str
    usual: float
    lowest: float
    highest: float
    judges: int
    ignored_by: int
    kept_own: int


@dataclass(frozen=True)
class Helpers:
    """Each judged party's ``help``, the greatest first, and how many ``judges`` gave figures."""

    help: list[Help]
    judges: int


def helpers(runs: Sequence[RunFolder], assessed: Iterable[str]) -> Helpers:
    """Gather the parties' judgements of each other. Over seeds, each is first averaged."""
    assessed = list(assessed)
    figures: dict[str, dict[str, list[float]]] = {name: {} for name in runs[0].names}
    judges = set()
    for run in runs:
        for judge, by_peer in read_help(run, assessed).items():
            judges.add(judge)
            for peer in by_peer.keys() & figures.keys() - {judge}:
                figures[peer].setdefault(judge, []).append(by_peer[peer])
    kept_own = {
        name for name in judges if all(run.summary["parties"][name].get("kept_own") for run in runs)
    }
    found = [_help(name, by_judge, kept_own) for name, by_judge in figures.items() if by_judge]
    return Helpers(sorted(found, key=lambda one: -one.usual), len(judges))


def _help(party: str, by_judge: Mapping[str, list[float]], kept_own: set[str]) -> Help:
    means = sorted(map(fmean, by_judge.values()))
    declined = len(by_judge.keys() & kept_own)
    return Help(party, median(means), means[0], means[-1], len(means), means.count(0), declined)


@dataclass(frozen=True)
class Attendance:
    """How many rounds one party took part in, and was not asked for.

    ``missed`` has, for each reason, the rounds that went on without it.
    """

    party: str
    present: int
    not_asked: int
    missed: dict[str, list[int]]

    @property
    def away(self) -> int:
        """How many rounds it missed."""
        return sum(map(len, self.missed.values()))

    @property
    def share(self) -> float:
        """The share of all the rounds in which it took part."""
        return self.present / (self.present + self.not_asked + self.away)


def attendance(history: pd.DataFrame) -> dict[str, Attendance]:
    """Read each party's attendance from metrics.csv. With seeds, their rounds are added up.

    A party that was not sampled in a round has a row with no steps, labels or ``left_out``.
    """
    is_missed = history["left_out"].notna()
    has_sent = history[["steps", "labels"]].notna().any(axis="columns")
    marks = pd.DataFrame({"present": has_sent & ~is_missed, "not_asked": ~has_sent & ~is_missed})
    counts = marks.groupby(history["party"].to_numpy(), sort=False).sum()
    found = {
        name: Attendance(name, int(present), int(not_asked), {})
        for name, present, not_asked in counts.itertuples()
    }
    for name, reason, number in history[is_missed][["party", "left_out", "round"]].to_numpy():
        found[name].missed.setdefault(reason, []).append(number)
    return found
