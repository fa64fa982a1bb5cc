"""Brings parties into a run that has begun without them."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress

from flower_cl.data.labels import encode
from flower_cl.errors import PartiesUnfit, SetupError, listing
from flower_cl.protocol.replies import Profile
from flower_cl.server.classes import agreed_classes
from flower_cl.server.failures import MISMATCHED, Failure
from flower_cl.server.id_matching import IdMatching
from flower_cl.server.matching import check_id_columns
from flower_cl.server.messenger import Messenger
from flower_cl.tasks.base import TaskKind

Fits = Callable[[Profile, Profile], bool]
"""Whether the first party's rows go with those of the second, which has joined."""


def admit_late(messenger: Messenger, kind: TaskKind, fits: Fits) -> dict[str, Profile]:
    """Give the run's config to each party that is here and lacks it, and return their profiles.

    One that doesn't go with the run is dismissed. One that fails for now is tried again next time.
    """
    nodes = messenger.nodes
    progress = messenger.progress
    if all(progress.has_joined(name) or name in nodes.dismissed for name in nodes.names):
        return {}
    present = sorted(messenger.present())
    late = [name for name in present if not progress.has_joined(name)]
    new = [name for name in late if name not in progress.answered]  # the rest lack only a renewal

    verdicts = _judge(messenger, new, present, kind, fits) if new else {}
    unjudged = set(new) - verdicts.keys()
    nodes.dismiss({name: why for name, why in verdicts.items() if why is not None})
    suitable = [name for name in late if name not in unjudged and name not in nodes.dismissed]
    failures = messenger.bring_in(suitable)
    nodes.dismiss({name: why for name, why in failures.items() if not why.may_pass})
    return {name: nodes.profiles[name] for name in suitable if name not in failures}


def _judge(
    messenger: Messenger, new: list[str], present: list[str], kind: TaskKind, fits: Fits
) -> dict[str, Failure | None]:
    """Find what is wrong with each new party, if anything. Some may not be comparable just now."""
    nodes = messenger.nodes
    has_joined = messenger.progress.has_joined
    if not nodes.hello.is_by_id or nodes.hello.match == "common-ids":  # where all have one key
        usual = next(profile for name, profile in nodes.profiles.items() if has_joined(name))
        return {name: _fault(nodes.profiles[name], usual, kind, fits) for name in new}

    partners = list(filter(has_joined, present))
    verdicts: dict[str, Failure | None] = {}
    waiting = list(new)
    while waiting and partners:
        partner, name = partners[0], waiting.pop(0)
        try:
            pair = _under_one_key(messenger, [partner, name])
            check_id_columns(pair)
        except PartiesUnfit as refusal:
            why = refusal.failures.get(name)
            if isinstance(why, Failure) and not why.may_pass:
                verdicts[name] = why
            elif why is None:  # the partner's fault, so try the next
                partners.pop(0)
                waiting.insert(0, name)
        except SetupError:
            verdicts[name] = MISMATCHED
        else:
            verdicts[name] = _fault(pair[name], pair[partner], kind, fits)
    return verdicts


def _under_one_key(messenger: Messenger, names: list[str]) -> Mapping[str, Profile]:
    """Have two parties hash their ids under a new key, since the late one lacks the run's first."""
    nodes = messenger.nodes
    for name in names:  # whose earlier hashes no longer tell whether its pool has changed
        nodes.profiles[name] = nodes.profiles[name].model_copy(update={"fingerprint": None})
    matching = IdMatching(nodes, messenger.tolerance.without_waiting(), names)
    matching.agree_key()
    return matching.ask_profiles()


def _fault(late: Profile, usual: Profile, kind: TaskKind, fits: Fits) -> Failure | None:
    named = kind.name if kind.names_outputs else None
    if not fits(late, usual) or (late.classes and late.task != named):
        return MISMATCHED
    with suppress(SetupError), warnings.catch_warnings(action="ignore"):
        if named and kind.covers(late.classes):
            return None
        if not named and len(agreed_classes({"": late}, list(kind.classes))) == len(kind.classes):
            return None
    codes = encode(late.classes, kind.classes)
    unknown = [label for label, code in zip(late.classes, codes, strict=True) if code < 0]
    if not unknown:
        return MISMATCHED
    return Failure(
        f"came late with classes that the run began without ({listing(unknown)}): in a new run, "
        "list them in the strategy's classes"
    )
