"""Reading the parties' assessments from a simulation's folder, and averaging them over seeds."""

import math
import warnings
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from statistics import fmean, mode, variance
from typing import Any, TypeAlias, TypeVar

from pydantic import BaseModel
from scipy import stats

from flower_cl.errors import Damaged
from flower_cl.metrics.assessment import Assessment, Decision, LabelColumn, Score, Target
from flower_cl.metrics.bootstrap import NORMAL_QUANTILE
from flower_cl.metrics.peers import HELP, PartyLog, PeerStatistics
from flower_cl.storage.files import from_json
from flower_cl.storage.run_folder import RunFolder

Assessments: TypeAlias = dict[str, Assessment]
R = TypeVar("R", bound=BaseModel)


def read_assessments(runs: Sequence[RunFolder]) -> Assessments:
    """Each party's assessment, averaged over the seeds' runs, without what it withholds.

    A party that lacks an assessment for any seed is left out.
    """
    found = {}
    for name in runs[0].names:
        by_seed = [own for run in runs if (own := _disclosed(run, name))]
        if len(by_seed) == len(runs):
            found[name] = over_seeds(by_seed)
    return found


def read_peer_statistics(run: RunFolder) -> dict[str, Any]:
    """The weights and the agreement between parties, if their own logs are in the folder."""
    logs = {}
    for name in run.names:
        with suppress(Damaged):  # the scores and the models do without it
            files = run.archive(name, "listening")
            if files:
                logs[name] = PartyLog.restore(files)
    return PeerStatistics.from_logs(logs).findings() if logs else {}


def read_help(run: RunFolder, assessed: Collection[str]) -> dict[str, dict[str, float]]:
    """For each party that discloses it, how much each of its peers helped it.

    That is as it told the coordinator or, if it is among the ``assessed``, from its own folder.
    """
    found = {name: party.get("helped_by") for name, party in run.summary["parties"].items()}
    for name in assessed:
        files = run.archive(name, "assessment") or {}
        if HELP in files:
            found[name] = from_json(files[HELP])["helped_by"]
    return {name: by_peer for name, by_peer in found.items() if by_peer}


def _disclosed(run: RunFolder, name: str) -> Assessment | None:
    try:
        files = run.archive(name, "assessment")
        if files is None:
            return None
        own = Assessment.restore(files)
    except Damaged as damage:
        warnings.warn(f"{damage} The scores are whole, but {name!r} has no details.", stacklevel=2)
        return None
    if not own.disclosure.get("scores"):
        return None
    if own.disclosure.get("class_counts"):
        return own
    counted: dict[str, Sequence[Target]] = {"targets": own.targets, "columns": own.columns}
    withheld = {
        key: [x.model_copy(update={"train": None}) for x in counted[key]] for key in counted
    }
    return own.model_copy(update=withheld)


def over_seeds(by_seed: Sequence[Assessment]) -> Assessment:
    """Average a party's assessments. The row counts and the diagrams are the first seed's."""
    first = by_seed[0]
    if len(by_seed) == 1:
        return first
    scores = _matched((own.scores for own in by_seed), key="metric")
    targets = _matched((own.targets for own in by_seed), key="label")
    if not first.kind.has_classes:  # a seed's usual time may be another
        targets = targets[:1]
    columns = _matched((own.columns for own in by_seed), key="label")
    means = {
        "scores": [_mean_score(same) for same in scores],
        "targets": [_mean(same) for same in targets],
        "columns": [_mean_column(same) for same in columns],
        "own_score": _mean_of_some([own.own_score for own in by_seed]),
        "new_score": _mean_of_some([own.new_score for own in by_seed]),
        "kept_own": all(own.kept_own for own in by_seed),
        "decision": _usual_decision([own.decision for own in by_seed if own.decision]),
        "unlike_pool": max((own.unlike_pool for own in by_seed), key=len),
    }
    return first.model_copy(update=means)


def _usual_decision(by_seed: Sequence[Decision]) -> Decision | None:
    """The commonest verdict, with the reason of the first seed that had it."""
    if not by_seed:
        return None
    verdicts = [decision.verdict for decision in by_seed]
    usual = by_seed[verdicts.index(mode(verdicts))]
    seeds = f"so in {verdicts.count(usual.verdict)} of {len(verdicts)} seeds. In the first of those"
    columns = {
        name: _usual_decision([x.columns[name] for x in by_seed if name in x.columns])
        for name in dict.fromkeys(name for decision in by_seed for name in decision.columns)
    }
    return usual.model_copy(update={"why": f"{seeds}, {usual.why}", "columns": columns})


def _mean_column(by_seed: Sequence[LabelColumn]) -> LabelColumn:
    """Average a column. If the party had it in only some seeds, the commoner case is taken."""
    had = mode(column.had for column in by_seed)
    alike = [column for column in by_seed if column.had == had]
    score = _mean_of_some([column.score for column in alike])
    return _mean(alike).model_copy(update={"had": had, "score": score})


def _mean_of_some(by_seed: Sequence[Score | None]) -> Score | None:
    known = [score for score in by_seed if score is not None]
    return _mean_score(known) if known else None


def _matched(by_seed: Iterable[Sequence[R]], key: str) -> list[list[R]]:
    groups: dict[object, list[R]] = {}
    for records in by_seed:
        for record in records:
            groups.setdefault(getattr(record, key), []).append(record)
    return list(groups.values())


def _mean(records: Sequence[R]) -> R:
    return records[0].model_copy(update=_mean_of([record.model_dump() for record in records]))


def _mean_of(values: list[Any]) -> Any:
    known = [value for value in values if value is not None]
    if not known:
        return None
    first = known[0]
    if isinstance(first, dict):
        keys = dict.fromkeys(key for value in known for key in value)
        return {key: _mean_of([value.get(key) for value in known]) for key in keys}
    if isinstance(first, str):
        return first
    if isinstance(first, int):
        return round(fmean(known))
    return fmean(known)


def _mean_score(by_seed: Sequence[Score]) -> Score:
    """Average a score over seeds, and widen its interval by their differences.

    More seeds don't narrow the part that is due to the rows, since all may use the same rows.
    """
    mean = _mean(by_seed)
    gains = [score.gain for score in by_seed if score.gain is not None and score.low is not None]
    if mean.gain is None or mean.low is None or mean.high is None or len(gains) < len(by_seed):
        return mean.model_copy(update={"low": None, "high": None})
    if len(set(gains)) == 1:
        return mean
    low = mean.gain - _widened(mean.gain - mean.low, gains)
    high = mean.gain + _widened(mean.high - mean.gain, gains)
    return mean.model_copy(update={"low": low, "high": high})


def _widened(margin: float, gains: Sequence[float]) -> float:
    """Add the error of the seeds' mean to a margin, with Welch and Satterthwaite's t."""
    of_rows = (margin / NORMAL_QUANTILE) ** 2
    of_seeds = variance(gains) / len(gains)
    freedom = (len(gains) - 1) * (1 + of_rows / of_seeds) ** 2
    return float(stats.t.ppf(0.975, freedom)) * math.sqrt(of_rows + of_seeds)
