"""Parses values as exports and spreadsheets write them. Ambiguous text raises ValueError."""

import base64
import binascii
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from cdclog.cql.parser.lexer import excerpt
from cdclog.cql.types import INTEGER_BYTES, CqlType, Native, Value
from cdclog.cql.values import json_values, temporal
from cdclog.cql.values.scalars import parse_scalar
from cdclog.sources.formats.cqlsh import read_literal
from cdclog.sources.splits import Notation

SUB_MILLISECOND = "some timestamps were finer than CQL's milliseconds, and were rounded down"
_SECONDS = "some timestamps look like seconds, but a number is milliseconds, so they fall in early 1970"
_BASE64 = "some blobs had no 0x, and were read as Base64"
NUMERIC = {"float", "double", "decimal", "varint", *INTEGER_BYTES}

_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "1"), True)
_BOOLEANS |= dict.fromkeys(("false", "f", "no", "n", "0"), False)
_MONTH_NAMES = ["january", "february", "march", "april", "may", "june"]
_MONTH_NAMES += ["july", "august", "september", "october", "november", "december"]
_MONTHS = {name[:size]: number for number, name in enumerate(_MONTH_NAMES, 1) for size in (3, 4, None)}
_DATES = [
    re.compile(pattern + r"(?:(?:,? |t)(?P<rest>.*))?", re.ASCII | re.IGNORECASE)
    for pattern in (
        r"(?P<y>\d{4})[/.](?P<m>\d\d?)[/.](?P<d>\d\d?)",
        r"(?P<y>[+-]?\d{4,9}|\d{1,3}(?=-\d\d-\d\d .*[+-]\d{4}$))-(?P<m>\d\d?)-(?P<d>\d\d?)",
        r"(?P<either>\d\d?)[/.-](?P<other>\d\d?)[/.-](?P<y>\d{4})",
        r"(?:[a-z]+, )?(?P<d>\d\d?)[ -](?P<m>[a-z]+)\.?[ -](?P<y>\d{4})",
        r"(?:[a-z]+, )?(?P<m>[a-z]+)\.? (?P<d>\d\d?),? (?P<y>\d{4})",
    )
]
_CLOCK = re.compile(r"(\d\d?)(:\d\d)(:\d\d(?:\.\d+)?)? ?([ap]m\b)?(.*)", re.ASCII | re.IGNORECASE)
_DAYS_OF_COMMON_YEARS = range(temporal.parse_date("0001-01-01"), temporal.parse_date("9999-12-31") + 1)


@dataclass
class ValueParser:
    is_cqlsh: bool = False
    notation: Notation = field(default_factory=Notation)
    null: str | None = None
    notes: set[str] = field(default_factory=set)

    def from_text(self, text: str, type_: CqlType) -> Value:
        """A CSV cell, or a string in a typed file."""
        if isinstance(type_, Native):
            return self.from_node(text, type_)
        if not (text := text.strip()):
            return None
        try:
            node = json_values.load(text)
        except ValueError:
            return read_literal(text, type_, self.scalar, self.null, self.notes)
        try:
            return self.from_node(node, type_)
        except ValueError:
            if '"' in text:  # Without strings it may as well be a literal: [1, 2] for a set of text.
                raise
            return read_literal(text, type_, self.scalar, self.null, self.notes)

    def from_node(self, node: Any, type_: CqlType) -> Value:
        """A JSON value. A blank string is null, except as text or a blob."""
        if isinstance(node, str) and not node.strip() and str(type_) not in ("text", "ascii", "blob"):
            return None
        return json_values.from_json(node, type_, self.scalar)

    def scalar(self, name: str, text: str) -> Value:
        if name in ("text", "ascii"):
            return parse_scalar(name, text)
        text = text.strip()
        if name in NUMERIC and "," in text:
            raise ValueError("in CSV, give --decimal-mark; or write it with a decimal point, and no comma")
        if name in INTEGER_BYTES or name == "varint":
            return parse_scalar(name, without_point(text))
        readers: dict[str, Callable[[str], Value]] = {
            "boolean": _boolean,
            "blob": self._blob,
            "timestamp": self._timestamp,
            "date": self._date,
            "time": _time,
            "duration": _duration,
        }
        if name in readers:
            return readers[name](text)
        return parse_scalar(name, re.sub(r"(?i)^([+-]?)inf$", r"\1infinity", text))

    def _blob(self, text: str) -> Value:
        blobs, is_hex = self.notation.blobs, re.fullmatch(r"(0x)?[0-9a-f]*", text, re.IGNORECASE)
        # Base64 may start with 0x, but by no real chance goes on for long in hex digits.
        if is_hex and is_hex[1] and (blobs != "base64" or len(text) > 12):
            return parse_scalar("blob", text)
        if text and blobs == "hex":
            raise ValueError("write 0x and hex digits, as the rest of its column has")
        if text and is_hex and not blobs:
            raise ValueError(
                "hex digits need 0x before them; for rows in Base64, give --format dsbulk or dsbulk-json"
            )
        try:
            value = base64.b64decode(text, validate=True)
        except (binascii.Error, ValueError):
            raise ValueError("write it in Base64" if blobs else "write 0x and hex digits") from None
        if value and not blobs:
            self.notes.add(_BASE64)
        return value

    def _timestamp(self, text: str) -> Value:
        if re.fullmatch(r"[+-]?\d+", text, re.ASCII):
            if re.fullmatch(r"[12]\d{9}", text):
                self.notes.add(_SECONDS)
            return parse_scalar("timestamp", text)
        millis, rest = divmod(micros_of(text, self.notation.date_order), 1000)
        if rest:
            self.notes.add(SUB_MILLISECOND)
        return parse_scalar("timestamp", str(millis))

    def _date(self, text: str) -> Value:
        # The driver behind cqlsh counts days where Python's dates give out.
        is_count = self.is_cqlsh and re.fullmatch(r"-?\d{6,10}", text, re.ASCII)
        if is_count and int(text) not in _DAYS_OF_COMMON_YEARS:
            return parse_scalar("date", str(int(text) + 2**31))
        day, rest = _split_date(text, self.notation.date_order)
        if not re.fullmatch(r"(0?0:00(:00(\.0*)?)?)?", rest):
            raise ValueError("a date has no time of day")
        return parse_scalar("date", day)


def could_read(text: str, type_: CqlType) -> bool:
    """Whether a CSV cell is null, or a value of the type in some notation."""
    is_number = str(type_) in NUMERIC
    for cell in (text, text.replace(".", "").replace(",", ".")) if is_number else (text,):
        for order in ("dmy", "mdy"):
            with suppress(ValueError):
                ValueParser(notation=Notation(order)).from_text(cell, type_)
                return True
    return False


def without_point(number: str) -> str:
    """A spreadsheet writes 5 as 5.0. From 2^53 on it may have lost digits, so that is left invalid."""
    found = re.fullmatch(r"([+-]?\d{1,16})\.0+", number, re.ASCII)
    return found[1] if found and abs(int(found[1])) < 2**53 else number


def micros_of(text: str, date_order: str | None = None) -> int:
    day, rest = _split_date(text, date_order)
    return temporal.parse_micros(f"{day} {_on_24_hours(rest)}".strip())


def _split_date(text: str, date_order: str | None) -> tuple[str, str]:
    """The date in ISO form, and what follows it."""
    if not (found := next(filter(None, (form.fullmatch(text) for form in _DATES)), None)):
        raise ValueError("write it like 2026-03-01, with four digits for the year")
    parts = found.groupdict()
    if "either" in parts and date_order:
        day, month = (int(parts["either"]), int(parts["other"]))[:: 1 if date_order == "dmy" else -1]
        if month > 12:
            raise ValueError(f"in the date order {date_order}, its month would be {month}")
    elif "either" in parts:
        month, day = sorted((int(parts["either"]), int(parts["other"])))
        if month != day and day <= 12:
            names = " or ".join(_MONTH_NAMES[number - 1].title() for number in (month, day))
            raise ValueError(f"it is ambiguous, as the month could be {names}: give --date-order dmy or mdy")
    else:
        month = int(parts["m"]) if parts["m"].isdigit() else _MONTHS.get(parts["m"].lower(), 0)
        day = int(parts["d"])
    return f"{parts['y']:0>4}-{month}-{day}", parts["rest"] or ""


def _on_24_hours(text: str) -> str:
    if not (found := _CLOCK.fullmatch(text)):
        return text
    hours, minutes, seconds, half, zone = found.groups()
    if half and not 1 <= int(hours) <= 12:
        raise ValueError("there is no such time of day")
    if half:
        hours = str(int(hours) % 12 + 12 * (half.lower() == "pm"))
    return f"{hours}{minutes}{seconds or ':00'}{zone}"


def _time(text: str) -> Value:
    return parse_scalar("time", _on_24_hours(text))


def _boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise ValueError("write true or false")
    return _BOOLEANS[text.lower()]


def _duration(text: str) -> Value:
    """ScyllaDB's cqlsh divides where it should floor: each amount's fraction repeats the smaller units."""
    if re.fullmatch(r"-?(\d+\.\d+[a-z]+)+", text, re.ASCII) and re.search(r"\.0[a-z]+$", text):
        return temporal.parse_garbled_duration(text)
    return parse_scalar("duration", text)


def unescaped(text: str) -> str:
    """Undo cqlsh's formatter, which doubles backslashes and escapes control characters."""

    def character(found: re.Match[str]) -> str:
        if not found[1]:
            cause = f"cqlsh does not write {excerpt(text[found.start() :][:2])}"
            raise ValueError(f"{cause}: give --format csv, cqlsh-py39 or dsbulk")
        return {"n": "\n", "r": "\r", "t": "\t", "\\": "\\"}.get(found[1]) or chr(int(found[1][1:], 16))

    return re.sub(r"\\([nrt\\]|x[0-9a-f]{2})?", character, text)
