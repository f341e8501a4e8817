"""CQL values, and a catalogue of awkward ones for every scalar type."""

import ipaddress
import json
import math
import struct
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import total_ordering
from uuid import UUID

from cassandra.marshal import varint_pack, vints_pack


@total_ordering
@dataclass(frozen=True)
class Value:
    """One value in each form that the model needs. Values are equal when their bytes are."""

    raw: bytes  # the protocol's serialisation, which decides tokens and last-write-wins ties
    cql: str = field(compare=False)
    json: str = field(compare=False)
    order: object = field(compare=False)  # sorts as the CQL type does
    elements: tuple = field(compare=False, default=())  # (key, value) pairs of a collection or UDT
    finite: bool = field(compare=False, default=True)  # false when JSON loses a NaN or an infinity

    def __lt__(self, other):
        return self.order < other.order

    def __repr__(self):
        return self.cql


def cql_of(value):
    return "null" if value is None else value.cql


def json_of(value):
    return "null" if value is None else value.json


def parse_json(text):
    return json.loads(text, parse_float=Decimal)


def _quoted(raw, spelling, order, literal=None):
    literal = literal or "'" + spelling.replace("'", "''") + "'"
    return Value(raw, literal, json.dumps(spelling, ensure_ascii=False), order)


def integer(number, size=4):
    return Value(number.to_bytes(size, "big", signed=True), str(number), str(number), number)


def varint(number):
    return Value(varint_pack(number), str(number), str(number), number)


def decimal(spelling):
    sign, digits, exponent = Decimal(spelling).as_tuple()
    unscaled = int("".join(map(str, digits))) * (-1 if sign else 1)
    return Value(struct.pack(">i", -exponent) + varint_pack(unscaled), spelling, spelling, Decimal(spelling))


def floating(spelling, layout):
    """`spelling` must be the shortest that identifies the number at this width."""
    number = float(spelling)
    # Unlike IEEE comparison, NaN is the greatest value and -0.0 is less than 0.0.
    order = (1,) if math.isnan(number) else (0, number, math.copysign(1, number))
    finite = math.isfinite(number)
    return Value(struct.pack(layout, number), spelling, spelling if finite else "null", order, finite=finite)


def boolean(truth):
    return Value(bytes([truth]), json.dumps(truth), json.dumps(truth), truth)


def text(string):
    return _quoted(string.encode(), string, string.encode())


def blob(digits):
    return _quoted(bytes.fromhex(digits), f"0x{digits}", bytes.fromhex(digits), literal=f"0x{digits}")


def inet(spelling):
    packed = ipaddress.ip_address(spelling).packed
    return _quoted(packed, spelling, packed)


def day(spelling):
    days = (date.fromisoformat(spelling) - date(1970, 1, 1)).days
    return _quoted(struct.pack(">I", days + 2**31), spelling, days)


def time_of_day(nanoseconds):
    seconds, fraction = divmod(nanoseconds, 10**9)
    spelling = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:09}"
    return _quoted(struct.pack(">q", nanoseconds), spelling, nanoseconds)


def timestamp(milliseconds, literal=None):
    moment = datetime(1970, 1, 1) + timedelta(milliseconds=milliseconds)
    spelling = moment.isoformat(" ", "milliseconds") + "Z"
    return _quoted(struct.pack(">q", milliseconds), spelling, milliseconds, literal or str(milliseconds))


def duration(spelling, months, days, nanoseconds):
    parts = (months, days, nanoseconds)
    return _quoted(vints_pack(parts), spelling, parts, literal=spelling)


def uuid(spelling):
    parsed = UUID(spelling)
    version = parsed.bytes[6] >> 4
    order = (version, parsed.time, parsed.bytes[8:]) if version == 1 else (version, parsed.bytes)
    return _quoted(parsed.bytes, spelling, order, literal=spelling)


def timeuuid(spelling):
    parsed = UUID(spelling)
    order = (parsed.time, struct.unpack("8b", parsed.bytes[8:]))  # signed, unlike uuid
    return _quoted(parsed.bytes, spelling, order, literal=spelling)


def timeuuid_at(microseconds, tail, extra_ticks=0):
    ticks = 10 * microseconds + 122192928000000000 + extra_ticks
    head = struct.pack(">IHH", ticks & 0xFFFFFFFF, ticks >> 32 & 0xFFFF, ticks >> 48 | 0x1000)
    return timeuuid(str(UUID(bytes=head + tail)))


def _integers(size):
    limit = 2 ** (8 * size - 1)
    return [integer(number, size) for number in (-limit, -1, 0, 1, 2, limit - 1)]


_FLOATS = ["NaN", "Infinity", "-Infinity", "-0.0", "0.0", "0.1", "-1.5", "2.0"]
_TEXTS = ["", "a", "ab", "B", "it's", 'say "hi"; -- \\', "null", "1"]

# Time order differs from byte order here, and signed order from unsigned.
_VERSION_1 = [
    "ffffffff-0000-11ee-8000-000000000001",
    "00000000-0001-11ee-8000-000000000001",
    "00000000-0001-11ee-8080-000000000001",
    "00000000-0001-11ee-8000-ff0000000001",
    "00000000-0000-11b3-bf7f-000000000001",
    "00000000-0000-11f5-8000-000000000001",
]
_OTHER_VERSIONS = [
    "00000000-0000-4000-8000-000000000000",
    "f0000000-0000-4000-8000-000000000000",
    "ffffffff-0000-3000-8000-000000000000",
]

SCALARS = {
    "tinyint": _integers(1),
    "smallint": _integers(2),
    "int": _integers(4),
    "bigint": _integers(8),
    "varint": [varint(n) for n in (-(10**45), -129, -128, -1, 0, 9, 10, 128, 2**64, 10**80 + 1)],
    # No two are equal in value: 1.0 and 1.00 would be one key with two spellings.
    "decimal": [
        decimal(s) for s in ("0", "1.50", "-2.5", "-10", "9.99", "1E+3", "1E-50", "1" * 45 + "." + "7" * 40)
    ],
    "float": [floating(s, ">f") for s in (*_FLOATS, "3.4028235e38", "1e-10")],
    "double": [floating(s, ">d") for s in (*_FLOATS, "1e300", "5e-324", "0.30000000000000004")],
    "boolean": [boolean(False), boolean(True)],
    "ascii": [text(s) for s in _TEXTS],
    "text": [text(s) for s in (*_TEXTS, "é", "\uffee", "\U0001f600", "seventeen bytes é+")],
    "blob": [blob(digits) for digits in ("", "00", "0000", "0001", "7f", "80", "ff", "ff00")],
    "inet": [inet(s) for s in ("10.0.0.1", "9.0.0.1", "200.1.1.1", "::1", "2001:db8::8")],
    "date": [day(s) for s in ("1969-12-31", "1970-01-01", "2024-02-29", "1066-10-14", "9999-12-31")],
    "time": [time_of_day(n) for n in (0, 1, 8 * 3600 * 10**9, 86400 * 10**9 - 1)],
    "timestamp": [
        timestamp(-1),
        timestamp(0, "'1970-01-01 00:00:00+0000'"),
        timestamp(1772352000120, "'2026-03-01T09:00:00.120+0100'"),
        timestamp(1772352000121),
    ],
    "duration": [
        duration("1y2mo3d4h5m6s7ms8us9ns", 14, 3, 14706007008009),
        duration("1d", 0, 1, 0),
        duration("-1d", 0, -1, 0),
        duration("24h", 0, 0, 86400 * 10**9),
        duration("1ns", 0, 0, 1),
    ],
    "uuid": [uuid(s) for s in (*_VERSION_1, *_OTHER_VERSIONS)],
    "timeuuid": [timeuuid(s) for s in _VERSION_1],
}
