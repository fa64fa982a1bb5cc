"""What a site's audit log says of each reply besides its content: the request, and the rules then.

A reply alone doesn't show which method asked for it, who else was in a sum, or how much the site
disclosed at the time. A statement needs those to say what others could learn.
"""

from dataclasses import asdict, dataclass, field
from typing import Any, Self

from flower_cl.methods import METHODS
from flower_cl.privacy.disclosure import Disclosure
from flower_cl.protocol.base import tag_of
from flower_cl.protocol.requests import Config, Hello, Request

METHOD_OF_MODULE = {method.messages: name for name, method in METHODS.items()}


@dataclass(frozen=True)
class InForce:
    """The ``in_force`` of a line of audit.jsonl. Nothing in it depends on the site's rows.

    Attributes
    ----------
    request : the tag of the request that the reply answers.
    method : the one that the request belongs to. Those that all methods share have none.
    exchange : the one that a ``Hello`` or a config asks for.
    parties : those that a config names.
    """

    request: str | None = None
    method: str | None = None
    exchange: str | None = None
    parties: list[str] | None = None
    disclosure: dict[str, Any] | None = field(default=None, repr=False)

    @classmethod
    def of(cls, request: Request, disclosure: Disclosure) -> Self:
        """Describe one request, to a site with this disclosure."""
        facts: dict[str, Any] = {"method": METHOD_OF_MODULE.get(type(request).__module__)}
        if isinstance(request, Hello):
            facts = {"method": request.method, "exchange": request.exchange}
        elif isinstance(request, Config):
            facts |= {"exchange": request.exchange, "parties": request.parties}
        return cls(tag_of(request), disclosure=asdict(disclosure), **facts)

    def as_logged(self) -> dict[str, Any]:
        """The facts that apply to this request."""
        return {name: value for name, value in vars(self).items() if value is not None}
