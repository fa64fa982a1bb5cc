"""What every message is built from: a typed body, known by a tag that never changes."""

import importlib
from typing import Annotated, Any, ClassVar, TypeAlias, TypeVar

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    InstanceOf,
    PlainSerializer,
    PlainValidator,
)

from flower_cl.core.limits import MAX_CLASSES
from flower_cl.data.labels import Label
from flower_cl.methods import METHODS

CLASS_NAME_BYTES = 4000
RUN_ID = r"^[0-9a-f]{12}$"


class Malformed(ValueError):
    """A message that breaks the protocol. The text is ours, and quotes nothing from it."""


class Body(BaseModel):
    """A message's content, or a part of it. Unknown fields and wrong types are refused.

    A body that travels or is stored by itself states a ``tag``. Checkpoints hold the tags, and
    hashes of requests by which a party knows a repeat. So a class can be renamed, but not its tag.
    """

    model_config = ConfigDict(
        extra="forbid", strict=True, frozen=True, allow_inf_nan=False, arbitrary_types_allowed=True
    )

    tag: ClassVar[str]

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        if "tag" in vars(cls):
            taken = _BY_TAG.get(cls.tag, cls)
            if taken.__qualname__ != cls.__qualname__:
                raise TypeError(f"{cls.__name__} has the same tag as {taken.__name__}.")
            _BY_TAG[cls.tag] = cls


_BY_TAG: dict[str, type[Body]] = {}


def tag_of(body: Body) -> str:
    """Return the body's own tag. An inherited one would have it read back as its parent."""
    tag: str = vars(type(body))["tag"]
    return tag


def body_class(tag: str) -> type[Body]:
    """The class with this tag, among those of the methods that are listed here."""
    if tag not in _BY_TAG:
        for method in METHODS.values():
            importlib.import_module(method.messages)
    return _BY_TAG[tag]


def _with_tag(body: Body) -> dict[str, Any]:
    return {"tag": tag_of(body), "body": body.model_dump()}


def _by_tag(stored: Any) -> Body:
    if isinstance(stored, Body):
        return stored
    try:
        return body_class(stored["tag"]).model_validate(stored["body"])
    except (KeyError, TypeError):
        raise ValueError("no known message") from None


def _storable(label: Label) -> Label:
    """Refuse a class name that is too long, or that can't be encoded.

    Half a surrogate pair can't be, so it could be neither saved nor printed.
    """
    if len(str(label).encode()) > CLASS_NAME_BYTES:
        raise ValueError(f"a class's name has at most {CLASS_NAME_BYTES:,} bytes")
    return label


B = TypeVar("B", bound=Body)
WithTag: TypeAlias = Annotated[B, PlainValidator(_by_tag), PlainSerializer(_with_tag)]
"""A field that may hold any of several kinds of body."""

Array: TypeAlias = InstanceOf[np.ndarray]
ClassName: TypeAlias = Annotated[Label, AfterValidator(_storable)]
Classes: TypeAlias = Annotated[list[ClassName], Field(max_length=MAX_CLASSES)]
Fingerprint: TypeAlias = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Hex: TypeAlias = Annotated[str, Field(pattern=r"^([0-9a-f]{2})*$", max_length=256)]
RunId: TypeAlias = Annotated[str, Field(pattern=RUN_ID)]
