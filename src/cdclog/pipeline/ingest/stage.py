"""The ingest stage: parses the planned splits, in parallel, and stages each table's writes as Parquet."""

from __future__ import annotations

import logging
import operator
from collections.abc import Callable, Iterator
from dataclasses import replace

from cdclog.cql.schema.model import Table
from cdclog.errors import InputError
from cdclog.execution.bin_packing import is_little, packs
from cdclog.filesystem import names_in, remove_folder
from cdclog.iceberg.data_files import writes_fields
from cdclog.iceberg.manifests import described
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.ingest.result import IngestResult, TableIngest
from cdclog.pipeline.ingest.task import IngestTask, TaskResult
from cdclog.pipeline.ingest.timestamps import TOO_NEW, TOO_OLD
from cdclog.sources.bad_records import BadRecords
from cdclog.sources.quarantine import quarantine_file
from cdclog.state_store.published import PendingRows
from cdclog.text import counted

logger = logging.getLogger(__name__)


def ingest(run: RunContext) -> IngestResult:
    with run.stage("ingest"):
        if run.record.is_decided:
            return run.intake()
        run.forget("ingest", "emit-*", "check-*")
        remove_folder(run.rejects)
        job = _job(run)
        outcome = _rejected_files(run) + _read_all(run, job)
        _raise_faults(run, outcome)
        outcome, waiting = _gathered(run, job, outcome)
        _refuse_keys_only(run, outcome)
        outcome, repeats = _screened(run, outcome)
        _raise_faults(run, outcome)
        notes = [*sorted(outcome.account.notes), *_timestamp_warnings(run, outcome)]
        outcome += _restatements(run)

        intervals = [
            i for id_, intake in outcome.tables.items() for i in run.intervals(run.tables[id_], intake)
        ]
        generations = sorted({interval.generation for interval in intervals}, key=lambda g: (g.start, g.id))
        account, faults = outcome.account, outcome.faults
        intake = IngestResult(
            outcome.tables,
            dict(account.ignored),
            generations,
            account.records,
            notes,
            faults.count,
            list(map(str, faults.first)),
            waiting,
            [described(f"{w.folder}/{name}") for w in waiting.values() if w for name in names_in(w.folder)],
            repeats,
        )
        run.save("ingest", intake)
        return intake


def _job(run: RunContext) -> IngestTask:
    plan = run.plan
    timelines = {id_: run.warehouse.state.timeline(table, run.base) for id_, table in run.tables.items()}
    reader = plan.split_reader(run.base.schema, run.warehouse.settings, run.id)
    files = {id_: writes_fields(table, run.base.stored(table)).arrow for id_, table in run.tables.items()}
    folders = {id_: run.writes_folder(table) for id_, table in run.tables.items()}
    places = folders, plan.limits, f"{run.staging}/loose", run.rejects
    return IngestTask(reader, plan.options, timelines, files, *places)


def _raise_faults(run: RunContext, outcome: TaskResult) -> None:
    if outcome.error:
        raise InputError(outcome.error)
    if not run.plan.options.quarantines:
        outcome.faults.check()


def _rejected_files(run: RunContext) -> TaskResult:
    with quarantine_file(run.rejects, "files") as keep:
        faults = BadRecords(keep)
        for fault in run.plan.rejected_files:
            faults.add(fault, b"")
    return TaskResult(faults=faults)


def _read_all(run: RunContext, job: IngestTask) -> TaskResult:
    work = list(packs(run.plan.splits))
    if writes := sum(split.counted_writes for split in run.plan.splits):
        logger.info("Reading %s", counted(writes, "write"))
    if is_little(run.plan.splits):
        return sum(map(job.read, work), TaskResult())
    shared = run.spark.sparkContext.broadcast(job)
    outcomes = run.spark.sparkContext.parallelize(work, len(work)).map(lambda pack: shared.value.read(pack))
    return outcomes.reduce(operator.add)


def _gathered(
    run: RunContext, job: IngestTask, outcome: TaskResult
) -> tuple[TaskResult, dict[int, PendingRows | None]]:
    """Joins the loose rows. A table's waiting rows are looked at again whenever more of its log comes."""
    waiting = {}
    for id_, table in run.tables.items():
        has_more = id_ in outcome.tables and outcome.tables[id_].provenance.from_log
        if outcome.loose[id_] or (has_more and run.base.stored(table).waiting):
            from cdclog.pipeline.ingest.reassembly import gather

            joined, waiting[id_] = gather(run, job, table, outcome)
            outcome += joined
    return outcome, waiting


def _refuse_keys_only(run: RunContext, outcome: TaskResult) -> None:
    for name in outcome.account.updated - outcome.account.valued:
        if not run.base.stored(run.plan.schema.tables[name]).provenance.from_log:
            raise InputError(
                f"the log of {name} has updates, but no value in any row: it seems to be keys-only "
                "(cdc = {'delta': 'keys'}), and no image can be computed from that"
            )


def _screened(run: RunContext, outcome: TaskResult) -> tuple[TaskResult, dict[int, int]]:
    """Without the writes that must not be logged. Also counts those that are duplicates, by table."""

    def is_compacted(table: Table, intake: TableIngest) -> bool:
        return intake.first_start <= run.base.stored(table).horizon

    def may_repeat(table: Table, intake: TableIngest) -> bool:
        return intake.provenance.from_log and (table.current.epoch > 0 or is_compacted(table, intake))

    def is_ahead(_: Table, intake: TableIngest) -> bool:
        return intake.last_time > run.plan.limits.allowed

    def has_shared_edits(table: Table, _: TableIngest) -> bool:
        return run.plan.options.quarantines and table.id in outcome.account.shared_edits

    def tables(intakes: dict[int, TableIngest], test: Callable[[Table, TableIngest], bool]) -> list[Table]:
        return [run.tables[id_] for id_, intake in sorted(intakes.items()) if test(run.tables[id_], intake)]

    if not any(
        tables(outcome.tables, test) for test in (may_repeat, is_compacted, is_ahead, has_shared_edits)
    ):
        return outcome, {}
    from cdclog.pipeline.ingest import rejection
    from cdclog.pipeline.ingest.refused_edits import reject_refused
    from cdclog.pipeline.ingest.staged import StagedWrites

    staged, repeats, found = StagedWrites(run, outcome.tables), {}, TaskResult()
    for table in tables(staged.tables, may_repeat):
        truncated, compacted = rejection.remove_repeats(staged, table)
        repeats[table.id] = truncated + compacted
        if compacted:
            found.account.notes.add(
                f"{table.full_name}: log groups in history that has expired cannot be told from repeats, "
                f"so they count as duplicates: {compacted:,}"
            )
    for test, reject in (
        (is_ahead, rejection.reject_too_early),
        (is_compacted, rejection.reject_too_late),
        (has_shared_edits, reject_refused),
    ):
        if chosen := tables(staged.tables, test):
            found.faults += reject(staged, chosen)
    return replace(outcome, tables=staged.tables) + found, repeats


def _timestamp_warnings(run: RunContext, outcome: TaskResult) -> Iterator[str]:
    for id_, intake in sorted(outcome.tables.items()):
        for outliers, problem in ((intake.too_new, TOO_NEW), (intake.too_old, TOO_OLD)):
            yield from outliers.warnings(run.tables[id_].full_name, problem, run.plan.source_of)


def _restatements(run: RunContext) -> TaskResult:
    """A log that must be computed again from some time on is treated as if a write had come then."""
    starts = {id_: run.base.stored(table).restate_from for id_, table in run.tables.items()}
    return TaskResult(
        {id_: TableIngest(first_start=start) for id_, start in starts.items() if start is not None}
    )
