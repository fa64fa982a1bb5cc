"""The requests of label sharing. Rows are sorted by id: the pool's, and then the test set's."""

from collections.abc import Iterable, Sequence
from typing import Literal

from flower_cl.core.settings import Count, Name, Natural, Positive
from flower_cl.data.labels import Label, encode
from flower_cl.methods.label_sharing.queries import SamplingName
from flower_cl.protocol.base import Body, Classes, Malformed
from flower_cl.protocol.packing import unpack
from flower_cl.protocol.replies import LevelOnePredictions, Nominations, Sent, ViewPredictions
from flower_cl.protocol.requests import Delivery, Request, RunConfig
from flower_cl.tasks.classification import Classification

BYTES_PER_CLASS = 12
"""For each row and class, a party sends up to three models' predictions, of 32 bits each."""


class LabelConfig(RunConfig):
    """``LabelSharing``'s settings. A party keeps them as narrowed by its own disclosure.

    Attributes
    ----------
    level_two : whether level 2 is our stack, or each party's own ensemble as in C2AL.
    rounds : how many are planned.
    test_rows : whether the predictions cover the test rows too.
    views : how often at most a party releases refitted views. None is every round.
    sampling, batch_size : how a party ranks the rows, where it does so itself.
    """

    tag = "LabelTerms"
    method = "label-sharing"
    renewable = frozenset({"calibrate", "rounds", "sampling", "batch_size"})

    level_two: Literal["stack", "ensemble"]
    rounds: Natural = 0
    test_rows: bool = True
    views: Natural | None = None
    sampling: SamplingName | Literal["own"] = "random"
    batch_size: Count = 1


class Bought(Body):
    """Every label so far. Each request has them all, in case a party has missed a round."""

    classes: Classes
    positions: list[Natural]
    codes: list[Natural]


class RefitRequest(Request):
    """Asks for level 1: an envelope of the refitted views and, once, one of the base model.

    Attributes
    ----------
    round : how many of the planned rounds the labels amount to, and all of them in the last.
    base_receivers : None if the coordinator has the base model's envelope already.
    """

    tag = "RefitRequest"
    reply = Sent
    category = "train"

    round: Natural
    bought: Bought
    receivers: list[Name]
    base_receivers: list[Name] | None


class CombineRequest(Request):
    """Delivers the level 1 that reaches a party along its ``edges``, and asks for its level 2.

    Level 2 covers the pool rows with no label, and is for the ``receivers`` that rank rows by it.
    """

    tag = "CombineRequest"
    reply = Sent
    category = "evaluate"

    round: Natural
    bought: Bought
    edges: dict[Name, Positive]
    bases: list[Delivery]
    views: list[Delivery]
    receivers: list[Name]


class NominateRequest(Request):
    """Delivers level 2 for a party to rank the rows by, where the coordinator can't read it.

    The ``skipped`` are places among the unlabeled rows, and can't be asked about again.
    """

    tag = "NominateRequest"
    reply = Nominations
    exchanges = ("sealed",)
    control = True

    deliveries: list[Delivery]
    skipped: list[Natural]
    parties: list[Name]


def check_level_one(
    sender: str, sent: Body, rows: int, classes: Sequence[Label] | None
) -> list[ViewPredictions]:
    """Return a payload's views, after checking their sender, rows and classes."""
    if not isinstance(sent, LevelOnePredictions):
        raise Malformed("the wrong kind of envelope")
    if len({view.view for view in sent.views}) < len(sent.views):
        raise Malformed("one view twice")
    for view in sent.views:
        if view.party != sender:
            raise Malformed("predictions in another party's name")
        if not view.classes or len(set(view.classes)) < len(view.classes):
            raise Malformed("predictions for no class, or for one twice")
        if classes is not None and (encode(view.classes, classes) < 0).any():
            raise Malformed("predictions for unknown classes")
        unpack(view.predictions, rows, Classification(view.classes))
    return sent.views


def on_topic(views: Iterable[ViewPredictions], topic: str) -> list[ViewPredictions]:
    """Select the "base" model's predictions, or those of the refitted "views"."""
    return [view for view in views if (view.view == "base") == (topic == "base")]
