"""Bad records: input that could not be ingested, and the files that quarantine it."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import IO

from cdclog.errors import MAX_ERRORS_SHOWN, InputError
from cdclog.filesystem import written_whole

WarnAt = Callable[[int, str], None]  # takes a line of the file in hand, and what to say of it


@dataclass(frozen=True, order=True)
class BadRecord:
    statement: int  # its number in the run's input
    source: str
    line: int
    column: int
    cause: str

    def __str__(self) -> str:
        return f"{self.source}:{self.line}:{self.column}: {self.cause}"


class FileError(InputError):
    """An error that invalidates the whole file, such as one in its header."""

    def __init__(self, cause: str, line: int = 1, column: int = 1) -> None:
        super().__init__(cause)
        self.line, self.column = line, column


@dataclass
class BadRecords:
    """Counts them all and keeps the first few. `keep` is given each with its text, to quarantine it."""

    keep: Callable[[BadRecord, bytes], None] | None = None
    count: int = 0
    first: list[BadRecord] = field(default_factory=list)

    def add(self, record: BadRecord, text: bytes) -> None:
        self.count += 1
        if len(self.first) < MAX_ERRORS_SHOWN or record < self.first[-1]:
            self.first = sorted([*self.first, record])[:MAX_ERRORS_SHOWN]
        if self.keep:
            self.keep(record, text)

    def __add__(self, other: BadRecords) -> BadRecords:
        return BadRecords(None, self.count + other.count, sorted(self.first + other.first)[:MAX_ERRORS_SHOWN])

    def check(self) -> None:
        if self.count:
            raise InputError.listing(list(map(str, self.first)), self.count)


@contextmanager
def collecting(folder: str | None, name: str) -> Iterator[BadRecords]:
    """With a folder, they are quarantined there as JSON Lines. No file is made unless there is one."""
    with ExitStack() as stack:
        opened: list[IO[bytes]] = []

        def keep(bad: BadRecord, text: bytes) -> None:
            if not opened:
                opened.append(stack.enter_context(written_whole(f"{folder}/{name}.jsonl")))
            record = {"file": bad.source, "line": bad.line, "column": bad.column, "cause": bad.cause}
            # A byte that is not UTF-8 is kept as an escape from \udc80 to \udcff.
            record["text"] = text.decode(errors="surrogateescape")
            opened[0].write(json.dumps(record).encode() + b"\n")

        yield (found := BadRecords(keep if folder else None))
        found.keep = None  # so that it can be pickled
