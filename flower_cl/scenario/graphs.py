"""A scenario's ``graph``: a name, a table, a file of edges, a function, or a list of these."""

import csv
import shlex
from dataclasses import fields
from pathlib import Path
from typing import Any

import networkx as nx

from flower_cl.base.importing import import_callable
from flower_cl.base.settings import check_keys
from flower_cl.data.tables.cells import SEPARATORS, TableFormat, check_file, read_cells
from flower_cl.errors import SetupError, suggestion
from flower_cl.methods.graph import Graph, GraphLike, Schedule, Topology

HEADERS = {("source", "target"), ("from", "to"), ("src", "dst"), ("speaker", "listener")}
TITLE_LINES = 3


def read_graph(value: Any, folder: Path, python_path: list[str], names: list[str]) -> GraphLike:
    if isinstance(value, list):
        value = {"edges": value}
    elif isinstance(value, str):
        value = {"function" if ":" in value else "file" if Path(value).suffix else "kind": value}
    if not isinstance(value, dict):
        raise SetupError(f"graph = {value!r} must be a name, a file, a list of edges or a table.")
    if "function" in value:
        check_keys(value, ("function", "every"), "graph")
        return Schedule(import_callable(value["function"], python_path), value.get("every", 1))
    if "file" in value or "edges" in value:
        check_keys(value, ("file" if "file" in value else "edges", "directed", "every"), "graph")
        if not isinstance(directed := value.get("directed", True), bool):
            raise SetupError(f"graph: directed = {directed!r} must be true or false.")
        if "edges" in value:
            return _graph(list(enumerate(value["edges"], 1)), "graph: edge", directed, names)
        files = value["file"] if isinstance(value["file"], list) else [value["file"]]
        graphs = [read_edges(folder / str(file), names, directed=directed) for file in files]
        return Schedule(graphs, value.get("every", 1)) if len(graphs) > 1 else graphs[0]
    check_keys(value, (field.name for field in fields(Topology)), "graph")
    if "kind" not in value:
        raise SetupError('graph needs a kind, as in kind = "ring", or a file, edges or function.')
    return Topology(**value)


def read_edges(path: Path, names: list[str], *, directed: bool = True) -> Graph:
    """One edge a line: speaker, listener and perhaps a weight. Spaces separate them too."""
    check_file(path)
    try:
        text = path.read_text(encoding="utf-8-sig")
        lines = enumerate(text.splitlines(), start=1)
        edges = [
            (n, cells) for n, line in lines if line.lstrip()[:1] != "#" and (cells := _cells(line))
        ]
    except (ValueError, csv.Error) as error:
        raise SetupError(f"{path} can't be read as a list of edges in UTF-8: {error}.") from error
    for place, (line, cells) in enumerate(edges[:TITLE_LINES]):
        words = {cell.casefold() for cell in cells if cell not in names}
        if header := next((pair for pair in HEADERS if words >= set(pair)), None):
            is_table = any(separator in text for separator in SEPARATORS)
            edges = _by_header(path, line, header) if is_table else edges[place + 1 :]
            break
    if not edges:
        raise SetupError(f"{path} has no edges.")
    return _graph(edges, f"{path}, line", directed, names)


def _by_header(path: Path, line: int, header: tuple[str, str]) -> list[tuple[int, Any]]:
    table = read_cells(path, TableFormat(header=True, skip_rows=line - 1)).rename(
        columns=str.casefold
    )
    others = [name for name in table.columns if name not in header]
    if others and "weight" not in others:
        raise SetupError(f"{path}: call its column of weights 'weight', or remove {others[0]!r}.")
    rows = table[[*header, "weight"] if others else list(header)].itertuples()
    return [(number, [*cells[:2], *filter(None, cells[2:])]) for number, *cells in rows]


def _cells(line: str) -> list[str]:
    separator = next((char for char in sorted(SEPARATORS, key=",".__eq__) if char in line), None)
    cells = (
        next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        if separator
        else shlex.split(line)
    )
    # networkx writes an edge with no attributes as "a b {}".
    return [cell.strip() for cell in cells if cell.strip() not in {"", "{}"}]


def _graph(edges: list[tuple[int, Any]], where: str, directed: bool, names: list[str]) -> Graph:
    graph: Graph = nx.DiGraph() if directed else nx.Graph()
    for number, cells in edges:
        try:
            speaker, listener, *rest = cells if isinstance(cells, list) else [cells]
            (weight,) = map(float, rest or [1])
        except (ValueError, TypeError):
            raise SetupError(
                f"{where} {number}: {cells} is not a speaker, a listener and perhaps a weight."
            ) from None
        for name in (speaker, listener):
            if name not in names:
                raise SetupError(
                    f"{where} {number} names {name!r}, which is no party. {suggestion(name, names)}"
                )
        graph.add_edge(speaker, listener, weight=weight)
    return graph
