"""The answer to "did it help?" in words: who gained, what to beware of, and who chose what."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from flower_cl.errors import listing
from flower_cl.evaluation.changes import Change, least_shown, written
from flower_cl.evaluation.columns import column_word, mixes_units, units_caveat
from flower_cl.evaluation.concerns import concerns
from flower_cl.evaluation.scores import decimals, doubted, metric_name
from flower_cl.metrics.assessment import Assessment, Decision
from flower_cl.metrics.peers import Fault

MOST_LINES = 12
"""More parties than this are named together, by verdict."""
FAULTS: dict[Fault, str] = {
    "reversed": "run against its labels, as when labels are coded the other way round",
    "unrelated": "have nothing to do with its labels",
    "weak": "fit its labels far worse than its own do",
    "scale": "are on another scale than its labels, as with other units",
    "omits": "miss a class that the other peers find",
    "outvoted": "disagree with most of the other peers'",
}


def decision_in_words(party: str, decision: Decision) -> str:
    """One party's verdict, its reason, and the peers that it left out."""
    taken = "the model trained together"
    if decision.averaged:
        taken = f"the mean of its own model and {taken}"
    openings = {
        "gained": "gained",
        "no clear change": f"saw no clear change, and took {taken}",
        "kept its own": "kept its own model",
    }
    if decision.columns:  # each has a model of its own choice
        openings["no clear change"] = "saw no clear change"
    sentences = [f"{party!r} {openings[decision.verdict]}: {decision.why}."]
    for fault, text in FAULTS.items():
        peers = [name for name, found in decision.left_out.items() if found == fault]
        if peers:
            sentences.append(f"It left out {listing(peers)}, whose predictions {text}.")
    return " ".join([*sentences, *_left_out_of_some(decision)])


def _left_out_of_some(decision: Decision) -> Iterator[str]:
    """A sentence for each of the first few peers that it left out of only some columns."""
    found: dict[tuple[str, Fault], list[str]] = {}
    for name, column in decision.columns.items():
        for peer, fault in column.left_out.items():
            if peer not in decision.left_out:
                found.setdefault((peer, fault), []).append(name)
    for (peer, fault), names in list(found.items())[:MOST_OF_A_KIND]:
        columns = listing(names, most=3)
        yield f"For {columns} it left out {peer!r}, whose predictions {FAULTS[fault]}."
    if others := dict.fromkeys(peer for peer, _ in list(found)[MOST_OF_A_KIND:]):
        yield f"It left {listing(others)} out of some columns too."


def decision_lines(table: pd.DataFrame, assessments: Mapping[str, Assessment]) -> list[str]:
    """A line for each party's choice of model, or for each verdict if there are many parties.

    A coordinator has no assessments, and knows only who kept its own model.
    """
    known = decisions_of(assessments)
    lines = [decision_in_words(name, decision) for name, decision in known.items()]
    if len(lines) > MOST_LINES:
        lines = _by_verdict(known)
    others = [name for name in table.index[table["kept_own"] > 0] if name not in known]
    if others:
        lines.append(
            f"{listing(others)} kept the model trained alone. A site's own report says why."
        )
    return lines


def _count_verdicts(assessments: Mapping[str, Assessment]) -> str:
    """A sentence that counts the parties with each verdict, and a space. Empty if none is known."""
    counts = Counter[str](decision.verdict for decision in decisions_of(assessments).values())
    verbs = {
        "gained": "gained",
        "no clear change": "saw no clear change",
        "kept its own": "kept the model trained alone",
    }
    parts = [f"{counts[key]} {verb}" for key, verb in verbs.items() if counts[key]]
    return f"By the parties' own labels, {' and '.join(parts)}. " if parts else ""


def decisions_of(assessments: Mapping[str, Assessment]) -> dict[str, Decision]:
    """The decision of each party that made one."""
    return {name: own.decision for name, own in assessments.items() if own.decision}


def _by_verdict(decisions: Mapping[str, Decision]) -> list[str]:
    names: dict[str, list[str]] = {}
    left_out: dict[str, None] = {}
    for name, decision in decisions.items():
        names.setdefault(decision.verdict, []).append(name)
        left_out |= dict.fromkeys(decision.left_out)
    lines = [f"{verdict.capitalize()}: {listing(x, most=30)}." for verdict, x in names.items()]
    if left_out:
        lines.append(f"Left out by some of their peers: {listing(left_out, most=30)}.")
    return [*lines, "For the reasons, see result.verdicts, or flower-cl report --party NAME."]


MOST_OF_A_KIND = 4
ALSO = {
    "pool": "The pool doesn't resemble the rows of {} either.",
    "columns": "Some labels or targets are clearly worse for {} too.",
    "level": "The mean prediction is far off for {} too.",
    "worse": "Another metric is clearly worse for {} too.",
    "constant": "A constant answer does as well as {} too.",
}


@dataclass(frozen=True)
class Verdict:
    """What a run's results say, in sentences.

    Attributes
    ----------
    answer : who gained, and by how much.
    alarms : what went wrong for some party.
    caveats : what else a reader must know.
    decisions : which model each party chose by its own rows, and which peers it left out.
    chosen : what that choice was of. In label sharing it is only of the standalone model.
    """

    answer: str
    alarms: list[str]
    caveats: list[str]
    decisions: list[str]
    chosen: str

    @classmethod
    def of(
        cls, table: pd.DataFrame, summary: dict[str, Any], assessments: Mapping[str, Assessment]
    ) -> Self:
        """Write the verdict from the table of ``standings`` and the available assessments."""
        alarms = [*_losses(table), *_concerns(assessments)]
        decisions = decision_lines(table, assessments)
        chosen = "standalone model" if summary.get("family") == "label-sharing" else "model"
        if table["together"].isna().all():
            answer = _count_verdicts(assessments) + _why_no_scores(summary)
            caveats = [*_guarantee(summary), *_absences(table)]
        else:
            answer = f"{_who_gained(table)} {_means(table, metric_name(summary))}"
            answer += _own_and_new(table, column_word(summary.get("task")))
            caveats = [
                *_guarantee(summary),
                *_origin(summary),
                *_of_columns(table, summary, assessments),
            ]
            caveats += _caveats(table, assessments)
            caveats += _pools_part(table, summary)
        return cls(answer, alarms, caveats, decisions, chosen)

    @property
    def heading(self) -> str:
        """The line that introduces the ``decisions``."""
        return f"Each party chose its {self.chosen} by its own labels:"

    @property
    def lines(self) -> list[str]:
        """All the sentences, in the order in which they are printed."""
        lines = [self.answer, *self.alarms, *self.caveats]
        if self.decisions:
            lines += [self.heading, *(f"  {line}" for line in self.decisions)]
        return lines


def _why_no_scores(summary: dict[str, Any]) -> str:
    if "epsilon" in summary or summary.get("exchange") == "summed":
        kind = "private sharing" if "epsilon" in summary else "summed exchange"
        return (
            f"No party reported a score. In {kind} no score leaves its site: "
            "a site with test rows has its own, in its own report."
        )
    return (
        "No party reported a score. Give the run test rows to see whether it helped. "
        "A party that has them may still withhold its scores."
    )


def _who_gained(table: pd.DataFrame) -> str:
    if table["gain"].isna().all():
        return "No party has a score alone to compare with."
    if table["low"].isna().all():
        rose = table["gain"] >= least_shown(decimals(table))
        if not rose.any():
            return "No party scored better together."
        return f"{_some(rose)} scored better together, but that may be chance."
    changes = table["change"]
    if (changes == Change.UNCLEAR).all():
        return "There is no clear change for any party."
    parts = [f"{_some(changes == Change.GAINED)} gained"]
    verbs = {Change.UNCLEAR: "saw no clear change", Change.LOST: "lost"}
    for change, verb in (verbs | {Change.UNTESTED: "had no interval to tell by"}).items():
        if (changes == change).any():
            parts.append(f"{(changes == change).sum()} {verb}")
    if _newcomers(table).any():
        parts.append(f"{_newcomers(table).sum()} had no score alone")
    sentence = parts[-1]
    if len(parts) > 1:
        sentence = f"{', '.join(parts[:-1])} and {parts[-1]}"
    names = table.index[doubted(table)]
    if names.empty:
        return f"{sentence}."
    return f"{sentence}, but the gain is not the whole story for {listing(names, most=3)}."


def _newcomers(table: pd.DataFrame) -> "pd.Series[bool]":
    return table["together"].notna() & table["alone"].isna()


def _some(among: "pd.Series[bool]") -> str:
    if among.all():
        return "Every party"
    if not among.any():
        return "No party"
    return f"{among.sum()} of {len(among)} parties"


def _means(table: pd.DataFrame, metric: str) -> str:
    places = decimals(table)
    scored = table.dropna(subset="gain")
    if scored.empty:
        return f"Mean {metric} is {written(table['together'].mean(), places)} together."
    before = written(scored["alone"].mean(), places)
    after = written(scored["together"].mean(), places)
    return f"Mean {metric} went from {before} alone to {after} together."


def _own_and_new(table: pd.DataFrame, word: str) -> str:
    """Sentences on the parties' own columns and on those new to them, each after a space."""
    if "own_gain" not in table:
        return ""
    places = decimals(table)
    text = ""
    compared = table.dropna(subset="own_gain")
    if not compared.empty:
        before, after = (written(compared[x].mean(), places) for x in ("own_alone", "own_together"))
        text = f" On a party's own {word}s it went from {before} to {after}"
        counts = Counter(compared["own_change"])
        nouns = {Change.GAINED: "gain", Change.LOST: "loss"}
        clear = [f"a clear {noun} for {counts[x]}" for x, noun in nouns.items() if counts[x]]
        text += f", with {' and '.join(clear) or 'no clear change for any'}."
    learned = written(table["new_together"].mean(), places)
    return f"{text} On the {word}s that it never had, it is {learned} together."


def _of_columns(
    table: pd.DataFrame, summary: dict[str, Any], assessments: Mapping[str, Assessment]
) -> Iterator[str]:
    """How to read a mean over several columns."""
    word = column_word(summary.get("task"))
    if not word:
        return
    if mixes_units(summary["task"], summary["metric"]):
        yield units_caveat([summary["metric"]])
    unknown = [name for name in table.index[table["gain"].notna()] if name not in assessments]
    if "own_gain" in table or unknown:
        yield (
            f"A score is the mean over all the {word}s of the scored rows. Alone, a party scores "
            f"as a constant answer does on any that it never had, so those raise its gain."
        )
    if unknown:
        yield (
            f"That could hide a loss on a party's own {word}s, which this folder doesn't show for "
            f"{listing(unknown)}. A site's own report has each {word}."
        )


def _losses(table: pd.DataFrame) -> Iterator[str]:
    places = decimals(table)
    table = table.sort_values("gain", kind="stable")
    losses = -table["gain"][table["change"] == Change.LOST]
    if len(losses) == 1:
        yield f"{listing(losses.index)} lost {written(losses.max(), places)} by collaborating."
    elif len(losses) > 1:
        names = listing(losses.index, most=30)
        yield f"{names} lost by collaborating, up to {written(losses.max(), places)}."
    untested = -table["gain"][table["change"] == Change.UNTESTED]
    falls = untested[untested >= least_shown(places)]
    if not falls.empty:
        amount = written(falls.max(), places)
        if len(falls) > 1:
            amount = f"up to {amount}"
        yield f"{listing(falls.index, most=30)} scored worse together, by {amount}."


def _concerns(assessments: Mapping[str, Assessment]) -> Iterator[str]:
    raised = [(name, concern) for name, own in assessments.items() for concern in concerns(own)]
    raised.sort(key=lambda pair: -pair[1].size)
    for kind, also in ALSO.items():
        texts = {name: concern.text for name, concern in raised if concern.kind == kind}
        yield from list(texts.values())[:MOST_OF_A_KIND]
        if len(texts) > MOST_OF_A_KIND:
            yield also.format(listing(list(texts)[MOST_OF_A_KIND:]))


def _guarantee(summary: dict[str, Any]) -> Iterator[str]:
    if "epsilon" in summary:
        yield (
            f"Each party's votes had noise for epsilon {summary['epsilon']:g} and delta "
            f"{summary['delta']:g}. The noise is new in every run, so scores vary between runs. "
            "A party's own model and scores are not protected: they are for it alone."
        )


def _pools_part(table: pd.DataFrame, summary: dict[str, Any]) -> Iterator[str]:
    shares_predictions = summary.get("family") == "prediction-sharing" and "epsilon" not in summary
    if shares_predictions and table["gain"].mean() >= least_shown(decimals(table)):
        yield (
            "Part of the gain over alone comes from the pool and not from peers: "
            "flower-cl compare separates the two."
        )


def _origin(summary: dict[str, Any]) -> Iterator[str]:
    origin = summary.get("started_from")
    if origin is None:
        return
    yield (
        f"This run started from {origin['folder']}. "
        "A gain is over training alone, not over that run."
    )
    if origin["afresh"]:
        yield f"{listing(origin['afresh'])} started afresh."


def _caveats(table: pd.DataFrame, assessments: Mapping[str, Assessment]) -> Iterator[str]:
    yield from _doubts(table, assessments)
    silent = table.index[table["together"].isna()].sort_values()
    if not silent.empty:
        yield f"There is no score for {listing(silent)}."
    newcomers = table.index[_newcomers(table)]
    if 0 < len(newcomers) < len(table):
        yield f"There is no score alone for {listing(newcomers)}, so no gain can be given."
    if (table["scored_on"] == "estimate").any():
        yield "With no test set, these are estimates, cross-validated on the bought labels."
    if (table["scored_on"] == "validation").any():
        yield (
            "Where there is no test set, these are scores on the party's validation rows. "
            "Those may also have chosen and calibrated its model, which overstates a gain."
        )
    if table["standalone"].notna().any():
        yield (
            "The score together needs the other parties' predictions for every new row. "
            "The standalone score is that of the model which a party keeps and can use by itself."
        )
    yield from _absences(table)


def _doubts(table: pd.DataFrame, assessments: Mapping[str, Assessment]) -> Iterator[str]:
    untested = table.index[table["change"] == Change.UNTESTED]
    compared = [name for name, own in assessments.items() if own.scores and _has_gain(own)]
    too_few = [name for name in untested if name in compared]
    elsewhere = [name for name in untested if name not in compared]
    if too_few:
        yield f"Too few rows were scored for {listing(too_few)} to tell a change from chance."
    if elsewhere:
        whose = "" if len(elsewhere) == len(table) else f" for {listing(elsewhere)}"
        yield (
            f"This folder has no interval or second metric{whose}, so a change may be chance "
            "or hide worse probabilities. A site's own report has both, and it can share the "
            "interval with intervals = true in its disclosure."
        )
    if not table.index[table["low"].notna()].isin(list(assessments)).all():
        yield (
            "The intervals are as the sites reported them. Only a site's own report shows whether "
            "another metric got worse."
        )


def _has_gain(own: Assessment) -> bool:
    return own.scores[0].gain is not None


def _absences(table: pd.DataFrame) -> Iterator[str]:
    absent = table.index[table["rounds_left_out"] > 0]
    if not absent.empty:
        yield f"Some rounds went on without {listing(absent)}."
