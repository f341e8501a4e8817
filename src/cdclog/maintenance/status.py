"""A warehouse's status: its tables, sinks, generations and recent runs, and what waits or is wrong."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from cdclog import serde, times
from cdclog.cql.schema.model import Table
from cdclog.engine.ring.generations import Generation
from cdclog.filesystem import from_spark
from cdclog.iceberg.identifiers import CATALOG
from cdclog.iceberg.refs import SnapshotRef
from cdclog.maintenance.expire import log_retention
from cdclog.maintenance.failures import WaitingFile, failures_and_waiting
from cdclog.maintenance.problems import Problem, problems
from cdclog.maintenance.sink_status import ConsumerStatus, Sinks, TopicStatus
from cdclog.pipeline.summary import RunSummary
from cdclog.sources.commitlog.backlog import SegmentBacklog, backlogs
from cdclog.sources.registry import SOURCES, source_class
from cdclog.state_store.lineage import Lineage
from cdclog.state_store.runs import RunRecord
from cdclog.state_store.store import StateStore
from cdclog.times import BEGINNING, FOREVER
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
    lag: int | None = None  # all input that is older than this is published
    published_run: int | None = None  # the last that changed it
    published_at: int | None = None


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
    """Times are microseconds since 1970, and lags and retentions are microseconds too."""

    tables: list[TableStatus]
    generations: list[Generation]
    runs: list[RunStatus]  # newest first
    runs_with_rejects: list[RunStatus]  # the newest, however long ago
    time: int  # when this was read
    last_poll: int | None  # when a run last looked for input
    lag: int | None  # the greatest of any input; None until one has been given
    waiting: list[WaitingFile]  # oldest first
    topics: list[TopicStatus]
    problems: list[Problem] = field(default_factory=list)  # for which a person is needed
    segments: list[SegmentBacklog] = field(default_factory=list)  # for each folder of a commit log


def status(warehouse: Warehouse, max_lag: int | None = None) -> Status:
    state = warehouse.state
    failures, waiting = failures_and_waiting(state)
    published, last_poll, now = state.published(), _last_poll(state), times.now()
    # Until a file is read, nobody knows which tables it writes to.
    lag = None if last_poll is None else max(now - min([last_poll, *(file.since for file in waiting)]), 0)
    sinks = Sinks(warehouse, published, now)
    tables = [_table(sinks, table, lag) for _, table in sorted(published.schema.tables.items())]
    found = Status(
        tables,
        state.generations(),
        [_run(record) for record in state.runs.recent(RECENT_RUNS)],
        [_run(record) for record in state.runs.with_rejects(RECENT_RUNS)],
        now,
        last_poll,
        max((own for own in (lag, *(table.lag for table in tables)) if own is not None), default=None),
        waiting,
        sinks.topics(),
        segments=list(backlogs(warehouse)),
    )
    return replace(found, problems=problems(found, failures, sinks, max_lag))


def _last_poll(state: StateStore) -> int | None:
    """Format 7 and before recorded only the polls that started a run."""
    if (time := state.backlog.last_poll().time) is not None:
        return time
    return record.started if (record := state.runs.get(state.runs.last_published())) else None


def _table(sinks: Sinks, table: Table, lag_of_files: int | None) -> TableStatus:
    warehouse, stored = sinks.warehouse, sinks.published.stored(table)
    cdc, kept = table.current.cdc, warehouse.settings.table_options(table.full_name, stored.options)
    retention = log_retention(table, kept)
    log, current, history = map(_iceberg_table, (stored.log, stored.current, stored.history))
    options = (
        f"preimage={cdc.preimage} postimage={str(cdc.postimage).lower()} delta={cdc.delta} ttl={cdc.ttl}"
    )
    offsets = (source_class(name).read_until(warehouse.state.offsets, table.id) for name in SOURCES)
    read_until = next((until for until in offsets if until is not None), None)
    last_run = warehouse.state.runs.get(
        stored.published_run or warehouse.state.table_runs.last(table.full_name)
    )
    return TableStatus(
        name=table.full_name,
        cdc=options if cdc.enabled else "off",
        log_table=log.name,
        log_rows=log.rows,
        watermark=stored.watermark if stored.watermark > BEGINNING else None,
        waiting_groups=stored.pending.groups if stored.pending else 0,
        read_until=read_until,
        log_metadata=log.metadata,
        current_table=current.name,
        current_rows=current.rows,
        current_metadata=current.metadata,
        history_table=history.name,
        history_rows=history.rows,
        history_metadata=history.metadata,
        retention=None if retention == FOREVER else retention,
        history_retention=kept.history_retention,
        consumers=list(sinks.consumers(table)),
        lag=lag_of_files if read_until is None else max(sinks.now - read_until, 0),
        published_run=last_run.id if last_run else None,
        published_at=last_run.updated if last_run else None,
    )


class _IcebergTable(NamedTuple):
    name: str | None = None
    rows: int = 0
    metadata: str | None = None


def _iceberg_table(ref: SnapshotRef | None) -> _IcebergTable:
    if not ref:
        return _IcebergTable()
    return _IcebergTable(f"{CATALOG}.{ref.identifier}", ref.rows, from_spark(ref.metadata))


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
