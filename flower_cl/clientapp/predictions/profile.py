"""What a party tells of itself before a run of prediction sharing."""

import pandas as pd

from flower_cl.clientapp.brought.finding import trained_model
from flower_cl.clientapp.brought.naming import offered, own_classes
from flower_cl.data.holdings import Holdings
from flower_cl.data.labels import Label
from flower_cl.errors import SetupError
from flower_cl.party import Party, holdings_of
from flower_cl.protocol.messages import Hello, Profile

NEEDS = "In prediction sharing a party needs a model."


def profile(party: Party, hello: Hello, max_rows: int | None) -> Profile:
    """The party's classes, and the size and fingerprint of its pool."""
    held = holdings_of(party)
    if party.model is None:
        raise SetupError(NEEDS)
    classes: list[Label] = []
    numbered = None
    if hello.regression:
        _check_quantities(held)
    else:
        classes, numbered = _classes(party)
    return Profile(
        classes=classes,
        numbered=numbered,
        rows=len(held.pool),
        fingerprint=held.fingerprint,
        max_rows=max_rows,
    )


def known_classes(party: Party) -> list[Label]:
    """Those of its labels, and of its model if that is trained."""
    if party.model is None:  # a refusal that counted them would confirm a guess at its labels
        return []
    classes, numbered = _classes(party)
    return list(dict.fromkeys([*classes, *range(numbered or 0)]))


def _classes(party: Party) -> tuple[list[Label], int | None]:
    held = holdings_of(party)
    own = own_classes(held)
    try:
        model = trained_model(party, None, regression=False)
    except Exception:  # it runs the user's code
        if held.train is None:
            raise
        return own, None  # the terms will show what is wrong, unless the run began by refitting
    if model is None:
        return own, None
    classes, numbered = offered(model, held)
    return list(dict.fromkeys([*own, *classes])), numbered


def _check_quantities(held: Holdings) -> None:
    for role, labeled in held.labeled.items():
        if labeled is None:
            continue
        kind = pd.api.types.infer_dtype(labeled.labels)
        if kind not in {"integer", "integer-na", "floating", "mixed-integer-float"}:
            raise SetupError(
                f"Regression needs numbers, but {role} has {labeled.labels[0]!r}. If a file's "
                'targets were taken for codes, give the party task = "regression".'
            )
