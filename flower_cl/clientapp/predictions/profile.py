"""What a party tells of itself before a run of prediction sharing."""

import pandas as pd

from flower_cl.data.holdings import Holdings
from flower_cl.data.labels import Label, distinct
from flower_cl.errors import SetupError
from flower_cl.party import Party, holdings_of
from flower_cl.protocol.messages import Hello, Profile

NEEDS = "In prediction sharing a party needs a model, and train rows."


def profile(party: Party, hello: Hello, max_rows: int | None) -> Profile:
    """The party's classes, and the size and fingerprint of its pool."""
    held = holdings_of(party)
    if held.train is None or party.model is None:
        raise SetupError(NEEDS)
    if hello.regression:
        _check_quantities(held)
        classes = []
    else:
        classes = own_classes(held)
    return Profile(
        classes=classes,
        rows=len(held.pool),
        fingerprint=held.fingerprint,
        max_rows=max_rows,
    )


def _check_quantities(held: Holdings) -> None:
    for role, labeled in held.labeled.items():
        if labeled is None:
            continue
        kind = pd.api.types.infer_dtype(labeled.labels)
        if kind not in {"integer", "integer-na", "floating", "mixed-integer-float"}:
            raise SetupError(f"Regression needs numbers, but {role} has {labeled.labels[0]!r}.")


def own_classes(held: Holdings) -> list[Label]:
    """Test labels add no class: they are only for reporting."""
    classes: set[Label] = set()
    for labeled in (held.train, held.validation):
        if labeled is not None:
            classes.update(distinct(labeled.labels))
    return sorted(classes, key=str)
