"""Agrees a run's task and classes, and refuses one outcome in two codings, as 0/1 and 1/2."""

import warnings
from collections.abc import Iterable, Mapping
from itertools import chain, combinations
from typing import TypeAlias

from flower_cl.core.limits import MAX_CLASSES
from flower_cl.data.codes import merged_as_numbers
from flower_cl.data.labels import (
    Key,
    Label,
    agree_on_classes,
    are_words,
    codes_told_apart,
    encode,
    label_key,
)
from flower_cl.data.tables.reader import as_text
from flower_cl.errors import SetupError, listing
from flower_cl.protocol.replies import Profile
from flower_cl.tasks import DEFAULT_TASK, TASKS, common_task, goes_with
from flower_cl.tasks.base import TaskKind

Coding: TypeAlias = frozenset[Key]

NO_AND_YES: list[set[Key]] = [
    {0, 1},  # which False and True are equal to
    {1, 2},
    {-1, 1},
    {"no", "yes"},
    {"n", "y"},
    {"f", "t"},
    {"negative", "positive"},
    {"neg", "pos"},
]


def agreed_task(profiles: Mapping[str, Profile], stated: str | None) -> str:
    """The ``stated`` task or, where the parties' labels have several values a row, theirs."""
    task = common_task([stated, *(profile.task for profile in profiles.values())])
    if not TASKS[task].names_outputs:
        return task
    have = [name for name, profile in profiles.items() if profile.task == task]
    for name, profile in profiles.items():
        if profile.task not in {None, task} or (profile.task is None and profile.classes):
            others = f"that of {listing(have)}" if have else "the strategy's"
            raise SetupError(
                f"The task of {name!r} is {profile.task or DEFAULT_TASK}, but {others} is "
                f'{task}. If its labels are of that task too, give it task = "{task}".'
            )
    if not goes_with(stated, task):
        raise SetupError(f"The strategy's task is {stated}, but that of {listing(have)} is {task}.")
    return task


def agreed_outputs(
    profiles: Mapping[str, Profile], kind: TaskKind, stated: Iterable[Label] | None
) -> list[Label]:
    """The label columns, or the times, of a task with named outputs."""
    offers = {name: profile.classes for name, profile in profiles.items()}
    outputs = kind.agreed(offers, list(stated or ()))
    if len(outputs) > MAX_CLASSES:
        raise SetupError(
            f"The parties have {len(outputs):,} label columns, past the limit of {MAX_CLASSES:,}."
        )
    return outputs


def check_codings(profiles: Mapping[str, Profile], named: list[Label]) -> None:
    """Refuse classes that look like two codings or two spellings of the same outcome.

    Classes that the user has ``named`` settle the doubt.
    """
    if not named:
        _check_one_coding(profiles)
    apart = (codes_told_apart(profile.classes) for profile in profiles.values())
    _check_one_spelling(profiles, settled=chain(named, *apart))


def warn_of_joined_codes(profiles: Mapping[str, Profile], classes: list[Label]) -> None:
    """Warn if a resumed run's classes join codes that a party tells apart, such as 7 and 007."""
    for name, profile in profiles.items():
        codes = codes_told_apart(profile.classes)
        if len(set(encode(codes, classes).tolist())) < len(codes):
            warnings.warn(
                f"The run goes on with the classes that it began with, which join some of "
                f"{listing(codes)} at {name!r}. A new run keeps those apart.",
                stacklevel=2,
            )


def _check_one_coding(profiles: Mapping[str, Profile]) -> None:
    """Refuse classes that are more likely one outcome in two codings than different classes.

    Parties that each lack some classes pass, unless their lists alone can't tell that from a shift
    by one. A trained model that only numbers its classes has no say.
    """
    holders: dict[Coding, str] = {}
    for name, profile in profiles.items():
        if profile.classes and profile.numbered is None:
            holders.setdefault(frozenset(map(label_key, profile.classes)), name)
    codings = list(holders)
    has_skew = any(profile.lacks_classes for profile in profiles.values())
    pair = _words_and_numbers(codings) or (not has_skew and _recoded(codings))
    if not pair:
        return
    one, other = (holders[coding] for coding in pair)
    raise SetupError(
        f"{one!r} has the classes {listing(profiles[one].classes)}, and {other!r} has "
        f"{listing(profiles[other].classes)}. That looks like one outcome that is coded in two "
        "ways, so give all parties the same labels. If these are all different classes, and each "
        "party lacks some, list them in the strategy's classes."
    )


def _check_one_spelling(profiles: Mapping[str, Profile], settled: Iterable[Label]) -> None:
    """Refuse 345.1 at one party and 345.10 at another, unless that number is ``settled``."""
    known = set(map(label_key, settled))
    holders: dict[Key, dict[str, str]] = {}
    for name, profile in profiles.items():
        for label in profile.classes:
            holders.setdefault(label_key(label), {}).setdefault(as_text(label), name)
    for key, spellings in holders.items():
        if key in known or isinstance(key, str) or not (pair := merged_as_numbers(spellings)):
            continue
        one, other = pair
        raise SetupError(
            f"{spellings[one]!r} has the class {one!r}, and {spellings[other]!r} has {other!r}. "
            f"If these are two codes, give the strategy classes = {pair}. If they are one class, "
            "name only one of them there."
        )


def _words_and_numbers(codings: list[Coding]) -> list[Coding]:
    """Find a coding of only words and one of only numbers, unless some party has both."""
    words = [x for x in codings if all(isinstance(key, str) for key in x)]
    numbers = [x for x in codings if not any(isinstance(key, str) for key in x)]
    if len(words) + len(numbers) < len(codings):
        return []
    pair = [max(kind, key=len, default=frozenset()) for kind in (words, numbers)]
    return pair if min(map(len, pair)) > 1 else []


def _recoded(codings: list[Coding]) -> list[Coding]:
    """Find two codings, if every party's classes could be all the classes under other names."""
    if len(codings) > 1 and all(_rename(*pair) for pair in combinations(codings, 2)):
        return codings[:2]
    return []


def _rename(one: Coding, other: Coding) -> bool:
    count = len(one)
    if count < 2 or len(other) != count:
        return False
    if one in NO_AND_YES and other in NO_AND_YES:
        return True
    if {one, other} == {frozenset(range(count)), frozenset(range(1, count + 1))}:
        return True
    return _abbreviates(one, other) or _abbreviates(other, one)


def _abbreviates(letters: Coding, words: Coding) -> bool:
    """Whether the letters are the words' initials, as M and B are for malignant and benign."""
    return letters == {word[:1] for word in words if isinstance(word, str)}


def classes_of(profiles: Mapping[str, Profile], stated: Iterable[Label] | None) -> list[Label]:
    """Check the parties' classes, and join them with those that are ``stated``."""
    named = list(stated or ())
    check_codings(profiles, named)
    return agreed_classes(profiles, named)


def agreed_classes(profiles: Mapping[str, Profile], named: list[Label]) -> list[Label]:
    """Join the parties' classes with those that the user has ``named``, in one spelling each."""
    apart = [codes_told_apart(profile.classes) for profile in profiles.values()]
    return agree_on_classes(_spellings(list(profiles.values()), named), named, *apart)


def _spellings(profiles: list[Profile], named: list[Label]) -> list[Label]:
    """List all the classes as they are spelt.

    A trained model's 0, 1 and so on are classes only if they can't stand for the others'.
    """
    listed = list(named)
    meant = list(named)
    for profile in profiles:
        listed += profile.classes
        meant += [label for label in profile.classes if label not in range(profile.numbered or 0)]
    if are_words(meant):
        return meant
    count = len(set(map(label_key, listed)))
    for profile in profiles:
        if profile.numbered not in (None, count):
            listed += range(profile.numbered or 0)
    return listed
