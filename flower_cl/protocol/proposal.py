"""What the coordinator tells a party of a run before the party says anything about its rows.

A proposal names settings as the run's config does, so that a site can compare the two field by
field. A new setting is then proposed, shown and enforced with no further code.
"""

import importlib
from collections.abc import Iterator
from itertools import chain
from typing import Annotated, Literal, TypeAlias, TypeGuard, get_args

from pydantic import BaseModel, Field
from pydantic.fields import FieldInfo

from flower_cl.core.limits import MAX_PARTIES
from flower_cl.core.settings import Name, Natural, NonNegative
from flower_cl.methods import METHODS
from flower_cl.protocol.base import Body

MOST_SETTINGS = 100
LONGEST_TEXT = 100

LEFT_OPEN = frozenset(
    {
        *("classes", "class_mix", "sharpen_once", "metric", "rows", "common", "test_rows"),
        *("views", "stops_early", "patches", "nonce"),
    }
)
"""The fields of a config that a proposal need not fix, since they wait for the parties' answers."""

Bound: TypeAlias = Literal["rounds", "steps", "epochs", "block", "batch_size"]
Key: TypeAlias = Annotated[str, Field(pattern=r"^[a-z0-9_]{1,40}$")]
Value: TypeAlias = bool | int | float | Annotated[str, Field(max_length=LONGEST_TEXT)] | None


class Proposal(Body):
    """A run's parties and settings, for a site's owner to approve.

    The ``Hello`` that carries it has the method, the task, the exchange and the way of matching.

    Attributes
    ----------
    settings : the values that fields of the config will have, at whatever depth.
    most : upper bounds on the run's "rounds" and "steps", and on a "batch_size" that a small pool
        would lower. A run that is measured in passes over the pool has "epochs" instead, and the
        steps in a "block".
    labels : how many the coordinator means to buy, which no site can check.
    nonce : tells one joint scoring from the next, since each has the id of the trained run.
    """

    parties: Annotated[list[Name], Field(max_length=MAX_PARTIES)]
    settings: dict[Key, Value] = Field(default={}, max_length=MOST_SETTINGS)
    most: dict[Bound, Natural | NonNegative] = Field(default={})
    labels: Natural | None = None
    nonce: Annotated[str, Field(pattern=r"^[0-9a-f]{0,32}$")] = ""


def config_fields(method: str) -> dict[str, FieldInfo]:
    """The fields of a method's config by name, with those of the settings that are nested in it.

    >>> {"epsilon", "gamma"} & config_fields("prediction-sharing").keys()
    {'gamma'}
    """
    messages = vars(importlib.import_module(METHODS[method].messages)).values()
    configs = (x for x in messages if _is_model(x) and getattr(x, "method", None) == method)
    return {name: field for config in configs for name, field in _fields(config)}


def _fields(model: type[BaseModel]) -> Iterator[tuple[str, FieldInfo]]:
    for name, field in model.model_fields.items():
        nested = [x for x in (field.annotation, *get_args(field.annotation)) if _is_model(x)]
        if name in LEFT_OPEN or not nested:
            yield name, field
        else:
            yield from chain.from_iterable(map(_fields, nested))


def _is_model(kind: object) -> TypeGuard[type[BaseModel]]:
    return isinstance(kind, type(BaseModel))
