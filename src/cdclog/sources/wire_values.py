"""Cells in CQL's binary form, as the Arrow values that a Parquet file could hold."""

import struct
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql.types import CqlType, ListType, MapType, Native, SetType, TupleType, UserType, VectorType
from cdclog.cql.values import wire
from cdclog.cql.values.wire import read_vint
from cdclog.engine.columnar import arrays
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
_ARROW = {"timestamp": pa.timestamp("ms"), "date": pa.date32(), "uuid": pa.binary(), "timeuuid": pa.binary()}


def column(
    cells: Sequence[bytes | None] | pa.Array, type_: CqlType, refuses_new_fields: bool = False
) -> Converted:
    """A value has the fields that its type had when it was written, which may be fewer or more."""
    name, target = type_.name if isinstance(type_, Native) else "", _arrow_type(type_)
    data = cells if isinstance(cells, pa.Array) else pa.array(cells, pa.binary())
    if name in ("text", "ascii"):
        return decoded(data)
    if name == "blob" or (name in ("uuid", "timeuuid") and _all_have(data, 16)):
        return Converted(data)
    if (code := _NUMBERS.get(name)) and _all_have(data, size := struct.calcsize(code)):
        numbers = arrays.raw_bytes(data.fill_null(bytes(size)))[1].view(f">{code}")
        return Converted(pa.array(numbers.astype(code), mask=~arrays.present(data)).cast(target))
    return each(data.to_pylist(), lambda cell: value(cell, type_, refuses_new_fields), target)


def _all_have(data: pa.Array, size: int) -> bool:
    return not pc.any(pc.not_equal(pc.binary_length(data), size)).as_py()


def value(data: bytes | None, type_: CqlType, refuses_new_fields: bool = False) -> Any:
    """Raises ValueError for bytes that are no value of the type, such as CQL's empty number."""
    if data is None:
        return None
    try:
        return (
            _native(data, type_) if isinstance(type_, Native) else _compound(data, type_, refuses_new_fields)
        )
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
    return wire.deserialize(data, type_)


def _compound(data: bytes, type_: CqlType, refuses_new_fields: bool) -> Any:
    read = partial(value, refuses_new_fields=refuses_new_fields)
    match type_:
        case ListType() | SetType():
            return [read(item, type_.element) for item in _sized(data, 4)]
        case MapType():
            items = _sized(data, 4)
            return [(read(k, type_.key), read(v, type_.value)) for k, v in zip(items, items, strict=True)]
        case VectorType():
            return [read(item, type_.element) for item in _vector_items(data, type_)]
        case TupleType() | UserType():
            items = _sized(data, 0)
            fields = tuple(read(next(items, None), item) for item in type_.items)
            if refuses_new_fields and any(item is not None for item in items):
                raise ValueError
            return fields


def _sized(data: bytes, at: int) -> Iterator[bytes | None]:
    while at < len(data):
        [size] = struct.unpack_from(">i", data, at)
        yield struct.unpack_from(f"{size}s", data, at + 4)[0] if size >= 0 else None
        at += 4 + max(size, 0)


def _vector_items(data: bytes, type_: VectorType) -> Iterator[bytes]:
    at, width = 0, wire.fixed_width(type_.element)
    while at < len(data):
        size, at = (width, at) if width else read_vint(data, at)
        yield data[at : (at := at + size)]
