"""The ledger of every row that was asked about. It saves a label before anything uses it."""

import math
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from flower_cl.data.labels import Label, encode
from flower_cl.errors import Damaged
from flower_cl.storage.files import keep_aside, read_json, write_json
from flower_cl.storage.queries import CSV_COPY, JSON_COPY, loosely, read_queries, write_queries

RECEIPT = ".labels-bought.json"
"""How many labels were paid for. A checkpoint may be rounds behind, so it can't say."""


@dataclass
class Query:
    """A row that was asked about, most recently in ``round``. ``party`` nominated it.

    Round 0 has what the run began with: an earlier run's queries, and labels that were "known".
    """

    id: int | str
    round: int
    party: str
    chosen_by: Literal["sampling", "chance", "known"]
    status: Literal["open", "labeled", "skipped"] = "open"
    label: Label | None = None


class Ledger:
    """A run's ``queries``, by the text of their ids, in the order in which they were last asked."""

    def __init__(self, folder: Path) -> None:
        saved = read_queries(folder)
        self.folder = folder
        self.queries = {str(entry["id"]): Query(**entry) for entry in saved.entries}
        self._typed = saved.typed
        self._suspects = saved.suspects

    @property
    def round(self) -> int:
        """The latest round that has a batch, or 0."""
        return max((query.round for query in self.queries.values()), default=0)

    def having(self, *statuses: str, until: float = math.inf) -> list[Query]:
        """The queries with one of these statuses, up to and including the round ``until``."""
        queries = self.queries.values()
        return [query for query in queries if query.status in statuses and query.round <= until]

    def spent(self, until: float = math.inf) -> int:
        """How many labels count against the budget. Those that were known cost nothing."""
        labeled = self.having("labeled", until=until)
        return sum(query.chosen_by != "known" for query in labeled)

    def ask(self, server_round: int, queries: Iterable[Query]) -> None:
        """Put new or earlier queries at the end, as part of this round, and save."""
        for query in queries:
            query.round = server_round
            self.queries.pop(str(query.id), None)
            self.queries[str(query.id)] = query
        self.save()

    def settle(self, query: Query, label: Label | None) -> None:
        """Record a label or, with None, that the row is never to be asked about again."""
        query.label = label
        if label is None:
            query.status = "skipped"
        else:
            query.status = "labeled"

    def save(self) -> None:
        """Write labels.json and labels.csv. A damaged one is first kept under another name."""
        for path in self._suspects:
            if path.exists():
                keep_aside(path)
        self._suspects = []
        if self.queries:
            write_queries(self.folder, [asdict(query) for query in self.queries.values()])
            write_json(self.folder / RECEIPT, {"labels": len(self.having("labeled"))})

    def mend(self) -> None:
        """Write both files again, if one was found damaged."""
        if self._suspects:
            self.save()

    def labels_paid_for(self) -> int:
        """The count on the receipt, which is 0 where there is none to read."""
        with suppress(Damaged):
            return int(read_json(self.folder / RECEIPT, needs=["labels"])["labels"])
        return 0

    def match_ids(self, pool_ids: Sequence[int | str]) -> None:
        """Give each query the pool's own id, which a recovered copy may have in another form."""
        by_text = {str(key): key for key in pool_ids}
        alike: dict[Hashable, list[int | str]] = {}
        if not self._typed:
            for key in pool_ids:
                alike.setdefault(loosely(key), []).append(key)
        for text, query in self.queries.items():
            matches = alike.get(loosely(text), [])
            if text in by_text:
                matches = [by_text[text]]
            elif query.round == 0 and len(matches) != 1:
                continue  # an earlier run's row, which has left the pool
            if len(matches) != 1:
                raise Damaged(
                    f"The labels in {self.folder} are for the id {text!r}, which is not in the "
                    f"pool. Put back the run's pool, or {JSON_COPY} or {CSV_COPY} from a backup."
                )
            query.id = matches[0]
        self.queries = {str(query.id): query for query in self.queries.values()}

    def match_labels(self, classes: Sequence[Label]) -> None:
        """Respell the labels whose types had to be guessed, so that they match the classes."""
        if self._typed:
            return
        for query in self.queries.values():
            if query.label is None:
                continue
            code = encode([query.label], classes)[0]
            if code >= 0:
                query.label = classes[code]
        self._typed = True
