"""A warehouse's folder, lock and control database.

The control database is the one place that says what has been published. Every change to it is a
compare-and-swap on its revision, so the lock only saves a second writer from wasted work.
"""

from __future__ import annotations

import logging
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from cdclog import serde
from cdclog.config import Settings
from cdclog.cql.schema.model import Table
from cdclog.engine.ring import generations
from cdclog.engine.ring.generations import Generation, Interval
from cdclog.engine.ring.streams import StreamSet, vnode_streams
from cdclog.errors import InputError, StaleRunError
from cdclog.filesystem import flush, from_spark, is_same_place, without_file_scheme
from cdclog.state_store import identity
from cdclog.state_store.identity import Identity
from cdclog.state_store.migrations import MIGRATIONS
from cdclog.state_store.published import Published

FORMAT_VERSION = len(MIGRATIONS)
DATABASE = "cdclog.db"
DEFAULT_ORIGIN, IMPORTED_ORIGIN = "default", "imported"

logger = logging.getLogger(__name__)


class Warehouse:
    """Opens only where it was made or last relocated, unless it `is_relocating`."""

    def __init__(self, settings: Settings, create: bool = False, is_relocating: bool = False) -> None:
        self.settings, self.root, self._is_relocating = settings, settings.warehouse, is_relocating
        if not (file := self.root / DATABASE).exists():
            if not create:
                raise InputError(
                    f"{self.root} is no warehouse: give --warehouse, or start one with `cdclog run`"
                )
            if self.root.is_file():
                raise InputError(f"{self.root} is a file, so it cannot be the warehouse")
            identity.require_unused(settings.storage_location)
            self.root.mkdir(parents=True, exist_ok=True)
        self._lock, self._expected = FileLock(self.root / "lock"), 0
        self._db = sqlite3.connect(file, timeout=60, isolation_level=None)
        try:
            self._migrate()
            self._expected = self.revision
            self._read_binding()
            if not (is_relocating or self.is_in_place):
                self._rebind_if_empty()
        except BaseException:
            self._db.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    def _migrate(self) -> None:
        if self.value("PRAGMA user_version") == FORMAT_VERSION:
            return
        with self.transaction():
            if (version := self.value("PRAGMA user_version")) > FORMAT_VERSION:
                raise InputError(
                    f"{self.root} has format version {version}, and this cdclog knows only "
                    f"up to {FORMAT_VERSION}: upgrade cdclog"
                )
            for migration in MIGRATIONS[version:]:
                migration(self._db, self.settings)
            if not version:
                self.add_generation(0, None, DEFAULT_ORIGIN, vnode_streams(start=0))
            self.query(f"PRAGMA user_version = {FORMAT_VERSION}")

    def _read_binding(self) -> None:
        [(id_, root, setting, location)] = self.query("SELECT id, root, storage, location FROM head")
        self.identity = Identity(id_, root)
        self.storage_setting: str = setting
        # As it was spelled then, which Iceberg's paths repeat. A copy's may lie inside the setting's.
        self.storage: str = location

    @property
    def is_in_place(self) -> bool:
        return is_same_place(self.identity.root, str(self.root)) and is_same_place(
            self.storage_setting, self.settings.storage_location
        )

    def _rebind_if_empty(self) -> None:
        """Until a table is published, nothing holds an absolute path."""
        storage = self.settings.storage_location
        is_publishing = self.value("SELECT id FROM runs WHERE status = 'publishing'")
        if self.published().pins or is_publishing or identity.owner(storage):
            was = self.identity.root if is_same_place(self.storage_setting, storage) else self.storage
            raise InputError(
                f"the warehouse {self.root}, with the storage {storage}, was written at {was}. If it was "
                "moved, copied or restored, run `cdclog relocate`; if not, check --warehouse and --config"
            )
        if self.settings.storage:
            identity.require_unused(storage)
        with self.transaction():
            self.advance()
            self.bind(str(uuid.uuid4()), without_file_scheme(storage))

    def bind(self, id_: str, storage: str) -> None:
        """Record that the warehouse lives where the settings now say."""
        self.query(
            "UPDATE head SET id = ?, root = ?, storage = ?, location = ?",
            *(id_, str(self.root), self.settings.storage_location, storage),
        )
        self._read_binding()

    def require_storage(self) -> None:
        """Call this before writing there. Storage that is not yet marked becomes this warehouse's."""
        if self._is_relocating or is_same_place(self.storage, str(self.root)):
            return
        if not (owner := identity.owner(self.storage)):
            if self.published().pins:
                logger.warning(
                    "the storage %s had no owner on record, and now belongs to this warehouse: any copy "
                    "of it needs `cdclog relocate`",
                    self.storage,
                )
            identity.claim(self.storage, self.identity)
        elif owner != self.identity:
            raise InputError(
                f"the storage {self.storage} belongs to the warehouse {owner.root} ({owner.id}), not to "
                f"{self.root}. To go on with this one as a copy, run `cdclog relocate`"
            )

    def query(self, sql: str, *parameters: Any) -> list[Any]:
        return self._db.execute(sql, parameters).fetchall()

    def value(self, sql: str, *parameters: Any) -> Any:
        rows = self.query(sql, *parameters)
        return rows[0][0] if rows else None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self._db.execute("BEGIN IMMEDIATE")
        expected = self._expected
        try:
            with self._db:
                yield
        except BaseException:
            self._expected = expected
            raise

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other writers out. The operating system frees the lock when its holder dies.

        Should one get in all the same, the holder's next change to the warehouse fails.
        """
        is_outermost = not self._lock.is_locked
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            logger.info("Waiting for another cdclog process that is using %s", self.root)
            self._lock.acquire(poll_interval=0.2)
        try:
            if is_outermost:
                self._expected = self.revision
                self._read_binding()
                self.require_storage()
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

    def require_unchanged(self) -> int:
        """The revision, unless another process has changed it since this one took the lock."""
        if self.revision != self._expected:
            raise self._overtaken()
        return self._expected

    def advance(self) -> int:
        """Swap the revision that this process knows for the next, which fences every other writer out."""
        self.query("UPDATE head SET revision = revision + 1 WHERE revision = ?", self._expected)
        if not self.value("SELECT changes()"):
            raise self._overtaken()
        self._expected += 1
        return self._expected

    def _overtaken(self) -> StaleRunError:
        return StaleRunError(
            f"another process has changed {self.root} meanwhile. Nothing is lost: run this command again"
        )

    def head(self) -> tuple[int, Published]:
        """The revision, and what was published at it."""
        [(revision, text)] = self.query("SELECT revision, published FROM head")
        return revision, serde.loads(Published, text)

    def published(self) -> Published:
        return self.head()[1]

    def publish(self, published: Published) -> None:
        """Call this in a transaction."""
        self.advance()
        _flush_new_files(self.published(), published)
        self.query("UPDATE head SET published = ?", serde.dumps(published).decode())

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
        self.advance()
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


def _flush_new_files(before: Published, after: Published) -> None:
    """Or a power cut could take the files, and leave the record that their input is consumed."""
    earlier = {pin.location: from_spark(pin.metadata) for pin in before.pins}
    for pin in set(after.pins) - set(before.pins):
        flush(pin.location, since=earlier.get(pin.location))
    for stored in after.tables.values():
        if stored.waiting:
            flush(stored.waiting.folder)
