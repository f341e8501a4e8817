"""The check stage: validates one generation's staged rows with the quality suites."""

import logging
from dataclasses import replace

from cdclog.cql.schema.model import Table
from cdclog.engine import log_schema
from cdclog.engine.cdc_log.emitter import EmitMetrics
from cdclog.engine.ring.generations import Generation
from cdclog.errors import QualityError
from cdclog.filesystem import remove_folder
from cdclog.iceberg import manifests
from cdclog.pipeline.check_job import StagedTable, evaluate_rules
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.ingest.result import IngestResult, TableIngest
from cdclog.pipeline.stage_results import EmitResult
from cdclog.quality.context import ValidationContext
from cdclog.quality.gx.preload import preload
from cdclog.quality.metrics import RuleMetrics
from cdclog.quality.reference.ring import NO_RING, RING_RULES, Ring
from cdclog.quality.results import RuleStatus, ValidationResult
from cdclog.quality.rules.completeness import ReportedCounts
from cdclog.times import BEGINNING, FOREVER, PLAUSIBLE_SINCE

logger = logging.getLogger(__name__)


def check(run: RunContext, generation: Generation) -> ValidationResult:
    with run.stage("check", generation):
        name = f"check-{generation.id}"
        if run.record.is_decided:
            return run.load(ValidationResult, name)
        run.forget(name)
        remove_folder(results := run.warehouse.validations_folder(run.id, generation.id))
        logger.info("Checking the log of generation %s", generation.label)

        importing = preload()
        ingested, emitted = run.ingested(), run.emitted(generation)
        run.verify(files := [*ingested.files, *emitted.files])
        all_staged = staged_tables(run, generation, ingested, emitted)
        metrics = {}
        for staged, found in zip(all_staged, evaluate_rules(run.executors, all_staged), strict=True):
            counts = reported_counts(emitted.metrics[staged.context.table.id])
            metrics[staged.context.table.full_name] = found.finalized(counts, run.plan.source_of)
        importing.join()
        from cdclog.quality.gx.builtin import validate_metrics

        has_ring = any(staged.context.ring for staged in all_staged)
        not_checked = {} if has_ring else dict.fromkeys(RING_RULES, NO_RING)
        validation = validate_metrics(metrics, results, not_checked=not_checked)
        if folder := run.warehouse.settings.suites:
            validation += _user_validation(run, emitted, folder, metrics, results)
        run.save(name, validation := replace(validation, manifest=manifests.digest(files)))
        for line in validation.lines(RuleStatus.WARNED, RuleStatus.NOT_CHECKED):
            logger.warning(line)
        if not validation.passed:
            raise QualityError(f"generation {generation.label} failed its checks:\n{validation.describe()}")
        return validation


def staged_tables(
    run: RunContext, generation: Generation, ingested: IngestResult, emitted: EmitResult
) -> list[StagedTable]:
    streams = run.warehouse.state.streams(generation)
    ring = Ring(streams.range_ends, streams.shard_counts, streams.ids, streams.ignore_msb)
    tables = sorted((run.tables[id_] for id_ in emitted.metrics), key=lambda table: table.full_name)
    return [
        StagedTable(
            _context(run, table, ingested.tables[table.id], generation, ring),
            [*emitted.logs[table.id].rows, *emitted.logs[table.id].retractions],
            ingested.tables[table.id].files,
            ingested.tables[table.id].rows,
        )
        for table in tables
    ]


def _context(
    run: RunContext, table: Table, ingested: TableIngest, generation: Generation, ring: Ring
) -> ValidationContext:
    stored = run.base.stored(table)
    [interval] = (i for i in run.intervals(table, ingested) if i.generation == generation)
    provenance = run.provenance(table, ingested)
    keeps_own_streams = run.keeps_own_streams(table, ingested, generation)
    spans = (*stored.spans.values(), *ingested.spans.values())
    first_logged = min((first for first, _ in spans), default=FOREVER)
    snapshot_until = provenance.snapshot_until
    last_logged = max((last for _, last in stored.spans.values()), default=BEGINNING)
    # The watermark leaves out implausible timestamps, which were published all the same.
    plausible_until = min(last_logged, max(stored.watermark, PLAUSIBLE_SINCE))
    published_until = max(plausible_until, stored.compaction_watermark)
    return ValidationContext(
        table,
        None if keeps_own_streams else ring,
        generation.start,
        interval.begin,
        interval.end,
        open_bounds=run.plan.open_bounds,
        published_until=published_until if stored.writes else None,
        published_ahead=stored.future,
        starts_empty=not (stored.writes or keeps_own_streams)
        and snapshot_until is None
        and ingested.first_start >= interval.begin,
        has_hidden_writes=(keeps_own_streams and provenance.from_others)
        or (snapshot_until is not None and snapshot_until >= first_logged),
        from_log=provenance.from_log,
    )


def reported_counts(metrics: EmitMetrics) -> ReportedCounts:
    return ReportedCounts(
        logged=metrics.logged,
        duplicates=metrics.duplicates,
        others=metrics.no_ops + metrics.unlogged + metrics.refused,
        rows=metrics.new_rows + metrics.restated_rows,
        retractions=metrics.restated_groups,
    )


def _user_validation(
    run: RunContext, emitted: EmitResult, folder: str, metrics: dict[str, RuleMetrics], results: str
) -> ValidationResult:
    from cdclog.quality.gx.suite_files import user_suites
    from cdclog.quality.gx.user_suites import run_suite, without_table

    tables = {table.full_name: table for table in run.tables.values() if table.log_version}
    validation = ValidationResult()
    for user in user_suites(folder):
        if not (table := tables.get(user.table)):
            validation += without_table(user, list(tables))
        elif user.table in metrics and metrics[user.table].load.rows:
            files = (file.location for file in emitted.logs[table.id].rows)
            rows = run.executors.spark.read_files(log_schema.staged_schema(table), files).frame
            keys = [column.name for column in table.log_columns if column.is_key]
            validation += run_suite(user, rows.drop(log_schema.VERSION), keys, results)
    return validation
