"""CQL's sort order, as bytes that compare the way their values do.

No key is a prefix of another, so keys can be joined into the key of a tuple, or inverted for DESC.
Stored conditions hold such keys, which makes them part of the storage format.
"""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

from cdclog.cql.schema.model import Column
from cdclog.cql.types import (
    CqlType,
    ListType,
    MapType,
    Native,
    SetType,
    TupleType,
    UserType,
    Value,
    VectorType,
    slot,
)
from cdclog.cql.values.wire import SIGNED_BYTES, serialize

# What follows a clustering prefix: just before its rows, one more column (or the row itself), just after.
BEFORE, AT, AFTER = b"\x00", b"\x01", b"\x02"
# A UUID's version and time, most significant byte first.
UUID_TIME_BYTES = (6, 7, 4, 5, 0, 1, 2, 3)

_INVERTED = bytes(range(255, -1, -1))
_SIGN_FLIPPED = bytes(byte ^ 0x80 for byte in range(256))

Key = tuple[Value, ...]


class RangeEnd(NamedTuple):
    """Just before or just after the rows that begin with a prefix."""

    prefix: Key
    side: bytes


def sort_key(value: Value, type_: CqlType) -> bytes:
    match type_:
        case Native():
            return _native(value, type_)
        case ListType() | SetType() | VectorType():
            return _sequence(sort_key(item, type_.element) for item in value)
        case MapType():
            return _sequence(sort_key(e["key"], type_.key) + sort_key(e["value"], type_.value) for e in value)
        case TupleType() | UserType():
            fields = [(value.get(slot(n)), item) for n, item in enumerate(type_.items)]
            # Without its trailing nulls, a value keeps its key when its type gains a field.
            while fields and fields[-1][0] is None:
                fields.pop()
            return _sequence(
                b"\0" if field is None else b"\1" + sort_key(field, item) for field, item in fields
            )


def position(prefix: Sequence[Value], columns: Sequence[Column], side: bytes) -> bytes:
    """The key of a place in a partition, in storage order."""
    keys = ((sort_key(value, c.type), c.descending) for value, c in zip(prefix, columns, strict=False))
    return b"".join(AT + (key.translate(_INVERTED) if descending else key) for key, descending in keys) + side


def _sequence(keys: Iterable[bytes]) -> bytes:
    return b"".join(b"\1" + key for key in keys) + b"\0"


def _native(value: Value, type_: Native) -> bytes:
    name = type_.name
    if name in ("varint", "decimal"):
        return _number(Decimal(value))
    data = serialize(value, type_)
    if name in ("float", "double") and data[0] >= 0x80:
        return data.translate(_INVERTED)
    if name in SIGNED_BYTES or name in ("float", "double"):
        return bytes([data[0] ^ 0x80]) + data[1:]
    if name == "timeuuid":
        return bytes(data[n] for n in UUID_TIME_BYTES) + data[8:].translate(_SIGN_FLIPPED)
    if name == "uuid":
        version = data[6] >> 4
        return bytes([version]) + (
            bytes(data[n] for n in UUID_TIME_BYTES) + data[8:] if version == 1 else data
        )
    if name in ("boolean", "date"):
        return data
    return data.replace(b"\0", b"\0\xff") + b"\0\0"


def _number(number: Decimal) -> bytes:
    if not number:
        return b"\1"
    digits = bytes(digit + 1 for digit in number.as_tuple().digits).rstrip(b"\1")
    magnitude = (number.adjusted() + 2**63).to_bytes(8) + digits + b"\0"
    return b"\2" + magnitude if number > 0 else b"\0" + magnitude.translate(_INVERTED)


def sorted_set(items: Iterable[Value], element: CqlType) -> list[Value]:
    return _first_by_key((sort_key(item, element), item) for item in items)


def sorted_map(entries: Iterable[tuple[Value, Value]], key_type: CqlType) -> list[Value]:
    """As on ScyllaDB, a repeated key keeps its first value."""
    return _first_by_key((sort_key(key, key_type), {"key": key, "value": value}) for key, value in entries)


def _first_by_key(items: Iterable[tuple[bytes, Value]]) -> list[Value]:
    by_key = dict(reversed(list(items)))
    return [by_key[key] for key in sorted(by_key)]
