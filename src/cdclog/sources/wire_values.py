"""Cells in CQL's binary form, as the Arrow values that a Parquet file could hold."""

import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from cdclog.cql.types import CqlType, ListType, MapType, Native, SetType, TupleType, UserType, VectorType
from cdclog.cql.values import wire
from cdclog.cql.values.wire import read_vint
from cdclog.engine.mutation_schema import list_of, plain_type
from cdclog.sources.tabular.casts import Converted, decoded, each

_NUMBERS = {
    "tinyint": "b",
    "smallint": "h",
    "int": "i",
    "bigint": "q",
    "timestamp": "q",
    "time": "q",
    "float": "f",
    "double": "d",
    "boolean": "?",
}
# A vector gives no length for elements of these types.
_WIDTHS = {"boolean": 1, "int": 4, "float": 4, "bigint": 8, "double": 8, "timestamp": 8}
_WIDTHS |= {"uuid": 16, "timeuuid": 16}
_ARROW = {"timestamp": pa.timestamp("ms"), "date": pa.date32(), "uuid": pa.binary(), "timeuuid": pa.binary()}


def column(cells: Sequence[bytes | None], type_: CqlType) -> Converted:
    name, target = type_.name if isinstance(type_, Native) else "", _arrow_type(type_)
    if name in ("text", "ascii"):
        return decoded(pa.array(cells, pa.binary()))
    if name == "blob":
        return Converted(pa.array(cells, target))
    if code := _NUMBERS.get(name):
        size = struct.calcsize(code)
        if {len(cell) for cell in cells if cell is not None} <= {size}:
            data = np.frombuffer(b"".join(cell or bytes(size) for cell in cells), f">{code}")
            is_null = np.fromiter((cell is None for cell in cells), bool, len(cells))
            return Converted(pa.array(data.astype(code), mask=is_null).cast(target))
    return each(list(cells), lambda cell: value(cell, type_), target)


def value(data: bytes | None, type_: CqlType) -> Any:
    """Raises ValueError for bytes that are no value of the type, such as CQL's empty number."""
    if data is None:
        return None
    try:
        return _native(data, type_) if isinstance(type_, Native) else _compound(data, type_)
    except (struct.error, IndexError, ValueError):
        raise ValueError(f"{f'0x{data[:20].hex()}' if data else 'an empty value'} is no {type_}") from None


def _arrow_type(type_: CqlType) -> pa.DataType:
    match type_:
        case Native():
            return _ARROW.get(type_.name) or plain_type(type_)
        case ListType() | SetType() | VectorType():
            return list_of(_arrow_type(type_.element))
        case MapType():
            return list_of(pa.struct({"key": _arrow_type(type_.key), "value": _arrow_type(type_.value)}))
    names = type_.names if isinstance(type_, UserType) else map(str, range(len(type_.items)))
    return pa.struct(dict(zip(names, map(_arrow_type, type_.items), strict=True)))


def _native(data: bytes, type_: Native) -> Any:
    if code := _NUMBERS.get(type_.name):
        return struct.unpack(f">{code}", data)[0]
    if type_.name in ("uuid", "timeuuid"):
        return struct.unpack("16s", data)[0]
    if type_.name == "duration":
        amounts, at = [], 0
        for _ in range(3):
            zigzag, at = read_vint(data, at)
            amounts.append((zigzag >> 1) ^ -(zigzag & 1))
        return tuple(amounts)
    return wire.deserialize(data, type_)


def _compound(data: bytes, type_: CqlType) -> Any:
    match type_:
        case ListType() | SetType():
            return [value(item, type_.element) for item in _sized(data, 4)]
        case MapType():
            items = _sized(data, 4)
            return [(value(k, type_.key), value(v, type_.value)) for k, v in zip(items, items, strict=True)]
        case VectorType():
            return [value(item, type_.element) for item in _vector_items(data, type_)]
        case TupleType() | UserType():
            # A value has the fields that its type had when it was written, which may be fewer or more.
            items = _sized(data, 0)
            return tuple(value(next(items, None), item) for item in type_.items)


def _sized(data: bytes, at: int) -> Iterator[bytes | None]:
    while at < len(data):
        [size] = struct.unpack_from(">i", data, at)
        yield struct.unpack_from(f"{size}s", data, at + 4)[0] if size >= 0 else None
        at += 4 + max(size, 0)


def _vector_items(data: bytes, type_: VectorType) -> Iterator[bytes]:
    at, width = 0, _width(type_.element)
    while at < len(data):
        size, at = (width, at) if width else read_vint(data, at)
        yield data[at : (at := at + size)]


def _width(type_: CqlType) -> int:
    """0 if it varies."""
    if isinstance(type_, VectorType):
        return type_.size * _width(type_.element)
    return _WIDTHS.get(type_.name, 0) if isinstance(type_, Native) else 0
