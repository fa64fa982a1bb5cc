"""Meets the parties on a Grid, and has them agree a run's config."""

import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from flower_cl.data.holdings import UNDRAWN
from flower_cl.data.labels import label_key
from flower_cl.errors import PartiesFailed, PartiesUnfit, SetupError, listing
from flower_cl.methods import METHODS
from flower_cl.protocol.replies import Profile
from flower_cl.server.failures import MISMATCHED, Failure, sentences
from flower_cl.server.id_matching import IdMatching
from flower_cl.server.matching import (
    PoolsDiffer,
    check_id_columns,
    check_same_pool,
    common_digests,
    count_left_out,
)
from flower_cl.server.nodes import GREETING_SECONDS
from flower_cl.server.run import Run, RunContext
from flower_cl.storage.files import from_json

Compare: TypeAlias = Callable[[dict[str, Profile]], object]
"""Raises ``SetupError`` for parties whose pools or classes don't go together."""

STRANGE_CLASSES = Failure("has classes that no other party has, and that the others refuse")


def handshake(
    context: RunContext, compare: Compare, build: Callable[[RunContext], Run[Any]]
) -> Run[Any]:
    """Meet the parties and, unless the run is resumed, have them agree its config.

    Where the quorum allows, a party whose answers would stop the others is dismissed, and one that
    is missing or fails for now is left to join a later round.
    """
    nodes = context.nodes
    if context.saved:
        _meet_again(context)
        _match_by_id(context, compare)
        return build(context)

    _meet_first(context)
    _match_by_id(context, compare)
    met = set(nodes.ids)
    while True:
        if _spare(context) > 0:
            nodes.dismiss(_odd_one_out(context.profiles, compare))
        try:
            run = build(context)
        except PoolsDiffer:
            _say_how_pools_differ(context)
            raise
        try:
            run.agree()
        except PartiesUnfit as refusal:
            culprits = _culprits(refusal, context.profiles, _spare(context))
            if culprits:
                _leave_out(context, culprits)
                continue
            # Others may have come meanwhile, who can take the place of those that have gone.
            have_gone = all(getattr(x, "cause", None) == "gone" for x in refusal.failures.values())
            if not (have_gone and nodes.missing):
                raise
            nodes.forget(refusal.failures)
            _meet_first(context)
            if met.issuperset(nodes.ids):
                raise
            met.update(nodes.ids)
            _match_by_id(context, compare)
        else:
            return run


def _meet_first(context: RunContext) -> None:
    """Wait for the quorum or, if the pool is to be made from all the parties' rows, for all."""
    nodes = context.nodes
    tolerance = context.tolerance
    nodes.ignored = context.absences.in_round(nodes.names, 0, 1, tolerance.quorum)
    nodes.meet(tolerance)
    is_synthetic = any(x.fingerprint == UNDRAWN for x in nodes.profiles.values())
    if nodes.missing and (is_synthetic or nodes.hello.match == "common-ids"):
        nodes.ignored = ()
        try:
            nodes.meet(replace(tolerance, quorum=len(nodes.members)))
        except PartiesFailed as failure:
            failure.add_note(
                "Whatever its quorum, a run with a synthetic pool or common ids starts only with "
                "every party, since its pool depends on them all."
            )
            raise
    nodes.ignored = set(nodes.missing)  # until round 0, so that those compared stay the same


def _spare(context: RunContext) -> int:
    """How many of the parties that have been met the run can do without."""
    return len(context.nodes.ids) - context.tolerance.quorum


def _leave_out(context: RunContext, culprits: Mapping[str, Failure]) -> None:
    """Dismiss these parties, except that one whose failure may pass can join a later round."""
    nodes = context.nodes
    may_come_late = context.saved or nodes.hello.match != "common-ids"
    later = {name for name, why in culprits.items() if why.may_pass and may_come_late}
    nodes.dismiss({name: why for name, why in culprits.items() if name not in later})
    nodes.forget(later)
    nodes.ignored = {*nodes.ignored, *later}


def _match_by_id(context: RunContext, compare: Compare) -> None:
    """Compare the parties' ids, if the run matches by those.

    Whenever a party has to be left out, the rest begin again, with a key that it lacks.
    """
    nodes = context.nodes
    while nodes.hello.is_by_id:
        try:
            culprits = _compare_ids(context, compare)
        except PartiesUnfit as refusal:
            culprits = _culprits(refusal, {}, _spare(context))
            if not culprits:
                raise
        if not culprits:
            return
        _leave_out(context, culprits)


def _compare_ids(context: RunContext, compare: Compare) -> dict[str, Failure]:
    """Match the parties' ids, and update their profiles.

    If one party leaves the others no id in common and may be dismissed, return it instead.
    """
    nodes = context.nodes
    may_dismiss = _spare(context) > 0 and not context.saved
    matching = IdMatching(nodes, context.tolerance)
    matching.agree_key()
    profiles = matching.ask_profiles()
    if may_dismiss and (odd := _odd_one_out(profiles, check_id_columns)):
        return odd
    context.refuse_or_warn(check_id_columns, profiles)
    if matching.hello.asks_for_digests:
        if may_dismiss and (odd := _odd_one_out(profiles, common_digests)):
            return odd
        common = common_digests(profiles)
        context.journal.note(ids_left_out=count_left_out(profiles, common))
        profiles = matching.ask_profiles(common)
    if METHODS[matching.hello.method].sends_ids:
        if may_dismiss:
            nodes.dismiss(_odd_one_out(profiles, compare))
        profiles = {name: x for name, x in profiles.items() if name not in nodes.dismissed}
        check_same_pool(profiles, "id")
        profiles = matching.with_ids(profiles)
    nodes.take_profiles(matching.hello, profiles)
    return {}


def _say_how_pools_differ(context: RunContext) -> None:
    """Ask for further hashes of the pools, and raise an error that says how they differ.

    Those hashes are asked for only once the run can't begin.
    """
    nodes = context.nodes
    if nodes.hello.is_by_id:
        return
    profiles = context.profiles
    nodes.ask_anew(outline=True)
    nodes.greet(lost=(), timeout=min(context.tolerance.deadline, GREETING_SECONDS))
    try:
        check_same_pool(profiles | context.profiles, "rows")
    except PoolsDiffer as better:
        raise better from None


def _meet_again(context: RunContext) -> None:
    assert context.saved is not None
    nodes = context.nodes
    if "dismissed.json" in context.saved:
        reasons = from_json(context.saved["dismissed.json"])["parties"]
        nodes.dismiss({name: Failure(reason) for name, reason in reasons.items()})
    nodes.ask_anew(resumed=True)
    nodes.meet(context.tolerance)
    progress = context.progress
    nodes.forget(
        [name for name in nodes.names if progress.configs and name not in progress.answered]
    )
    nodes.ignored = set(nodes.missing)
    if not nodes.ids:
        away = {name: why for name, why in nodes.missing.items() if name in progress.answered}
        raise PartiesFailed(f"No party that had joined has come back.\n{sentences(away)}", away)


def _odd_one_out(profiles: dict[str, Profile], compare: Compare) -> dict[str, Failure]:
    """Find the one party that makes ``compare`` fail, if the others pass without it."""
    if _go_together(profiles, compare):
        return {}
    for name in sorted(profiles, key=lambda name: -len(profiles[name].classes)):
        others = {other: profile for other, profile in profiles.items() if other != name}
        if len(others) > 1 and _go_together(others, compare):
            return {name: MISMATCHED}
    return {}


def _go_together(profiles: dict[str, Profile], compare: Compare) -> bool:
    with warnings.catch_warnings(action="ignore"):
        try:
            compare(profiles)
        except SetupError:
            return False
    return True


def _culprits(
    refusal: PartiesUnfit, profiles: Mapping[str, Profile], spare: int
) -> dict[str, Failure]:
    """Choose whom to dismiss so that the rest can agree: nobody, unless the quorum allows it."""
    failures = {name: x for name, x in refusal.failures.items() if isinstance(x, Failure)}
    if len(failures) <= spare:
        return failures
    if any(failure.cause in {"gone", "late"} for failure in failures.values()):
        return {}

    # A net is built for so many classes, and a site limits them. Another party's may be too many.
    strangers = _lone_classes(profiles)
    if strangers and spare > 0:
        strangest = max(strangers, key=lambda name: len(strangers[name]))
        return {strangest: STRANGE_CLASSES}
    for name in strangers.keys() - failures.keys():
        refusal.add_note(f"Only {name!r} has the classes {listing(strangers[name])}.")
    return {}


def _lone_classes(profiles: Mapping[str, Profile]) -> dict[str, list[Any]]:
    holders = Counter(
        key for profile in profiles.values() for key in set(map(label_key, profile.classes))
    )
    lone = {
        name: [label for label in profile.classes if holders[label_key(label)] == 1]
        for name, profile in profiles.items()
        if profile.task is None  # it is usual for label columns to differ
    }
    return {name: classes for name, classes in lone.items() if classes}
