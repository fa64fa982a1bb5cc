"""Naming the ids or columns in which pools differ. Only a simulation has both pools to look at."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from flower_cl.data.holdings import Holdings
from flower_cl.data.sparse import Sparse
from flower_cl.data.tables.reader import name_key
from flower_cl.errors import SetupError, listing
from flower_cl.party import Party, holdings_of
from flower_cl.server.matching import PoolsDiffer


@contextmanager
def naming_differences(parties: Sequence[Party]) -> Iterator[None]:
    """Add to the coordinator's message, which rests on hashes alone."""
    try:
        yield
    except PoolsDiffer as error:
        held = {x.name: holdings_of(x) for x in parties if x.name in (error.odd, error.usual)}
        details = _ids(held) if error.by_id else _columns(held)
        raise SetupError(" ".join([str(error), *details])) from None


def _ids(held: dict[str, Holdings]) -> Iterator[str]:
    ids = {name: map(str, own.pool_ids.values) for name, own in held.items()}
    return _lacking(ids, "ids")


def _columns(held: dict[str, Holdings]) -> Iterator[str]:
    pools = {name: own.whole_pool for name, own in held.items()}
    if all(pool.names for pool in pools.values()):
        yield from _lacking({name: map(name_key, x.names) for name, x in pools.items()}, "columns")
        return
    forms = {name: f"rows of shape {pool.shape}" for name, pool in pools.items()}
    forms |= {name: f"sparse {forms[name]}" for name, x in pools.items() if isinstance(x, Sparse)}
    forms |= {name: f"{len(x.names):,} named columns" for name, x in pools.items() if x.names}
    if len(set(forms.values())) > 1:
        yield f"{', and '.join(f'{name!r} has {form}' for name, form in forms.items())}."


def _lacking(keys: Mapping[str, Iterable[str]], noun: str) -> Iterator[str]:
    sets = {name: set(own) for name, own in keys.items()}
    for lacker, holder in zip(sets, reversed(sets), strict=True):
        absent = sorted(sets[holder] - sets[lacker])
        if absent:
            yield (
                f"{lacker!r} is missing {len(absent):,} of the {noun} in the pool of {holder!r}: "
                f"{listing(absent, most=3)}."
            )
