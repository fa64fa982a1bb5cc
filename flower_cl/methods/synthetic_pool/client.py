"""A party's side of a synthetic pool: it adds to a survey's sums, and draws its pool from them."""

import math
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from flower_cl.client.admission import check_method
from flower_cl.client.base import Stage
from flower_cl.client.limits import check_classes, check_memory
from flower_cl.client.pool_check import is_prepared
from flower_cl.client.task_check import check_task, known_classes
from flower_cl.core.arrays import Ints, Whole
from flower_cl.core.seeds import repeatable, stream
from flower_cl.core.settings import amended
from flower_cl.data.holdings import SYNTHETIC_ROWS, DrawnPool
from flower_cl.data.labels import Label, encode
from flower_cl.data.rows import Rows
from flower_cl.errors import Damaged, listing
from flower_cl.exchange.client import Exchange, ExchangeState, exchange_for
from flower_cl.methods.synthetic_pool.columns import (
    FEW,
    FEWEST_ROWS,
    OwnColumn,
    check_readable,
    read_columns,
)
from flower_cl.methods.synthetic_pool.drawing import draw_pool, unshared
from flower_cl.methods.synthetic_pool.local import LocalRows
from flower_cl.methods.synthetic_pool.messages import SurveyConfig, SurveySum
from flower_cl.methods.synthetic_pool.summary import Summary
from flower_cl.methods.synthetic_pool.sums import FEWEST_PARTIES, Progress, TooFewParties
from flower_cl.migrations.checkpoints import upgraded_survey
from flower_cl.party import Party, check_labels_are_no_features, holdings_of
from flower_cl.privacy.gate import Gate, Released
from flower_cl.protocol.base import Malformed
from flower_cl.protocol.replies import MaskedShare, Refusal
from flower_cl.protocol.requests import Request, RunConfig
from flower_cl.storage.files import content_hash
from flower_cl.storage.state import Saved
from flower_cl.storage.stores import Store

SURVEY = "survey"
MOST_ROWS = 20_000
MOST_CELLS = 5_000_000
"""A party adds at most so many of its rows, and of their cells, to the sums."""


@dataclass
class SurveyState(Saved):
    """What a party keeps of a run's survey, in survey.zip. The pool is drawn anew from it.

    Attributes
    ----------
    totals : the sums so far.
    asked : the length of the sum that the party has last added to.
    request, reply : the hash of the last request, and what a repeat of that gets.
    has_clusters : false in a survey from before there were clusters, whose sums are other ones.
    """

    file = "survey.json"

    config: SurveyConfig
    exchange: ExchangeState
    totals: list[Whole] = field(default_factory=list)
    asked: int = 0
    is_over: bool = False
    request: str = ""
    reply: Released | None = None
    has_clusters: bool = False

    @property
    def fingerprint(self) -> str:
        """A hash of the seed and the sums, since drawn rows may differ between processors."""
        sums = (total.astype("<i8").tobytes() for total in self.totals)
        return content_hash(str(self.config.seed).encode(), *sums)


class SurveyClient(Stage):
    """A party's side of the survey, which it keeps in survey.zip in the run's folder."""

    def answer(self, request: Request) -> Released:
        """Answer one request, and save the reply first so that no mask is ever used twice."""
        context = self.context
        check_method(self.party, "synthetic-pool")
        if not holdings_of(self.party).is_synthetic:
            raise Refusal(
                "pool", "It was asked for sums over its rows, and its own pool isn't synthetic."
            )
        state = _saved_survey(self.store)
        asked = (context.header.sequence, context.digest)
        if state and state.reply and (state.exchange.sequence, state.request) == asked:
            return state.reply
        if isinstance(request, SurveyConfig):
            state = self._begin(request)
        elif state is None:
            raise Refusal("state-lost", "It was asked to go on with sums that it has no record of.")

        exchange = exchange_for(state.exchange, context, Gate(self.party.disclosure, "summed"))
        if isinstance(request, SurveyConfig):
            reply = exchange.accept()
        else:
            reply = exchange.answer(request, partial(self._add, state))
        state.request = context.digest
        state.reply = exchange.gate.release(reply)
        self.store.write(SURVEY, state.dump())
        return state.reply

    def _begin(self, config: SurveyConfig) -> SurveyState:
        check_task(self.party, config.task)
        if config.summed_by:
            check_classes(self.party, config.classes, known_classes(self.party))
        else:  # before a label column that it takes for a feature is summed
            check_labels_are_no_features(self.party, config.classes)
        columns_of(self.party)  # so that rows of the wrong kind are refused now
        return SurveyState(config, ExchangeState.begin(config, self.context), has_clusters=True)

    def _add(self, state: SurveyState, request: Request, exchange: Exchange) -> MaskedShare:
        """Read the last sum, and add the party's values to the next, if there is one."""
        if state.is_over:
            raise Refusal("rewound", "It was asked for one more sum, and the survey is over.")
        if not isinstance(request, SurveySum):
            raise Malformed("a request that has no place in a survey")
        if state.asked:
            state.totals.append(exchange.read_sum(request.total, state.asked))
        try:
            work = _work_on(self.party, state)
        except TooFewParties as error:
            raise Refusal("few-rows", str(error)) from None
        step = work.progress.step
        if isinstance(step, Summary):
            warn_of_unshared(self.party, step)
            state.is_over = True
            work.local = None
            return MaskedShare()
        if work.local is None:
            work.local = local_rows(self.party, state.config.summed_by)
        values = step(work.local)
        check_memory(self.party, values.nbytes)
        state.asked = len(values)
        return MaskedShare(share=exchange.add(values))


def with_synthetic_pool(party: Party, store: Store, config: RunConfig | None) -> Party:
    """The party with the pool that it draws from the survey's sums, if its pool is synthetic.

    ``config`` is None while the party answers ``Hello``, when the survey may still be to come.
    """
    held = holdings_of(party)
    if not held.is_synthetic:
        return party
    state = _saved_survey(store)
    if not (state and state.is_over and (config is None or config.nonce == state.config.nonce)):
        if config is None:
            return party
        raise Refusal(
            "state-lost",
            f"Its pool is synthetic, and it has no sound {SURVEY}.zip with the sums for this run.",
        )
    summary = _work_on(party, state).progress.step
    assert isinstance(summary, Summary)
    rng = stream(state.fingerprint)
    with repeatable(0):  # for one thread, so that the sums in it always round alike
        pool = draw_pool(summary, held.placeholder_pool, columns_of(party), SYNTHETIC_ROWS, rng)
    return amended(party, pool=DrawnPool(pool, state.fingerprint))


def _saved_survey(store: Store) -> SurveyState | None:
    if SURVEY in store.names():
        with suppress(Damaged):
            return SurveyState.restore(upgraded_survey(store.read(SURVEY)))
    return None


@dataclass
class _Work:
    """What a party has worked out from a survey's sums, which have these ``digests``."""

    config: SurveyConfig
    progress: Progress
    digests: list[str] = field(default_factory=list)
    local: LocalRows | None = None


_work = WeakKeyDictionary[Party, _Work]()
"""Each party's latest survey, cached so that a request doesn't read every earlier sum again."""


def _work_on(party: Party, state: SurveyState) -> _Work:
    """Read those of the survey's sums that the party has not yet read in this process."""
    digests = [content_hash(total.tobytes()) for total in state.totals]
    work = _work.pop(party, None)  # so that nothing is kept if a sum can't be read
    if work is None or (work.config, work.digests) != (state.config, digests[: len(work.digests)]):
        progress = Progress(len(state.config.summed_by), has_clusters=state.has_clusters)
        work = _Work(state.config, progress)
    with repeatable(0):
        work.progress.read(state.totals[len(work.digests) :])
    work.digests = digests
    _work[party] = work
    return work


_read = WeakKeyDictionary[Party, list[OwnColumn]]()
"""Each party's columns, cached because every sum needs them again."""


def columns_of(party: Party) -> list[OwnColumn]:
    """Read the columns of the party's train rows or, if it has none, of its other rows."""
    if party not in _read:
        rows = holdings_of(party).placeholder_pool
        check_readable(rows)
        sample = rows.take(_sampled(rows))
        _read[party] = read_columns(sample, party.columns, prepared=is_prepared(party))
    return _read[party]


def local_rows(party: Party, classes: list[Label]) -> LocalRows:
    """What the party adds to the sums. With too few train rows, it adds only zeros."""
    train = holdings_of(party).train
    if train is None or len(train.labels) < FEWEST_ROWS:
        return LocalRows.empty()
    labels = train.labels[_sampled(train.rows)]
    codes = np.full(len(labels), -1)
    if classes and party.disclosure.class_counts:
        codes = encode(labels, classes)
    return LocalRows.of(columns_of(party), codes + 1)


def _sampled(rows: Rows) -> Ints:
    """The positions of the rows that are summed: all, or evenly spaced ones if there are many."""
    most = min(MOST_ROWS, MOST_CELLS // math.prod(rows.shape))
    return np.arange(len(rows)) if len(rows) <= most else np.arange(most) * len(rows) // most


def warn_of_unshared(party: Party, summary: Summary) -> None:
    """Warn of the columns that can't be drawn. The run goes on, since the rest may be enough."""
    lost = unshared(summary, columns_of(party))
    if lost:
        warnings.warn(
            f"The synthetic pool of {party.name!r} has a constant for "
            f"{listing(column.name for column in lost)}. To be drawn, a column needs one name and "
            f"kind at {FEWEST_PARTIES} parties, and text needs values that {FEW} rows share.",
            stacklevel=2,
        )
