"""The state store: the one place that says what has been published.

Every change to that is a compare-and-swap on its revision, so the warehouse's lock only saves wasted work.
"""

from contextlib import AbstractContextManager
from dataclasses import astuple
from pathlib import Path
from typing import NamedTuple

from cdclog import serde
from cdclog.config import Settings
from cdclog.cql.schema.model import Table
from cdclog.engine.ring import generations
from cdclog.engine.ring.generations import Generation, Interval
from cdclog.engine.ring.streams import StreamSet, vnode_streams
from cdclog.errors import InputError
from cdclog.filesystem import flush, from_spark
from cdclog.state_store.database import Database
from cdclog.state_store.identity import Identity
from cdclog.state_store.migrations import MIGRATIONS
from cdclog.state_store.published import Published
from cdclog.state_store.runs import Runs
from cdclog.state_store.source_offsets import SourceOffsets

FORMAT_VERSION = len(MIGRATIONS)
DEFAULT_ORIGIN, IMPORTED_ORIGIN = "default", "imported"


class Binding(NamedTuple):
    """Where a warehouse was made, or last relocated."""

    identity: Identity
    setting: str  # the setting `storage` then
    storage: str  # as Iceberg's paths have it; a copy's may lie inside the setting's


class StateStore:
    def __init__(self, file: Path, settings: Settings) -> None:
        self._db, self._settings = Database(file), settings
        self.runs = Runs(self._db)
        self.offsets = SourceOffsets(self._db)

    def close(self) -> None:
        self._db.connection.close()

    def transaction(self) -> AbstractContextManager[None]:
        """Makes several operations one, or several reads consistent."""
        return self._db.transaction()

    def migrate(self) -> None:
        if self._db.value("PRAGMA user_version") == FORMAT_VERSION:
            return
        with self.transaction():
            if (version := self._db.value("PRAGMA user_version")) > FORMAT_VERSION:
                raise InputError(
                    f"{self._settings.warehouse} has format version {version}, and this cdclog knows only "
                    f"up to {FORMAT_VERSION}: upgrade cdclog"
                )
            for migration in MIGRATIONS[version:]:
                migration(self._db.connection, self._settings)
            if not version:
                self.add_generation(0, None, DEFAULT_ORIGIN, vnode_streams(start=0))
            self._db.query(f"PRAGMA user_version = {FORMAT_VERSION}")

    @property
    def revision(self) -> int:
        """Rises with every change that makes a planned run stale."""
        return self._db.revision

    def refresh(self) -> None:
        """Take the present revision as the one that this process's changes build on."""
        self._db.expected = self._db.revision

    def require_unchanged(self) -> int:
        """The revision, unless another process has changed it since `refresh`."""
        return self._db.require_unchanged()

    def binding(self) -> Binding:
        [(id_, root, *storage)] = self._db.query("SELECT id, root, storage, location FROM head")
        return Binding(Identity(id_, root), *storage)

    def bind(self, binding: Binding) -> None:
        with self.transaction():
            self._db.require_unchanged()
            row = (*astuple(binding.identity), binding.setting, binding.storage)
            self._db.query("UPDATE head SET id = ?, root = ?, storage = ?, location = ?", *row)

    def head(self) -> tuple[int, Published]:
        """The revision, and what was published at it."""
        [(revision, text)] = self._db.query("SELECT revision, published FROM head")
        return revision, serde.loads(Published, text)

    def published(self) -> Published:
        return self.head()[1]

    def publish(self, published: Published) -> None:
        with self.transaction():
            self._db.advance()
            _flush_new_files(self.published(), published)
            self._db.query("UPDATE head SET published = ?", serde.dumps(published).decode())

    def generations(self) -> list[Generation]:
        sql = "SELECT id, start, table_name, origin, length(ids) / 16 FROM generations ORDER BY start, id"
        return [Generation(*row) for row in self._db.query(sql)]

    def timeline(self, table: Table, published: Published) -> list[Interval]:
        return generations.timeline(self.generations(), table.full_name, published.stored(table).spans)

    def streams(self, generation: Generation) -> StreamSet:
        sql = "SELECT range_ends, shard_counts, ids, ignore_msb FROM generations WHERE id = ?"
        return StreamSet(*self._db.query(sql, generation.id)[0])

    def add_generation(self, start: int, table: str | None, origin: str, streams: StreamSet) -> Generation:
        ring = (streams.range_ends, streams.shard_counts, streams.ids, streams.ignore_msb)
        sql = "INSERT INTO generations VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)"
        self._db.query(sql, start, table, origin, *ring)
        id_ = self._db.value("SELECT last_insert_rowid()")
        self._db.advance()
        return Generation(id_, start, table, origin, len(streams))

    def remove_generation(self, generation: Generation) -> None:
        self._db.query("DELETE FROM generations WHERE id = ?", generation.id)


def _flush_new_files(before: Published, after: Published) -> None:
    """Or a power cut could take the files, and leave the record that their input is consumed."""
    earlier = {ref.location: from_spark(ref.metadata) for ref in before.refs}
    for ref in set(after.refs) - set(before.refs):
        flush(ref.location, since=earlier.get(ref.location))
    for id_, stored in after.tables.items():
        if stored.pending and stored != before.tables.get(id_):
            flush(stored.pending.folder)
