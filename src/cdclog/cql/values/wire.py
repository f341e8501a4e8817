"""CQL's binary form of a value: what tokens hash, and what breaks last-write-wins ties."""

import ipaddress
import struct
import uuid
from collections.abc import Iterable
from decimal import Decimal

from cdclog.cql.types import (
    INTEGER_BYTES,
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
from cdclog.cql.values.scalars import parse_scalar
from cdclog.cql.values.temporal import format_duration

SIGNED_BYTES = {**INTEGER_BYTES, "timestamp": 8, "time": 8}
# A vector writes no length before elements of these types, nor a commit log before cells.
_WIDTHS = {
    "boolean": 1,
    "int": 4,
    "float": 4,
    "bigint": 8,
    "double": 8,
    "timestamp": 8,
    "uuid": 16,
    "timeuuid": 16,
}


def serialize(value: Value, type_: CqlType) -> bytes:
    match type_:
        case Native():
            return _native(value, type_.name)
        case ListType() | SetType():
            return _count(len(value)) + _sized(serialize(item, type_.element) for item in value)
        case MapType():
            pairs = ((serialize(e["key"], type_.key), serialize(e["value"], type_.value)) for e in value)
            return _count(len(value)) + b"".join(map(_sized, pairs))
        case VectorType():
            items = [serialize(item, type_.element) for item in value]
            if fixed_width(type_.element):
                return b"".join(items)
            return b"".join(_unsigned_vint(len(item)) + item for item in items)
        case TupleType() | UserType():
            fields = ((value.get(slot(n)), item) for n, item in enumerate(type_.items))
            return _sized(None if field is None else serialize(field, item) for field, item in fields)


def deserialize(data: bytes, type_: Native) -> Value:
    """Raises ValueError unless the bytes are exactly one value of the type."""
    name = type_.name
    if name == "blob":
        return data
    if name == "duration":
        return _duration(data)
    value = parse_scalar(name, _text_of(data, name))
    if name not in ("varint", "decimal", "boolean") and len(_native(value, name)) != len(data):
        raise ValueError(f"it has {len(data)} bytes")
    return value


def reinterpreted(value: Value, old: CqlType, new: CqlType) -> Value:
    """What the bytes of a value mean in a compatible type."""
    if value is None or old == new:
        return value
    if new == Native("blob"):
        return serialize(value, old)
    match old, new:
        case ListType() | SetType(), ListType() | SetType():
            return [reinterpreted(item, old.element, new.element) for item in value]
        case MapType(), MapType():
            return [
                {
                    "key": reinterpreted(e["key"], old.key, new.key),
                    "value": reinterpreted(e["value"], old.value, new.value),
                }
                for e in value
            ]
        case TupleType() | UserType(), TupleType() | UserType():
            types = enumerate(zip(old.items, new.items, strict=False))
            return {slot(n): reinterpreted(value[slot(n)], was, now) for n, (was, now) in types}
        case _, Native(name="varint"):
            return str(value)
    return value


def _duration(data: bytes) -> Value:
    duration, at = {}, 0
    for field in ("months", "days", "nanoseconds"):
        zigzag, at = read_vint(data, at)
        duration[field] = (zigzag >> 1) ^ -(zigzag & 1)
    if at != len(data) or parse_scalar("duration", format_duration(duration)) != duration:
        raise ValueError("it is no duration")
    return duration


def read_vint(data: bytes, at: int) -> tuple[int, int]:
    """An unsigned number and its end. Its leading one bits count the bytes that follow."""
    extra = 8 - (data[at] ^ 0xFF).bit_length() if at < len(data) else 0
    if (end := at + 1 + extra) > len(data):
        raise ValueError("it is cut short")
    return int.from_bytes(data[at:end]) & ((0x100 >> extra or 1) << 8 * extra) - 1, end


def _text_of(data: bytes, name: str) -> str:
    if name in ("text", "ascii"):
        return data.decode()
    if not data:
        raise ValueError("it is empty")
    match name, len(data):
        case ("float", 4) | ("double", 8):
            return repr(struct.unpack(f">{name[0]}", data)[0]).replace("inf", "infinity")
        case "boolean", 1:
            return str(data != b"\0")
        case "uuid" | "timeuuid", 16:
            return str(uuid.UUID(bytes=data))
        case "inet", _:
            return str(ipaddress.ip_address(data))
        case "decimal", size if size > 4:
            return f"{_text_of(data[4:], 'varint')}e{-int.from_bytes(data[:4], signed=True)}"
        case _ if name in (*SIGNED_BYTES, "varint", "date"):
            return str(Decimal(int.from_bytes(data, signed=name != "date")))
    raise ValueError(f"it has {len(data)} bytes")


def _native(value: Value, name: str) -> bytes:
    if name in SIGNED_BYTES:
        return int.to_bytes(value, SIGNED_BYTES[name], signed=True)
    match name:
        case "text" | "ascii":
            return str.encode(value)
        case "uuid" | "timeuuid":
            return bytes.fromhex(value.replace("-", ""))
        case "float" | "double":
            return struct.pack(f">{name[0]}", value)
        case "boolean":
            return bytes([value])
        case "date":
            return int.to_bytes(value + 2**31, 4)
        case "inet":
            return ipaddress.ip_address(value).packed
        case "varint":
            return _varint(Decimal(value))
        case "decimal":
            sign, digits, exponent = Decimal(value).as_tuple()
            return _count(-int(exponent)) + _varint(Decimal((sign, digits, 0)))
        case "duration":
            amounts = (value["months"], value["days"], value["nanoseconds"])
            return b"".join(_unsigned_vint((amount << 1) ^ (amount >> 63)) for amount in amounts)
    return bytes(value)


def _varint(whole: Decimal) -> bytes:
    number = int(whole)  # int() of text stops at 4,300 digits
    return number.to_bytes((number if number >= 0 else ~number).bit_length() // 8 + 1, signed=True)


def _count(number: int) -> bytes:
    return number.to_bytes(4, signed=True)


def _sized(items: Iterable[bytes | None]) -> bytes:
    return b"".join(_count(-1) if item is None else _count(len(item)) + item for item in items)


def _unsigned_vint(number: int) -> bytes:
    extra = min(8, max(0, number.bit_length() - 1) // 7)
    leading_ones = (0xFF00 >> extra) & 0xFF
    return (leading_ones << (8 * extra) | number).to_bytes(extra + 1)


def fixed_width(type_: CqlType) -> int:
    """0 if it varies."""
    if isinstance(type_, VectorType):
        return type_.size * fixed_width(type_.element)
    return _WIDTHS.get(type_.name, 0) if isinstance(type_, Native) else 0
