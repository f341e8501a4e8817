"""A warehouse's status: its tables, its generations and its recent runs."""

from dataclasses import dataclass

from cdclog import serde
from cdclog.cql.schema.model import Table
from cdclog.engine.ring.generations import Generation
from cdclog.iceberg.identifiers import CATALOG
from cdclog.pipeline.summary import RunSummary
from cdclog.sources.registry import SOURCES, source_class
from cdclog.state_store.published import Published
from cdclog.state_store.runs import RunRecord
from cdclog.times import BEGINNING
from cdclog.warehouse import Warehouse

RECENT_RUNS = 10


@dataclass(frozen=True)
class TableStatus:
    name: str
    cdc: str
    log_table: str | None  # its name in Spark SQL
    log_rows: int
    watermark: int | None  # the latest logged write timestamp that is plausible
    waiting_groups: int  # incomplete CDC batches of a real log, which an export has cut short
    read_until: int | None  # how far its log has been read from a cluster


@dataclass(frozen=True)
class RunStatus:
    run: int
    status: str
    started: int
    updated: int
    error: str | None
    summary: RunSummary | None


@dataclass(frozen=True)
class Status:
    """Times are microseconds since 1970."""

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
    cdc, log = table.current.cdc, stored.log
    options = (
        f"preimage={cdc.preimage} postimage={str(cdc.postimage).lower()} delta={cdc.delta} ttl={cdc.ttl}"
    )
    offsets = (source_class(name).read_until(warehouse.state.offsets, table.id) for name in SOURCES)
    return TableStatus(
        name=table.full_name,
        cdc=options if cdc.enabled else "off",
        log_table=f"{CATALOG}.{log.identifier}" if log else None,
        log_rows=log.rows if log else 0,
        watermark=stored.watermark if stored.watermark > BEGINNING else None,
        waiting_groups=stored.pending.groups if stored.pending else 0,
        read_until=next((until for until in offsets if until is not None), None),
    )


def _run(record: RunRecord) -> RunStatus:
    summary = serde.loads(RunSummary, record.summary) if record.summary else None
    return RunStatus(record.id, record.status.value, record.started, record.updated, record.error, summary)
