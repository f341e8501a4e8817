"""A warehouse's folder, lock and control database.

The control database is the one place that says what has been published. Iceberg commits one table at a
time, so a run first records here that it will publish, and last records the result in one transaction.
"""

from __future__ import annotations

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from cdclog.config import Settings
from cdclog.cql.schema import Schema, Table
from cdclog.errors import InputError
from cdclog.log import generations
from cdclog.log.generations import Generation, Interval
from cdclog.log.streams import StreamSet, vnode_streams
from cdclog.store import documents
from cdclog.times import BEGINNING

FORMAT_VERSION = 1
DEFAULT_ORIGIN, IMPORTED_ORIGIN = "default", "imported"

logger = logging.getLogger(__name__)

_TABLES = (
    "CREATE TABLE head (revision INTEGER NOT NULL, location TEXT NOT NULL, published TEXT NOT NULL)",
    """CREATE TABLE generations (
        id INTEGER PRIMARY KEY AUTOINCREMENT, start INTEGER NOT NULL, table_name TEXT, origin TEXT NOT NULL,
        range_ends BLOB NOT NULL, shard_counts BLOB NOT NULL, ids BLOB NOT NULL,
        ignore_msb INTEGER NOT NULL)""",
    """CREATE TABLE runs (
        id INTEGER PRIMARY KEY AUTOINCREMENT, status TEXT NOT NULL, revision INTEGER NOT NULL,
        holds_lock INTEGER NOT NULL, started INTEGER NOT NULL, updated INTEGER NOT NULL,
        exit_code INTEGER, error TEXT, summary TEXT)""",
    "CREATE INDEX runs_by_status ON runs (status, updated)",
    """CREATE TABLE prefixes (
        digest TEXT NOT NULL, scope TEXT NOT NULL, head TEXT NOT NULL, length INTEGER NOT NULL,
        consumed INTEGER NOT NULL, prefix TEXT NOT NULL, PRIMARY KEY (digest, scope))""",
    "CREATE INDEX prefixes_by_head ON prefixes (head, length)",
    """CREATE TABLE files (
        location TEXT PRIMARY KEY, size INTEGER NOT NULL, modified INTEGER NOT NULL, scope TEXT NOT NULL)""",
    "CREATE TABLE progress (table_id INTEGER PRIMARY KEY, progress TEXT NOT NULL)",
)


@dataclass(frozen=True)
class Pin:
    """An Iceberg table as it stood when it was last published."""

    identifier: str
    metadata: str
    rows: int
    schema: str  # Iceberg's JSON
    last_column_id: int


@dataclass(frozen=True)
class Waiting:
    """The groups of a real log that an export has cut short."""

    folder: str
    groups: int
    oldest: int


@dataclass(frozen=True)
class Provenance:
    """Where a table's writes have come from."""

    from_log: bool = False  # a real log, with streams of its own
    from_others: bool = False  # statements or rows that are logged
    snapshot_until: int | None = None  # the latest timestamp in a snapshot

    def __or__(self, other: Provenance) -> Provenance:
        ends = [end for end in (self.snapshot_until, other.snapshot_until) if end is not None]
        return Provenance(
            self.from_log or other.from_log, self.from_others or other.from_others, max(ends, default=None)
        )


@dataclass(frozen=True)
class Stored:
    """What the warehouse holds of one CQL table."""

    writes: Pin | None = None
    log: Pin | None = None
    # The first and last logged timestamp in each generation, by its id.
    spans: dict[int, tuple[int, int]] = field(default_factory=dict)
    horizon: int = BEGINNING  # no partition's history has been folded past this time
    folded_run: int = 0  # nor any write of a later run
    folded_epoch: int = 0  # nor has anything been removed for a TRUNCATE that ended this epoch or a later one
    needs_upkeep: bool = False
    provenance: Provenance = Provenance()
    waiting: Waiting | None = None

    @property
    def watermark(self) -> int:
        return max((last for _, last in self.spans.values()), default=BEGINNING)


@dataclass(frozen=True)
class Published:
    schema: Schema = field(default_factory=Schema)
    tables: dict[int, Stored] = field(default_factory=dict)
    retired: tuple[str, ...] = ()  # the Iceberg tables of dropped CQL tables, kept until `expire`
    clock: int = 0  # later than any timestamp given to a statement that had none

    def stored(self, table: Table) -> Stored:
        return self.tables.get(table.id, Stored())

    def with_stored(self, table: Table, stored: Stored) -> Published:
        return replace(self, tables={**self.tables, table.id: stored})


class Warehouse:
    def __init__(self, settings: Settings, create: bool = False) -> None:
        self.settings = settings
        self.root = settings.warehouse
        self.storage = (settings.storage or str(self.root)).rstrip("/")
        file = self.root / "cdclog.db"
        if not create and not file.exists():
            raise InputError(f"{self.root} is no warehouse: give --warehouse, or start one with `cdclog run`")
        if self.root.is_file():
            raise InputError(f"{self.root} is a file, so it cannot be the warehouse")
        self.root.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(self.root / "lock")
        self._db = sqlite3.connect(file, timeout=60, isolation_level=None)
        try:
            self._open()
        except BaseException:
            self._db.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    def _open(self) -> None:
        if self.value("PRAGMA user_version") == 0:
            with self.transaction():
                if self.value("PRAGMA user_version") == 0:
                    self._initialise()
        if (version := self.value("PRAGMA user_version")) > FORMAT_VERSION:
            raise InputError(
                f"{self.root} has format version {version}, and this cdclog knows only "
                f"up to {FORMAT_VERSION}: upgrade cdclog"
            )
        location = self.value("SELECT location FROM head")
        if location != self.storage and any(s.writes or s.log for s in self.published().tables.values()):
            raise InputError(
                f"this warehouse's tables were written at {location}, not at {self.storage}. "
                "Iceberg records absolute paths, so they cannot be moved or copied: put them back"
            )

    def _initialise(self) -> None:
        for statement in _TABLES:
            self.query(statement)
        self.query("INSERT INTO head VALUES (0, ?, ?)", self.storage, documents.dumps(Published()).decode())
        self.add_generation(0, None, DEFAULT_ORIGIN, vnode_streams(start=0))
        self.query(f"PRAGMA user_version = {FORMAT_VERSION}")

    def query(self, sql: str, *parameters: Any) -> list[Any]:
        return self._db.execute(sql, parameters).fetchall()

    def value(self, sql: str, *parameters: Any) -> Any:
        rows = self.query(sql, *parameters)
        return rows[0][0] if rows else None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other writers out. The operating system frees the lock when its holder dies."""
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            logger.info("Waiting for another cdclog process that is using %s", self.root)
            self._lock.acquire(poll_interval=0.2)
        try:
            yield
        finally:
            self._lock.release()

    @property
    def is_locked_here(self) -> bool:
        return self._lock.is_locked

    @property
    def revision(self) -> int:
        """Rises with every change that makes a planned run stale."""
        return int(self.value("SELECT revision FROM head"))

    def published(self) -> Published:
        return documents.loads(Published, self.value("SELECT published FROM head"))

    def publish(self, published: Published) -> None:
        text = documents.dumps(published).decode()
        self.query("UPDATE head SET revision = revision + 1, location = ?, published = ?", self.storage, text)

    def generations(self) -> list[Generation]:
        sql = "SELECT id, start, table_name, origin, length(ids) / 16 FROM generations ORDER BY start, id"
        return [Generation(*row) for row in self.query(sql)]

    def timeline(self, table: Table, published: Published) -> list[Interval]:
        return generations.timeline(self.generations(), table.full_name, published.stored(table).spans)

    def streams(self, generation: Generation) -> StreamSet:
        sql = "SELECT range_ends, shard_counts, ids, ignore_msb FROM generations WHERE id = ?"
        return StreamSet(*self.query(sql, generation.id)[0])

    def add_generation(self, start: int, table: str | None, origin: str, streams: StreamSet) -> Generation:
        row = (
            start,
            table,
            origin,
            streams.range_ends,
            streams.shard_counts,
            streams.ids,
            streams.ignore_msb,
        )
        self.query("INSERT INTO generations VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", *row)
        id_ = self.value("SELECT last_insert_rowid()")
        self.query("UPDATE head SET revision = revision + 1")
        return Generation(id_, start, table, origin, len(streams))

    def remove_generation(self, generation: Generation) -> None:
        self.query("DELETE FROM generations WHERE id = ?", generation.id)

    def run_folder(self, run: int) -> Path:
        return self.root / "runs" / str(run)

    @property
    def staging(self) -> str:
        return f"{self.storage}/staging"

    @property
    def audit_staging(self) -> str:
        """It has a folder for each audit's unpacked files, named by when it started."""
        return f"{self.staging}/audits"

    def rejects_folder(self, run: int) -> str:
        return f"{self.storage}/rejects/{run}"

    @property
    def waiting(self) -> str:
        return f"{self.storage}/waiting"
