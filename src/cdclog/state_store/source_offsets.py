"""Remembers how much of each input has been consumed. Files go by content, so names do not matter."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, NamedTuple, TypeVar

from cdclog import serde
from cdclog.state_store.database import Database

T = TypeVar("T")

_MAX_HEAD_BYTES = 2**16
_BLOCK_BYTES = 2**20


@dataclass(frozen=True)
class Prefix:
    """A file's bytes up to the end of a statement, and what a reader needs to go on from there."""

    digest: str
    scope: str  # the table that its rows were read for; empty if the file names its own tables
    head: str  # the digest of its first 2**n bytes, by which it is looked up; format 1 left some empty
    length: int
    line: int
    column: int
    keyspace: str | None
    read_from: int  # where the run that first saw it began to read
    clock: int  # the timestamp given to the statement there
    location: str = ""  # of the file that it was read from; format 1 did not say
    has_reset: bool = False  # a TRUNCATE or a DROP


class Seen(NamedTuple):
    location: str
    size: int
    modified: int  # -1 if its end was left for later
    scope: str  # the table that the run named
    digest: str | None = None  # of the prefix that it held; empty for none, and None from format 1


class ScriptMark(NamedTuple):
    """The first statements of a script, without their comments and spacing."""

    digest: str
    statements: int
    location: str


class Input(NamedTuple):
    """Where a run's statements came from, from this number up to the next input's."""

    first_statement: int
    location: str  # a file's, or a cluster table's
    digest: str  # of the file's prefix


@dataclass(frozen=True)
class Match:
    """The known prefixes of a file, shortest first."""

    consumed: list[Prefix]
    attempted: list[Prefix]  # by runs that failed

    def clock(self, offset: int, is_same_file: Callable[[Prefix], bool]) -> int | None:
        """What a run that failed gave to the statement at this offset."""
        found = (p.clock for p in self.attempted[::-1] if p.read_from == offset and is_same_file(p))
        return next(found, None)


@dataclass
class SourceOffsets:
    _db: Database
    # By the run that is being planned:
    taken: dict[tuple[str, str], Prefix] = field(default_factory=dict)
    marks: dict[str, ScriptMark] = field(default_factory=dict)
    _lengths: dict[str, set[int]] = field(default_factory=dict)  # of the prefixes, by their head

    def seen(self, location: str) -> Seen | None:
        """The file as it was when it was last read."""
        rows = self._db.query("SELECT * FROM files WHERE location = ?", location)
        return Seen(*rows[0]) if rows else None

    def is_whole_file(self, digest: str | None) -> bool:
        """Whether this prefix was read from its first byte, and not as the growth of another."""
        sql = "SELECT 1 FROM prefixes WHERE digest = ? AND json_extract(prefix, '$.read_from') = 0"
        return bool(self._db.value(sql, digest))

    def seen_with(self, prefix: Prefix, sizes: range) -> list[str]:
        """The files that held the prefix. Of those that format 1 saw, only the size is known."""
        sql = "SELECT location FROM files WHERE digest = ? OR (size BETWEEN ? AND ? AND +digest IS NULL)"
        return [name for (name,) in self._db.query(sql, prefix.digest, sizes[0], sizes[-1])]

    def take(self, prefix: Prefix) -> None:
        self.taken[prefix.digest, prefix.scope] = prefix
        self._lengths_under(prefix.head).add(prefix.length)

    def _lengths_under(self, head: str) -> set[int]:
        if head not in self._lengths:
            rows = self._db.query("SELECT DISTINCT length FROM prefixes WHERE head = ?", head)
            self._lengths[head] = {length for (length,) in rows}
        return self._lengths[head]

    def match(self, stream: IO[bytes], scope: str | None) -> Match:
        """Without a scope, it does not matter which table the file was read for."""
        heads = _digests(stream, [2**n for n in range(_MAX_HEAD_BYTES.bit_length())])
        lengths = set[int]().union(*map(self._lengths_under, ("", *heads)))
        digests = list(_digests(stream, sorted(lengths)))
        sql = (
            "SELECT consumed, prefix FROM json_each(?) JOIN prefixes ON digest = value "
            "WHERE scope = coalesce(?, scope)"
        )
        rows = self._db.query(sql, json.dumps(digests), scope)
        found = [(is_consumed, serde.loads(Prefix, text)) for is_consumed, text in rows]
        found += [(True, self.taken[key]) for d in digests if (key := (d, scope or "")) in self.taken]
        found.sort(key=lambda entry: entry[1].length)
        return Match([p for done, p in found if done], [p for done, p in found if not done])

    @cached_property
    def _marked_lengths(self) -> set[int]:
        return {count for (count,) in self._db.query("SELECT DISTINCT statements FROM scripts")}

    def take_mark(self, mark: ScriptMark) -> None:
        self.marks.setdefault(mark.digest, mark)
        self._marked_lengths.add(mark.statements)

    def has_marks_at(self, statements: int) -> bool:
        return statements in self._marked_lengths

    def marked_script(self, digest: str) -> str | None:
        """The file that first delivered these statements."""
        found: str | None = self._db.value("SELECT location FROM scripts WHERE digest = ?", digest)
        return found or (self.marks[digest].location if digest in self.marks else None)

    def record(self, prefixes: Collection[Prefix], consumed: bool) -> None:
        if consumed:  # Earlier attempts at these files must not lend their timestamps to another.
            self._db.query(
                "DELETE FROM prefixes WHERE NOT consumed "
                "AND json_extract(prefix, '$.location') IN (SELECT value FROM json_each(?))",
                json.dumps([prefix.location for prefix in prefixes]),
            )
        for prefix in prefixes:
            self._db.query(
                "INSERT INTO prefixes VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (digest, scope) DO UPDATE "
                "SET consumed = excluded.consumed, prefix = excluded.prefix WHERE NOT consumed",
                *(prefix.digest, prefix.scope, prefix.head, prefix.length, consumed),
                serde.dumps(prefix).decode(),
            )

    def record_files(self, files: Iterable[Seen]) -> None:
        for file in files:
            self._db.query("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?)", *file)

    def record_marks(self, marks: Iterable[ScriptMark]) -> None:
        for mark in marks:
            self._db.query("INSERT OR IGNORE INTO scripts VALUES (?, ?, ?)", *mark)

    def record_inputs(self, run: int, inputs: Iterable[Input]) -> None:
        for input_ in inputs:
            self._db.query("INSERT INTO inputs VALUES (?, ?, ?, ?)", run, *input_)

    def input_of(self, run: int, statement: int) -> Input | None:
        """Where a stored write came from. Format 1 did not record that."""
        rows = self._db.query(
            "SELECT first_statement, location, digest FROM inputs WHERE run = ? AND first_statement <= ? "
            "ORDER BY first_statement DESC LIMIT 1",
            *(run, statement),
        )
        return Input(*rows[0]) if rows else None

    def progress(self, table: int, kind: type[T]) -> T | None:
        """How far the table's log has been read from a cluster."""
        text = self._db.value("SELECT progress FROM progress WHERE table_id = ?", table)
        return serde.loads(kind, text) if text else None

    def record_progress(self, by_table: Mapping[int, object]) -> None:
        for table, progress in by_table.items():
            text = serde.dumps(progress).decode()
            self._db.query("INSERT OR REPLACE INTO progress VALUES (?, ?)", table, text)


def fingerprint(stream: IO[bytes], length: int) -> tuple[str, str]:
    """The digest and the head of a prefix, which are empty if the file is shorter.

    The head covers at least half of a small file, so that few prefixes share it.
    """
    found = list(_digests(stream, [min(2 ** (length.bit_length() - 1), _MAX_HEAD_BYTES), length]))
    return (found[1], found[0]) if len(found) == 2 else ("", "")


def _digests(stream: IO[bytes], ascending_lengths: list[int]) -> Iterator[str]:
    """As far as the file goes."""
    stream.seek(0)
    running, done = hashlib.sha256(), 0
    for length in ascending_lengths:
        while done < length:
            if not (block := stream.read(min(_BLOCK_BYTES, length - done))):
                return
            running.update(block)
            done += len(block)
        yield running.hexdigest()
