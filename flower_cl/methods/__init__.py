"""The methods, each in its own folder, and the one table that lists them.

A method's folder has the same parts as any other's: ``strategy.py`` with its settings,
``server.py`` with the coordinator's side of a round, ``client.py`` with a party's side, and
``messages.py`` with its requests. The other files are its models and its mathematics. The synthetic
pool has no strategy, since it runs as the first stage of prediction sharing.

A request names a method only by its key in ``METHODS``, so no message can make a party import code
that isn't listed here. This module imports nothing of ours, and so every layer may read it.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

ExchangeName: TypeAlias = Literal["open", "sealed", "summed"]
Family: TypeAlias = Literal["prediction-sharing", "label-sharing"]


@dataclass(frozen=True)
class Method:
    """What both sides must know of a method before its code is imported.

    Attributes
    ----------
    client : the class that answers for a party, as ``module:Class``.
    messages : the module that defines its requests.
    family : the name by which a party's disclosure allows it. Label sharing matches rows by id.
    exchanges : the exchanges in which it can run.
    private : whether it runs under differential privacy, as a party with a budget requires.
    sends_ids : whether the coordinator gets the pool's ids.
    synthetic_pool : whether it takes a synthetic pool.
    has_checkpoints : whether its client is a ``Client``, whose state is saved for it after each
        request. Otherwise it is a ``Stage``, which keeps its own.
    """

    client: str
    messages: str
    family: Family
    exchanges: tuple[ExchangeName, ...]
    private: bool = False
    sends_ids: bool = False
    synthetic_pool: bool = False
    has_checkpoints: bool = True


METHODS = {
    "prediction-sharing": Method(
        client="flower_cl.methods.prediction_sharing.client:PredictionClient",
        messages="flower_cl.methods.prediction_sharing.messages",
        family="prediction-sharing",
        exchanges=("sealed", "summed", "open"),
        synthetic_pool=True,
    ),
    "label-sharing": Method(
        client="flower_cl.methods.label_sharing.client:LabelClient",
        messages="flower_cl.methods.label_sharing.messages",
        family="label-sharing",
        exchanges=("sealed", "open"),
        sends_ids=True,
    ),
    "private-sharing": Method(
        client="flower_cl.methods.private_sharing.client:PrivateClient",
        messages="flower_cl.methods.private_sharing.messages",
        family="prediction-sharing",
        exchanges=("summed", "open"),
        private=True,
    ),
    "synthetic-pool": Method(
        client="flower_cl.methods.synthetic_pool.client:SurveyClient",
        messages="flower_cl.methods.synthetic_pool.messages",
        family="prediction-sharing",
        exchanges=("summed",),
        synthetic_pool=True,
        has_checkpoints=False,
    ),
    "joint-scoring": Method(
        client="flower_cl.methods.joint_scoring.client:ScoringClient",
        messages="flower_cl.methods.joint_scoring.messages",
        family="label-sharing",
        exchanges=("sealed", "open"),
        has_checkpoints=False,
    ),
}
