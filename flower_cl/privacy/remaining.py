"""What a site has used, and has left, of its privacy budget, its caps and its disk limit.

This only reads the site's folder, and needs neither its rows nor its model.
"""

from dataclasses import dataclass
from pathlib import Path

from flower_cl.core.limits import Limits
from flower_cl.errors import SetupError
from flower_cl.privacy.budget import CHARGES, Budget
from flower_cl.privacy.disclosure import VIEWS_IN_A_RUN, VIEWS_OF_A_POOL, Disclosure
from flower_cl.privacy.tally import Tally
from flower_cl.storage.stores import FolderStore, Store

MEGABYTE = 10**6
MADE_FROM_ROWS = ("model", "assessment", "scores", "report", "statement", "failure")
"""At a site that votes these files don't count, lest the point of refusal tell their size."""

CAPS = {
    "rows": ("Rows predicted", "It has no cap."),
    "views": (
        "Releases of views in label sharing",
        f"The cap is {VIEWS_IN_A_RUN} in a run and {VIEWS_OF_A_POOL} for each pool.",
    ),
    "nominations": ("Rows nominated in label sharing", "The cap is a fifth of each pool."),
}
"""For each of the tally's totals, its title and the rule where the site states no cap."""
UNKNOWN = "Its limit is not on record in this folder."


@dataclass(frozen=True)
class Allowance:
    """One of a site's limits. Its numbers are None where there is none, or none is known.

    Attributes
    ----------
    title : what is counted.
    left : of epsilon, the largest single run that it can still afford.
    text : the numbers as sentences or, if the record is ``damaged``, the fault and its remedy.
    """

    title: str
    used: float | None
    limit: float | None
    left: float | None
    text: str
    damaged: bool = False


def remaining(
    home: Path, disclosure: Disclosure | None = None, limits: Limits | None = None
) -> dict[str, Allowance]:
    """A site's "epsilon", "max_rows", "max_views", "max_nominations" and "disk_mb".

    ``home`` is its folder, which need not exist yet. Without its ``disclosure``, the budget's total
    is the one that it had in its latest private run.
    """
    store = FolderStore(home)
    caps = {f"max_{name}": _cap(store, name, disclosure) for name in CAPS}
    return {
        "epsilon": _budget(store, disclosure),
        **caps,
        "disk_mb": _disk(store, disclosure, limits),
    }


def counted_bytes(home: Store, disclosure: Disclosure | None) -> int:
    """The size of a site's folder, as its disk limit counts it."""
    votes = CHARGES in home.names() or (disclosure is not None and disclosure.epsilon is not None)
    return home.size(without=MADE_FROM_ROWS if votes else ())


def _budget(home: Store, disclosure: Disclosure | None) -> Allowance:
    title = "Privacy budget"
    stated = Budget.as_last_stated(home) if disclosure is None else Budget(home, disclosure)
    try:
        now = (stated or Budget(home, Disclosure())).balance()
    except SetupError as damage:
        return Allowance(title, None, None, None, str(damage), damaged=True)
    assert now is not None  # only a simulated party has no total
    if stated is None:
        text = f"Epsilon {round(now.spent, 3):g} is spent, at delta {now.delta:g}. {UNKNOWN}"
        return Allowance(title, now.spent, None, None, text)
    return Allowance(title, now.spent, now.total, now.left, now.in_words())


def _cap(home: Store, name: str, disclosure: Disclosure | None) -> Allowance:
    title, by_default = CAPS[name]
    cap = None if disclosure is None else getattr(disclosure, f"max_{name}")
    try:
        used = Tally(home).totals()[name]
    except SetupError as damage:
        return Allowance(title, None, cap, None, str(damage), damaged=True)
    if cap is None:
        rule = UNKNOWN if disclosure is None else by_default
        count = f"{used:,} so far."
        if name == "rows":
            count = f"They are counted only under a cap, and {used:,} were."
        return Allowance(title, used, None, None, f"{count} {rule}")
    left = max(cap - used, 0)
    return Allowance(title, used, cap, left, f"{used:,} of {cap:,}, which leaves {left:,}.")


def _disk(home: Store, disclosure: Disclosure | None, limits: Limits | None) -> Allowance:
    title = "Disk"
    used = round(counted_bytes(home, disclosure) / MEGABYTE, 1)
    if limits is None:
        return Allowance(title, used, None, None, f"{used:,.1f} MB. {UNKNOWN}")
    cap = limits.disk_mb
    left = round(max(cap - used, 0), 1)
    return Allowance(
        title, used, cap, left, f"{used:,.1f} of {cap:,} MB, which leaves {left:,.1f}."
    )
