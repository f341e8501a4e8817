"""Turns the text of a constant into a value of a native type. Bad text raises ValueError."""

import ipaddress
import math
import re
import struct
from collections.abc import Callable
from decimal import Decimal, InvalidOperation

from cdclog.cql.parser.lexer import TokenKind
from cdclog.cql.types import INTEGER_BYTES, Value
from cdclog.cql.values import temporal

_INTEGER = re.compile(r"[+-]?\d+", re.ASCII)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def parse_scalar(type_name: str, text: str) -> Value:
    return _TYPES[type_name][0](text)


def accepts(type_name: str, kind: TokenKind) -> bool:
    """Whether CQL lets a constant of this kind stand for the type."""
    return kind in _TYPES[type_name][1]


def _within(number: int, low: int, high: int) -> int:
    if not low <= number <= high:
        raise ValueError("it is out of range")
    return number


def _varint(text: str) -> str:
    if not _INTEGER.fullmatch(text):
        raise ValueError("it is not a whole number")
    digits = text.lstrip("+-").lstrip("0")
    return "-" + digits if digits and text[0] == "-" else digits or "0"


def _signed(size: int) -> Callable[[str], int]:
    limit = 1 << (8 * size - 1)
    return lambda text: _within(int(_varint(text)[:22]), -limit, limit - 1)


def _decimal(text: str) -> str:
    if not _NUMBER.fullmatch(text):
        raise ValueError("it is not a finite number")
    try:
        number = Decimal(text)
    except InvalidOperation:
        raise ValueError("it is out of range") from None
    _within(-int(number.as_tuple().exponent), -(2**31), 2**31 - 1)
    return str(number if number else number.copy_abs())


def _double(text: str) -> float:
    word = text.lstrip("+-").lower()
    if word in ("nan", "infinity"):
        return math.nan if word == "nan" else float(text)
    if not _NUMBER.fullmatch(text):
        raise ValueError("it is not a number")
    if math.isinf(number := float(text)):
        raise ValueError("it is out of range")
    return number


def _float(text: str) -> float:
    try:
        return float(struct.unpack(">f", struct.pack(">f", _double(text)))[0])
    except OverflowError:
        raise ValueError("it is out of range") from None


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError("write true or false")
    return text.lower() == "true"


def _text(text: str) -> str:
    text.encode()  # JSON escapes can encode half a character.
    return text


def _ascii(text: str) -> str:
    if not text.isascii():
        raise ValueError("it has characters outside ASCII")
    return text


def _blob(text: str) -> bytes:
    if not re.fullmatch(r"0x(?:[0-9a-f]{2})*+", text, re.IGNORECASE):
        raise ValueError("write 0x and an even number of hex digits")
    return bytes.fromhex(text[2:])


def _uuid(text: str) -> str:
    if not _UUID.fullmatch(text := text.lower()):
        raise ValueError("it is not a UUID")
    return text


def _timeuuid(text: str) -> str:
    if (text := _uuid(text))[14] != "1":
        raise ValueError("it is not a version 1 UUID")
    return text


def _inet(text: str) -> str:
    if "%" in text:
        raise ValueError("an address has no zone")
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        raise ValueError("it is not an IP address") from None
    # Python versions disagree on how to format these.
    mapped = getattr(address, "ipv4_mapped", None)
    return f"::ffff:{mapped}" if mapped else str(address)


_bigint = _signed(8)


def _timestamp(text: str) -> int:
    if _INTEGER.fullmatch(text):
        return _bigint(text)
    return _within(temporal.parse_timestamp(text), -(2**63), 2**63 - 1)


def _date(text: str) -> int:
    days = _bigint(text) - 2**31 if _INTEGER.fullmatch(text) else temporal.parse_date(text)
    return _within(days, -(2**31), 2**31 - 1)


def _time(text: str) -> int:
    nanos = _bigint(text) if _INTEGER.fullmatch(text) else temporal.parse_time(text)
    return _within(nanos, 0, temporal.DAY_MILLIS * 10**6 - 1)


_NUMBERS = (TokenKind.INTEGER, TokenKind.FLOAT)
_TYPES: dict[str, tuple[Callable[[str], Value], tuple[TokenKind, ...]]] = {
    **{name: (_signed(size), (TokenKind.INTEGER,)) for name, size in INTEGER_BYTES.items()},
    "varint": (_varint, (TokenKind.INTEGER,)),
    "decimal": (_decimal, _NUMBERS),
    "double": (_double, _NUMBERS),
    "float": (_float, _NUMBERS),
    "boolean": (_boolean, (TokenKind.BOOLEAN,)),
    "text": (_text, (TokenKind.STRING,)),
    "ascii": (_ascii, (TokenKind.STRING,)),
    "blob": (_blob, (TokenKind.BLOB,)),
    "uuid": (_uuid, (TokenKind.UUID,)),
    "timeuuid": (_timeuuid, (TokenKind.UUID,)),
    "inet": (_inet, (TokenKind.STRING,)),
    "timestamp": (_timestamp, (TokenKind.STRING, TokenKind.INTEGER)),
    "date": (_date, (TokenKind.STRING, TokenKind.INTEGER)),
    "time": (_time, (TokenKind.STRING, TokenKind.INTEGER)),
    "duration": (temporal.parse_duration, (TokenKind.DURATION, TokenKind.STRING)),
}
