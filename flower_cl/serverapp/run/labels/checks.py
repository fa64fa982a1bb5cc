"""What the coordinator checks of label-sharing parties before they train."""

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from flower_cl.errors import SetupError, listing
from flower_cl.protocol.messages import Profile
from flower_cl.serverapp.run.matching import CUT_DOWN


def common_ids(profiles: Mapping[str, Profile]) -> tuple[list[Any], int]:
    """The pool's ids and the number of test rows, once it is sure that all have the same."""
    pools = {name: hash(tuple(map(str, x.ids or ()))) for name, x in profiles.items()}
    usual = Counter(pools.values()).most_common(1)[0][0]
    lead = next(name for name in profiles if pools[name] == usual)
    reference = profiles[lead]
    share_test_rows = all(profile.test_rows for profile in profiles.values())
    problems: list[str] = []
    for name, profile in profiles.items():
        if pools[name] != usual:
            problems += _id_problems(name, profile, lead, reference)
        if share_test_rows and profile.test_fingerprint != reference.test_fingerprint:
            problems.append(
                f"The {profile.test_rows} test rows of {name!r} don't have the ids of the "
                f"{reference.test_rows} of {lead!r}. All need the same test rows, or none."
            )
    if problems:
        problems[-1] += f" {CUT_DOWN}"
        raise SetupError("\n".join(problems))
    if len(reference.ids or ()) != reference.rows:
        raise SetupError(f"{lead!r} sent ids that don't match its pool.")
    if share_test_rows:
        return list(reference.ids or ()), reference.test_rows

    lacking = [name for name, profile in profiles.items() if not profile.test_rows]
    if len(lacking) < len(profiles):
        warnings.warn(
            f"No test rows are used, since {listing(lacking)} offered none. A site speaks about "
            'its test rows only if its disclosure has family = "label-sharing".',
            stacklevel=2,
        )
    return list(reference.ids or ()), 0


def _id_problems(name: str, profile: Profile, lead: str, reference: Profile) -> Iterator[str]:
    theirs = {str(key) for key in profile.ids or ()}
    usual = {str(key) for key in reference.ids or ()}
    for lacker, holder, ids in ((name, lead, usual - theirs), (lead, name, theirs - usual)):
        if ids:
            yield (
                f"{lacker!r} is missing {len(ids)} of the ids in the pool of {holder!r}: "
                f"{listing(sorted(ids), most=3)}."
            )
