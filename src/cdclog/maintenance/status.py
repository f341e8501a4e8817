"""A warehouse's status: its tables and their consumers, its generations and its recent runs."""

from dataclasses import dataclass, field
from typing import NamedTuple

from cdclog import serde
from cdclog.cql.schema.model import Table
from cdclog.engine.ring.generations import Generation
from cdclog.filesystem import from_spark
from cdclog.iceberg.identifiers import CATALOG
from cdclog.iceberg.refs import SnapshotRef
from cdclog.maintenance.expire import log_retention
from cdclog.pipeline.summary import RunSummary
from cdclog.sources.registry import SOURCES, source_class
from cdclog.state_store.lineage import Lineage
from cdclog.state_store.published import Published
from cdclog.state_store.runs import RunRecord
from cdclog.times import BEGINNING, FOREVER
from cdclog.warehouse import Warehouse

RECENT_RUNS = 10


@dataclass(frozen=True)
class ConsumerStatus:
    name: str
    position: int  # the last run that it has acknowledged
    runs_behind: int  # published since then, to any table
    behind_since: int | None  # when the first of those was
    expired: bool  # the feed no longer reaches back to its position


@dataclass(frozen=True)
class TableStatus:
    name: str
    cdc: str
    log_table: str | None  # its name in Spark SQL
    log_rows: int
    watermark: int | None  # the latest logged write timestamp that is plausible
    waiting_groups: int  # incomplete CDC batches of a real log, which an export has cut short
    read_until: int | None  # how far its log has been read from a cluster
    log_metadata: str | None = None  # the path or URI of the Iceberg metadata file that was published
    current_table: str | None = None
    current_rows: int = 0
    current_metadata: str | None = None
    history_table: str | None = None
    history_rows: int = 0
    history_metadata: str | None = None
    retention: int | None = None  # of the log; None is for ever
    history_retention: int | None = None
    consumers: list[ConsumerStatus] = field(default_factory=list)


@dataclass(frozen=True)
class RunStatus:
    run: int
    status: str
    started: int
    updated: int
    error: str | None
    summary: RunSummary | None
    lineage: Lineage | None = None  # None for a run of format 7 or before


@dataclass(frozen=True)
class Status:
    """Times are microseconds since 1970, and retentions are microseconds too."""

    tables: list[TableStatus]
    generations: list[Generation]
    runs: list[RunStatus]  # newest first
    runs_with_rejects: list[RunStatus]  # the newest, however long ago


def status(warehouse: Warehouse) -> Status:
    published = warehouse.state.published()
    return Status(
        [_table(warehouse, table, published) for _, table in sorted(published.schema.tables.items())],
        warehouse.state.generations(),
        [_run(record) for record in warehouse.state.runs.recent(RECENT_RUNS)],
        [_run(record) for record in warehouse.state.runs.with_rejects(RECENT_RUNS)],
    )


def _table(warehouse: Warehouse, table: Table, published: Published) -> TableStatus:
    stored = published.stored(table)
    cdc, kept = table.current.cdc, warehouse.settings.table_options(table.full_name, stored.options)
    retention = log_retention(table, kept)
    log, current, history = map(_iceberg_table, (stored.log, stored.current, stored.history))
    options = (
        f"preimage={cdc.preimage} postimage={str(cdc.postimage).lower()} delta={cdc.delta} ttl={cdc.ttl}"
    )
    offsets = (source_class(name).read_until(warehouse.state.offsets, table.id) for name in SOURCES)
    return TableStatus(
        name=table.full_name,
        cdc=options if cdc.enabled else "off",
        log_table=log.name,
        log_rows=log.rows,
        watermark=stored.watermark if stored.watermark > BEGINNING else None,
        waiting_groups=stored.pending.groups if stored.pending else 0,
        read_until=next((until for until in offsets if until is not None), None),
        log_metadata=log.metadata,
        current_table=current.name,
        current_rows=current.rows,
        current_metadata=current.metadata,
        history_table=history.name,
        history_rows=history.rows,
        history_metadata=history.metadata,
        retention=None if retention == FOREVER else retention,
        history_retention=kept.history_retention,
        consumers=_consumers(warehouse, table.full_name, published),
    )


class _IcebergTable(NamedTuple):
    name: str | None = None
    rows: int = 0
    metadata: str | None = None


def _iceberg_table(ref: SnapshotRef | None) -> _IcebergTable:
    if not ref:
        return _IcebergTable()
    return _IcebergTable(f"{CATALOG}.{ref.identifier}", ref.rows, from_spark(ref.metadata))


def _consumers(warehouse: Warehouse, table: str, published: Published) -> list[ConsumerStatus]:
    state, since = warehouse.state, published.feed_since.get(table, 0)
    return [
        ConsumerStatus(name, position, *state.runs.backlog(position), expired=position < since)
        for name, position in state.consumers.positions(table).items()
    ]


def _run(record: RunRecord) -> RunStatus:
    summary = serde.loads(RunSummary, record.summary) if record.summary else None
    return RunStatus(
        record.id,
        record.status.value,
        record.started,
        record.updated,
        record.error,
        summary,
        record.read_lineage(),
    )
