"""CQL types. Each composite type builds its values with `of`."""

import json
import struct
from dataclasses import dataclass

from cassandra.marshal import uvint_pack

from tests.support.model.values import Value, cql_of, integer, json_of

# What a set's element holds: its key is all there is to it.
PRESENT = Value(b"", "", "", ())


def _sized(parts):
    return b"".join(
        struct.pack(">i", -1) if part is None else struct.pack(">i", len(part.raw)) + part.raw
        for part in parts
    )


def _composite(raw, cql, json_text, parts, elements=()):
    order = tuple((0,) if part is None else (1, part.order) for part in parts)
    finite = all(part is None or part.finite for part in parts)
    return Value(raw, cql, json_text, order, tuple(elements), finite)


def _cql_items(items):
    return ", ".join(map(cql_of, items))


def _json_array(items):
    return "[" + ", ".join(map(json_of, items)) + "]"


def _json_object(pairs):
    return "{" + ", ".join(f"{name}: {json_of(value)}" for name, value in pairs) + "}"


def _json_key(key):
    if key.json == "null":
        # NaN and the infinities keep their names here, or they would be one key.
        return f'"{key.cql}"'
    return key.json if key.json.startswith('"') else json.dumps(key.json, ensure_ascii=False)


def declared(datatype):
    """The type's spelling wherever it is stored as a single cell."""
    return f"frozen<{datatype.name}>" if isinstance(datatype, COLLECTIONS) else datatype.name


def has_duration(datatype):
    """Durations have no order, so they can be neither keys nor compared with < or >."""
    return datatype.name == "duration" or any(map(has_duration, datatype.children))


@dataclass(frozen=True)
class Scalar:
    name: str
    children = ()


@dataclass(frozen=True)
class ListOf:
    item: object
    key = Scalar("timeuuid")

    @property
    def name(self):
        return f"list<{declared(self.item)}>"

    @property
    def children(self):
        return (self.item,)

    def of(self, items):
        raw = struct.pack(">i", len(items)) + _sized(items)
        elements = [(integer(index), item) for index, item in enumerate(items)]
        return _composite(raw, f"[{_cql_items(items)}]", _json_array(items), items, elements)

    def of_elements(self, elements):
        return self.of([elements[key] for key in sorted(elements)])


@dataclass(frozen=True)
class SetOf:
    key: object

    @property
    def name(self):
        return f"set<{declared(self.key)}>"

    @property
    def children(self):
        return (self.key,)

    def of(self, items):
        """The literal keeps the order and the repeats of `items`."""
        keys = sorted(set(items))
        raw = struct.pack(">i", len(keys)) + _sized(keys)
        elements = [(key, PRESENT) for key in keys]
        return _composite(raw, f"{{{_cql_items(items)}}}", _json_array(keys), keys, elements)

    def of_elements(self, elements):
        return self.of(list(elements))


@dataclass(frozen=True)
class MapOf:
    key: object
    item: object

    @property
    def name(self):
        return f"map<{declared(self.key)}, {declared(self.item)}>"

    @property
    def children(self):
        return (self.key, self.item)

    def of_elements(self, elements):
        pairs = [(key, elements[key]) for key in sorted(elements)]
        parts = [part for pair in pairs for part in pair]
        raw = struct.pack(">i", len(pairs)) + _sized(parts)
        cql = "{" + ", ".join(f"{key.cql}: {item.cql}" for key, item in elements.items()) + "}"
        return _composite(raw, cql, _json_object((_json_key(k), item) for k, item in pairs), parts, pairs)


@dataclass(frozen=True)
class Udt:
    name: str
    children: tuple
    key = Scalar("smallint")

    @property
    def ddl(self):
        fields = ", ".join(f"{self.field(n)} {declared(child)}" for n, child in enumerate(self.children))
        return f"CREATE TYPE ks.{self.name} ({fields});"

    @property
    def keys(self):
        return [integer(index, size=2) for index in range(len(self.children))]

    @staticmethod
    def field(index):
        # Not alphabetical, so that position and name give different orders.
        return "zam"[index]

    def of_elements(self, elements):
        """The literal names the fields in `elements`, which may be None; the others are null too."""
        parts = [elements.get(key) for key in self.keys]
        cql = "{" + ", ".join(f"{self.field(k.order)}: {cql_of(item)}" for k, item in elements.items()) + "}"
        json_text = _json_object((f'"{self.field(index)}"', part) for index, part in enumerate(parts))
        present = [(key, part) for key, part in zip(self.keys, parts, strict=True) if part is not None]
        return _composite(_sized(parts), cql, json_text, parts, present)


@dataclass(frozen=True)
class TupleOf:
    children: tuple

    @property
    def name(self):
        return f"tuple<{', '.join(map(declared, self.children))}>"

    def of(self, items):
        return _composite(_sized(items), f"({_cql_items(items)})", _json_array(items), items)


@dataclass(frozen=True)
class VectorOf:
    item: Scalar
    size: int

    @property
    def name(self):
        return f"vector<{self.item.name}, {self.size}>"

    @property
    def children(self):
        return (self.item,)

    def of(self, items):
        fixed_width = self.item.name != "text"
        raw = b"".join(item.raw if fixed_width else uvint_pack(len(item.raw)) + item.raw for item in items)
        return _composite(raw, f"[{_cql_items(items)}]", _json_array(items), items)


# The types that hold a cell per element when they are not frozen.
COLLECTIONS = (ListOf, SetOf, MapOf, Udt)
