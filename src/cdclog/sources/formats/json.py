"""Reads JSON records: JSON Lines, objects in sequence or in an array, and cqlsh's SELECT JSON output."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from cdclog.cql.parser.lexer import CqlError
from cdclog.cql.parser.token_stream import MAX_DEPTH
from cdclog.cql.values import json_values
from cdclog.decoding import BOM, BadByteError, record_text
from cdclog.engine.columnar.arrays import Ints
from cdclog.sources.bad_records import BadRecords
from cdclog.sources.splits import ByteRange, Content, Layout, Offset, Split
from cdclog.sources.statements.record_fields import verdicts
from cdclog.sources.tabular.raw_batch import TABLE_FIELD, ColumnResolver, RawBatch, bad_record
from cdclog.sources.tabular.text_values import unescaped

_INSIDE = rb'[^{}"]++|"(?:[^"\\\n]++|\\.)*+"'
_OBJECT = rb"\{(?:%b)*+\}" % _INSIDE
for _ in range(MAX_DEPTH):
    _OBJECT = rb"\{(?:%b|%b)*+\}" % (_INSIDE, _OBJECT)
_BLANK = rb"(?:\s|\x1a|%b)*+" % BOM
_GAPS = {
    "lines": _BLANK,
    "objects": rb"(?:[\s,\[\]\x1a]|%b)*+" % BOM,
    "cqlsh": rb"(?:\s|%b|\[json\]|-+(?:MORE-+)?(?=\s)|\(\d+ rows\))*+" % BOM,
}
_LINE = rb"([^\r\n]++)[\r\n]"
_RECORDS = {
    "lines": re.compile(_GAPS["lines"] + _LINE),
    "objects": re.compile(_GAPS["objects"] + rb"(%b|[^{][^\n]*+(?=\n))" % _OBJECT),
    "cqlsh": re.compile(_GAPS["cqlsh"] + _LINE),
}
_SCHEMA_VERB = r"(?i:create|alter|drop|truncate|use)\b"
_MAY_CHANGE_SCHEMA = re.compile(rb'"cql"\s*:\s*"(?:\s|\\[nrt])*' + _SCHEMA_VERB.encode())


def framing_of(head: bytes) -> str | None:
    """None if the text is not JSON."""
    if re.match(_BLANK + rb"\[json\]", head):
        return "cqlsh"
    first = re.match(_BLANK + rb"(\{[^\r\n]*)[\r\n]*(.?)", head)
    # A first line that is broken is still a line, if the next one starts another object.
    if first and (
        re.fullmatch(_OBJECT, first[1].strip()) or (first[2] == b"{" and not first[1].endswith(b","))
    ):
        return "lines"
    return "objects" if re.match(_BLANK + rb"(?:\[\s*)?\{|\s*\[\s*\]?\s*\Z", head) else None


def load_object(record: bytes) -> dict[str, Any]:
    """Raises CqlError, whose position counts from the record's start."""
    try:
        node = json_values.load(record_text(record))
    except BadByteError as error:
        raise CqlError(str(error), error.at) from None
    except json_values.BrokenJsonError as error:
        raise CqlError(f"the JSON is broken: {error.cause}", error.at) from None
    if not isinstance(node, dict):
        raise CqlError("expected a JSON object")
    return node


def dump(node: Any) -> str:
    """The inverse of `json_values.load`, which keeps a number's digits."""
    if isinstance(node, dict):
        return f"{{{', '.join(f'{dump(key)}: {dump(value)}' for key, value in node.items())}}}"
    if isinstance(node, list):
        return f"[{', '.join(map(dump, node))}]"
    return str(node) if isinstance(node, json_values.Number) else json.dumps(node)


def schema_statement(record: bytes) -> str | None:
    """The statement of a statement record, if it is about the schema and is not said to have failed."""
    if not _MAY_CHANGE_SCHEMA.search(record):
        return None
    try:
        node = load_object(record)
    except CqlError:
        return ""  # It may be, so it must stop the run.
    cql = str(node.get("cql")).lstrip()
    return cql if re.match(_SCHEMA_VERB, cql) and verdicts(node) != {False} else None


def placed_records(
    start: Offset, text: bytes, spans: Iterable[Sequence[int]]
) -> Iterator[tuple[int, int, bytes]]:
    """Each with its line and column."""
    line, column, passed = start.line, start.column, 0
    for begin, end in spans:
        if breaks := text.count(b"\n", passed, begin):
            line, column = line + breaks, begin - text.rindex(b"\n", passed, begin)
        else:
            column += begin - passed
        passed = begin
        yield line, column, text[begin:end]


def _plain_lines(text: bytes) -> Ints | None:
    """The spans of the complete lines that are not empty, if each starts with a brace."""
    data = np.frombuffer(text, np.uint8)
    is_break = data == ord("\n")
    ends = np.flatnonzero(is_break | (data == ord("\r")) if b"\r" in text else is_break)
    spans = np.column_stack((np.append(0, ends + 1)[:-1], ends))
    spans = spans[spans[:, 0] < ends]
    return spans if (data[spans[:, 0]] == ord("{")).all() else None


class JsonSplitter:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def spans(self, text: bytes) -> list[list[int]]:
        return list(self._complete_spans(text).tolist())

    def _complete_spans(self, text: bytes) -> Ints:
        """A row for each complete record, with its start and its end."""
        if self._layout.framing == "lines" and (lines := _plain_lines(text)) is not None:
            return lines
        record, at, found = _RECORDS[self._layout.framing], 0, []
        while match := record.match(text, at):
            found.append(match.span(1))
            at = match.end()
        return np.array(found, np.int64).reshape(-1, 2)

    def all_spans(self, text: bytes) -> Ints:
        """With what is left after the complete records, as one more."""
        spans = self._complete_spans(text)
        last = self._gap(text, int(spans[-1, 1]) if len(spans) else 0)
        return np.vstack((spans, [last, len(text)])) if last < len(text) else spans

    def byte_ranges(self, text: bytes) -> list[ByteRange]:
        spans, found, first = self._complete_spans(text), [], 0

        def writes_before(stop: int) -> list[ByteRange]:
            return (
                [ByteRange(int(spans[first, 0]), int(spans[stop - 1, 1]), stop - first)]
                if stop > first
                else []
            )

        if self._layout.content is Content.STATEMENTS and _MAY_CHANGE_SCHEMA.search(text):
            for number, (begin, end) in enumerate(spans.tolist()):
                if schema_statement(text[begin:end]) is not None:
                    found += [*writes_before(number), ByteRange(begin, end, 0)]
                    first = number + 1
        return found + writes_before(len(spans))

    def ending(self, rest: bytes) -> ByteRange | CqlError | None:
        begin = self._gap(rest, 0)
        if begin == len(rest):
            return None
        try:
            self.load(rest[begin:])
        except CqlError:
            return CqlError("the last JSON record is not complete", len(rest[:begin].decode()))
        is_ddl = self._layout.content is Content.STATEMENTS and schema_statement(rest[begin:]) is not None
        return ByteRange(begin, len(rest), 0 if is_ddl else 1)

    def _gap(self, text: bytes, at: int) -> int:
        found = re.compile(_GAPS[self._layout.framing]).match(text, at)
        return found.end() if found else at

    def load(self, record: bytes) -> dict[str, Any]:
        if self._layout.framing == "cqlsh":
            try:
                record = unescaped(record.decode(errors="surrogateescape")).encode(errors="surrogateescape")
            except ValueError as error:
                raise CqlError(str(error)) from None
        return load_object(record)

    def dump(self, node: dict[str, Any]) -> str:
        return dump(node).replace("\\", "\\\\") if self._layout.framing == "cqlsh" else dump(node)

    def records(self, start: Offset, text: bytes) -> Iterator[tuple[int, int, bytes]]:
        """Each with its line and column."""
        return placed_records(start, text, self.all_spans(text).tolist())

    def raw_batches(
        self,
        split: Split,
        text: bytes,
        resolver_for: Callable[[str | None], ColumnResolver | None],
        bad_records: BadRecords,
    ) -> Iterator[RawBatch]:
        """One for each table. `resolver_for` takes a record's cdc$table, and gives None to skip it."""
        collectors: dict[str, _ColumnCollector] = {}
        for number, (line, column, record) in enumerate(self.records(split.start, text)):
            try:
                node = self.load(record)
                named = node.get(TABLE_FIELD)
                try:
                    if resolver := resolver_for(None if named is None else str(named)):
                        if (name := resolver.table.full_name) not in collectors:
                            collectors[name] = _ColumnCollector(resolver)
                        collectors[name].add(node, (number, line, column, record))
                except ValueError as error:
                    raise CqlError(str(error)) from None
            except CqlError as error:
                place = error.place(record.decode(errors="replace"), line, column)
                bad_records.add(bad_record(split, number, place, str(error), (line, column)), record)
        return (collector.raw_batch(split) for collector in collectors.values() if collector.origins)


class _ColumnCollector:
    """Turns one table's objects into columns."""

    def __init__(self, resolver: ColumnResolver) -> None:
        self.resolver = resolver
        self.origins: list[tuple[int, int, int, bytes]] = []  # number, line, column, text
        self._names: dict[tuple[str, ...], list[str]] = {}  # by an object's keys
        self._rows: defaultdict[tuple[str, ...], list[tuple[Any, ...]]] = defaultdict(list)

    def add(self, node: dict[str, Any], origin: tuple[int, int, int, bytes]) -> None:
        if (keys := tuple(node)) not in self._names:
            self._names[keys] = self.resolver.resolve(keys)
        self._rows[keys].append((len(self.origins), *node.values()))
        self.origins.append(origin)

    def raw_batch(self, split: Split) -> RawBatch:
        size, table = len(self.origins), self.resolver.table
        cells: defaultdict[str, list[Any]] = defaultdict(lambda: [None] * size)
        given: defaultdict[str, Any] = defaultdict(lambda: np.zeros(size, bool))
        for keys, alike in self._rows.items():
            rows, *columns = zip(*alike, strict=True)
            for name, nodes in zip(self._names[keys], columns, strict=True):
                given[name][list(rows)], own = True, cells[name]
                for row, node in zip(rows, nodes, strict=True):
                    own[row] = node
        numbers, lines = (np.array([origin[n] for origin in self.origins], np.int64) for n in (0, 1))
        return RawBatch(split, table, dict(cells), numbers, lines, self._text_of, self._place_of, dict(given))

    def _text_of(self, row: int) -> bytes:
        return self.origins[row][3]

    def _place_of(self, row: int, name: str | None) -> tuple[int, int]:
        _, line, column, record = self.origins[row]
        if name is None:
            return line, column
        text = record.decode()
        key = re.search(rf'"(\\")?{re.escape(name)}(\\")?"\s*:\s*', text, re.IGNORECASE)
        return CqlError("", key.end() if key else 0).place(text, line, column)
