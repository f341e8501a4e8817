"""Remembers how much of each input has been consumed. Files go by content, so names do not matter."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import IO, NamedTuple, TypeVar

from cdclog.store import documents
from cdclog.store.warehouse import Warehouse

T = TypeVar("T")

_HEAD_BYTES = 4096
_BLOCK_BYTES = 2**20


@dataclass(frozen=True)
class Prefix:
    """A file's bytes up to the end of a statement, and what a reader needs to go on from there."""

    digest: str
    scope: str  # the table that its rows were read for; empty if the file names its own tables
    head: str  # the digest of its first bytes, by which it is looked up; empty if it has too few
    length: int
    line: int
    column: int
    keyspace: str | None
    read_from: int  # where the run that first saw it began to read
    clock: int  # the timestamp given to the statement there


class Seen(NamedTuple):
    location: str
    size: int
    modified: int
    scope: str  # the table that the run named


@dataclass(frozen=True)
class Match:
    consumed: Prefix | None  # the longest consumed prefix
    clock: int | None  # what a run that failed gave to the statement after it


@dataclass
class Ledger:
    warehouse: Warehouse
    taken: dict[tuple[str, str], Prefix] = field(default_factory=dict)  # by the run that is being planned

    def is_unchanged(self, file: Seen) -> bool:
        """Whether the file has been read to its end, as far as can be told without opening it."""
        return self.warehouse.query("SELECT * FROM files WHERE location = ?", file.location) == [file]

    def take(self, prefix: Prefix) -> None:
        self.taken[prefix.digest, prefix.scope] = prefix

    def has_seen(self, location: str) -> bool:
        return bool(self.warehouse.value("SELECT size FROM files WHERE location = ?", location))

    def match(self, stream: IO[bytes], size: int, scope: str | None) -> Match:
        """Without a scope, it does not matter which table the file was read for."""
        head = _head(stream, size)
        sql = "SELECT DISTINCT length FROM prefixes WHERE head IN ('', ?) AND length <= ?"
        lengths = {length for (length,) in self.warehouse.query(sql, head, size)}
        lengths |= {p.length for p in self.taken.values() if p.head in ("", head) and p.length <= size}
        consumed, clock = None, None
        for digest in _digests(stream, sorted(lengths)):
            if (digest, scope) in self.taken:
                consumed, clock = self.taken[digest, scope or ""], None
                continue
            sql = "SELECT consumed, prefix FROM prefixes WHERE digest = ? AND scope = coalesce(?, scope)"
            for is_consumed, text in self.warehouse.query(sql, digest, scope):
                prefix = documents.loads(Prefix, text)
                if is_consumed:
                    consumed, clock = prefix, None
                elif prefix.read_from == (consumed.length if consumed else 0):
                    clock = prefix.clock
        return Match(consumed, clock)

    def record(self, prefixes: Iterable[Prefix], consumed: bool) -> None:
        for prefix in prefixes:
            row = (
                prefix.digest,
                prefix.scope,
                prefix.head,
                prefix.length,
                consumed,
                documents.dumps(prefix).decode(),
            )
            self.warehouse.query("INSERT OR REPLACE INTO prefixes VALUES (?, ?, ?, ?, ?, ?)", *row)

    def record_files(self, files: Iterable[Seen]) -> None:
        for file in files:
            self.warehouse.query("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?)", *file)

    def progress(self, table: int, kind: type[T]) -> T | None:
        """How far the table's log has been read from a cluster."""
        text = self.warehouse.value("SELECT progress FROM progress WHERE table_id = ?", table)
        return documents.loads(kind, text) if text else None

    def record_progress(self, by_table: Mapping[int, object]) -> None:
        for table, progress in by_table.items():
            text = documents.dumps(progress).decode()
            self.warehouse.query("INSERT OR REPLACE INTO progress VALUES (?, ?)", table, text)


def fingerprint(stream: IO[bytes], length: int) -> tuple[str, str]:
    """The digest and the head of a prefix."""
    return next(_digests(stream, [length])), _head(stream, length)


def _head(stream: IO[bytes], length: int) -> str:
    return next(_digests(stream, [_HEAD_BYTES])) if length >= _HEAD_BYTES else ""


def _digests(stream: IO[bytes], ascending_lengths: list[int]) -> Iterator[str]:
    stream.seek(0)
    running, done = hashlib.sha256(), 0
    for length in ascending_lengths:
        while done < length and (block := stream.read(min(_BLOCK_BYTES, length - done))):
            running.update(block)
            done += len(block)
        yield running.hexdigest()
