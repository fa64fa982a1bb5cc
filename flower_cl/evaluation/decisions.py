"""Which model each party left with, and which peers it left out, in words."""

from collections import Counter
from collections.abc import Mapping

import pandas as pd

from flower_cl.errors import listing
from flower_cl.metrics.assessment import Assessment, Decision
from flower_cl.metrics.peers import Fault

HEADING = "Each party chose its model by its own labels:"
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


def in_words(party: str, decision: Decision) -> str:
    """One party's verdict, its reason, and the peers that it left out."""
    taken = (
        "the mean of its own model and the taught one" if decision.averaged else "the taught model"
    )
    openings = {
        "gained": "gained",
        "no clear change": f"saw no clear change, and took {taken}",
        "kept its own": "kept its own model",
    }
    sentences = [f"{party!r} {openings[decision.verdict]}: {decision.why}."]
    for fault, text in FAULTS.items():
        peers = [name for name, found in decision.left_out.items() if found == fault]
        if peers:
            sentences.append(f"It left out {listing(peers)}, whose predictions {text}.")
    return " ".join(sentences)


def decision_lines(table: pd.DataFrame, assessments: Mapping[str, Assessment]) -> list[str]:
    """A coordinator has no assessments, and is told only who kept its own model."""
    known = decisions_of(assessments)
    lines = [in_words(name, decision) for name, decision in known.items()]
    if len(lines) > MOST_LINES:
        lines = _by_verdict(known)
    others = [name for name in table.index[table["kept_own"] > 0] if name not in known]
    if others:
        lines.append(
            f"{listing(others)} kept the model trained alone. A site's own report says why."
        )
    return lines


def tally(assessments: Mapping[str, Assessment]) -> str:
    """How many had each verdict, as a sentence and a space. Nothing if none is at hand."""
    counts = Counter[str](decision.verdict for decision in decisions_of(assessments).values())
    verbs = {
        "gained": "gained",
        "no clear change": "saw no clear change",
        "kept its own": "kept the model trained alone",
    }
    parts = [f"{counts[key]} {verb}" for key, verb in verbs.items() if counts[key]]
    return f"By the parties' own labels, {' and '.join(parts)}. " if parts else ""


def decisions_of(assessments: Mapping[str, Assessment]) -> dict[str, Decision]:
    """By party, for those that made one."""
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
