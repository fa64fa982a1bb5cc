"""Every row that was asked about. A label is on disk before anything else happens."""

from collections.abc import Iterable
from dataclasses import asdict, astuple, dataclass, fields
from pathlib import Path
from typing import Literal

from flower_cl.data.labels import Label
from flower_cl.storage.files import read_json, to_csv, write_atomically, write_json


@dataclass
class Query:
    """``round`` is the latest in which the row was asked about. ``party`` nominated it."""

    id: int | str
    round: int
    party: str
    chosen_by: Literal["sampling", "chance"]
    status: Literal["open", "labeled", "skipped"] = "open"
    label: Label | None = None


class Ledger:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        path = folder / "labels.json"
        saved = read_json(path)["queries"] if path.exists() else []
        self.queries = {str(entry["id"]): Query(**entry) for entry in saved}

    @property
    def round(self) -> int:
        return max((query.round for query in self.queries.values()), default=0)

    def having(self, *statuses: str, until: float = float("inf")) -> list[Query]:
        return [q for q in self.queries.values() if q.status in statuses and q.round <= until]

    def ask(self, server_round: int, queries: Iterable[Query]) -> None:
        for query in queries:
            query.round = server_round
            self.queries.pop(str(query.id), None)
            self.queries[str(query.id)] = query
        self.save()

    def settle(self, query: Query, label: Label | None) -> None:
        """Record a label or, with None, that the row is never to be asked about again."""
        query.status, query.label = "skipped" if label is None else "labeled", label

    def save(self) -> None:
        queries = self.queries.values()
        write_json(self.folder / "labels.json", {"queries": [asdict(query) for query in queries]})
        lines = [[field.name for field in fields(Query)], *map(astuple, queries)]
        write_atomically(self.folder / "labels.csv", to_csv(lines).encode())
