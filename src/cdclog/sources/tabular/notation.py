"""Infers each column's notation from its cells: its date order, decimal mark and encoding of blobs.

A cell such as 13/04/2026 can be read in one way only, and so settles the others in its column.
"""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql.parser.lexer import excerpt
from cdclog.cql.types import CqlType, Value
from cdclog.engine.columnar.arrays import Ints
from cdclog.sources.bad_records import FileError, WarnAt
from cdclog.sources.splits import Notation
from cdclog.sources.tabular.raw_batch import Cells
from cdclog.sources.tabular.text_values import ValueParser

_MONTH, _LATE_DAY = "(?:0?[1-9]|1[0-2])", r"(?:1[3-9]|2\d|3[01])"
_MARKS = {"point": (".", ","), "comma": (",", ".")}
_SPACE = "(?: |\N{NO-BREAK SPACE}|\N{NARROW NO-BREAK SPACE})"
_THOUSANDS = {"point": (",",), "comma": (r"\.", _SPACE)}
_SAMPLED_BLOBS = 1000

YEAR_LAST = r"\b\d\d?\\?[/.-]\d\d?\\?[/.-]\d{4}"  # JSON may escape a slash
DATED = {"date", "timestamp"}


def _number(mark: str, fraction: str = r"\d*") -> str:
    decimal = re.escape(_MARKS[mark][0])
    groups = "|".join(rf"(?:{separator}\d{{3}})+" for separator in _THOUSANDS[mark])
    whole = rf"(?:[1-9]\d{{0,2}}(?:{groups})|\d*)"
    return rf"^\s*[+-]?{whole}(?:{decimal}{fraction})?(?:[eE][+-]?\d+)?\s*$"


def local_numbers(delimiter: str) -> str:
    """Finds CSV fields that may not have CQL's notation. Where ; divides them, 1.234 may be a thousand."""
    between, number = rf"\x{ord(delimiter):02x}", rf"(?:[\d.]|\d{_SPACE})*,\d[\d.,eE+-]*"
    thousands = r"(?:\.\d{3})+" if delimiter == ";" else r"(?:\.000|(?:\.\d{3}){2,})"
    number = number if delimiter == "," else rf"(?:{number}|[1-9]\d{{0,2}}{thousands})"
    quote = '"' if delimiter == "," else '"?'
    return rf"(?:^|{between}|\r) *{quote} *[+-]?{number} *{quote} *(?:{between}|\r|$)"


def with_decimal_point(text: pa.Array, mark: str) -> tuple[pa.Array, pa.Array]:
    """The numbers in CQL's notation, and which cells have a mark but are no such number."""
    fits = pc.match_substring_regex(text, _number(mark))
    plain = pc.replace_substring(pc.replace_substring_regex(text, "|".join(_THOUSANDS[mark]), ""), ",", ".")
    return pc.if_else(fits, plain, text), pc.and_not(pc.match_substring_regex(text, "[.,]"), fits)


class _Cell(NamedTuple):
    line: int
    text: str

    def __str__(self) -> str:
        return f"{excerpt(self.text)} on line {self.line}"


@dataclass
class NotationFinder:
    """Is shown a file's columns, a part at a time, and keeps the first cell of each kind."""

    given: Notation  # by the options
    warn: WarnAt
    is_dsbulk: bool = False  # by its name or its escapes
    _first: defaultdict[str, dict[str, _Cell]] = field(default_factory=lambda: defaultdict(dict))
    _blobs: dict[str, Counter[str]] = field(default_factory=dict)

    def see_dates(self, name: str, cells: Cells, lines: Ints) -> None:
        if isinstance(cells, list):
            cells = pa.array([ascii(node).strip("'") for node in cells])
        parts = {"dmy": (_LATE_DAY, _MONTH), "mdy": (_MONTH, _LATE_DAY), "any date": (_MONTH, _MONTH)}
        for kind, (first, second) in parts.items():
            if kind not in self._first[name]:
                pattern = rf"\b{first}[/.-]{second}[/.-]\d{{4}}"
                self._keep(name, kind, cells, lines, pc.match_substring_regex(cells, pattern))

    def see_numbers(self, name: str, cells: pa.Array, lines: Ints, type_: CqlType) -> None:
        fraction = r"\d*" if str(type_) in ("float", "double", "decimal") else "0*"
        point, comma = (pc.match_substring_regex(cells, _number(mark, fraction)) for mark in _MARKS)
        kinds = {"point": pc.and_not(point, comma), "comma": pc.and_not(comma, point)}
        for mark in ".,":  # where it may be the decimal mark, or separate thousands
            kinds[f"any {mark}"] = pc.match_substring_regex(
                cells, rf"^\s*[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}\s*$"
            )
        for kind, chosen in kinds.items():
            self._keep(name, kind, cells, lines, chosen)

    def see_blobs(self, name: str, cells: Cells, lines: Ints, type_: CqlType) -> None:
        """Only the first part counts, as the readers refuse a later cell that does not agree."""
        parser = _BlobCounter()
        nodes = list(filter(None, cells)) if isinstance(cells, list) else cells.drop_null().to_pylist()
        for node in nodes[:_SAMPLED_BLOBS]:
            with suppress(ValueError):
                if isinstance(node, bytes):
                    parser.from_text(node.decode(), type_)
                else:
                    parser.from_node(node, type_)
        self._blobs[name] = parser.kinds
        self._first[name]["blob"] = _Cell(int(lines[0]) if len(lines) else 1, "")

    def _keep(self, name: str, kind: str, cells: pa.Array, lines: Ints, chosen: pa.Array) -> None:
        for row in np.flatnonzero(chosen.fill_null(False))[:1]:
            text = cells[row].cast(pa.binary()).as_py().decode(errors="replace")
            self._first[name].setdefault(kind, _Cell(int(lines[row]), text))

    def notations(self) -> dict[str, Notation]:
        """For the columns where it is not the given one. Says what it infers, if a value depends on it."""
        found = {
            name: replace(
                self.given,
                date_order=self.given.date_order or self._date_order(name, first),
                decimal_mark=self.given.decimal_mark or self._decimal_mark(name, first),
                blobs=self._encoding(name) if name in self._blobs else self.given.blobs,
            )
            for name, first in self._first.items()
        }
        return {name: notation for name, notation in found.items() if notation != self.given}

    def _date_order(self, name: str, first: dict[str, _Cell]) -> str | None:
        if "dmy" in first and "mdy" in first:
            problem = f"column {name} has the day first in {first['dmy']}, but the month in {first['mdy']}"
            line = max(first["dmy"].line, first["mdy"].line)
            raise FileError(f"{problem}. With --date-order, only the other order's rows are bad", line)
        order = next((order for order in ("dmy", "mdy") if order in first), None)
        if order and (unclear := first.get("any date")):
            lead = "day" if order == "dmy" else "month"
            said = f"column {name} is read with the {lead} first, as in {first[order]}"
            self.warn(unclear.line, f"{said}. --date-order {order} says so")
        return order

    def _decimal_mark(self, name: str, first: dict[str, _Cell]) -> str | None:
        """With both marks there is none, and then the cells that CQL would not take are bad."""
        marks, unclear = [mark for mark in _MARKS if mark in first], first.get("any .")
        if not marks and unclear and "any ," not in first:
            said = f"column {name} is read with a decimal point"
            self.warn(
                unclear.line, f"{said}. If {excerpt(unclear.text)} is thousands, give --decimal-mark comma"
            )
        if len(marks) != 1:
            return None
        if unclear := first.get("any ,") or (unclear if marks == ["comma"] else None):
            said = f"column {name} is read with {_MARKS[marks[0]][1]!r} between thousands"
            because = f"as {first[marks[0]]} shows. --decimal-mark {marks[0]} says so"
            self.warn(unclear.line, f"{said}, and a decimal {marks[0]}, {because}")
        return marks[0]

    def _encoding(self, name: str) -> str | None:
        """Base64 may start with 0x, and a stray word in a column of hex may be Base64, so the most win."""
        kinds, is_given = self._blobs[name], self.given.blobs == "base64"
        if kinds["hex"] and kinds["hex"] >= kinds["base64"] + kinds["either"] + (
            is_given and kinds["base64"] > 0
        ):
            return "hex"
        if not (is_given or self.is_dsbulk or kinds["base64"] >= max(kinds["either"], 1)):
            return None
        if not is_given:
            said = f"column {name} is read as Base64, in which DSBulk writes blobs, and not as hex"
            self.warn(self._first[name]["blob"].line, f"{said}. --format dsbulk, or dsbulk-json, says so")
        return "base64"


@dataclass
class _BlobCounter(ValueParser):
    kinds: Counter[str] = field(default_factory=Counter)

    def scalar(self, name: str, text: str) -> Value:
        if name == "blob" and re.fullmatch(r"[A-Za-z0-9+/]+=*", text := text.strip()):
            is_hex = re.fullmatch(r"(0x)?[0-9a-f]*", text, re.IGNORECASE)
            self.kinds["base64" if not is_hex else "hex" if is_hex[1] else "either"] += 1
        return b"" if name == "blob" else super().scalar(name, text)
