"""The ingest stage: parses the planned splits in parallel, and stages each table's mutations as Parquet."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from cdclog.errors import MAX_ERRORS_SHOWN, InputError
from cdclog.execution.selection import split_tasks
from cdclog.filesystem import remove_folder
from cdclog.iceberg.data_files import mutation_fields
from cdclog.iceberg.manifests import described
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.ingest.reassembly import reassemble_table
from cdclog.pipeline.ingest.rejection import reject
from cdclog.pipeline.ingest.result import TOO_NEW, TOO_OLD, IngestResult, TableIngest
from cdclog.pipeline.ingest.task import IngestTask, TaskResult
from cdclog.pipeline.materialized.plan import moved, plan_refresh
from cdclog.pipeline.materialized.refresh import Refresh
from cdclog.pipeline.outputs import MUTATIONS
from cdclog.pipeline.removal.stage import remove
from cdclog.sources.base import ReadFindings
from cdclog.state_store.published import PendingRows
from cdclog.text import counted
from cdclog.times import FOREVER, to_text

logger = logging.getLogger(__name__)


def ingest(run: RunContext) -> IngestResult:
    with run.stage("ingest"):
        if run.record.is_decided:
            return run.ingested()
        if run.catalog_settings != run.base.catalog:  # New settings are tried before anything is staged.
            run.require_catalog()
        run.forget("ingest", "emit-*", "check-*")
        remove_folder(run.rejects)
        task = _task(run)
        result = _rejected_files(run) + _read_all(run, task)
        _raise_errors(run, result)
        result, pending = _reassembled(run, task, result)
        _refuse_keys_only(run, result)
        result, repeats = reject(run, result)
        _raise_errors(run, result)
        findings = _findings(run, result)
        notes = [*_notes(run, result), *_timestamp_warnings(run, result), *_unknown_tables(run, result)]
        if run.plan.removal:
            removed, pending = remove(run, run.plan.removal)
            result += TaskResult(removed)
        planned = {id_: plan_refresh(run, t, result.tables.get(id_)) for id_, t in run.tables.items()}
        refreshes = {id_: refresh for id_, refresh in planned.items() if refresh}
        notes += () if run.plan.removal else _truncation_warnings(run, refreshes)
        result += _restatements(run) + _last_generations(run, refreshes)

        intervals = [i for id_, own in result.tables.items() for i in run.intervals(run.tables[id_], own)]
        generations = sorted({interval.generation for interval in intervals}, key=lambda g: (g.start, g.id))
        read_metrics, bad_records = result.read_metrics, result.bad_records
        ingested = IngestResult(
            result.tables,
            dict(read_metrics.ignored),
            generations,
            read_metrics.records,
            notes,
            bad_records.count,
            list(map(str, bad_records.first)),
            pending,
            [described(file) for rows in pending.values() if rows for file in rows.files()],
            dict(Counter(repeats) + read_metrics.repeats),
            refreshes,
            result.by_input,
            findings,
        )
        run.save("ingest", ingested)
        return ingested


def _task(run: RunContext) -> IngestTask:
    plan = run.plan
    timelines = {id_: run.warehouse.state.timeline(table, run.base) for id_, table in run.tables.items()}
    reader = plan.split_reader(run.base.schema, run.warehouse.settings, run.id)
    files = {id_: mutation_fields(t, run.base.stored(t).writes).arrow for id_, t in run.tables.items()}
    folders = {id_: run.data_folder(table, MUTATIONS) for id_, table in run.tables.items()}
    places = folders, plan.limits, f"{run.staging}/incomplete", run.quarantine
    inputs = np.array([own.first_statement for own in plan.inputs()], np.int64)
    erased = run.warehouse.state.erasures.by_table()
    return IngestTask(reader, timelines, files, *places, plan.precisions, erased, inputs)


def _raise_errors(run: RunContext, result: TaskResult) -> None:
    if result.errors:
        raise result.errors[0]
    if not run.plan.options.quarantines:
        result.bad_records.check()


def _rejected_files(run: RunContext) -> TaskResult:
    with run.quarantine.collecting("files") as bad_records:
        for bad_record in run.plan.rejected_files:
            bad_records.add(bad_record, b"")
    return TaskResult(bad_records=bad_records)


def _read_all(run: RunContext, task: IngestTask) -> TaskResult:
    splits = run.plan.splits
    if writes := sum(split.counted_writes for split in splits):
        logger.info("Reading %s", counted(writes, "write"))
    executor = run.executors.for_cost(sum(split.cost for split in splits))
    return sum(executor.map(task.read, split_tasks(splits, executor.cores)), TaskResult())


def _reassembled(
    run: RunContext, task: IngestTask, result: TaskResult
) -> tuple[TaskResult, dict[int, PendingRows | None]]:
    """A table's pending rows are looked at again whenever more of its log comes."""
    pending = {}
    for id_, table in run.tables.items():
        has_more = id_ in result.tables and result.tables[id_].provenance.from_log
        if result.incomplete[id_] or (has_more and run.base.stored(table).pending):
            whole, pending[id_] = reassemble_table(run, task, table, result)
            result += whole
    return result, pending


def _refuse_keys_only(run: RunContext, result: TaskResult) -> None:
    for name in result.read_metrics.updated - result.read_metrics.valued:
        if not run.base.stored(run.plan.schema.tables[name]).provenance.from_log:
            raise InputError(
                f"the log of {name} has updates, but no value in any row: it seems to be keys-only "
                "(cdc = {'delta': 'keys'}), and no image can be computed from that"
            )


def _notes(run: RunContext, result: TaskResult) -> list[str]:
    """Those that name a file could be as many as the files."""
    notes, files = result.read_metrics.notes, tuple({f"{split.source.name}:" for split in run.plan.splits})
    by_file = sorted(note for note in notes if note.startswith(files))
    more = ["... and more warnings about files"] if len(by_file) > MAX_ERRORS_SHOWN else []
    return [*sorted(notes.difference(by_file)), *by_file[:MAX_ERRORS_SHOWN], *more]


def _findings(run: RunContext, result: TaskResult) -> ReadFindings:
    known, skipped = run.plan.schema.server_tables, result.read_metrics.skipped
    by_input = {name: {id_: id_ in known for id_ in ids} for name, ids in skipped.items()}
    return ReadFindings(sorted(result.bad_records.sources), by_input)


def _unknown_tables(run: RunContext, result: TaskResult) -> Iterator[str]:
    """Nothing in a segment says whether such a table has CDC."""
    skipped = sum(result.read_metrics.skipped.values(), Counter[str]())
    unknown = skipped.keys() - run.plan.schema.server_tables - run.warehouse.settings.commitlog_ignore_ids
    for id_ in sorted(unknown)[:MAX_ERRORS_SHOWN]:
        yield (
            f"the schema has no table with the id {id_}, so its updates are not read ({skipped[id_]:,}). "
            "Their segments are read again once it has: give --schema the output of DESCRIBE SCHEMA "
            "WITH INTERNALS. If the table is dropped, compact or of no interest, list its id in "
            "commitlog.ignore_ids"
        )


def _timestamp_warnings(run: RunContext, result: TaskResult) -> Iterator[str]:
    for id_, ingested in sorted(result.tables.items()):
        for outliers, problem in ((ingested.too_new, TOO_NEW), (ingested.too_old, TOO_OLD)):
            yield from outliers.warnings(run.tables[id_].full_name, problem, run.plan.source_of)


def _truncation_warnings(run: RunContext, refreshes: dict[int, Refresh]) -> Iterator[str]:
    for table, refresh in ((run.tables[id_], refresh) for id_, refresh in refreshes.items()):
        for old, new in moved(run.base.stored(table), refresh.truncations):
            yield (
                f"{table.full_name}: a write that came after its TRUNCATE is dated {to_text(new)}, so the "
                f"history table loses what the table held before, from then until {to_text(old)}"
            )


def _last_generations(run: RunContext, refreshed: Iterable[int]) -> TaskResult:
    """Only that generation's tasks see every mutation, so they refresh the current and history tables."""
    found = {}
    for table in (run.tables[id_] for id_ in refreshed):
        last = run.warehouse.state.timeline(table, run.base)[-1].generation
        found[table.id] = TableIngest(0, FOREVER, table.current.epoch, {last.id})
    return TaskResult(found)


def _restatements(run: RunContext) -> TaskResult:
    """A log that must be computed again from some time on is treated as if a write had come then."""
    starts = {id_: run.base.stored(table).restate_from for id_, table in run.tables.items()}
    return TaskResult({id_: TableIngest(first_start=at) for id_, at in starts.items() if at is not None})
