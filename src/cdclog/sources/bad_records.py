"""What could not be understood, and where."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from cdclog.errors import MAX_FAULTS_SHOWN, InputError


@dataclass(frozen=True, order=True)
class BadRecord:
    statement: int  # its place in the run's input
    source: str
    line: int
    column: int
    cause: str

    def __str__(self) -> str:
        return f"{self.source}:{self.line}:{self.column}: {self.cause}"


class FileError(InputError):
    """A fault that spoils the whole file, such as one in its header."""

    def __init__(self, cause: str, line: int = 1, column: int = 1) -> None:
        super().__init__(cause)
        self.line, self.column = line, column


@dataclass
class BadRecords:
    """Counts them all and holds the first few. `keep` is given each with its text, to quarantine it."""

    keep: Callable[[BadRecord, bytes], None] | None = None
    count: int = 0
    first: list[BadRecord] = field(default_factory=list)

    def add(self, fault: BadRecord, text: bytes) -> None:
        self.count += 1
        if len(self.first) < MAX_FAULTS_SHOWN or fault < self.first[-1]:
            self.first = sorted([*self.first, fault])[:MAX_FAULTS_SHOWN]
        if self.keep:
            self.keep(fault, text)

    def __add__(self, other: BadRecords) -> BadRecords:
        return BadRecords(None, self.count + other.count, sorted(self.first + other.first)[:MAX_FAULTS_SHOWN])

    def check(self) -> None:
        if self.count:
            raise InputError.listing(list(map(str, self.first)), self.count)
