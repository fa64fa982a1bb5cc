"""What a party says of itself before a run of label sharing."""

from flower_cl.clientapp.labels.base_model import base_classes
from flower_cl.party import Party, holdings_of
from flower_cl.protocol.messages import Profile


def profile(party: Party, *, test_rows: bool) -> Profile:
    """The base model's classes, and the sizes of the pool and the test set."""
    held = holdings_of(party)
    rows = len(held.pool_ids.values)
    test_size = 0
    if test_rows and held.test_ids is not None:
        test_size = len(held.test_ids.values)
    classes, numbered = base_classes(party)
    return Profile(classes=classes, numbered=numbered, rows=rows, test_rows=test_size)
