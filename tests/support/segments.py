"""Writes commit log segments as Cassandra would, and shares no code with the decoder.

    t = Table("ks.t", {"k": "int"}, {"c": "int"}, {"v": "text", "s": "set<int>"}, static={"n": "int"})
    first = t.write(1, Row(2, {"v": "a", "s": Elements({7}, overwrite=True)}, at=T, marker=True, ttl=60))
    second = t.write(1, Start(2, T + 1), End(5, T + 1, inclusive=False), static=Row(cells={"n": None}, at=T))
    Segment([[first], [second, batch(first, other.write(1, deletion=T))]], compression="LZ4").write(folder)

`t.cql` is its schema. A value is Python's own, or bytes, which are written as they are. A key of one column
needs no tuple. Times `at` are in microseconds. A `local_time` is the server's clock in seconds: when a
tombstone was made, or when a cell expires. It follows from `at` and the TTL, unless it is given.
"""

import re
import struct
from dataclasses import dataclass, field, replace
from uuid import NAMESPACE_OID, UUID, uuid5

from benchmarks.segment_files import FIRST_SECOND, FIRST_TIMESTAMP, sized, vint
from benchmarks.segment_files import Segment as Segment

_PACKED = {"boolean": "?", "tinyint": "b", "smallint": "h", "int": "i", "float": "f", "double": "d"}
_PACKED |= {"bigint": "q", "timestamp": "q", "time": "q", "date": "I"}
_WITHOUT_LENGTH = {"boolean", "int", "float", "bigint", "double", "timestamp", "uuid", "timeuuid"}


@dataclass(frozen=True)
class Deletion:
    """A bare timestamp does for one."""

    at: int
    local_time: int | None = None


@dataclass(frozen=True)
class Cell:
    """A value whose times are not its row's. None is a tombstone."""

    value: object
    at: int | None = None
    ttl: int | None = None
    local_time: int | None = None


@dataclass(frozen=True)
class Elements:
    """Of a multi-cell column. A bare set, list or dict does for those that are only added.

    A dict has a value, None or a `Cell` for each path, in the order to be written. The path is a map's key, a
    field's name, a list's timeuuid, or a set's element, whose value is b"".
    """

    cells: object = ()
    deletion: Deletion | int | None = None
    overwrite: bool = False  # a deletion just before the row's time


@dataclass(frozen=True)
class Row:
    clustering: object = ()
    cells: dict = field(default_factory=dict)
    at: int | None = None  # this, `ttl` and `local_time` are those of the marker and the cells
    marker: bool = False  # INSERT writes one
    ttl: int = 0
    local_time: int | None = None
    deletion: Deletion | int | None = None
    shadowable: bool = False


@dataclass(frozen=True)
class Start:
    """Opens a range deletion, in stored order. The prefix () is unbounded."""

    prefix: object
    deletion: Deletion | int
    inclusive: bool = True


@dataclass(frozen=True)
class End:
    prefix: object
    deletion: Deletion | int
    inclusive: bool = True


@dataclass(frozen=True)
class Boundary:
    """Closes one range and opens the next."""

    prefix: object
    closing: Deletion | int
    opening: Deletion | int
    closes_inclusively: bool = False


@dataclass
class Table:
    """Columns are given as {name: CQL type}, and `types` as {name: {field: CQL type}}."""

    name: str
    key: dict
    clustering: dict = field(default_factory=dict)
    columns: dict = field(default_factory=dict)
    static: dict = field(default_factory=dict)
    types: dict = field(default_factory=dict)
    descending: tuple = ()
    options: str = "cdc = true"
    id: UUID | None = None

    def __post_init__(self):
        self.id = self.id or uuid5(NAMESPACE_OID, self.name)

    @property
    def cql(self):
        def listed(columns, suffix=""):
            return [f"{name} {type_}{suffix}" for name, type_ in columns.items()]

        keyspace = self.name.partition(".")[0]
        types = (f"CREATE TYPE {keyspace}.{n} ({', '.join(listed(own))});\n" for n, own in self.types.items())
        columns = [*listed(self.key | self.clustering | self.columns), *listed(self.static, " static")]
        key = ", ".join([f"({', '.join(self.key)})", *self.clustering])
        order = ", ".join(f"{n} {'DESC' if n in self.descending else 'ASC'}" for n in self.clustering)
        options = filter(None, [f"ID = {self.id}", order and f"CLUSTERING ORDER BY ({order})", self.options])
        table = f"CREATE TABLE {self.name} ({', '.join(columns)}, PRIMARY KEY ({key}))"
        return f"{''.join(types)}{table}\n  WITH {' AND '.join(options)};\n"

    def write(self, key, *rows, static=None, deletion=None, unused=()):
        """A mutation of one partition. Rows and range markers stay in the order given.

        `unused` are columns that the update names although no row has them, as a batch's can.
        """
        parts = [encoded(v, t, self.types) for v, t in zip(_tuple(key), self.key.values(), strict=True)]
        key = parts[0] if len(parts) == 1 else b"".join(len(p).to_bytes(2) + p + b"\0" for p in parts)
        return b"\1" + self.id.bytes + sized(key) + _Update(self, rows, static, deletion, unused).data()


def batch(*mutations):
    """One mutation with the updates of all. Cassandra's have one key, and one update for each table."""
    return vint(sum(mutation[0] for mutation in mutations)) + b"".join(m[1:] for m in mutations)


def list_path(at, number=0):
    """The timeuuid of a list's element that was appended at this time."""
    ticks = at * 10 + number + 0x01B21DD213814000
    return UUID(fields=(ticks % 2**32, (ticks >> 32) % 2**16, ticks >> 48 | 0x1000, 0x80, 0, 1))


def _tuple(values):
    return values if isinstance(values, tuple) else (values,)


def _parsed(type_):
    """The name and the parameters of a type."""
    name, _, rest = type_.strip().partition("<")
    parameters, depth = [""], 0
    for piece in re.split("([<>,])", rest[:-1]):
        depth += (piece == "<") - (piece == ">")
        if piece == "," and not depth:
            parameters.append("")
        else:
            parameters[-1] += piece
    return name, parameters


def _has_length(type_):
    name, parameters = _parsed(type_)
    return _has_length(parameters[0]) if name in ("vector", "frozen") else name not in _WITHOUT_LENGTH


def encoded(value, type_, types=()):
    def parts(values, own_types):
        each = (v if v is None else encoded(v, t, types) for v, t in zip(values, own_types, strict=False))
        return b"".join(b"\xff" * 4 if data is None else len(data).to_bytes(4) + data for data in each)

    name, parameters = _parsed(type_)
    if isinstance(value, bytes):
        return value
    if name in _PACKED:
        return struct.pack(f">{_PACKED[name]}", value)
    match name:
        case "text" | "varchar" | "ascii":
            return value.encode()
        case "uuid" | "timeuuid":
            return value.bytes
        case "varint":
            return value.to_bytes(max(value, ~value).bit_length() // 8 + 1, signed=True)
        case "frozen":
            return encoded(value, parameters[0], types)
        case "list" | "set":
            elements = sorted(value) if isinstance(value, set) else value
            return len(value).to_bytes(4) + parts(elements, parameters * len(value))
        case "map":
            return len(value).to_bytes(4) + b"".join(parts(pair, parameters) for pair in value.items())
        case "tuple":
            return parts(value, parameters)
        case "vector":
            elements = (encoded(element, parameters[0], types) for element in value)
            return b"".join(map(sized, elements) if _has_length(type_) else elements)
    assert name in types, f"give a value of type {type_} as bytes"
    return parts(map(value.get, types[name]), types[name].values())


def _deletion(deletion):
    """With both times, or None."""
    if isinstance(deletion, int):
        deletion = Deletion(deletion)
    if deletion and deletion.local_time is None:
        return Deletion(deletion.at, deletion.at // 10**6)
    return deletion


def _cell(value, row):
    """With all its times. One that neither expires nor is a tombstone has no local time."""
    cell = value if isinstance(value, Cell) else Cell(value)
    at = row.at if cell.at is None else cell.at
    ttl = 0 if cell.value is None else row.ttl if cell.ttl is None else cell.ttl
    if cell.value is not None and not ttl:
        return Cell(cell.value, at, 0)
    local_time = cell.local_time
    if local_time is None:
        local_time = (at // 10**6 if row.local_time is None else row.local_time - row.ttl) + ttl
    return Cell(cell.value, at, ttl, local_time)


def _vint32(number):
    """Wraps, and keeps its sign, as Java's int does."""
    return vint((number + 2**31) % 2**32 - 2**31)


class _Update:
    """Its times are offsets from the least of them, so it is written twice: first only to find those."""

    def __init__(self, table, rows, static, deletion, unused):
        self.table, self.rows, self.static, self.deletion = table, rows, static, _deletion(deletion)
        self.declared = table.key | table.clustering | table.columns | table.static
        used = {*unused, *(name for row in (*rows, static) if isinstance(row, Row) for name in row.cells)}
        ordered = sorted(used, key=lambda name: (self.is_multi_cell(name), name.strip('"').encode()))
        self.static_names = [name for name in ordered if name in table.static]
        self.names = [name for name in ordered if name not in table.static]
        self.origins = {"at": FIRST_TIMESTAMP, "local_time": FIRST_SECOND, "ttl": 0}
        self.bases, self.seen = dict(self.origins), {kind: [] for kind in self.origins}

    def is_multi_cell(self, column):
        return _parsed(self.declared[column])[0] in ("set", "list", "map", *self.table.types)

    def data(self):
        if not (self.rows or self.static or self.deletion):
            return b"\1"
        self.body()
        self.bases = {kind: min(seen, default=self.origins[kind]) for kind, seen in self.seen.items()}
        data = bytes([0x10 | 0x04 * bool(self.deletion) | 0x08 * bool(self.static)])
        for kind, base in self.bases.items():
            data += (vint if kind == "at" else _vint32)(base - self.origins[kind])
        for names in [self.static_names] * bool(self.static) + [self.names]:
            data += vint(len(names)) + b"".join(sized(name.strip('"').encode()) for name in names)
        return data + self.body()

    def body(self):
        data = self.deleted(self.deletion) if self.deletion else b""
        data += self.row(self.static, is_static=True) if self.static else b""
        data += vint(sum(isinstance(row, Row) for row in self.rows))
        return (
            data + b"".join(self.row(r) if isinstance(r, Row) else self.bound(r) for r in self.rows) + b"\1"
        )

    def times(self, source, *kinds):
        data = b""
        for kind in kinds:
            self.seen[kind].append(time := getattr(source, kind))
            data += (vint if kind == "at" else _vint32)(time - self.bases[kind])
        return data

    def deleted(self, deletion):
        if deletion is None:  # the least timestamp and the greatest local time, which count for no base
            return vint(-(2**63) - self.bases["at"]) + _vint32(2**63 - 1 - self.bases["local_time"])
        return self.times(_deletion(deletion), "at", "local_time")

    def prefix(self, values):
        data, pairs = b"", list(zip(_tuple(values), self.table.clustering.values(), strict=False))
        for first in range(0, len(pairs), 32):
            flags, some = 0, b""
            for place, (value, type_) in enumerate(pairs[first : first + 32]):
                if value is None:
                    flags |= 2 << 2 * place
                elif raw := encoded(value, type_, self.table.types):
                    some += sized(raw) if _has_length(type_) else raw
                else:
                    flags |= 1 << 2 * place
            data += vint(flags) + some
        return data

    def bound(self, bound):
        if isinstance(bound, Boundary):
            kind, deletions = 5 if bound.closes_inclusively else 2, (bound.closing, bound.opening)
        else:
            kind, deletions = (
                ((7, 1) if isinstance(bound, Start) else (0, 6))[bound.inclusive],
                [bound.deletion],
            )
        opening = struct.pack(">BBH", 0x02, kind, len(_tuple(bound.prefix)))
        return opening + self.prefix(bound.prefix) + b"".join(map(self.deleted, deletions))

    def row(self, row, is_static=False):
        named = self.static_names if is_static else self.names
        own = [name for name in named if name in row.cells]
        elements = {name: self.elements(name, row) for name in own if self.is_multi_cell(name)}
        has_deletions = any(some.deletion is not None for some in elements.values())
        marker = _cell(b"", row) if row.marker else None
        flags, data = 0x40 * has_deletions, b"" if is_static else self.prefix(row.clustering)
        if marker:
            flags |= 0x0C if marker.ttl else 0x04
            data += self.times(marker, "at", *(("ttl", "local_time") if marker.ttl else ()))
        if row.deletion is not None:
            flags |= 0x10
            data += self.deleted(row.deletion)
        if own == named:
            flags |= 0x20
        else:
            data += _subset(own, named)
        for name in own:
            if name in elements:
                data += self.deleted(elements[name].deletion) if has_deletions else b""
                data += vint(len(elements[name].cells))
                data += b"".join(self.cell(c, type_, marker, path) for path, c, type_ in elements[name].cells)
            else:
                data += self.cell(_cell(row.cells[name], row), self.declared[name], marker)
        more = is_static | 0x02 * row.shadowable
        return bytes([flags | 0x80, more] if more else [flags]) + data

    def elements(self, column, row):
        """Its cells become (path, cell, type). None, for the column, deletes it."""
        value, types = row.cells[column], self.table.types
        local_time = None if row.local_time is None else row.local_time - row.ttl
        if value is None:
            return Elements((), Deletion(row.at, local_time))
        given = value if isinstance(value, Elements) else Elements(value)
        if given.overwrite:
            given = replace(given, deletion=Deletion(row.at - 1, local_time or row.at // 10**6))
        (name, parameters), cells, found = _parsed(self.declared[column]), given.cells, []
        if isinstance(cells, set):
            cells = dict.fromkeys(sorted(cells), b"")
        elif not isinstance(cells, dict):
            cells = {list_path(row.at, number): element for number, element in enumerate(cells)}
        for path, element in cells.items():
            if name not in types:
                path_type, type_ = "timeuuid" if name == "list" else parameters[0], parameters[-1]
            elif isinstance(path, bytes):
                path_type, type_ = "blob", next(iter(types[name].values()))
            else:
                path, path_type, type_ = list(types[name]).index(path), "smallint", types[name][path]
            found.append((encoded(path, path_type, types), _cell(element, row), type_))
        return Elements(found, given.deletion)

    def cell(self, cell, type_, marker, path=None):
        value = b"" if cell.value is None else encoded(cell.value, type_, self.table.types)
        flags, data = 0x01 * (cell.value is None) | 0x02 * bool(cell.ttl) | 0x04 * (not value), b""
        if marker and cell.at == marker.at:
            flags |= 0x08
        else:
            data += self.times(cell, "at")
        if marker and cell.ttl and (cell.ttl, cell.local_time) == (marker.ttl, marker.local_time):
            flags |= 0x10
        elif cell.local_time is not None:
            data += self.times(cell, "local_time", *(("ttl",) if cell.ttl else ()))
        if path is not None:
            data += sized(path)
        if value:
            data += sized(value) if path is not None or _has_length(type_) else value
        return bytes([flags]) + data


def _subset(own, named):
    missing = [place for place, name in enumerate(named) if name not in own]
    if len(named) < 64:
        return vint(sum(1 << place for place in missing))
    listed = map(named.index, own) if len(own) < len(named) // 2 else missing
    return vint(len(missing)) + b"".join(map(vint, listed))
