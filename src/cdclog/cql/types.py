"""CQL types.

A value of a type is held as plain Python data, which Arrow takes as it is:

- integers, timestamp (milliseconds), date (days since 1970) and time (nanoseconds): int
- text, uuid, timeuuid, inet, varint and decimal: str, in one canonical form
- list, set and vector: list; map: list of {"key": ..., "value": ...}; sets and maps in CQL's order
- tuple and user type: dict keyed by `slot(index)`; duration: dict of months, days and nanoseconds
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

Value = Any

INTEGER_BYTES = {"tinyint": 1, "smallint": 2, "int": 4, "bigint": 8, "counter": 8}
NATIVE_NAMES = frozenset(
    {*INTEGER_BYTES, "ascii", "blob", "boolean", "date", "decimal", "double", "duration", "float"}
    | {"inet", "text", "time", "timestamp", "timeuuid", "uuid", "varint"}
)


def quoted(name: str) -> str:
    return name if re.fullmatch(r"[a-z][a-z0-9_]*", name) else '"' + name.replace('"', '""') + '"'


def slot(index: int) -> str:
    """The key of a tuple's or user type's field in a value. Fields can be renamed, but never move."""
    return f"field_{index}"


def _frozen_if(text: str, frozen: bool) -> str:
    return f"frozen<{text}>" if frozen else text


@dataclass(frozen=True)
class Native:
    name: str
    kind: Literal["native"] = "native"

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class ListType:
    element: CqlType
    frozen: bool = True
    kind: Literal["list"] = "list"

    def __str__(self) -> str:
        return _frozen_if(f"list<{self.element}>", self.frozen)


@dataclass(frozen=True)
class SetType:
    element: CqlType
    frozen: bool = True
    kind: Literal["set"] = "set"

    def __str__(self) -> str:
        return _frozen_if(f"set<{self.element}>", self.frozen)


@dataclass(frozen=True)
class MapType:
    key: CqlType
    value: CqlType
    frozen: bool = True
    kind: Literal["map"] = "map"

    def __str__(self) -> str:
        return _frozen_if(f"map<{self.key}, {self.value}>", self.frozen)


@dataclass(frozen=True)
class VectorType:
    element: CqlType
    size: int
    kind: Literal["vector"] = "vector"

    def __str__(self) -> str:
        return f"vector<{self.element}, {self.size}>"


@dataclass(frozen=True)
class TupleType:
    items: tuple[CqlType, ...]
    kind: Literal["tuple"] = "tuple"

    def __str__(self) -> str:
        return f"tuple<{', '.join(map(str, self.items))}>"


@dataclass(frozen=True)
class UserType:
    keyspace: str
    name: str
    names: tuple[str, ...]
    items: tuple[CqlType, ...]
    frozen: bool = True
    kind: Literal["user"] = "user"

    def __str__(self) -> str:
        return _frozen_if(quoted(self.name), self.frozen)


CqlType = Native | ListType | SetType | MapType | VectorType | TupleType | UserType
Freezable = ListType | SetType | MapType | UserType

BIGINT, BLOB, BOOLEAN, INT = Native("bigint"), Native("blob"), Native("boolean"), Native("int")
SMALLINT, TINYINT, TEXT = Native("smallint"), Native("tinyint"), Native("text")
COUNTER, DURATION, TIMESTAMP = Native("counter"), Native("duration"), Native("timestamp")
TIMEUUID, UUID = Native("timeuuid"), Native("uuid")


def is_multi_cell(type_: CqlType) -> bool:
    """Whether each element or field is a cell of its own, with its own timestamp."""
    return isinstance(type_, Freezable) and not type_.frozen


def is_multi_cell_list(type_: CqlType) -> bool:
    return isinstance(type_, ListType) and not type_.frozen


def frozen(type_: CqlType) -> CqlType:
    return replace(type_, frozen=True) if isinstance(type_, Freezable) else type_


def element_key_type(type_: CqlType) -> CqlType:
    """The type that identifies one cell of a multi-cell value."""
    match type_:
        case MapType():
            return type_.key
        case SetType():
            return type_.element
        case ListType():
            return TIMEUUID
    return SMALLINT


def logged_type(type_: CqlType) -> CqlType:
    """The type of a column's value in the log, where a list shows its hidden keys."""
    if isinstance(type_, ListType) and not type_.frozen:
        return MapType(TIMEUUID, type_.element)
    return frozen(type_)


def parts(type_: CqlType) -> Iterator[CqlType]:
    """The type and every type inside it."""
    yield type_
    match type_:
        case ListType() | SetType() | VectorType():
            yield from parts(type_.element)
        case MapType():
            yield from parts(type_.key)
            yield from parts(type_.value)
        case TupleType() | UserType():
            for item in type_.items:
                yield from parts(item)


def rebuilt(type_: CqlType, change: Callable[[CqlType], CqlType]) -> CqlType:
    """The type with `change` applied to each of its parts, innermost first."""
    match type_:
        case ListType() | SetType() | VectorType():
            type_ = replace(type_, element=rebuilt(type_.element, change))
        case MapType():
            type_ = replace(type_, key=rebuilt(type_.key, change), value=rebuilt(type_.value, change))
        case TupleType() | UserType():
            type_ = replace(type_, items=tuple(rebuilt(item, change) for item in type_.items))
    return change(type_)
