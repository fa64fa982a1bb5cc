"""Adds detail to a simulation's errors.

A coordinator sees only error codes and hashes. A simulation holds every party, so it can also show
a party's own error, or the ids and columns in which two pools differ.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from flower_cl.client.logs import last_traceback
from flower_cl.data.holdings import Holdings
from flower_cl.data.sparse import Sparse
from flower_cl.data.tables.reader import name_key
from flower_cl.errors import PartiesFailed, SetupError, listing
from flower_cl.party import Party, holdings_of
from flower_cl.server.failures import Failure, sentences
from flower_cl.server.matching import PoolsDiffer
from flower_cl.storage.files import folder_name


@contextmanager
def showing_party_errors(parties: Path) -> Iterator[None]:
    """Replace each failed party's error code with the message that it logged under ``parties``."""
    try:
        yield
    except PartiesFailed as failure:
        folders = {name: parties / folder_name(name) for name in failure.failures}
        by_text: dict[str, list[str]] = {}
        unexplained = {}
        for name, reason in failure.failures.items():
            note = folders[name] / "last_error.txt"
            if isinstance(reason, Failure) and reason.declined and note.exists():
                by_text.setdefault(note.read_text(encoding="utf-8"), []).append(name)
            else:
                unexplained[name] = reason
        if not by_text:
            raise

        lines = [f"Party {listing(names)}: {text}" for text, names in by_text.items()]
        lines += [sentences(unexplained), *getattr(failure, "__notes__", ())]
        detailed = type(failure)("\n".join(filter(None, lines)), failure.failures)
        last = list(by_text.values())[-1][-1]
        raise detailed from PartyTraceback(last_traceback(folders[last]))


class PartyTraceback(Exception):
    """The traceback of a party's error, shown as the cause of the error that the caller gets."""


@contextmanager
def showing_pool_differences(parties: Sequence[Party]) -> Iterator[None]:
    """Add to an error about differing pools the ids or columns that one of them lacks."""
    try:
        yield
    except PoolsDiffer as error:
        held = {x.name: holdings_of(x) for x in parties if x.name in (error.odd, error.usual)}
        details = _differing_ids(held) if error.by_id else _differing_columns(held)
        raise SetupError(" ".join([str(error), *details])) from None


def _differing_ids(held: dict[str, Holdings]) -> Iterator[str]:
    ids = {name: map(str, own.pool_ids.values) for name, own in held.items()}
    return _missing_keys(ids, "ids")


def _differing_columns(held: dict[str, Holdings]) -> Iterator[str]:
    pools = {name: own.whole_pool for name, own in held.items()}
    if all(pool.names for pool in pools.values()):
        yield from _missing_keys(
            {name: map(name_key, x.names) for name, x in pools.items()}, "columns"
        )
        return
    forms = {name: f"rows of shape {pool.shape}" for name, pool in pools.items()}
    forms |= {name: f"sparse {forms[name]}" for name, x in pools.items() if isinstance(x, Sparse)}
    forms |= {name: f"{len(x.names):,} named columns" for name, x in pools.items() if x.names}
    if len(set(forms.values())) > 1:
        yield f"{', and '.join(f'{name!r} has {form}' for name, form in forms.items())}."


def _missing_keys(keys: Mapping[str, Iterable[str]], noun: str) -> Iterator[str]:
    sets = {name: set(own) for name, own in keys.items()}
    for name, other in zip(sets, reversed(sets), strict=True):
        absent = sorted(sets[other] - sets[name])
        if absent:
            yield (
                f"{name!r} is missing {len(absent):,} of the {noun} in the pool of {other!r}: "
                f"{listing(absent, most=3)}."
            )
