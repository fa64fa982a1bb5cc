"""Telling the settings that a user chose from those that were left to their defaults."""

import copy
import dataclasses
from functools import cached_property
from typing import Any, ClassVar, Self, TypeVar


class Stated:
    """A dataclass that remembers which arguments it was given, even those equal to a default."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    _given: frozenset[str]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """Note the arguments' names, before the dataclass fills in the rest."""
        instance = super().__new__(cls)
        positional = [field.name for field in dataclasses.fields(cls) if not field.kw_only]
        object.__setattr__(instance, "_given", frozenset([*positional[: len(args)], *kwargs]))
        return instance

    def __post_init__(self) -> None:
        """Refuse values that don't fit."""


S = TypeVar("S", bound=Stated)


def default_of(instance: Stated, name: str) -> Any:
    """What the setting is when nobody gives it."""
    field = instance.__dataclass_fields__[name]
    if field.default_factory is dataclasses.MISSING:
        return field.default
    return field.default_factory()


def is_stated(instance: Stated, name: str) -> bool:
    """Whether the user chose the setting, in the constructor or by assigning it afterwards."""
    if name in instance._given:
        return True
    value = getattr(instance, name)
    default = default_of(instance, name)
    return type(value) is not type(default) or bool(value != default)


def amended(instance: S, **changes: Any) -> S:
    """A checked copy in which ``changes`` count as stated, and the other settings as they did."""
    twin = copy.copy(instance)
    state = vars(twin)
    for name in list(state):
        if isinstance(getattr(type(twin), name, None), cached_property):
            del state[name]
    state.update(changes, _given=instance._given | changes.keys())
    twin.__post_init__()
    return twin
