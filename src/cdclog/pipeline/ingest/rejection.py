"""Finds the staged mutations that must not reach the engine: repeats that it cannot see, and bad ones."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from typing import Any

import pyarrow as pa

from cdclog.cql.schema.model import Table
from cdclog.engine.materialized.decimals import misfits
from cdclog.engine.mutation_schema import Op, Origin
from cdclog.engine.reconcile.refusals import refused_edits
from cdclog.execution.base import Batches, Dataset
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.ingest.staged import REJECTED, StagedMutations
from cdclog.pipeline.ingest.task import TaskResult
from cdclog.pipeline.mutation_inputs import CDC_BATCH, IS_WATERMARK, PARTITION, MutationInputs
from cdclog.sources.bad_records import BadRecords
from cdclog.times import to_text

_PLACE = ["task", "statement", "line"]
_REFUSAL = REJECTED.remove(0)


def reject(run: RunContext, result: TaskResult) -> tuple[TaskResult, dict[int, int]]:
    """Also counts the duplicates that it removes, by table. Most runs give it nothing to look for."""
    staged, repeats, found = StagedMutations(run, result.tables), dict[int, int](), TaskResult()
    for id_, ingested in sorted(result.tables.items()):
        if ingested.provenance.from_log or ingested.from_segments:
            table = run.tables[id_]
            truncated, compacted = _remove_truncated(staged, table), _remove_compacted(staged, table)
            repeats |= {id_: truncated + compacted} if truncated or compacted else {}
            if compacted:
                found.read_metrics.notes.add(
                    f"{table.full_name}: CDC batches in history that has expired cannot be told from "
                    f"repeats, so they count as duplicates: {compacted:,}"
                )

    def reject_all(label: str, find: Callable[[int], Dataset | None]) -> BadRecords:
        parts = [rows for id_ in sorted(staged.tables) if (rows := find(id_)) is not None]
        return staged.reject(reduce(lambda a, b: a.union(b), parts), label) if parts else BadRecords()

    found.bad_records += reject_all("future", lambda id_: _too_far_ahead(staged, run.tables[id_]))
    found.bad_records += reject_all(
        "misfits", lambda id_: _misfits(staged, run.tables[id_]) if id_ in result.misfits else None
    )
    found.bad_records += reject_all("late", lambda id_: _too_late(staged, run.tables[id_]))
    # Without quarantine, emit refuses these. With it, emit sees one partition at a time, and would log the
    # rest of the batch. A batch that goes may have added the element that another needs, so this repeats.
    edited = result.read_metrics.shared_edits if run.plan.options.quarantines else set()
    for round_ in itertools.count():
        label = f"edits-{round_}"
        bad = reject_all(label, lambda id_: _refused(staged, run.tables[id_]) if id_ in edited else None)
        if not bad.count:
            break
        found.bad_records += bad
    return replace(result, tables=staged.tables) + found, repeats


def _reaches_compacted(staged: StagedMutations, table: Table) -> bool:
    ingested = staged.tables.get(table.id)
    return ingested is not None and ingested.first_start <= staged.run.base.stored(table).compaction_watermark


def _log_rows(inputs: MutationInputs) -> Dataset:
    """Those of a real log or a commit log, whose writes are known by their `cdc$time` alone."""
    return inputs.new(with_task=True).where(
        ("origin", ">=", Origin.LOG.value), ("origin", "!=", Origin.SNAPSHOT.value)
    )


def _remove_truncated(staged: StagedMutations, table: Table) -> int:
    """A real log's CDC batches, and a commit log's writes, that also came before a TRUNCATE."""
    if not table.current.epoch:
        return 0
    inputs = staged.inputs(table)
    known = (
        inputs.new()
        .union(inputs.published())
        .where(
            ("epoch", "<", table.current.epoch),
            ("time", ">=", inputs.ingested.first_start),
            ("time", "<", inputs.ingested.last_time + 1),
        )
    )
    earlier = known.alias("epoch", "first").select(*CDC_BATCH, "first")
    return staged.remove(_log_rows(inputs).join(earlier, CDC_BATCH, "inner").compare("first", "<", "epoch"))


def _remove_compacted(staged: StagedMutations, table: Table) -> int:
    if not _reaches_compacted(staged, table):
        return 0
    inputs = staged.inputs(table)
    return staged.remove(inputs.compacted(_log_rows(inputs), "task", "statement"))


def _too_late(staged: StagedMutations, table: Table) -> Dataset | None:
    if not _reaches_compacted(staged, table):
        return None
    inputs = staged.inputs(table)
    marks = inputs.touched(IS_WATERMARK).alias("time", "mark").select(*PARTITION, "mark")
    late = inputs.new(with_task=True).join(marks, PARTITION, "inner").compare("mark", ">=", "start")
    return _explained(
        late.select(*_PLACE, "start", "mark"),
        lambda row: (
            f"this write to {table.full_name} at {to_text(row['start'])} is too late: its partition's log "
            f"has expired up to {to_text(row['mark'])}. `cdclog run --on-error quarantine` sets it aside"
        ),
    )


def _too_far_ahead(staged: StagedMutations, table: Table) -> Dataset | None:
    if staged.tables[table.id].last_time <= (limit := staged.run.plan.limits.allowed):
        return None
    return _explained(
        staged.inputs(table).new(with_task=True).where(("time", ">=", limit + 1)).select(*_PLACE, "time"),
        lambda row: (
            f"this write to {table.full_name} is dated {to_text(row['time'])}, further ahead than max_future "
            "allows. Is it in microseconds?"
        ),
    )


def _misfits(staged: StagedMutations, table: Table) -> Dataset:
    precision = staged.run.plan.precisions[table.id]

    def find(_: int, batches: Batches) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            causes = dict(misfits(table, batch, precision))
            rows = batch.select(_PLACE).take(pa.array(causes, pa.int64()))
            yield rows.append_column("cause", pa.array(causes.values(), pa.string())).cast(REJECTED)

    return staged.inputs(table).new(with_task=True).transform(find, REJECTED)


def _explained(rows: Dataset, cause: Callable[[dict[str, Any]], str]) -> Dataset:
    def explain(_: int, batches: Batches) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            explained = [row | {"cause": cause(row)} for row in batch.to_pylist()]
            yield pa.RecordBatch.from_pylist(explained, REJECTED)

    return rows.transform(explain, REJECTED)


def _refused(staged: StagedMutations, table: Table) -> Dataset:
    """List edits whose index is out of range."""
    inputs, run = staged.inputs(table), staged.run.id

    def resolve(_: int, batches: Batches) -> Iterator[pa.RecordBatch]:
        yield pa.RecordBatch.from_pylist([r._asdict() for r in refused_edits(table, batches, run)], _REFUSAL)

    edited = inputs.new().where(("op", "=", Op.DEFERRED_EDIT.value)).select("token")
    history = inputs.new().union(inputs.touched(("op", "!=", Op.WATERMARK.value)))
    history = history.join(edited, ["token"], "left_semi").sort_by_token(inputs.ingested.rows)
    tasks = inputs.new(with_task=True).select("statement", "task")
    return history.transform(resolve, _REFUSAL).join(tasks, ["statement"], "inner").select(*REJECTED.names)
