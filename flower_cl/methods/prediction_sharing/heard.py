"""``Heard``, the one input of every consensus rule, and how it is built from what was received."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import pairwise_distances_chunked

from flower_cl.core.arrays import Floats, Ints
from flower_cl.metrics.builtin import merits
from flower_cl.protocol.replies import Source
from flower_cl.tasks import DEFAULT_TASK
from flower_cl.tasks.base import TaskKind
from flower_cl.tasks.columns import ByColumn

Quantiles: TypeAlias = Sequence[float | None]
"""For each column, the quantile that a model predicts, or None for the mean."""

UNSCORED_PENALTY = 0.1
NEIGHBOURS = 10
MOST_VALUES = 100_000
FEWEST_ROWS = 150
PRESUMED_ROWS = 500
"""A pretrained model that has no count of its rows is taken to have had at least so many."""


@dataclass(frozen=True, kw_only=True)
class Heard:
    """The predictions that one party has for some pool rows: its in-neighbours', and its own.

    Attributes
    ----------
    listener : the name of the party that receives them.
    round : when the predictions were made. In round 0 each sender has trained only alone. A run
        that starts from another counts on from that one's.
    names : the senders, sorted. Every array's first axis follows them.
    predictions : (senders, rows, classes) probabilities. Regression has one column, of numbers.
        Several labels or numbers have a column each, which is NaN where a sender lacks it.
        Survival has a column for each time.
    edge_weights : (senders,) from the graph, 1 where it gives none.
    scores : (senders,) self-reported validation scores, NaN where there is none. Higher is better:
        a loss has been turned round, and put on accuracy's scale.
    class_counts : (senders, classes) self-reported training rows, NaN where withheld. They are 0
        for a column that a sender has only learned from its peers. In survival they are its events.
    task : the name of the run's task.

    A pretrained model may have no honest score, and no count of its rows. It is then given the best
    score that another sender has, and as many rows as the largest.
    """

    listener: str
    round: int
    names: tuple[str, ...]
    predictions: Floats
    edge_weights: Floats
    scores: Floats
    class_counts: Floats
    task: str = DEFAULT_TASK


Rule: TypeAlias = Callable[[Heard], Floats]
"""A consensus rule returns the receiver's targets: (rows, classes) probabilities."""


class Probe(NamedTuple):
    """A party's own labels, with which it tests its peers' predictions.

    Peers predict only pool rows, so each labeled row is paired with the pool rows nearest to it.

    Attributes
    ----------
    targets : the labels, encoded as targets.
    nearest : for each labeled row, the places of its nearest among the predicted rows.
    for_own : whether the party's model is for rows like these, and not for the pool.
    off_centre : whether the predictions are of a quantile, and so above or below the labels.
    """

    targets: Floats
    nearest: Ints
    for_own: bool = False
    off_centre: bool = False

    @classmethod
    def of(cls, own: Floats, targets: Floats, pool: Floats) -> "Probe":
        """Find the nearest pool rows, given standardised rows.

        A column counts by how much it has to do with the labels.
        """
        own, pool = own.clip(-3, 3), pool.clip(-3, 3)
        spread = np.sqrt(targets.var(axis=0).sum()) or 1.0
        covariances = (own - own.mean(axis=0)).T @ (targets - targets.mean(axis=0)) / len(own)
        relevance = np.linalg.norm(covariances / spread, axis=1) + 1e-3
        count = min(NEIGHBOURS, len(pool))

        def closest(distances: Floats, start: int) -> Ints:
            return np.argpartition(distances, count - 1, axis=1)[:, :count]

        chunks = pairwise_distances_chunked(own * relevance, pool * relevance, reduce_func=closest)
        return cls(targets, np.concatenate(list(chunks)))


class SenderPredictions(NamedTuple):
    """One sender's predictions for some rows, and what it reports about its model."""

    predictions: Floats
    score: float | None
    class_counts: Sequence[int] | None
    source: Source | None = None
    ceiling: float | None = None
    second_hand: Sequence[int] | None = None
    quantiles: Quantiles | None = None


def build_heard(
    receiver: str,
    made_in: int,
    edges: Mapping[str, float],
    by_sender: Mapping[str, SenderPredictions],
    metric: str,
    kind: TaskKind,
    quantiles: Quantiles | None = None,
) -> Heard | None:
    """Stack the predictions that reach a receiver along its ``edges``. None if there are none.

    Only predictions of the receiver's own ``quantiles`` count, or of the mean where it has none.
    """
    alike = {name: _of_quantiles(sent, quantiles) for name, sent in by_sender.items()}
    by_sender = {name: sent for name, sent in alike.items() if sent is not None}
    names = sorted(edges.keys() & by_sender.keys())
    if not isinstance(kind, ByColumn):  # whose senders are chosen for each column
        names = _useful_senders(receiver, names, by_sender)
    if not names or (quantiles is not None and names == [receiver]):
        return None  # a quantile model would only drift on its own predictions
    present = [by_sender[name] for name in names]
    predictions = np.stack([sent.predictions for sent in present])
    return Heard(
        listener=receiver,
        round=made_in,
        names=tuple(names),
        predictions=predictions,
        edge_weights=np.array([edges[name] for name in names]),
        scores=_scores(present, metric),
        class_counts=_class_counts(present, kind),
        task=kind.name,
    )


def _of_quantiles(sent: SenderPredictions, wanted: Quantiles | None) -> SenderPredictions | None:
    """Blank a sender's columns that are of another quantile. None if they all are."""
    if sent.quantiles == wanted:
        return sent
    means = [None] * sent.predictions.shape[1]
    is_alike = np.array(sent.quantiles or means, object) == np.array(wanted or means, object)
    if not is_alike.any():
        return None
    return sent._replace(predictions=np.where(is_alike, sent.predictions, np.float32(np.nan)))


def _useful_senders(
    receiver: str, names: list[str], by_sender: Mapping[str, SenderPredictions]
) -> list[str]:
    """Leave out the senders that have no labels, unless the receiver has no others.

    Such a sender only repeats what it has learned from its peers.
    """
    first_hand = [name for name in names if by_sender[name].source != "peers"]
    return first_hand or [name for name in names if name != receiver]


def _scores(present: Sequence[SenderPredictions], metric: str) -> Floats:
    unproven = np.array([sent.source == "pretrained" and sent.score is None for sent in present])
    reported = [
        sent.ceiling if x else sent.score for sent, x in zip(present, unproven, strict=True)
    ]
    scores = merits(metric, np.array(reported, float))
    known = ~np.isnan(scores)
    if not (unproven.any() and known.any()):
        return scores
    proven = known & ~unproven
    best = scores[proven if proven.any() else known].max()
    return np.where(unproven, np.fmin(scores, best), scores)


def _class_counts(present: Sequence[SenderPredictions], kind: TaskKind) -> Floats:
    withheld = [np.nan] * kind.outputs
    counts = np.array([sent.class_counts or withheld for sent in present], float)
    size = np.nanmax([PRESUMED_ROWS, *counts.sum(axis=1)])
    for place, sent in enumerate(present):
        if sent.source == "pretrained" and sent.class_counts is None:
            counts[place] = size * kind.shares(sent.predictions)
        counts[place, list(sent.second_hand or ())] = 0
    return counts


def among(heard: Heard, kept: NDArray[np.bool_]) -> Heard:
    """Select the ``kept`` senders."""
    if kept.all():
        return heard
    return replace(
        heard,
        names=tuple(name for name, stays in zip(heard.names, kept, strict=True) if stays),
        predictions=heard.predictions[kept],
        edge_weights=heard.edge_weights[kept],
        scores=heard.scores[kept],
        class_counts=heard.class_counts[kept],
    )


def column_of(heard: Heard, place: int, kind: ByColumn) -> Heard | None:
    """One column as a plain task, among the senders that know it. None if none does.

    A sender that only repeats its peers counts where no other knows the column. The receiver's own
    such predictions come last, so that it doesn't forget a column while its senders are away.
    """
    knows = ~np.isnan(heard.predictions[:, 0, place])
    is_peer = np.array(heard.names) != heard.listener
    rows = heard.class_counts[:, place]
    choices = (knows & (rows != 0), knows & is_peer, knows)
    kept = next((x for x in choices if x.any()), None)
    if kept is None:
        return None
    predictions = kind.as_single(heard.predictions[:, :, place])
    counts = np.where(rows == 0, np.nan, rows)[:, None] * kind.single.shares(predictions)
    single = replace(heard, predictions=predictions, class_counts=counts, task=kind.single.name)
    return among(single, kept)


def thinned(heard: Heard) -> Heard:
    """Keep fewer rows the more senders there are, to bound the cost of an estimate."""
    _, rows, _ = heard.predictions.shape
    stride = min(math.ceil(heard.predictions.size / MOST_VALUES), max(rows // FEWEST_ROWS, 1))
    return replace(heard, predictions=np.ascontiguousarray(heard.predictions[:, ::stride]))


def with_missing_filled(scores: Floats) -> Floats:
    """Give a sender with no score one that is a little worse than the worst known.

    >>> with_missing_filled(np.array([0.9, np.nan, 0.6])).tolist()
    [0.9, 0.5, 0.6]
    """
    known = ~np.isnan(scores)
    if not known.any():
        return np.zeros_like(scores)
    return np.where(known, scores, scores[known].min() - UNSCORED_PENALTY)
