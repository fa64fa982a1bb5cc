"""Decides which runs a party takes part in, by its disclosure. A method adds its own checks."""

from typing import Any

from flower_cl.client.base import Client, client_class
from flower_cl.client.matching import as_matched, cut_for_matching, warn_if_ids_are_a_column
from flower_cl.client.pretrained import lacks_classes
from flower_cl.data.holdings import is_synthetic
from flower_cl.errors import SetupError, listing
from flower_cl.exchange.client import RequestContext
from flower_cl.methods import METHODS, ExchangeName
from flower_cl.party import Party, holdings_of
from flower_cl.privacy.tally import Tally
from flower_cl.protocol.base import Malformed
from flower_cl.protocol.replies import Profile, Refusal
from flower_cl.protocol.requests import Hello, RunConfig


def check_method(party: Party, name: str) -> None:
    """Refuse a method that the party's disclosure or its pool rules out."""
    method = METHODS[name]
    allowed = party.disclosure.family
    if party.disclosure.epsilon is not None and not method.private:
        raise Refusal(
            "private-only",
            "It has a privacy budget, which covers PrivateSharing on a real pool and nothing else.",
        )
    if allowed not in {None, method.family}:
        raise Refusal("family", f"It takes part in {allowed} only, not in {method.family}.")
    if is_synthetic(party.pool) and not method.synthetic_pool:
        text = f"A synthetic pool is for prediction-sharing only, not {name}."
        if method.private:
            text = (
                "A synthetic pool comes from sums without noise, so private sharing can't use one."
            )
        raise Refusal("pool", text)


def check_exchange(party: Party, method: str, exchange: ExchangeName) -> None:
    """Refuse the method in this exchange, unless both it and the party's disclosure allow that."""
    check_method(party, method)
    if exchange not in METHODS[method].exchanges:
        raise Malformed(f"a request for {exchange} exchange in {method}")
    allowed = party.disclosure.exchanges
    if exchange not in allowed:
        raise Refusal(
            "exchange",
            f"It was asked for {exchange} exchange, and allows only {listing(allowed)}. "
            f'To take part, add "{exchange}" to exchanges in its disclosure.',
        )


def profile(
    hello: Hello, context: RequestContext, party: Party, began: RunConfig | None
) -> Profile:
    """Describe the party for a run. If that is being resumed, it ``began`` with that config."""
    check_request(party, hello, hello.method)
    party = as_matched(party, hello)
    told: Profile = client_class(hello.method).describe(party, hello, context, began)
    may_tell = told.classes and party.disclosure.scores  # it comes from the test rows, as they do
    if may_tell and lacks_classes(holdings_of(party), told.classes):
        told = told.model_copy(update={"lacks_classes": True})
    return cut_for_matching(told, party, hello)


def admit(config: RunConfig, context: RequestContext) -> RunConfig:
    """Check the config of a new run, charge for its rows, and return it as the party keeps it."""
    kind: type[Client[Any]] = client_class(config.method)
    check_request(context.party, config, config.method)
    party = kind.with_pool(context.party, context.store, config)
    if config.match != "rows":
        warn_if_ids_are_a_column(party.name, holdings_of(party))
    party = as_matched(party, config)
    kept: RunConfig = kind.admit(party, config, context)
    cap = party.disclosure.max_rows
    if cap is not None:
        context.tally.charge_rows(kind.rows_sent(party, kept), cap)
    return kept


def readmit(client: Client[Any], tally: Tally) -> None:
    """Check a run again after a restart, since a party may disclose less at any time."""
    party, config = client.party, client.config
    check_exchange(party, config.method, config.exchange)
    cap = party.disclosure.max_rows
    if cap is not None:
        tally.check_rows(client.rows_sent(party, config), cap)


def check_own_function(function: object, setting: str, config: RunConfig) -> None:
    """Refuse a run that would silently ignore a function that the party's owner has given it."""
    if function is not None and config.exchange != "sealed":
        raise SetupError(
            f"It has a {setting} function of its own, which only sealed exchange would use."
        )


def pool_rows_left(party: Party, tally: Tally) -> int | None:
    """How many rows of its pool the party's ``max_rows`` allows, or None if it has no such cap."""
    cap = party.disclosure.max_rows
    if cap is None:
        return None
    left = cap - tally.rows_besides(holdings_of(party).fingerprint)
    if left < 1:
        raise Refusal("row-cap", f"Other rows have used up its max_rows, which is {cap:,}.")
    return left


def check_request(party: Party, request: Hello | RunConfig, method: str) -> None:
    """Refuse a run that the party's disclosure rules out, whatever its rows are."""
    check_exchange(party, method, request.exchange)
    needs_ids = METHODS[method].sends_ids or request.match == "common-ids"
    if needs_ids and not party.disclosure.ids:
        raise Refusal("ids", "It was asked for its pool's ids, and its disclosure has ids = false.")
