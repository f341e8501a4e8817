"""Stores the sources' offsets, and which input each statement of a run came from."""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from cdclog import serde
from cdclog.state_store.database import Database

T = TypeVar("T")


@dataclass(frozen=True)
class Prefix:
    """A file's bytes up to the end of a statement, and what a reader needs to resume there."""

    digest: str
    scope: str  # the table that its rows were read for; empty if the file names its own tables
    head: str  # the digest of its first 2**n bytes, by which it is looked up; format 1 left some empty
    length: int
    line: int
    column: int
    keyspace: str | None
    read_from: int  # where the run that first saw it began to read
    clock: int  # the timestamp assigned to the statement there
    location: str = ""  # of the file that it was read from; format 1 did not say
    has_reset: bool = False  # a TRUNCATE or a DROP


class SeenFile(NamedTuple):
    location: str
    size: int
    modified: int  # -1 if its end was left for later
    scope: str  # the table that the run named; for a file that was refused, all its options
    digest: str | None = None  # of the prefix that it held; empty for none, and None from format 1


class ScriptMark(NamedTuple):
    """A fingerprint of a script's first statements, without their comments and spacing."""

    digest: str
    statements: int
    location: str


class RunInput(NamedTuple):
    """Where a run's statements came from, from this number up to the next input's."""

    first_statement: int
    location: str  # a file's, or a cluster table's
    digest: str  # of the file's prefix


@dataclass(frozen=True)
class SourceOffsets:
    _db: Database

    def seen(self, location: str) -> SeenFile | None:
        """The file as it was when it was last read."""
        rows = self._db.query("SELECT * FROM files WHERE location = ?", location)
        return SeenFile(*rows[0]) if rows else None

    def is_whole_file(self, digest: str | None) -> bool:
        """Whether this prefix was read from its first byte, and not as the growth of another."""
        sql = "SELECT 1 FROM prefixes WHERE digest = ? AND json_extract(prefix, '$.read_from') = 0"
        return bool(self._db.value(sql, digest))

    def seen_with(self, prefix: Prefix, sizes: range) -> list[str]:
        """The files that held the prefix. Of those that format 1 saw, only the size is known."""
        sql = "SELECT location FROM files WHERE digest = ? OR (size BETWEEN ? AND ? AND +digest IS NULL)"
        return [name for (name,) in self._db.query(sql, prefix.digest, sizes[0], sizes[-1])]

    def prefix_lengths(self, head: str) -> set[int]:
        return {n for (n,) in self._db.query("SELECT DISTINCT length FROM prefixes WHERE head = ?", head)}

    def find_prefixes(self, digests: list[str], scope: str | None) -> list[tuple[bool, Prefix]]:
        """Each with whether it is consumed, or only attempted. None matches any scope."""
        sql = (
            "SELECT consumed, prefix FROM json_each(?) JOIN prefixes ON digest = value "
            "WHERE scope = coalesce(?, scope)"
        )
        rows = self._db.query(sql, json.dumps(digests), scope)
        return [(bool(is_consumed), serde.loads(Prefix, text)) for is_consumed, text in rows]

    def mark_lengths(self) -> set[int]:
        return {count for (count,) in self._db.query("SELECT DISTINCT statements FROM scripts")}

    def script_origin(self, digest: str) -> str | None:
        found: str | None = self._db.value("SELECT location FROM scripts WHERE digest = ?", digest)
        return found

    def record_prefixes(self, prefixes: Collection[Prefix], consumed: bool) -> None:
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

    def record_files(self, files: Iterable[SeenFile]) -> None:
        for file in files:
            self._db.query("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?)", *file)

    def record_marks(self, marks: Iterable[ScriptMark]) -> None:
        for mark in marks:
            self._db.query("INSERT OR IGNORE INTO scripts VALUES (?, ?, ?)", *mark)

    def record_inputs(self, run: int, inputs: Iterable[RunInput]) -> None:
        for input_ in inputs:
            self._db.query("INSERT INTO inputs VALUES (?, ?, ?, ?)", run, *input_)

    def input_of(self, run: int, statement: int) -> RunInput | None:
        """Where a stored mutation came from. Format 1 did not record that."""
        rows = self._db.query(
            "SELECT first_statement, location, digest FROM inputs WHERE run = ? AND first_statement <= ? "
            "ORDER BY first_statement DESC LIMIT 1",
            *(run, statement),
        )
        return RunInput(*rows[0]) if rows else None

    def table_offset(self, table: int, kind: type[T]) -> T | None:
        """For a source that keeps one offset for each table, as a dataclass of its own."""
        text = self._db.value("SELECT progress FROM progress WHERE table_id = ?", table)
        return serde.loads(kind, text) if text else None

    def record_table_offsets(self, by_table: Mapping[int, object]) -> None:
        for table, offset in by_table.items():
            text = serde.dumps(offset).decode()
            self._db.query("INSERT OR REPLACE INTO progress VALUES (?, ?)", table, text)
