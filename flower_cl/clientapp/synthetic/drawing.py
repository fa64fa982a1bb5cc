"""A party as it takes part in a run: with the pool that it draws from the survey's sums."""

import warnings

from flower_cl.base.seeds import repeatable, stream
from flower_cl.base.stated import amended
from flower_cl.clientapp.synthetic.reading import columns_of
from flower_cl.clientapp.synthetic.record import SURVEY, SurveyRecord
from flower_cl.data.holdings import SYNTHETIC_ROWS, DrawnPool
from flower_cl.errors import listing
from flower_cl.methods.synthetic.own import FEW
from flower_cl.methods.synthetic.pool import draw_pool, unshared
from flower_cl.methods.synthetic.summary import Summary
from flower_cl.methods.synthetic.survey import FEWEST_HOLDERS, next_step
from flower_cl.party import Party, holdings_of
from flower_cl.protocol.messages import PredictionTerms, Terms
from flower_cl.protocol.refusal import Refusal
from flower_cl.storage.stores import Store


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
        pool = draw_pool(summary, held.stand_in, columns_of(party), SYNTHETIC_ROWS, rng)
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
