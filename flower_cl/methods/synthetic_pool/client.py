"""A party's answers in a survey, which comes before a run's terms and has turns of its own."""

import io
import math
import warnings
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Self, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from flower_cl.client.admission import check_family
from flower_cl.client.limits import check_classes, check_memory
from flower_cl.client.matching import is_prepared
from flower_cl.client.task_check import check_task
from flower_cl.core.arrays import Ints
from flower_cl.core.seeds import repeatable, stream
from flower_cl.core.settings import amended
from flower_cl.data.holdings import SYNTHETIC_ROWS, DrawnPool
from flower_cl.data.labels import Label, encode
from flower_cl.data.rows import Rows
from flower_cl.errors import Damaged, listing
from flower_cl.exchange.keys import Keyring
from flower_cl.exchange.links.group import (
    offer_secret,
    take_secret,
    transcript_after,
    transcript_with_secret,
)
from flower_cl.exchange.links.open import Occasion
from flower_cl.exchange.masking import Masks
from flower_cl.methods.prediction_sharing.client import known_classes
from flower_cl.methods.prediction_sharing.summed import Whole
from flower_cl.methods.synthetic_pool.drawing import Summary, draw_pool, unshared
from flower_cl.methods.synthetic_pool.own import (
    FEW,
    FEWEST_ROWS,
    OwnColumn,
    check_readable,
    read_columns,
)
from flower_cl.methods.synthetic_pool.sums import FEWEST_HOLDERS, Holder, TooFewHolders, next_step
from flower_cl.party import Party, holdings_of
from flower_cl.privacy.gate import Released
from flower_cl.protocol.messages import Body, PredictionTerms, Ready, Terms
from flower_cl.protocol.private import (
    Masked,
    SurveyKeys,
    SurveySecret,
    SurveySum,
    SurveyTerms,
)
from flower_cl.protocol.records import dump_body, restore_body
from flower_cl.protocol.refusal import Refusal
from flower_cl.storage.files import content_hash, from_json, nest, pack_arrays, to_json, unnest
from flower_cl.storage.stores import Store

SURVEY = "survey"


@dataclass
class Position:
    """How far the survey has come.

    Attributes
    ----------
    request : the hash of the last request, which came in that ``turn``.
    awaited : the kind that must come next. It is empty once the survey is over.
    transcript : the hash of every request so far, and of the group's secret.
    asked : the length of the sum that the party has last added to.
    """

    turn: int
    request: str
    awaited: str
    transcript: str = ""
    group_secret: str = ""
    asked: int = 0

    def is_repeat(self, occasion: Occasion) -> bool:
        """Whether this is the last request again."""
        return (occasion.header.turn, occasion.digest) == (self.turn, self.request)


@dataclass
class SurveyRecord:
    """``totals`` are the sums so far, and ``reply`` is what a repeat of the last request gets."""

    terms: SurveyTerms
    keyring: Keyring
    position: Position
    reply: Released
    totals: list[Whole] = field(default_factory=list)

    @property
    def fingerprint(self) -> str:
        """That of the pool. Drawn rows may differ in the last bit between processors."""
        sums = (total.astype("<i8").tobytes() for total in self.totals)
        return content_hash(str(self.terms.seed).encode(), *sums)

    def save(self, store: Store) -> None:
        """Before the reply leaves, so that no mask is ever used on anything else."""
        totals = {str(place): total for place, total in enumerate(self.totals)}
        files = {
            "position.json": to_json(asdict(self.position)),
            **self.keyring.dump(),
            **nest("terms", dump_body(self.terms)),
            **nest("reply", self.reply.dump()),
            **nest("totals", pack_arrays(totals)),
        }
        store.write(SURVEY, files)

    @classmethod
    def find(cls, store: Store) -> Self | None:
        """The run's record, if it has a sound one."""
        if SURVEY not in store.names():
            return None
        with suppress(Damaged):
            files = store.read(SURVEY)
            totals = unnest("totals", files)
            position = from_json(files["position.json"])
            return cls(
                restore_body(unnest("terms", files)),
                Keyring.restore(files),
                Position(**position),
                Released.restore(unnest("reply", files)),
                [np.load(io.BytesIO(totals[f"{place}.npy"])) for place in range(len(totals))],
            )
        return None


# What a party adds to a survey's sums: the columns that its model sees, in its train rows.

MOST_ROWS = 20_000
MOST_CELLS = 5_000_000

_read = WeakKeyDictionary[Party, list[OwnColumn]]()
"""Every sum needs them again."""


def columns_of(party: Party) -> list[OwnColumn]:
    """Those of its train rows or, with none, of the rows that stand in for them."""
    if party not in _read:
        rows = holdings_of(party).placeholder_pool
        check_readable(rows)
        sample = rows.take(_sampled(rows))
        _read[party] = read_columns(sample, party.columns, prepared=is_prepared(party))
    return _read[party]


def as_holder(party: Party, classes: list[Label]) -> Holder:
    """A party with too few train rows adds zeros."""
    train = holdings_of(party).train
    if train is None or len(train.labels) < FEWEST_ROWS:
        return Holder.empty()
    labels = train.labels[_sampled(train.rows)]
    codes = np.full(len(labels), -1)
    if classes and party.disclosure.class_counts:
        codes = encode(labels, classes)
    return Holder.of(columns_of(party), codes + 1)


def _sampled(rows: Rows) -> Ints:
    most = min(MOST_ROWS, MOST_CELLS // math.prod(rows.shape))
    return np.arange(len(rows)) if len(rows) <= most else np.arange(most) * len(rows) // most


# A party as it takes part in a run: with the pool that it draws from the survey's sums.


def with_pool(party: Party, store: Store, terms: Terms | None) -> Party:
    """Its own rows only stand in for a synthetic pool, so it takes no terms until that is drawn.

    With no ``terms`` it is only being greeted, and may not have drawn yet.
    """
    held = holdings_of(party)
    if not held.is_synthetic:
        return party
    record = SurveyRecord.find(store)
    if record is None or record.position.awaited or not _belongs(record, terms):
        if terms is None:
            return party
        raise Refusal(
            "state-lost",
            f"Its pool is synthetic, and it has no sound {SURVEY}.zip with the sums for this run.",
        )
    summary = next_step(record.totals, len(record.terms.classes))
    assert isinstance(summary, Summary)
    rng = stream(record.fingerprint)
    with repeatable(0):  # for its one thread
        pool = draw_pool(summary, held.placeholder_pool, columns_of(party), SYNTHETIC_ROWS, rng)
    return amended(party, pool=DrawnPool(pool, record.fingerprint))


def warn_of_unshared(party: Party, summary: Summary) -> None:
    """The run goes on, since the other columns may be enough."""
    lost = unshared(summary, columns_of(party))
    if lost:
        warnings.warn(
            f"The synthetic pool of {party.name!r} has a constant for "
            f"{listing(column.name for column in lost)}. To be drawn, a column needs one name and "
            f"kind at {FEWEST_HOLDERS} parties, and text needs values that {FEW} rows share.",
            stacklevel=2,
        )


def _belongs(record: SurveyRecord, terms: Terms | None) -> bool:
    if terms is None:
        return True
    return isinstance(terms, PredictionTerms) and terms.nonce == record.terms.nonce


SurveyRequest: TypeAlias = SurveyTerms | SurveyKeys | SurveySecret | SurveySum


@dataclass(frozen=True)
class Surveyed:
    """It lasts for one request. As in summed exchange, no turn is ever taken a second time."""

    party: Party
    store: Store
    occasion: Occasion

    def answer(self, request: SurveyRequest) -> Released:
        """The reply, which is saved before it leaves."""
        check_family(self.party, "prediction-sharing")
        if not holdings_of(self.party).is_synthetic:
            raise Refusal(
                "pool", "It was asked for sums over its rows, and its own pool isn't synthetic."
            )
        record = SurveyRecord.find(self.store)
        if record is not None and record.position.is_repeat(self.occasion):
            return record.reply
        if isinstance(request, SurveyTerms):
            record = self._begin(request)
        elif record is None:
            raise Refusal("state-lost", "It was asked to go on with sums that it has no record of.")
        else:
            self._take_turn(record, request)
        record.save(self.store)
        return record.reply

    def _begin(self, terms: SurveyTerms) -> SurveyRecord:
        occasion = self.occasion
        check_task(self.party, regression=not terms.classes)
        if terms.classes:
            check_classes(self.party, terms.classes, known_classes(self.party))
        columns_of(self.party)  # so that rows of the wrong kind are refused now
        membership = occasion.membership()
        keyring = Keyring.agree(self.party.name, occasion.header.run, terms, membership)
        position = Position(occasion.header.turn, occasion.digest, SurveyKeys.__name__)
        reply = occasion.gate.release(keyring.offer(membership))
        return SurveyRecord(terms, keyring, position, reply)

    def _take_turn(self, record: SurveyRecord, request: SurveyRequest) -> None:
        occasion = self.occasion
        position = record.position
        turn = occasion.header.turn
        if turn != position.turn + 1 or type(request).__name__ != position.awaited:
            raise Refusal(
                "rewound",
                f"It was asked to take turn {turn} of the survey anew, or out of order. "
                "A second sum for one turn could give a party's statistics away.",
            )
        record.keyring.check_members(occasion.membership())

        transcript = transcript_after(position.transcript, request, occasion)
        reply: Body
        if isinstance(request, SurveySum):
            reply = self._add(record, request, transcript)
        elif isinstance(request, SurveySecret):
            position.group_secret = take_secret(record.keyring, request, occasion)
            transcript = transcript_with_secret(transcript, position.group_secret)
            position.awaited = SurveySum.__name__
            reply = Ready()
        else:
            assert isinstance(request, SurveyKeys)
            record.keyring.accept(request.keys, occasion.membership())
            position.awaited = SurveySecret.__name__
            reply = offer_secret(record.keyring, occasion)
        position.turn = turn
        position.request = occasion.digest
        position.transcript = transcript
        record.reply = occasion.gate.release(reply)

    def _add(self, record: SurveyRecord, request: SurveySum, transcript: str) -> Masked:
        position = record.position
        secret = bytes.fromhex(position.group_secret)
        if position.asked:
            masks = Masks(record.keyring, secret, position.transcript)
            record.totals.append(masks.uncover(request.total, position.asked))
        try:
            step = next_step(record.totals, len(record.terms.classes))
        except TooFewHolders as lack:
            raise Refusal("few-rows", str(lack)) from None
        if isinstance(step, Summary):
            warn_of_unshared(self.party, step)
            position.awaited = ""
            return Masked()
        values = step(as_holder(self.party, record.terms.classes))
        check_memory(self.party, values.nbytes)
        position.asked = len(values)
        return Masked(share=Masks(record.keyring, secret, transcript).cover(values))
