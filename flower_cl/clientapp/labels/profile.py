"""What a party says of itself before a run of label sharing."""

from flower_cl.clientapp.labels.base_model import base_classes
from flower_cl.party import Party, holdings_of
from flower_cl.protocol.messages import Profile


def profile(party: Party, *, test_rows: bool) -> Profile:
    """The base model's classes, the pool's ids, and the size and id hash of the test set."""
    held = holdings_of(party)
    ids = held.pool_ids
    test_size = 0
    test_fingerprint = None
    if test_rows and held.test_ids is not None:
        test_size = len(held.test_ids.values)
        test_fingerprint = held.test_ids.fingerprint
    classes, numbered = base_classes(party)
    return Profile(
        classes=classes,
        numbered=numbered,
        rows=len(held.pool),
        fingerprint=ids.fingerprint,
        ids=ids.values,
        test_rows=test_size,
        test_fingerprint=test_fingerprint,
    )
