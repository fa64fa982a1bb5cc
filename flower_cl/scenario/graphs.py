"""Reading a scenario's ``graph``: a name, a table, a file of edges, a function, or a list."""

import csv
import shlex
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeAlias

import networkx as nx

from flower_cl.core.graph import Graph, GraphLike, Schedule, Topology
from flower_cl.core.importing import import_callable
from flower_cl.core.settings import check_keys
from flower_cl.data.tables.cells import SEPARATORS, read_cells
from flower_cl.data.tables.formats import TableFormat
from flower_cl.errors import SetupError, suggestion
from flower_cl.storage.files import check_file

HEADERS = {
    ("source", "target"),
    ("from", "to"),
    ("src", "dst"),
    ("sender", "receiver"),
    ("speaker", "listener"),
}
TITLE_LINES = 3

Edges: TypeAlias = list[tuple[int, Any]]
"""Each edge's line or place in its list, and its cells, not yet checked."""


def read_graph(value: Any, folder: Path, python_path: list[str], names: list[str]) -> GraphLike:
    """The strategy's ``graph``, from any form that a scenario allows."""
    table = _as_table(value)
    if "function" in table:
        check_keys(table, ("function", "every"), "graph")
        return Schedule(import_callable(table["function"], python_path), table.get("every", 1))
    if "file" in table:
        check_keys(table, ("file", "directed", "every"), "graph")
        return _from_files(table, folder, names)
    if "edges" in table:
        check_keys(table, ("edges", "directed", "every"), "graph")
        if not isinstance(table["edges"], list):
            raise SetupError(f"graph: edges = {table['edges']!r} must be a list.")
        edges = list(enumerate(table["edges"], start=1))
        return _graph(edges, "graph: edge", names, directed=_is_directed(table))
    check_keys(table, (field.name for field in fields(Topology)), "graph")
    if "kind" not in table:
        raise SetupError('graph needs a kind, as in kind = "ring", or a file, edges or function.')
    return Topology(**table)


def read_edges(path: Path, names: list[str], *, directed: bool = True) -> Graph:
    """Read a file with one edge a line: a sender, a receiver and perhaps a weight.

    The cells are separated as in a CSV file, or by spaces.
    """
    check_file(path)
    try:
        text = path.read_text(encoding="utf-8-sig")
        edges = _lines(text)
    except (ValueError, csv.Error) as error:
        raise SetupError(f"{path} can't be read as a list of edges in UTF-8: {error}.") from error
    for place, (line, cells) in enumerate(edges[:TITLE_LINES]):
        header = _header(cells, names)
        if header is None:
            continue
        if any(separator in text for separator in SEPARATORS):
            edges = _by_header(path, line, header)
        else:
            edges = edges[place + 1 :]
        break
    if not edges:
        raise SetupError(f"{path} has no edges.")
    return _graph(edges, f"{path}, line", names, directed=directed)


def _as_table(value: Any) -> dict[str, Any]:
    """Expand a short form of ``graph`` into the table that it stands for."""
    if isinstance(value, dict):
        return value
    if isinstance(value, list):
        return {"edges": value}
    if not isinstance(value, str):
        raise SetupError(f"graph = {value!r} must be a name, a file, a list of edges or a table.")
    if ":" in value:
        return {"function": value}
    if Path(value).suffix:
        return {"file": value}
    return {"kind": value}


def _is_directed(table: dict[str, Any]) -> bool:
    directed = table.get("directed", True)
    if not isinstance(directed, bool):
        raise SetupError(f"graph: directed = {directed!r} must be true or false.")
    return directed


def _from_files(table: dict[str, Any], folder: Path, names: list[str]) -> GraphLike:
    directed = _is_directed(table)
    files = table["file"]
    if not isinstance(files, list):
        files = [files]
    if not files:
        raise SetupError("graph: file = [] names no file.")
    graphs = [read_edges(folder / str(file), names, directed=directed) for file in files]
    if len(graphs) == 1:
        return graphs[0]
    return Schedule(graphs, table.get("every", 1))


def _lines(text: str) -> Edges:
    """The lines that are neither blank nor comments."""
    edges = []
    for number, line in enumerate(text.splitlines(), start=1):
        if line.lstrip().startswith("#"):
            continue
        cells = _cells(line)
        if cells:
            edges.append((number, cells))
    return edges


def _cells(line: str) -> list[str]:
    # The comma comes last, because it may be part of a name.
    separators = [separator for separator in ";\t|," if separator in line]
    if separators:
        cells = next(csv.reader([line], delimiter=separators[0], skipinitialspace=True))
    else:
        cells = shlex.split(line)
    # networkx writes an edge with no attributes as "a b {}".
    return [cell.strip() for cell in cells if cell.strip() not in {"", "{}"}]


def _header(cells: list[str], names: list[str]) -> tuple[str, str] | None:
    """The names of the sender's and the receiver's columns, if the line is a header."""
    words = {cell.casefold() for cell in cells if cell not in names}
    for pair in HEADERS:
        if words.issuperset(pair):
            return pair
    return None


def _by_header(path: Path, line: int, header: tuple[str, str]) -> Edges:
    table = read_cells(path, TableFormat(header=True, skip_rows=line - 1))
    table = table.rename(columns=str.casefold)
    columns = list(header)
    others = [name for name in table.columns if name not in header]
    if "weight" in others:
        columns.append("weight")
    elif others:
        raise SetupError(f"{path}: call its column of weights 'weight', or remove {others[0]!r}.")
    edges: Edges = []
    for number, sender, receiver, *weight in table[columns].itertuples():
        edges.append((number, [sender, receiver, *filter(None, weight)]))
    return edges


def _graph(edges: Edges, where: str, names: list[str], *, directed: bool) -> Graph:
    graph: Graph = nx.DiGraph() if directed else nx.Graph()
    for number, cells in edges:
        sender, receiver, weight = _edge(cells, f"{where} {number}")
        for name in (sender, receiver):
            if name not in names:
                raise SetupError(
                    f"{where} {number} names {name!r}, which is no party. {suggestion(name, names)}"
                )
        graph.add_edge(sender, receiver, weight=weight)
    return graph


def _edge(cells: Any, where: str) -> tuple[Any, Any, float]:
    match cells:
        case [sender, receiver]:
            return sender, receiver, 1.0
        case [sender, receiver, weight]:
            with suppress(ValueError, TypeError):
                return sender, receiver, float(weight)
    raise SetupError(f"{where}: {cells} is not a sender, a receiver and perhaps a weight.")
