"""Decides each table's refresh, once the run's writes are known."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np
import pyarrow as pa

from cdclog.cql.schema.model import Table
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Ints, numbers
from cdclog.engine.events.change_events import needs_reshaping
from cdclog.engine.materialized.decimals import has_decimals
from cdclog.engine.materialized.schema import EXPIRES_AT, to_times
from cdclog.engine.mutation_schema import Op
from cdclog.execution.base import T
from cdclog.execution.shuffle import scan_each
from cdclog.iceberg.data_files import mutation_fields
from cdclog.iceberg.file_scan import FileScan
from cdclog.iceberg.manifests import DeleteFile
from cdclog.iceberg.predicates import Predicate
from cdclog.options import TableOptions
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.ingest.result import TableIngest
from cdclog.pipeline.materialized.published import PublishedTable
from cdclog.pipeline.materialized.refresh import Refresh
from cdclog.pipeline.outputs import CURRENT
from cdclog.query.time_travel import SPAN_COLUMNS, epoch_ends, epoch_spans
from cdclog.state_store.published import TableState
from cdclog.times import BEGINNING, FOREVER


def changes_types(table: Table, old: TableOptions, new: TableOptions) -> bool:
    return old.decimal != new.decimal and any(has_decimals(column.type) for column in table.current.columns)


def plan_refresh(run: RunContext, table: Table, ingested: TableIngest | None) -> Refresh | None:
    """None if no row of either table can change."""
    stored, options, before = run.base.stored(table), run.plan.options_of(table), run.before(table)
    if not (options.current or options.history) or not (ingested or stored.writes):
        return None
    is_reshaped = needs_reshaping(before.current, table.current) or changes_types(
        table, stored.options, options
    )
    is_reshaped |= stored.needs_rebuild
    rebuilds = options.current and (is_reshaped or not stored.current)
    clears = rebuilds or (options.current and before.current.epoch != table.current.epoch)
    is_due = options.current and not clears and stored.expires_at <= run.plan.time
    expired, expires_at = _expiries(run, table) if is_due else (0, FOREVER if clears else stored.expires_at)
    refresh = Refresh(rebuilds, clears, expired, expires_at)

    if options.history:
        refresh = _with_history(run, table, refresh, _truncations(run, table, ingested), is_reshaped)
    has_work = ingested or is_due or clears or refresh.reads_everything or refresh.rewrites_history
    return refresh if has_work else None


def _with_history(
    run: RunContext, table: Table, refresh: Refresh, truncations: tuple[int, ...], is_reshaped: bool
) -> Refresh:
    stored = run.base.stored(table)
    # A snapshot's rows start when their epoch does.
    moves_snapshot = stored.provenance.snapshot_until is not None and bool(moved(stored, truncations))
    is_redated = run.plan.removal is not None and truncations != stored.truncations
    rebuilds = is_reshaped or moves_snapshot or is_redated or not stored.history
    known_from = _known_from(run, table, truncations) if rebuilds else BEGINNING
    return replace(
        refresh,
        rebuilds_history_from=known_from + 1 if rebuilds else FOREVER,
        rewrites_history=bool(stored.history) and (is_reshaped or truncations != stored.truncations),
        history_since=stored.history_since if stored.history else known_from,
        truncations=truncations,
    )


def moved(stored: TableState, truncations: tuple[int, ...]) -> list[tuple[int, int]]:
    """The old and the new time of each published TRUNCATE that a run brings forward."""
    known = stored.truncations if stored.history else ()
    return [(old, new) for old, new in zip(known, truncations, strict=False) if new < old]


def _expiries(run: RunContext, table: Table) -> tuple[int, int]:
    """How many rows of the current table have expired, and when the first of the others does."""
    now = run.plan.time

    def of(batch: pa.RecordBatch) -> tuple[int, int]:
        times = to_times(batch[EXPIRES_AT])
        return int((times <= now).sum()), int(times.min(where=times > now, initial=FOREVER))

    files = PublishedTable.of(run, table, CURRENT, Refresh()).files(run, (EXPIRES_AT, "<", FOREVER))
    return _reduced(run, files, [EXPIRES_AT], of, lambda a, b: (a[0] + b[0], min(a[1], b[1])), (0, FOREVER))


def _truncations(run: RunContext, table: Table, ingested: TableIngest | None) -> tuple[int, ...]:
    """When each past epoch ends. A later epoch's write can bring that forward."""
    stored, epochs = run.base.stored(table), table.current.epoch + 1
    is_undone = bool(ingested and ingested.reverted) and _undoes_truncations(run, stored)
    known = stored.truncations if stored.history and not is_undone else ()
    is_all_known = len(known) == epochs - 1
    if is_all_known and not (ingested and ingested.first_start < max(known, default=BEGINNING)):
        return known
    files = FileScan.of(ingested.files if ingested else [], mutation_fields(table, stored.writes).arrow)
    files += [] if is_all_known else _stored(run, table, less=ingested.deleted if ingested else ())

    def united(one: tuple[Ints, Ints], other: tuple[Ints, Ints]) -> tuple[Ints, Ints]:
        return np.minimum(one[0], other[0]), np.maximum(one[1], other[1])

    spans = partial(epoch_spans, epochs)
    first, last = _reduced(run, files, SPAN_COLUMNS, lambda batch: spans([batch]), united, spans([]))
    # Retention may have removed an old epoch's last writes.
    last[: stored.compacted_epoch] = last[: stored.compacted_epoch].clip(min=stored.truncated_until)
    last[: len(known)] = np.array(known, np.int64) - 1
    return tuple(epoch_ends(first, last).tolist())


def _undoes_truncations(run: RunContext, stored: TableState) -> bool:
    """Reverted writes may have dated a TRUNCATE. It is dated again, unless the others that did are gone."""
    return not run.plan.is_erasure and stored.compaction_watermark == BEGINNING


def _known_from(run: RunContext, table: Table, truncations: tuple[int, ...]) -> int:
    """From when the stored mutations give the whole table. They are compacted up to then."""
    stored, epochs = run.base.stored(table), table.current.epoch + 1
    if stored.compaction_watermark == BEGINNING:
        return BEGINNING

    def of(batch: pa.RecordBatch) -> Ints:
        return arrays.highest(epochs, numbers(batch["epoch"]), numbers(batch["time"]))

    files = _stored(run, table, ("op", "=", Op.WATERMARK.value))
    marks = _reduced(run, files, ["epoch", "time"], of, np.maximum, np.full(epochs, BEGINNING))
    marks[: stored.compacted_epoch] = FOREVER
    return int(np.minimum(marks, [*truncations, FOREVER]).max())


def _stored(
    run: RunContext, table: Table, *where: Predicate, less: Sequence[DeleteFile] = ()
) -> list[FileScan]:
    ref = run.base.stored(table).writes
    return run.warehouse.files_of(ref, mutation_fields(table, ref).arrow, *where, less=less)


def _reduced(
    run: RunContext,
    files: list[FileScan],
    columns: list[str],
    of: Callable[[pa.RecordBatch], T],
    unite: Callable[[T, T], T],
    nothing: T,
) -> T:
    def read(own: Iterable[FileScan]) -> T:
        return reduce(unite, (of(batch) for file in own for batch in file.read(columns)), nothing)

    return reduce(unite, scan_each(run.executors, files, read))
