"""A whole method in one file, as an example of adding one. See docs/architecture.md.

Each party trains alone and predicts the pool. It then refits to its own rows and to the mean of
everyone's predictions. The method runs sealed, summed and open, and knows nothing of keys or masks.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from pydantic import Field

from flower_cl.client.base import Client
from flower_cl.client.local import LocalModel
from flower_cl.client.task_check import known_classes
from flower_cl.core.arrays import normalise
from flower_cl.exchange.server import deliveries_to
from flower_cl.learners.model import Model
from flower_cl.methods import Method
from flower_cl.party import holdings_of
from flower_cl.protocol.base import Array, Body, WithTag
from flower_cl.protocol.packing import unpack
from flower_cl.protocol.replies import MaskedShare, Outcome, Predictions, Profile, Ready, Sent
from flower_cl.protocol.requests import Delivery, Request, RunConfig
from flower_cl.server.matching import common_rows
from flower_cl.server.run import Run
from flower_cl.server.strategy import Collaboration
from flower_cl.storage.files import unnest
from flower_cl.storage.state import Saved
from flower_cl.tasks.classification import Classification

METHOD = Method(
    client=f"{__name__}:MeanClient",
    messages=__name__,
    family="prediction-sharing",
    exchanges=("sealed", "summed", "open"),
)
UNITS = 2**20  # a sum takes whole numbers


# The messages


class MeanConfig(RunConfig):
    tag = "MeanConfig"
    method = "mean"


class Predict(Request):
    tag = "MeanPredict"
    reply = Body  # a Sent, or in a sum a MaskedShare

    receivers: list[str]


class Train(Request):
    tag = "MeanTrain"
    reply = Ready

    deliveries: list[Delivery] = Field(default_factory=list)
    total: Array | None = None


# A party's side


@dataclass
class Targets(Saved):
    file = "mean.json"

    mean: Array | None = None


class MeanClient(Client[MeanConfig]):
    def __init__(self, party, config, store):
        super().__init__(party, config, store)
        self.local = LocalModel(party, config)
        self.held = self.local.held
        self.targets = Targets()

    @classmethod
    def describe(cls, party, hello, context, began):
        held = holdings_of(party)
        return Profile(
            classes=known_classes(party), rows=len(held.pool), fingerprint=held.fingerprint
        )

    @classmethod
    def admit(cls, party, config, context):
        return config

    def begin(self):
        self.local.check()

    def answer(self, request, exchange):
        shape = (len(self.held.pool), len(self.config.classes))
        if isinstance(request, Predict):
            own = Predictions(predictions=self._fitted().outputs(self.held.pool))
            if not self.config.is_summed:
                return Sent(envelopes=[exchange.send(own, request.receivers, "pool")])
            rounded = unpack(exchange.gate.as_received(own).predictions, shape[0], self.config.kind)
            return MaskedShare(
                share=exchange.add((rounded * UNITS).round().astype(np.int64).ravel())
            )

        if self.config.is_summed:
            total = exchange.read_sum(request.total, math.prod(shape)).reshape(shape)
        else:
            received = exchange.receive(
                request.deliveries,
                Predictions,
                "pool",
                lambda _, x: unpack(x.predictions, shape[0], self.config.kind),
            )
            total = sum(received.values())
        self.targets.mean = normalise(total.astype(np.float32))
        return Ready()

    def finish(self):
        test, classes = self.held.test, self.config.classes
        models = {"alone": self._fitted(), "together": self._fitted(self.targets.mean)}
        scores = {
            role: self.local.score(test, model.outputs(test.rows), classes, role)
            for role, model in models.items()
        }
        return Outcome(scored_on="test", **scores), {"model": models["together"].dump()}

    def dump(self):
        return self.targets.dump()

    def restore(self, files):
        self.targets = Targets.restore(files)

    def _fitted(self, pool_targets=None):
        task = self.local.task(self.config.classes, "model")
        model = Model.build(self.party.model, task, self.held.pool)
        rows, targets = self.held.train.rows, model.targets(self.held.train.labels)
        if pool_targets is None:
            return model.learn(rows, targets)
        return model.learn(rows.followed_by(self.held.pool), np.vstack([targets, pool_targets]))


# The coordinator's side


@dataclass
class Replies(Saved):
    file = "mean.json"

    by_party: dict[str, WithTag[Body]] = field(default_factory=dict)


class MeanRun(Run[MeanConfig]):
    def __init__(self, context, config):
        super().__init__(context, config, rounds=1)
        self.replies = (
            Replies.restore(unnest("method", context.saved)) if context.saved else Replies()
        )
        self.values = common_rows(context.profiles, "rows") * len(config.classes)

    def configure_train(self, server_round):
        if server_round == 0:
            return self.messenger.address(
                dict.fromkeys(self.names, Predict(receivers=self.parties))
            )
        replies = self.replies.by_party
        if self.config.is_summed:
            total = self.router.total(reply.share for reply in replies.values())
            return self.messenger.address(dict.fromkeys(self.names, Train(total=total)), last=True)
        sent = [self.messenger.delivery(name, x.envelopes[0]) for name, x in replies.items()]
        requests = {name: Train(deliveries=deliveries_to(name, sent)) for name in self.names}
        return self.messenger.address(requests, last=True)

    def aggregate_train(self, server_round, replies):
        self.replies.by_party = self.messenger.read(replies)

    def check_reply(self, name, request, reply):
        if isinstance(request, Predict) and self.config.is_summed:
            self.router.check_share(getattr(reply, "share", None), self.values)
        elif isinstance(request, Predict):
            self.router.check_envelopes(reply, [request.receivers], 4 * self.values)

    def dump(self):
        return self.replies.dump()


@dataclass(kw_only=True, eq=False)
class MeanSharing(Collaboration):
    method = "mean"

    def _new_run(self, context):
        classes = context.classes(self.classes)
        common = self._common_config(context, classes)
        return MeanRun(
            context,
            MeanConfig(**common, metric=context.metric(self.metric, Classification(classes))),
        )
