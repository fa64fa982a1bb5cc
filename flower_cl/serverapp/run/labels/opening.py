"""The ledger with which a label-sharing run opens, whether it is new or resumed."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from flower_cl.errors import SetupError
from flower_cl.serverapp.labeling.first_labels import (
    carried_queries,
    check_still_known,
    known_queries,
    merged,
)
from flower_cl.serverapp.labeling.ledger import Ledger
from flower_cl.serverapp.run.origin import open_finished
from flower_cl.serverapp.run.state import Opening


def open_ledger(opening: Opening, known_labels: Any, ids: Sequence[Any]) -> Ledger:
    """A new run's first labels are in it, but not yet on disk: its parties may still refuse."""
    journal = opening.journal
    # Labels cost money: even a run with no folder writes them down.
    folder = journal.folder or Path(tempfile.gettempdir(), f"flower-cl-labels-{journal.run}")
    ledger = Ledger(folder)
    known = known_queries(known_labels, ids)
    if ledger.queries or opening.has_begun_before:
        if ledger.queries:  # otherwise they are lost, which the run says in its own words
            check_still_known(known, ledger)
        return ledger

    carried = []
    origin = opening.origin
    if origin is not None:
        earlier = open_finished(Path(origin.folder))
        if earlier.id != origin.run:
            raise SetupError(f"start_from: {origin.folder} now holds another run.")
        carried = carried_queries(earlier, ids)
    ledger.queries = {str(query.id): query for query in merged(carried, known)}
    return ledger
