"""Splits: parts of the input that any task can read, in any order. They are saved in the plan."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple, Protocol

from cdclog.cql.parser.lexer import CqlError
from cdclog.cql.parser.splitter import Place
from cdclog.errors import MissingInputError
from cdclog.filesystem import open_input
from cdclog.sources.registry import source_name

SPLIT_BYTES = 2 * 2**20
MAX_STATEMENT_BYTES = 16 * 2**20
# Statements without a timestamp are this far apart, as a collection's delete is logged 1 microsecond late.
CLOCK_STEP = 2


class Content(StrEnum):
    CQL = "CQL"
    STATEMENTS = "statement records"
    ROWS = "rows"
    LOG = "a CDC log"
    MUTATIONS = "a commit log"


@dataclass(frozen=True)
class Notation:
    """How a column's values are written. With None, a cell that could be read in two ways is bad."""

    date_order: str | None = None
    decimal_mark: str | None = None
    blobs: str | None = None  # "hex" or "base64"


@dataclass(frozen=True)
class Layout:
    """What a file holds, and how it is written."""

    content: Content = Content.CQL
    format: str = "cql"  # one of the values of --format, or the name of a source
    table: str | None = None  # None also if each record names its own
    notation: Notation = Notation()
    notations: dict[str, Notation] = field(default_factory=dict)  # of the columns that have their own
    marks_ends: bool = True  # whether a log has cdc$end_of_batch
    # JSON
    framing: str = "lines"  # or "objects" that run over lines, or "cqlsh" for its [json] table
    # CSV
    columns: tuple[str, ...] = ()  # "" for a field without a name
    skips_unnamed: bool = False  # as --columns asks; otherwise a value in one is bad
    header: str = ""  # as written, to know it when it comes again
    body: int = 0  # the offset of the first record
    delimiter: str = ","
    is_padded: bool = False  # with spaces after each delimiter
    is_aligned: bool = False  # with spaces after each value
    quotes_nulls: bool = False  # so that "" is null, not empty text


@dataclass(frozen=True)
class SplitInput:
    name: str
    layout: Layout = Layout()
    unpacked: str | None = None  # the location of its plain UTF-8 copy, if it is compressed or UTF-16

    @property
    def location(self) -> str:
        return self.unpacked or self.name


@dataclass(frozen=True)
class Offset:
    """A position in a file, after a complete statement or record, with the state needed to resume there."""

    offset: int = 0
    line: int = 1
    column: int = 1
    keyspace: str | None = None

    def after(self, passed: bytes) -> Offset:
        place = Place(self.line, self.column)
        place.advance(passed)
        return Offset(self.offset + len(passed), place.line, place.column, self.keyspace)


@dataclass(frozen=True)
class Split:
    """Whole statements or records that see one schema. In Parquet, offset and size count row groups."""

    source: SplitInput
    writes: int  # no fewer than it holds
    cost: int = 0  # the work of reading it, as so many bytes of text
    start: Offset = Offset()
    size: int = 0
    checksum: int = 0
    clock: int = 0  # the timestamp of its first statement, if that gives none
    is_counted: bool = True  # False if `writes` is only a limit
    scan: dict[str, Any] | None = None  # JSON for its source alone: what to read, or how
    progress: float = 0  # through the time that its input spans: a task takes splits that are alike in this
    # `SplitPlanner.add` sets these.
    first_statement: int = 0  # numbered through the run
    schema: int = 0  # an index into the run's schemas

    @property
    def kind(self) -> str:
        """The name of its `Source` in the registry."""
        return source_name(self.source.layout.format)

    @property
    def counted_writes(self) -> int:
        return self.writes if self.is_counted else 0

    def text(self) -> bytes:
        with open_input(self.source.location) as stream:
            stream.seek(self.start.offset)
            return self.verified(stream.read(self.size))

    def verified(self, data: bytes) -> bytes:
        if zlib.crc32(data) != self.checksum:
            is_segment = self.source.layout.content is Content.MUTATIONS
            place = f"{self.source.name}:{f' offset {self.start.offset}' if is_segment else self.start.line}"
            raise MissingInputError(f"{place}: the file was rewritten while it was being read")
        return data


class ByteRange(NamedTuple):
    begin: int
    end: int
    writes: int  # 0 for one statement that is no write, and that the planner must act on


class Splitter(Protocol):
    """Finds the ends of one format's statements or records, without parsing them."""

    def byte_ranges(self, text: bytes) -> list[ByteRange]:
        """The byte ranges of the complete ones."""

    def ending(self, rest: bytes) -> ByteRange | CqlError | None:
        """For what is left at the end of the file: a last one, or why it is unfinished, or None if blank."""
