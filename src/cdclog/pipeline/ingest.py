"""The ingest stage: parses the planned splits, in parallel, and stages each table's writes as Parquet."""

from __future__ import annotations

import logging
import operator

from cdclog.errors import InputError
from cdclog.locations import remove_folder
from cdclog.pipeline.intake import Intake
from cdclog.pipeline.packs import is_little, packs
from cdclog.pipeline.plan import split_schemas
from cdclog.pipeline.run import Run
from cdclog.pipeline.staging import Job, Outcome
from cdclog.report.formats import counted
from cdclog.sources.cluster.settings import ClusterSettings
from cdclog.sources.faults import Faults
from cdclog.sources.rejects import reject_file
from cdclog.store.data_files import writes_fields
from cdclog.store.warehouse import Waiting

logger = logging.getLogger(__name__)


def ingest(run: Run) -> Intake:
    with run.stage("ingest"):
        if run.record.is_decided:
            return run.intake()
        run.forget("ingest", "emit-*", "check-*")
        for folder in (*(f"{run.staging}/{name}" for name in ("writes", "loose", "cut", "log")), run.rejects):
            remove_folder(folder)
        job = _job(run)
        outcome = _rejected_files(run) + _read_all(run, job)
        _raise_faults(run, outcome)
        outcome, waiting = _gathered(run, job, outcome)
        _refuse_keys_only(run, outcome)
        outcome += Outcome(faults=_too_late(run, outcome) + _refused_edits(run, outcome))
        _raise_faults(run, outcome)

        intervals = [
            i for id_, intake in outcome.tables.items() for i in run.intervals(run.tables[id_], intake)
        ]
        generations = sorted({interval.generation for interval in intervals}, key=lambda g: (g.start, g.id))
        account, faults = outcome.account, outcome.faults
        intake = Intake(
            outcome.tables,
            dict(account.ignored),
            generations,
            account.records,
            sorted(account.notes),
            faults.count,
            list(map(str, faults.first)),
            waiting,
        )
        run.save("ingest", intake)
        return intake


def _job(run: Run) -> Job:
    plan = run.plan
    timelines = {id_: run.warehouse.timeline(table, run.base) for id_, table in run.tables.items()}
    schemas = split_schemas(run.base.schema, plan)
    scans = sum(split.scan is not None for split in plan.splits)
    cluster = ClusterSettings.of(run.warehouse.settings).shared_by(scans) if scans else None
    files = {id_: writes_fields(table, run.base.stored(table)).arrow for id_, table in run.tables.items()}
    return Job(
        run.id, plan.schema, schemas, plan.options, timelines, files, run.staging, run.rejects, cluster
    )


def _raise_faults(run: Run, outcome: Outcome) -> None:
    if outcome.error:
        raise InputError(outcome.error)
    if not run.plan.options.quarantines:
        outcome.faults.check()


def _rejected_files(run: Run) -> Outcome:
    with reject_file(run.rejects, "files") as keep:
        faults = Faults(keep)
        for fault in run.plan.rejected_files:
            faults.add(fault, b"")
    return Outcome(faults=faults)


def _read_all(run: Run, job: Job) -> Outcome:
    work = list(packs(run.plan.splits))
    if writes := sum(split.writes for split in run.plan.splits if not split.scan):
        logger.info("Reading %s", counted(writes, "write"))
    if is_little(run.plan.splits):
        return sum(map(job.read, work), Outcome())
    shared = run.spark.sparkContext.broadcast(job)
    outcomes = run.spark.sparkContext.parallelize(work, len(work)).map(lambda pack: shared.value.read(pack))
    return outcomes.reduce(operator.add)


def _gathered(run: Run, job: Job, outcome: Outcome) -> tuple[Outcome, dict[int, Waiting | None]]:
    """Joins the loose rows. A table's waiting rows are looked at again whenever more of its log comes."""
    waiting = {}
    for id_, table in run.tables.items():
        has_more = id_ in outcome.tables and outcome.tables[id_].provenance.from_log
        if outcome.loose[id_] or (has_more and run.base.stored(table).waiting):
            from cdclog.pipeline.gathering import gather

            joined, waiting[id_] = gather(run, job, table, outcome)
            outcome += joined
    return outcome, waiting


def _refuse_keys_only(run: Run, outcome: Outcome) -> None:
    for name in outcome.account.updated - outcome.account.valued:
        if not run.base.stored(run.plan.schema.tables[name]).provenance.from_log:
            raise InputError(
                f"the log of {name} has updates, but no value in any row: it seems to be keys-only "
                "(cdc = {'delta': 'keys'}), and no image can be computed from that"
            )


def _too_late(run: Run, outcome: Outcome) -> Faults:
    tables = [
        (run.tables[id_], intake)
        for id_, intake in outcome.tables.items()
        if intake.first_start <= run.base.stored(run.tables[id_]).horizon
    ]
    if not tables:
        return Faults()
    from cdclog.pipeline.too_late import remove_too_late

    return remove_too_late(run, tables)


def _refused_edits(run: Run, outcome: Outcome) -> Faults:
    ids = sorted(outcome.account.shared_edits & set(outcome.tables))
    if not (ids and run.plan.options.quarantines):
        return Faults()
    from cdclog.pipeline.refused_edits import remove_refused

    return remove_refused(run, [(run.tables[id_], outcome.tables[id_]) for id_ in ids])
