"""Checking a voice, as the coordinator does in open exchange and a listener does in sealed."""

from collections.abc import Sequence

import numpy as np

from flower_cl.data.labels import Label, encode
from flower_cl.methods.prediction_sharing.aggregation import LARGEST_NUMBER
from flower_cl.methods.prediction_sharing.heard import Said
from flower_cl.metrics.builtin import MetricName, is_possible
from flower_cl.protocol.messages import Predictions, PredictionTerms, Voices
from flower_cl.protocol.packing import Malformed, unpack

LARGEST_SCORE = 1e100
"""No honest metric goes past this, and sums of larger ones overflow."""


def check_scores(metric: MetricName, *scores: float | None, validation: bool = False) -> None:
    """Refuse what no honest party could have reported."""
    for score in scores:
        possible = is_possible(metric, score, validation=validation)
        if not possible or abs(score or 0) > LARGEST_SCORE:
            raise Malformed("an impossible score")


def read_said(reply: Predictions, rows: int, terms: PredictionTerms) -> Said:
    """A prediction-sharing voice for so many ``rows``, or ``Malformed``."""
    if reply.class_counts is not None and len(reply.class_counts) != terms.width:
        raise Malformed("the wrong number of class counts")
    check_scores(terms.metric, reply.ceiling, validation=True)
    predictions = unpack(reply.predictions, rows, terms.width, regression=terms.regression)
    if terms.regression and np.abs(predictions).max() > LARGEST_NUMBER:
        raise Malformed("numbers too large to learn from")
    return Said(predictions, reply.score, reply.class_counts, reply.origin, reply.ceiling)


def check_voices(name: str, reply: Voices, rows: int, classes: Sequence[Label] | None) -> None:
    """Refuse level-1 predictions that aren't the party's own, for these rows and classes."""
    if len({voice.view for voice in reply.voices}) < len(reply.voices):
        raise Malformed("one voice twice")
    for voice in reply.voices:
        if voice.party != name:
            raise Malformed("predictions in another party's name")
        if not voice.classes or len(set(voice.classes)) < len(voice.classes):
            raise Malformed("predictions for no class, or for one twice")
        if classes is not None and (encode(voice.classes, classes) < 0).any():
            raise Malformed("predictions for unknown classes")
        unpack(voice.predictions, rows, len(voice.classes))
