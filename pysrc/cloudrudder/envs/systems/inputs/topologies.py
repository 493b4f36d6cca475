"""A network of nodes and two-way links: the built-in grid, JSON, an edge list or GraphML."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from xml.parsers import expat

import msgspec
import numpy as np

from cloudrudder.arrays import Floats, Ints
from cloudrudder.envs.settings import Finite
from cloudrudder.envs.systems.inputs.rows import fields_by_line, is_path, one_file
from cloudrudder.errors import InputError
from cloudrudder.julia.defaults import DEFAULTS
from cloudrudder.traces.input.files import InputFile
from cloudrudder.traces.input.streams import read_text
from cloudrudder.validation import convert

_MOST_NODES, _MOST_ENTRIES = 2000, 10**7
_EXAMPLE = '{"nodes": [{"id": 0}, {"id": 1}], "edges": [[0, 1]]}'
_Name = str | int


class _Node(msgspec.Struct):
    id: _Name
    x: Finite | None = None
    y: Finite | None = None


class _Edge(msgspec.Struct):
    source: _Name
    target: _Name


_Nodes = list[tuple[str, _Node]]
_Edges = list[tuple[str, str, str]]
"""In both, each entry begins with its place in the file."""


@dataclass(frozen=True, eq=False)
class Topology:
    names: tuple[str, ...] = field(repr=False)
    edges: Ints = field(repr=False)
    """A row for each link, of positions among the names."""
    places: Floats = field(repr=False)
    """A row for each node, within the unit square."""

    def stored(self) -> dict[str, Any]:
        nodes = zip(self.names, self.places.tolist(), strict=True)
        return {
            "nodes": [{"id": name, "x": x, "y": y} for name, (x, y) in nodes],
            "edges": [[self.names[one], self.names[other]] for one, other in self.edges],
        }


def hop_counts(count: int, edges: Ints, sources: Sequence[int] | None = None) -> Floats:
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra

    links = csr_array((np.ones(len(edges)), tuple(edges.T.astype(np.int32))), (count, count))
    return np.asarray(dijkstra(links, directed=False, indices=sources, unweighted=True))


def grid() -> Topology:
    """Boyan and Littman's: two meshes that meet at one link, and a long way round."""
    own = DEFAULTS["grid"]
    places = np.array([(x, y) for y in own["rows"] for x in own["columns"]])
    names = tuple(map(str, range(len(places))))
    return Topology(names, np.array(own["edges"]), places / places.max(axis=0))


def read_topology(source: Any, place: str = "topology") -> Topology:
    """From a file, or from what a JSON file would decode to."""
    if isinstance(source, Topology):
        return source
    if not is_path(source):
        return _checked(place, *_from_table(source, place, {}))
    text = read_text(file := one_file(source))
    readers = {"{": _from_json, "[": _from_json, "<": _from_graphml}
    reader = readers.get(text.lstrip()[:1], _from_list)
    return _checked(file.name, *reader(text, file))


def _from_list(text: str, file: InputFile) -> tuple[_Nodes, _Edges]:
    edges = _Edges()
    for line, fields in fields_by_line(text):
        ends = fields[:-1] if fields[-1] == "{}" else fields  # as NetworkX writes it
        if len(ends) != 2 or not all(one and one.isprintable() for one in ends):
            raise InputError(f"{file.at(line)}: write the two nodes of a link, and no weight.")
        if edges or " ".join(sorted(ends)).lower() not in ("source target", "from to", "dst src"):
            edges.append((file.at(line), *ends))  # type: ignore[arg-type]
    return [], edges


def _from_json(text: str, file: InputFile) -> tuple[_Nodes, _Edges]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        place = file.at(getattr(error, "lineno", 1))
        raise InputError(f"{place}: this is not JSON. Write it as {_EXAMPLE}.") from None
    lines = {key: list(_item_lines(text, key)) for key in ("nodes", "edges", "links")}
    return _from_table(document, file.name, lines)


def _item_lines(text: str, key: str) -> Iterator[int]:
    """The line of each item in the JSON list with this key."""
    found = re.search(rf'"{key}"\s*:\s*\[', text)
    gap, decoder = re.compile(r"[\s,]*"), json.JSONDecoder()
    line, counted, position = 1, 0, found.end() if found else len(text)
    while (blank := gap.match(text, position)) and text[blank.end() : blank.end() + 1] not in "]":
        line, counted = line + text.count("\n", counted, blank.end()), blank.end()
        yield line
        position = decoder.raw_decode(text, counted)[1]


def _from_table(table: Any, name: str, lines: Mapping[str, list[int]]) -> tuple[_Nodes, _Edges]:
    if not (isinstance(table, Mapping) and {"edges", "links"} & table.keys()):
        raise InputError(f'{name}: it has no "edges". Write it as {_EXAMPLE}.')
    if table.get("directed"):
        raise InputError(f'{name}: links carry both ways here. Make "directed" false.')

    def items(key: str, kind: Any) -> Iterator[tuple[str, Any]]:
        own = lines.get(key, [])
        for k, item in enumerate(convert(table.get(key, []), list[Any], f"{name}, {key}")):
            place = f"{name}, {f'line {own[k]}, ' if k < len(own) else ''}{key[:-1]} {k + 1}"
            yield place, convert(item, kind, place)

    nodes = [
        (place, one if isinstance(one, _Node) else _Node(one))
        for place, one in items("nodes", _Node | _Name)
    ]
    edges = _Edges()
    for place, one in items("edges" if "edges" in table else "links", _Edge | tuple[_Name, _Name]):
        source, target = msgspec.structs.astuple(one) if isinstance(one, _Edge) else one
        edges.append((place, str(source), str(target)))
    return nodes, edges


def _from_graphml(text: str, file: InputFile) -> tuple[_Nodes, _Edges]:
    """With expat itself, which knows the line of each element."""
    parser, nodes, edges = expat.ParserCreate(namespace_separator=" "), _Nodes(), _Edges()

    def refuse(problem: str) -> None:
        raise InputError(f"{file.at(parser.CurrentLineNumber)}: {problem}")

    def element(tag: str, given: dict[str, str]) -> None:
        kind, place = tag.rpartition(" ")[2], file.at(parser.CurrentLineNumber)
        needed = {"node": ["id"], "edge": ["source", "target"]}.get(kind, [])
        if not all(map(given.get, needed)):
            refuse(f"give the {kind} its {' and '.join(needed)}.")
        is_directed = given.get("edgedefault") == "directed" or given.get("directed") == "true"
        if kind == "hyperedge" or is_directed:
            refuse("a link joins two nodes, and carries both ways. Make the graph undirected.")
        if kind == "node":
            nodes.append((place, _Node(given["id"])))
        elif kind == "edge":
            edges.append((place, given["source"], given["target"]))

    parser.StartElementHandler = element
    parser.EntityDeclHandler = lambda *_: refuse("entities are not read. Write them out.")
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        problem = expat.ErrorString(error.code)
        raise InputError(
            f"{file.at(error.lineno)}: this is not GraphML ({problem}). Mend it."
        ) from None
    return nodes, edges


def _checked(name: str, nodes: _Nodes, edges: _Edges) -> Topology:
    """Where no nodes are listed, they are those of the edges. Parallel links count as one."""
    mentions: dict[str, str] = {}
    for place, node in nodes:
        if str(node.id) in mentions:
            raise InputError(f"{place}: the node {node.id!r:.80} is there twice. Keep one.")
        mentions[str(node.id)] = place
    for place, *ends in edges:
        if ends[0] == ends[1]:
            raise InputError(f"{place}: it links {ends[0]!r:.80} to itself. Take it out.")
        for end in (one for one in ends if one not in mentions):
            if nodes:
                raise InputError(f"{place}: there is no node {end!r:.80}. Add it to the nodes.")
            mentions[end] = place
    if not edges:
        raise InputError(f"{name}: it has no links. Give at least one.")
    names = list(mentions)
    if not nodes and all(re.fullmatch(r"[0-9]{1,18}", one) for one in names):
        names.sort(key=int)
    position = {one: k for k, one in enumerate(names)}
    links = np.unique([sorted((position[one], position[other])) for _, one, other in edges], axis=0)
    if len(names) > _MOST_NODES or len(names) * len(links) > _MOST_ENTRIES:
        raise InputError(
            f"{name}: it is too large for routing tables. Keep to {_MOST_NODES:,} nodes, and "
            f"nodes times links to {_MOST_ENTRIES:,}."
        )
    hops = hop_counts(len(names), links)
    for apart in (names[k] for k in np.flatnonzero(np.isinf(hops[0]))):
        raise InputError(
            f"{mentions[apart]}: the network is disconnected: no path leads from {names[0]!r:.80} "
            f"to {apart!r:.80}. Add a link, or take that part out."
        )
    given = np.array([[node.x, node.y] for _, node in nodes], float)
    places = given if nodes and np.isfinite(given).all() else _laid_out(hops)
    spans = np.ptp(places, axis=0)
    within_square = (places - places.min(axis=0)) / np.where(spans > 1e-6, spans, 1)
    return Topology(tuple(names), links, within_square)


def _laid_out(hops: Floats) -> Floats:
    """Classical scaling: distances in the plane follow the hop counts."""
    squares = hops**2 - (hops**2).mean(axis=0)
    return np.asarray(np.linalg.eigh(squares.mean(axis=1, keepdims=True) - squares)[1][:, :-3:-1])
