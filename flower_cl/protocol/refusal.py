"""A party's no."""

from flower_cl.errors import SetupError
from flower_cl.protocol.messages import Code


class Refusal(SetupError):
    """A failure with a code for the coordinator. Its text stays with the party."""

    def __init__(self, code: Code, text: str, count: int | None = None, party: str = "") -> None:
        super().__init__(text)
        self.code = code
        self.count = count
        self.party = party
