"""The coordinator's check of a party's last reply, which it can't take on trust."""

from collections.abc import Collection

from flower_cl.metrics.builtin import MetricName, bounds
from flower_cl.protocol.base import Malformed
from flower_cl.protocol.packing import LARGEST_SCORE, check_scores
from flower_cl.protocol.replies import Outcome

WIDEST_INTERVAL = 3
"""In spans of the metric's range. A gain is at most one span, and its margin at most two."""


def check_outcome(
    outcome: Outcome, sender: str, parties: Collection[str], metric: MetricName
) -> None:
    """Raise ``Malformed`` for scores, an interval or help that no honest party could have sent.

    ``Outcome`` itself bounds the number of peers in ``helped_by``, and each one's figure.
    """
    validation = outcome.scored_on == "validation"
    scores = (outcome.alone, outcome.together, outcome.standalone, outcome.base)
    check_scores(metric, *scores, validation=validation)
    peers = (outcome.helped_by or {}).keys()
    if sender in peers or peers - parties:
        raise Malformed("help from a party that is not its peer")

    low, high = outcome.low, outcome.high
    if low is None and high is None:
        return
    worst, best = bounds(metric)
    farthest = LARGEST_SCORE  # a validation score may be by the party's own metric
    if not validation:
        farthest = min(WIDEST_INTERVAL * (best - worst), farthest)
    has_gain = outcome.alone is not None and outcome.together is not None
    if low is None or high is None or not (has_gain and -farthest <= low <= high <= farthest):
        raise Malformed("an impossible interval")
