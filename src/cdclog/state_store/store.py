"""The state store: the one place that says what has been published.

Every change to that is a compare-and-swap on its revision, so the warehouse's lock only saves wasted work.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict
from typing import NamedTuple
from uuid import uuid4

from sqlalchemy import Integer, func, select

from cdclog import serde
from cdclog.config import Settings
from cdclog.cql.schema.model import Table
from cdclog.engine.ring.generations import Generation, Interval, timeline
from cdclog.engine.ring.streams import StreamSet, vnode_streams
from cdclog.errors import InputError
from cdclog.filesystem import flush, from_spark, without_file_scheme
from cdclog.state_store.backlog import Backlog
from cdclog.state_store.consumers import Consumers
from cdclog.state_store.database import Database
from cdclog.state_store.erasures import Erasures
from cdclog.state_store.identity import Identity
from cdclog.state_store.migrations import MIGRATIONS, remove_taken_files
from cdclog.state_store.published import Published
from cdclog.state_store.redaction import Redaction
from cdclog.state_store.runs import Runs
from cdclog.state_store.sink_offsets import SinkOffsets
from cdclog.state_store.source_offsets import SourceOffsets
from cdclog.state_store.sqlite import Sqlite
from cdclog.state_store.stage_results import StageResults
from cdclog.state_store.table_runs import TableRuns
from cdclog.state_store.tables import generations, head, metadata
from cdclog.times import SECOND

FORMAT_VERSION = max(MIGRATIONS)
DEFAULT_ORIGIN, IMPORTED_ORIGIN = "default", "imported"


class Binding(NamedTuple):
    """Where a warehouse was made, or last relocated."""

    identity: Identity
    setting: str  # the setting `storage` then
    storage: str  # as Iceberg's paths have it; a copy's may lie inside the setting's


def database_of(settings: Settings) -> Database:
    if not settings.state:
        return Sqlite(settings.warehouse)
    try:
        from cdclog.state_store.postgres import Postgres
    except ModuleNotFoundError:
        raise InputError("the setting state needs a driver: pip install 'cdclog[postgres]'") from None
    return Postgres(settings.state, settings.lease / SECOND)


class StateStore:
    def __init__(self, settings: Settings) -> None:
        self._db = db = database_of(settings)
        self._settings, self.name, self.locked, self.is_locked = settings, db.name, db.locked, db.is_locked
        self.runs, self.results = Runs(db), StageResults(db)
        self.offsets, self.sink_offsets = SourceOffsets(db), SinkOffsets(db)
        self.consumers, self.erasures = Consumers(db), Erasures(db)
        self.backlog, self.table_runs, self.redaction = Backlog(db), TableRuns(db), Redaction(db)

    def close(self) -> None:
        self._db.close()

    def transaction(self) -> AbstractContextManager[object]:
        """Makes several operations one, or several reads consistent. Fails if a lock has been lost."""
        return self._db.transaction()

    @property
    def place(self) -> str:
        return self._db.place

    @property
    def catalog(self) -> dict[str, str]:
        return {"type": "jdbc", "jdbc.schema-version": "V1", "clients": "1", **self._db.catalog}

    def exists(self) -> bool:
        return bool(self._db.version())

    def create(self) -> None:
        db, storage = self._db, without_file_scheme(self._settings.storage_location)
        db.prepare()
        with db.transaction() as connection:
            if db.version():  # Another process was faster.
                return
            metadata.create_all(connection)
            binding = {"id": str(uuid4()), "root": db.place, "storage": storage, "location": storage}
            db.change(head.insert().values(revision=0, published='{"tables": {}}', **binding))
            self.add_generation(0, None, DEFAULT_ORIGIN, vnode_streams(start=0))
            db.set_version(FORMAT_VERSION)

    def migrate(self) -> bool:
        """Returns whether the format was an older one."""
        if self._db.version() == FORMAT_VERSION:
            return False
        with self._db.transaction() as connection:
            if (version := self._db.version()) > FORMAT_VERSION:
                raise InputError(
                    f"{self.name} has format version {version}, and this cdclog knows only "
                    f"up to {FORMAT_VERSION}: upgrade cdclog"
                )
            for next_version in range(version + 1, FORMAT_VERSION + 1):
                MIGRATIONS[next_version](connection, self._settings)
            self._db.set_version(FORMAT_VERSION)
        if version < 4:
            remove_taken_files(self._settings.warehouse)
        return True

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
        [row] = self._db.rows(select(head.c.id, head.c.root, head.c.storage, head.c.location))
        return Binding(Identity(row.id, row.root), row.storage, row.location)

    def bind(self, binding: Binding) -> None:
        with self.transaction():
            self._db.require_unchanged()
            values = asdict(binding.identity) | {"storage": binding.setting, "location": binding.storage}
            self._db.change(head.update().values(values))

    def head(self) -> tuple[int, Published]:
        """The revision, and what was published at it."""
        [(revision, text)] = self._db.rows(select(head.c.revision, head.c.published))
        return revision, serde.loads(Published, text)

    def published(self) -> Published:
        return self.head()[1]

    def publish(self, published: Published) -> None:
        with self.publishing(published):
            pass

    @contextmanager
    def publishing(self, published: Published) -> Iterator[None]:
        """The transaction that publishes this, for what must change along with it."""
        _flush_new_files(self.published(), published)
        with self.transaction():
            self._db.advance()
            self._db.change(head.update().values(published=serde.dumps(published).decode()))
            yield

    def generations(self) -> list[Generation]:
        own = generations.c
        query = select(
            own.id, own.start, own.table_name, own.origin, func.length(own.ids, type_=Integer) // 16
        )
        return [Generation(*row) for row in self._db.rows(query.order_by(own.start, own.id))]

    def timeline(self, table: Table, published: Published) -> list[Interval]:
        return timeline(self.generations(), table.full_name, published.stored(table).spans)

    def streams(self, generation: Generation) -> StreamSet:
        [row] = self._db.rows(select(generations).where(generations.c.id == generation.id))
        return StreamSet(row.range_ends, row.shard_counts, row.ids, row.ignore_msb)

    def add_generation(self, start: int, table: str | None, origin: str, streams: StreamSet) -> Generation:
        ring = (streams.range_ends, streams.shard_counts, streams.ids, streams.ignore_msb)
        with self.transaction():
            id_ = self._db.next_id(generations)
            self._db.change(generations.insert().values((id_, start, table, origin, *ring)))
            self._db.advance()
        return Generation(id_, start, table, origin, len(streams))

    def remove_generation(self, generation: Generation) -> None:
        self._db.change(generations.delete().where(generations.c.id == generation.id))


def _flush_new_files(before: Published, after: Published) -> None:
    """Or a power cut could take the files, and leave the record that their input is consumed."""
    earlier = {ref.location: from_spark(ref.metadata) for ref in before.refs}
    for ref in set(after.refs) - set(before.refs):
        flush(ref.location, since=earlier.get(ref.location))
    for id_, stored in after.tables.items():
        if stored.pending and stored != before.tables.get(id_):
            flush(stored.pending.folder)
