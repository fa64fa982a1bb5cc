"""The requests of joint scoring."""

from flower_cl.core.settings import Name
from flower_cl.protocol.replies import Ready, Sent
from flower_cl.protocol.requests import Config, Delivery, Request

METHOD = "joint-scoring"


class ScoringConfig(Config):
    """Opens the exchange for one batch."""

    tag = "ScoringConfig"


class LevelOneRequest(Request):
    """Asks for level 1 for the party's batch, for these receivers."""

    tag = "LevelOneRequest"
    reply = Sent

    receivers: list[Name]


class ScoreRequest(Request):
    """Delivers the peers' level 1, for the party to score its batch."""

    tag = "ScoreRequest"
    reply = Ready
    category = "evaluate"

    deliveries: list[Delivery]
