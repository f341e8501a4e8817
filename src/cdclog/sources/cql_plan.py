"""The first pass over CQL text: applies schema statements in order, and cuts the writes into splits.

It is sequential but light, as it parses no write. The splits can then be read anywhere, in any order.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import IO

from cdclog.cql import ddl, syntax
from cdclog.cql.lexer import CqlError, UnfinishedError
from cdclog.cql.parser import parse
from cdclog.cql.schema import Schema
from cdclog.cql.script import Place, open_statement, skip_gap, spans
from cdclog.errors import MAX_FAULTS_SHOWN, InputError

SPLIT_BYTES = 2 * 2**20
MAX_STATEMENT_BYTES = 16 * 2**20
# Statements without a timestamp are this far apart, as a collection's delete is logged 1 microsecond late.
CLOCK_STEP = 2

_NOT_UTF8 = {
    b"\xff\xfe": "UTF-16 text: save it as UTF-8",
    b"\xfe\xff": "UTF-16 text: save it as UTF-8",
    b"\x1f\x8b": "a gzip file: unpack it first",
    b"\x28\xb5\x2f\xfd": "a zstd file: unpack it first",
    b"PAR1": "a Parquet file, not CQL text",
    b"PK\x03\x04": "a zip file, not CQL text",
}


@dataclass(frozen=True)
class Bookmark:
    """The end of a complete statement, with all that is needed to read on from there."""

    offset: int = 0
    line: int = 1
    column: int = 1
    keyspace: str | None = None


@dataclass
class Split:
    """Whole statements that see one schema and one keyspace."""

    source: str
    start: Bookmark
    first_statement: int  # numbered through the run
    clock: int  # the timestamp of its first statement, if that gives none
    schema: int  # an index into the run's schemas
    size: int = 0
    checksum: int = 0
    writes: int = 0


@dataclass(frozen=True)
class Tail:
    """A last statement that is not finished, but that more text could finish."""

    text: bytes
    start: Bookmark
    message: str


@dataclass
class Planner:
    schema: Schema
    schemas: list[Schema] = field(default_factory=list)
    splits: list[Split] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    statements: int = 0
    schema_changes: int = 0
    not_writes: int = 0
    declared: Schema | None = None  # set while a schema file is read

    def scan(
        self, source: str, stream: IO[bytes], mark: Bookmark, clock: int
    ) -> tuple[Bookmark, Tail | None]:
        """Read from the stream, which stands at `mark`. `clock` is for the first statement."""
        clock -= CLOCK_STEP * self.statements
        text = b""
        while block := stream.read(max(SPLIT_BYTES, len(text))):
            if not mark.offset and not text:
                _check_encoding(source, block)
            text += block
            reached = self._scan_block(source, text, mark, clock)
            text, mark = text[reached.offset - mark.offset :], reached
            if len(text) > MAX_STATEMENT_BYTES:
                place = Place(mark.line, mark.column)
                place.advance(text[: skip_gap(text, 0)])
                self.fail(
                    f"{source}:{place.line}:{place.column}: this statement is longer than "
                    f"{MAX_STATEMENT_BYTES // 2**20} MiB: is a quote or an APPLY BATCH missing?"
                )
                return mark, None
        return mark, self._tail(source, text, mark)

    def check(self) -> None:
        if self.faults:
            raise InputError.listing(self.faults)

    def fail(self, message: str) -> None:
        self.faults.append(message)
        if len(self.faults) >= MAX_FAULTS_SHOWN:
            self.check()

    def _scan_block(self, source: str, text: bytes, mark: Bookmark, clock: int) -> Bookmark:
        base = mark.offset
        for begin, end, count, is_write in _stretches(text):
            start = _advanced(mark, text[mark.offset - base : begin])
            mark = _advanced(start, text[begin:end])
            if is_write:
                if not self.schemas or self.schemas[-1] is not self.schema:
                    self.schemas.append(self.schema)
                first_clock = clock + CLOCK_STEP * self.statements
                size, checksum = end - begin, zlib.crc32(text[begin:end])
                self.splits.append(
                    Split(
                        source,
                        start,
                        self.statements,
                        first_clock,
                        len(self.schemas) - 1,
                        size,
                        checksum,
                        count,
                    )
                )
            else:
                try:
                    mark = replace(mark, keyspace=self._apply(text[begin:end], mark.keyspace))
                except CqlError as error:
                    self.fail(Place(start.line, start.column).describe(source, text[begin:end], error))
            self.statements += count
        return mark

    def _apply(self, text: bytes, keyspace: str | None) -> str | None:
        """Act on a statement that is not a write. Returns the keyspace in use after it."""
        statement = parse(open_statement(text))
        if isinstance(statement, syntax.Use):
            return statement.name.text
        if not isinstance(statement, syntax.SchemaChange):
            self.not_writes += 1
            return keyspace
        if self.declared is None:
            self.schema = ddl.apply(self.schema, statement, keyspace)
        else:
            self.schema, self.declared = ddl.declare(self.schema, self.declared, statement, keyspace)
        self.schema_changes += 1
        return keyspace

    def _tail(self, source: str, text: bytes, mark: Bookmark) -> Tail | None:
        begin = skip_gap(text, 0)
        if not (rest := text[begin:]):
            return None
        start = _advanced(mark, text[:begin])
        place = Place(start.line, start.column)
        # A writer can stop inside a word or a character, so only text that ends like a statement is judged.
        looks_finished = rest.rstrip().endswith(b";")
        try:
            if isinstance(parse(open_statement(rest)), syntax.NotAWrite):
                return None
        except CqlError as error:
            awaits_batch_end = isinstance(error, UnfinishedError) and "never closed" not in str(error)
            is_wrong = rest.endswith(b"\n") and not isinstance(error, UnfinishedError)
            if is_wrong or (looks_finished and not awaits_batch_end):
                self.fail(place.describe(source, rest, error))
                return None
        lack = "APPLY BATCH;" if rest[:5].lower() == b"begin" else "';'"
        return Tail(
            rest,
            start,
            place.describe(source, rest, CqlError(f"the last statement does not end with {lack}")),
        )


def _check_encoding(source: str, head: bytes) -> None:
    for magic, what in _NOT_UTF8.items():
        if head.startswith(magic):
            raise InputError(f"{source}:1:1: this is {what}")
    if b"\0" in head[:4]:
        raise InputError(f"{source}:1:1: this is not UTF-8 text")


def _stretches(text: bytes) -> Iterator[tuple[int, int, int, bool]]:
    """Start, end, statement count and "is writes" of each run of writes, and of each other statement."""
    first = last = count = 0
    for begin, end, is_write in spans(text):
        if is_write:
            first, last, count = first if count else begin, end, count + 1
            continue
        if count:
            yield first, last, count, True
        yield begin, end, 1, False
        count = 0
    if count:
        yield first, last, count, True


def _advanced(mark: Bookmark, passed: bytes) -> Bookmark:
    place = Place(mark.line, mark.column)
    place.advance(passed)
    return Bookmark(mark.offset + len(passed), place.line, place.column, mark.keyspace)
