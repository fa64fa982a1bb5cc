"""The labels that a run begins with, as its round 0: an earlier run's, and those known already."""

import tempfile
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from flower_cl.data.labels import Label, are_labels, as_label, encode
from flower_cl.data.tables.files import Roles
from flower_cl.errors import Damaged, SetupError, listing
from flower_cl.methods.label_sharing.labeling.ledger import Ledger, Query
from flower_cl.methods.label_sharing.labeling.oracles import KnownLabels, read_labels
from flower_cl.server.origin import open_finished
from flower_cl.server.run import RunContext
from flower_cl.storage.queries import CSV_COPY, JSON_COPY
from flower_cl.storage.run_folder import RunFolder


def open_ledger(context: RunContext, known_labels: Any, ids: Sequence[Any]) -> Ledger:
    """Open a resumed run's ledger, or make a new run's with its first labels.

    A new ledger is not yet saved, since the parties may still refuse the run.
    """
    journal = context.journal
    # Labels cost money: even a run with no folder writes them down.
    folder = journal.folder or Path(tempfile.gettempdir(), f"flower-cl-labels-{journal.run}")
    ledger = Ledger(folder)
    known = known_queries(known_labels, ids)
    if ledger.queries or context.has_begun_before:
        if ledger.queries:  # otherwise they are lost, which the run says in its own words
            check_still_known(known, ledger)
        return ledger

    carried = []
    origin = context.origin
    if origin is not None:
        earlier = open_finished(Path(origin.folder))
        if earlier.id != origin.run:
            raise SetupError(f"start_from: {origin.folder} now holds another run.")
        carried = carried_queries(earlier, ids)
    ledger.queries = {str(query.id): query for query in merged(carried, known)}
    return ledger


def carried_queries(earlier: RunFolder, ids: Sequence[Any]) -> list[Query]:
    """Read an earlier run's labels and skips. Rows that left the pool stay, as they may return."""
    ledger = Ledger(earlier.path)
    ledger.match_labels(earlier.summary["classes"])
    held = len(ledger.having("labeled"))
    recorded = max(earlier.summary.get("labels", 0), ledger.labels_paid_for())
    if held < recorded:
        raise Damaged(
            f"start_from: the run in {earlier.path} had {recorded} labels, but {JSON_COPY} and "
            f"{CSV_COPY} hold {held}. Put back either from a backup."
        )

    queries = [replace(query, round=0) for query in ledger.having("labeled", "skipped")]
    labeled = [str(query.id) for query in queries if query.status == "labeled"]
    absent = _absent(labeled, ids, f"start_from: the run in {earlier.path}")
    if absent:
        warnings.warn(
            f"{len(absent):,} of the {len(labeled):,} labels from {earlier.path} are for rows "
            f"that are not in this pool: {listing(absent, 3)}. They are kept, and count against "
            "the budget, but nothing learns from them.",
            stacklevel=2,
        )
    return queries


def known_queries(given: Any, ids: Sequence[Any]) -> list[Query]:
    """Read the user's ``known_labels``, for the rows that are in the pool."""
    if given is None:
        return []
    known = _as_known(given)
    values = np.array(list(known.labels.values()), object)
    pairs = zip(known.labels, values, are_labels(values), strict=True)
    labels = {key: as_label(value) for key, value, is_label in pairs if is_label}
    absent = _absent(list(labels), ids, known.source)
    if absent:
        warnings.warn(
            f"{known.source}: left out {len(absent):,} of {len(labels):,} labels, whose ids are "
            f"not in the pool: {listing(absent, 3)}.",
            stacklevel=2,
        )
    in_pool = [key for key in ids if str(key) in labels]
    return [Query(key, 0, "", "known", "labeled", labels[str(key)]) for key in in_pool]


def merged(carried: Sequence[Query], known: Sequence[Query]) -> list[Query]:
    """Join an earlier run's labels with the known ones, which may fill in skips but not differ."""
    by_id = {str(query.id): query for query in carried}
    disputes = []
    for query in known:
        earlier = by_id.get(str(query.id))
        if earlier is None or earlier.label is None:
            by_id[str(query.id)] = query
        elif not _is_same(query.label, earlier.label):
            disputes.append(f"id {str(query.id)!r} is {query.label!r}, and was {earlier.label!r}")
    if disputes:
        raise SetupError(
            f"known_labels and start_from disagree about {len(disputes):,} rows: "
            f"{'; '.join(disputes[:3])}. To correct labels, give them all as known_labels, with "
            "no start_from."
        )
    return list(by_id.values())


def check_still_known(known: Sequence[Query], ledger: Ledger) -> None:
    """On resuming, refuse labels that the run didn't begin with, which it would pass over."""
    held = {str(query.id): query.label for query in ledger.having("labeled")}
    new = [query.id for query in known if not _is_same(query.label, held.get(str(query.id)))]
    if new:
        raise SetupError(
            f"The run in {ledger.folder} can't be resumed, because known_labels has changed for "
            f"the ids {listing(new, 3)}. Put that back or leave it out, and give the new labels "
            "to a run that starts from this one."
        )


def _as_known(given: Any) -> KnownLabels:
    if isinstance(given, str | PathLike):
        return KnownLabels(read_labels(Path(given), Roles()), given)
    if isinstance(given, Mapping | pd.Series):
        return KnownLabels(given, "known_labels")
    raise SetupError(f"known_labels must be labels by id or a file of them, not {given!r:.60}.")


def _absent(keys: list[str], ids: Sequence[Any], source: object) -> list[str]:
    """Return the keys that are no id of the pool. If that is all of them, refuse the source."""
    in_pool = set(map(str, ids))
    absent = [key for key in keys if key not in in_pool]
    if keys and len(absent) == len(keys):
        raise SetupError(
            f"{source} has labels for the ids {listing(keys, 3)}, "
            f"and for none of the pool's: {listing(ids[:3])}."
        )
    return absent


def _is_same(label: Label | None, other: Label | None) -> bool:
    if label is None or other is None:
        return False
    return bool(encode([label], [other])[0] == 0)
