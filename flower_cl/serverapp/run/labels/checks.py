"""What the coordinator checks of label-sharing parties before they train."""

import warnings
from collections.abc import Mapping
from typing import Any

from flower_cl.errors import SetupError, listing
from flower_cl.protocol.messages import Profile
from flower_cl.serverapp.run.matching import CUT_DOWN, check_same_pool


def common_ids(profiles: Mapping[str, Profile]) -> tuple[list[Any], int]:
    """The pool's ids, if they have been asked for, and the number of test rows.

    It refuses parties that don't all have the same.
    """
    check_same_pool(profiles, "id")
    lead, reference = next(iter(profiles.items()))
    ids = list(reference.ids or ())
    if all(profile.test_rows for profile in profiles.values()):
        problems = [
            f"The {profile.test_rows} test rows of {name!r} don't have the ids of the "
            f"{reference.test_rows} of {lead!r}. All need the same test rows, or none."
            for name, profile in profiles.items()
            if profile.test_fingerprint != reference.test_fingerprint
        ]
        if problems:
            raise SetupError("\n".join(problems) + f" {CUT_DOWN}")
        return ids, reference.test_rows

    lacking = [name for name, profile in profiles.items() if not profile.test_rows]
    if len(lacking) < len(profiles):
        warnings.warn(
            f"No test rows are used, since {listing(lacking)} offered none. A site speaks about "
            'its test rows only if its disclosure has family = "label-sharing".',
            stacklevel=2,
        )
    return ids, 0
