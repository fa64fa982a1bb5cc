"""A party's assessment of a run, which it keeps in its own folder and sends to nobody."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from flower_cl.clientapp.participant import Participant
from flower_cl.data.holdings import Labeled
from flower_cl.data.labels import Label, encode
from flower_cl.methods.assessment.measuring import Trial
from flower_cl.methods.assessment.record import Assessment, Target
from flower_cl.protocol.messages import Outcome, PredictionTerms
from flower_cl.storage.files import Files


def assessment_archive(participant: Participant[Any], outcome: Outcome) -> dict[str, Files]:
    """By its name. A trained model is never lost for the want of its assessment."""
    try:
        with warnings.catch_warnings(action="ignore"):  # the party's own scoring has given them
            return {"assessment": assess(participant, outcome).dump()}
    except Exception as error:
        name = participant.party.name
        warnings.warn(f"The report will have no details for {name!r}: {error!r}", stacklevel=2)
        return {}


def assess(participant: Participant[Any], outcome: Outcome) -> Assessment:
    """For a party that has just finished with that outcome."""
    terms = participant.terms
    held = participant.held
    shares_predictions = isinstance(terms, PredictionTerms)
    rows = {role: len(pair.labels) for role, pair in held.labeled.items() if pair is not None}

    trial = _trial(participant, outcome)
    classes = terms.classes
    figures: dict[str, Any] = {}
    targets = [Target(label=str(label)) for label in classes]
    if trial is not None:
        classes = trial.classes
        judging = participant.judging(classes)
        lead = judging.told if outcome.scored_on == "validation" else judging.run
        targets = trial.targets()
        figures = {
            "scored_on": outcome.scored_on,
            "scored_rows": len(trial.labels),
            "scores": trial.scores(lead),
            "reliability": trial.reliability(),
        }
    return Assessment(
        party=participant.party.name,
        family="prediction-sharing" if shares_predictions else "label-sharing",
        exchange=terms.exchange,
        regression=shares_predictions and terms.regression,
        rows=rows | {"pool": len(held.pool)},
        kept_own=bool(outcome.kept_own),
        decision=participant.decision,
        targets=_with_class_mix(targets, held.train, classes),
        unlike_pool=participant.unlike_pool,
        disclosure=asdict(participant.party.disclosure),
        **figures,
    )


def _trial(participant: Participant[Any], outcome: Outcome) -> Trial | None:
    evidence = participant.evidence
    outputs = dict(evidence.outputs)
    if outcome.kept_own and outcome.scored_on == "validation":
        # The model that it kept has learned these rows, so the outcome repeats the score alone.
        outputs.pop("together", None)
        if "alone" in outputs:
            outputs["together"] = outputs["alone"]
    if evidence.truth is None or "together" not in outputs:
        return None
    return Trial(evidence.truth.labels, evidence.classes, outputs)


def _with_class_mix(
    targets: list[Target], train: Labeled | None, classes: Sequence[Label]
) -> list[Target]:
    if train is None or not classes:
        return targets
    counts = np.bincount(encode(train.labels, classes) + 1, minlength=len(classes) + 1)[1:]
    pairs = zip(targets, counts.tolist(), strict=True)
    return [target.model_copy(update={"train": count}) for target, count in pairs]
