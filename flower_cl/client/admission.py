"""Which runs a party takes part in, and on what terms. It is asked both at Hello and at Terms."""

import warnings

from flower_cl.client.limits import check_batch, check_classes, check_training
from flower_cl.client.matching import (
    as_matched,
    check_ids_may_leave,
    told_as_asked,
    warn_if_ids_are_a_column,
)
from flower_cl.client.pretrained import lacks_classes
from flower_cl.client.task_check import check_task
from flower_cl.data.codes import check_no_ambiguous_codes
from flower_cl.data.holdings import is_synthetic
from flower_cl.data.identity import describe
from flower_cl.errors import SetupError, listing
from flower_cl.methods.label_sharing import client as labels
from flower_cl.methods.label_sharing.base_model import base_classes
from flower_cl.methods.prediction_sharing import client as predictions
from flower_cl.methods.private_sharing import voting as votes
from flower_cl.methods.private_sharing.messages import PrivateTerms
from flower_cl.methods.private_sharing.rows import read_by_row
from flower_cl.party import Party, check_columns, holdings_of
from flower_cl.privacy.disclosure import VIEWS_OF_A_POOL
from flower_cl.privacy.tally import Tally
from flower_cl.protocol.messages import Exchange, Hello, LabelTerms, PredictionTerms, Profile, Terms
from flower_cl.protocol.packing import Malformed
from flower_cl.protocol.refusal import Refusal


def check_family(party: Party, family: str, *, private: bool = False) -> None:
    """Refuse a family that the party's disclosure rules out, or its pool."""
    allowed = party.disclosure.family
    if party.disclosure.epsilon is not None and not private:
        raise Refusal(
            "private-only",
            "It has a privacy budget, which covers PrivateSharing on a real pool and nothing else.",
        )
    if allowed not in {None, family}:
        raise Refusal("family", f"It takes part in {allowed} only, not in {family}.")
    if private and is_synthetic(party.pool):
        raise Refusal(
            "pool",
            "A synthetic pool is drawn from sums without noise, so private sharing can't use one.",
        )
    if family != "prediction-sharing" and is_synthetic(party.pool):
        raise Refusal("pool", f"A synthetic pool is for prediction-sharing only, not {family}.")


def check_kind(party: Party, family: str, exchange: Exchange, *, private: bool = False) -> None:
    """Refuse a family or an exchange that the party's disclosure rules out."""
    allowed = party.disclosure
    check_family(party, family, private=private)
    if (family, exchange) == ("label-sharing", "summed"):
        raise Malformed("a request to sum in label sharing")
    if exchange not in allowed.exchanges:
        raise Refusal(
            "exchange",
            f"It was asked for {exchange} exchange, and allows only {listing(allowed.exchanges)}. "
            f'To take part, add "{exchange}" to exchanges in its disclosure.',
        )


def profile(party: Party, hello: Hello, tally: Tally, began: Terms | None) -> Profile:
    """Who the party is. If the run is being resumed, it ``began`` on those terms."""
    check_kind(party, hello.family, hello.exchange)
    check_ids_may_leave(party, hello, hello.family)
    party = as_matched(party, hello)
    told = _profile(party, hello, tally, began)
    may_tell = told.classes and party.disclosure.scores  # it comes from the test rows, as they do
    if may_tell and lacks_classes(holdings_of(party), told.classes):
        told = told.model_copy(update={"lacks_classes": True})
    return told_as_asked(told, party, hello)


def private_profile(party: Party, hello: Hello, tally: Tally, began: Terms | None) -> Profile:
    """Who the party is, as far as that doesn't depend on its labeled rows."""
    check_kind(party, "prediction-sharing", hello.exchange, private=True)
    if began is None:
        check_no_ambiguous_codes(party.pool)
    return votes.profile(party, max_rows=_pool_rows_left(read_by_row(party), tally))


def _profile(party: Party, hello: Hello, tally: Tally, began: Terms | None) -> Profile:
    if hello.regression and hello.family != "prediction-sharing":
        raise Malformed("a request for regression in label sharing")
    if began is None:
        check_columns(party)
    if began is None or hello.regression != _is_regression(began):
        check_task(party, regression=hello.regression)
    if hello.family == "prediction-sharing":
        # Which rows count against its cap is known only once the common ones are.
        left = None if hello.asks_for_digests else _pool_rows_left(party, tally)
        return predictions.profile(party, hello, max_rows=left)

    test_rows = _declares_label_sharing(party)
    if isinstance(began, LabelTerms):
        test_rows = began.test_rows
    cap = party.disclosure.max_rows
    if cap is not None and not hello.asks_for_digests:
        tally.check_rows(_label_rows(party, test_rows=test_rows), cap)
    return labels.profile(party, test_rows=test_rows)


def admit(party: Party, terms: Terms, tally: Tally, run: str) -> Terms:
    """The terms of a new run as the party will keep them, with their rows charged for."""
    if isinstance(terms, PrivateTerms):
        return _admit_to_vote(party, terms, tally)
    check_kind(party, family_of(terms), terms.exchange)
    check_ids_may_leave(party, terms, family_of(terms))
    if terms.match != "rows":
        warn_if_ids_are_a_column(party.name, holdings_of(party))
    whole_pool = holdings_of(party).fingerprint
    party = as_matched(party, terms)
    check_task(party, regression=_is_regression(terms))
    if isinstance(terms, PredictionTerms):
        _check_own_function(party.consensus, "consensus", terms)
        check_training(party, terms)
        if terms.classes:
            check_classes(party, terms.classes, predictions.known_classes(party))
    if isinstance(terms, LabelTerms):
        _check_own_function(party.sampling, "sampling", terms)
        check_batch(party, terms.batch_size)
        known, numbered = base_classes(party)
        check_classes(party, terms.classes, known or range(numbered or 0))
        terms = _narrowed(party, terms, tally, run, whole_pool)
    cap = party.disclosure.max_rows
    if cap is not None:
        tally.charge_rows(_rows_of(party, terms), cap)
    return terms


def readmit(party: Party, terms: Terms, tally: Tally) -> None:
    """A party may disclose less at any time, even in the middle of a run."""
    check_kind(party, family_of(terms), terms.exchange, private=isinstance(terms, PrivateTerms))
    if isinstance(terms, LabelTerms):
        check_batch(party, terms.batch_size)
    cap = party.disclosure.max_rows
    if cap is not None:
        tally.check_rows(_rows_of(party, terms), cap)


def family_of(terms: Terms) -> str:
    """As a disclosure names it."""
    if isinstance(terms, PredictionTerms | PrivateTerms):
        return "prediction-sharing"
    if isinstance(terms, LabelTerms):
        return "label-sharing"
    raise Malformed("terms for no known method")


def _admit_to_vote(party: Party, terms: PrivateTerms, tally: Tally) -> Terms:
    """The other runs' checks read the party's labels, so a refusal would tell of them."""
    check_kind(party, family_of(terms), terms.exchange, private=True)
    votes.check_classifier(party)
    _check_own_function(party.consensus, "consensus", terms)
    check_classes(party, terms.classes, own=[])
    if len(terms.classes) < 2:
        raise Malformed("terms with fewer than two classes")
    cap = party.disclosure.max_rows
    if cap is not None:
        tally.charge_rows(_rows_of(read_by_row(party), terms), cap)
    return terms


def _is_regression(terms: Terms) -> bool:
    return isinstance(terms, PredictionTerms) and terms.regression


def _declares_label_sharing(party: Party) -> bool:
    """Only then are its test rows common to all. A prediction-sharing party's are its secret."""
    return party.disclosure.family == "label-sharing"


def _narrowed(party: Party, terms: LabelTerms, tally: Tally, run: str, pool: str) -> LabelTerms:
    max_views = party.disclosure.max_views
    views = tally.views_left(run, pool, max_views)
    if not views and max_views is None and terms.method == "stack":
        warnings.warn(
            f"{party.name!r} has released views of this pool in {VIEWS_OF_A_POOL} runs, so it now "
            "shares only its base model's predictions. To release more, state max_views.",
            stacklevel=2,
        )
    test_rows = terms.test_rows and _declares_label_sharing(party)
    return terms.model_copy(update={"views": views, "test_rows": test_rows})


def _check_own_function(function: object, setting: str, terms: Terms) -> None:
    if function is not None and terms.exchange != "sealed":
        raise SetupError(
            f"It has a {setting} function of its own, which only sealed exchange would use."
        )


def _pool_rows_left(party: Party, tally: Tally) -> int | None:
    cap = party.disclosure.max_rows
    if cap is None:
        return None
    left = cap - tally.rows_besides(holdings_of(party).fingerprint)
    if left < 1:
        raise Refusal("row-cap", f"Other rows have used up its max_rows, which is {cap:,}.")
    return left


def _rows_of(party: Party, terms: Terms) -> dict[str, int]:
    if isinstance(terms, LabelTerms):
        return _label_rows(party, test_rows=terms.test_rows)
    assert isinstance(terms, PredictionTerms | PrivateTerms)
    held = holdings_of(party)
    return {held.fingerprint: min(terms.rows, len(held.pool))}


def _label_rows(party: Party, *, test_rows: bool) -> dict[str, int]:
    held = holdings_of(party)
    sets = {held.fingerprint: len(held.pool)}
    if test_rows and held.test is not None:
        sets[describe(held.test.rows)] = len(held.test.labels)
    return sets
