"""Bad records: input that could not be ingested. `rejects/` quarantines them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from cdclog.errors import MAX_ERRORS_SHOWN, InputError
from cdclog.sources.splits import CLOCK_STEP, Layout, Split

WarnAt = Callable[[int, str], None]  # takes a line of the file in hand, and what to say of it


@dataclass(frozen=True)
class Origin:
    """What it takes to read a record again without its file. It is stored with a reject."""

    layout: Layout
    line: int  # where the record starts, which may be before its error
    column: int
    clock: int  # its timestamp, if it gives none
    keyspace: str | None = None
    was_parsed: bool = False  # and rejected later, with any other rows of its CDC batch or range

    @classmethod
    def of(cls, split: Split, number: int, start: tuple[int, int], was_parsed: bool = False) -> Origin:
        """`number` counts within the split."""
        clock = split.clock + CLOCK_STEP * number
        return cls(split.source.layout, *start, clock, split.start.keyspace, was_parsed)


@dataclass(frozen=True, order=True)
class BadRecord:
    statement: int  # its number in the run's input
    source: str
    line: int
    column: int
    cause: str
    origin: Origin | None = field(default=None, compare=False)  # None for a whole file

    def __str__(self) -> str:
        return f"{place_of(self.source, self.line, self.column)}: {self.cause}"


def place_of(source: str, line: int, column: int) -> str:
    """A segment has no lines. There, the column is 0 and the line is an offset."""
    return f"{source}:{line}:{column}" if column else f"{source}: offset {line}"


class FileError(InputError):
    """An error that invalidates the whole file, such as one in its header."""

    def __init__(self, cause: str, line: int = 1, column: int = 1) -> None:
        super().__init__(cause)
        self.line, self.column = line, column


@dataclass
class BadRecords:
    """Counts them all and keeps the first few."""

    # Is given each with its text, to quarantine it. It may return the record as it is to be reported.
    keep: Callable[[BadRecord, bytes], BadRecord | None] | None = None
    count: int = 0
    first: list[BadRecord] = field(default_factory=list)
    sources: set[str] = field(default_factory=set)

    def add(self, record: BadRecord, text: bytes) -> None:
        if self.keep:
            record = self.keep(record, text) or record
        self.count += 1
        self.sources.add(record.source)
        if len(self.first) < MAX_ERRORS_SHOWN or record < self.first[-1]:
            self.first = sorted([*self.first, record])[:MAX_ERRORS_SHOWN]

    def __add__(self, other: BadRecords) -> BadRecords:
        first = sorted(self.first + other.first)[:MAX_ERRORS_SHOWN]
        return BadRecords(None, self.count + other.count, first, self.sources | other.sources)

    def check(self) -> None:
        if self.count:
            raise InputError.listing(list(map(str, self.first)), self.count)
