"""The check stage: validates one generation's staged rows with the quality suites."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from cdclog.cql.schema.model import Table
from cdclog.engine import log_schema
from cdclog.engine.cdc_log.emitter import EmitMetrics
from cdclog.engine.log_schema import WRITETIME
from cdclog.engine.ring.generations import Generation, Interval
from cdclog.errors import QualityError
from cdclog.execution.key_search import Keys, bloom_filters
from cdclog.filesystem import remove_folder
from cdclog.iceberg import manifests
from cdclog.iceberg.data_files import log_file_schema
from cdclog.iceberg.file_scan import FileScan
from cdclog.pipeline.check_inputs import EarlierRuns, time_hashes
from cdclog.pipeline.check_job import evaluate_rules
from cdclog.pipeline.check_scan import StagedTable
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.ingest.result import IngestResult, TableIngest
from cdclog.pipeline.materialized.check import StagedRows, expiring
from cdclog.pipeline.materialized.refresh import Refresh, RowsManifest
from cdclog.pipeline.outputs import materialized_for
from cdclog.pipeline.removal.check import removal_metrics
from cdclog.pipeline.sample_sources import with_sources
from cdclog.pipeline.stage_results import EmitResult, LogManifest
from cdclog.quality.context import ValidationContext
from cdclog.quality.gx.preload import preload
from cdclog.quality.metrics import RuleMetrics
from cdclog.quality.reference.expected_log import RunScope
from cdclog.quality.reference.ring import NO_RING, RING_RULES, Ring
from cdclog.quality.results import RuleStatus, ValidationResult
from cdclog.quality.rules.completeness import ReportedCounts
from cdclog.report.models import generation_name
from cdclog.sources.record_lookup import split_of
from cdclog.sources.splits import Split
from cdclog.times import FOREVER

if TYPE_CHECKING:
    from cdclog.quality.gx.checkpoint import Checkpoints

logger = logging.getLogger(__name__)


def check(run: RunContext, generation: Generation) -> ValidationResult:
    with run.stage("check", generation):
        name = f"check-{generation.id}"
        if run.record.is_decided:
            return run.load(ValidationResult, name)
        run.forget(name)
        remove_folder(results := run.warehouse.validations_folder(run.id, generation.id))
        logger.info("Checking the log of generation %s", generation_name(generation))

        importing = preload()
        ingested, emitted = run.ingested(), run.emitted(generation)
        run.verify(files := [*ingested.files, *emitted.files])
        staged = staged_tables(run, generation, ingested, emitted)
        importing.join()
        validation = with_sources(run, staged, _validate(run, generation, staged, emitted, results))
        run.save(name, validation := replace(validation, manifest=manifests.digest(files)))
        for line in validation.lines(RuleStatus.WARNED, RuleStatus.NOT_CHECKED):
            logger.warning(line)
        if not validation.passed:
            raise QualityError(
                f"generation {generation_name(generation)} failed its checks:\n{validation.describe()}"
            )
        return validation


def staged_tables(
    run: RunContext, generation: Generation, ingested: IngestResult, emitted: EmitResult
) -> list[StagedTable]:
    streams = run.warehouse.state.streams(generation)
    ring = Ring(streams.range_ends, streams.shard_counts, streams.ids, streams.ignore_msb)
    found = []
    # Not emit's own list, from which a table could be missing.
    for table in sorted((run.tables[id_] for id_ in ingested.tables), key=lambda table: table.full_name):
        own = ingested.tables[table.id]
        intervals = (interval for interval in run.intervals(table, own) if interval.generation == generation)
        found += [
            _staged_table(run, _scope(run, table, own, i, ring), own, ingested.refresh(table, i), emitted)
            for i in intervals
        ]
    return found


def _scope(run: RunContext, table: Table, ingested: TableIngest, interval: Interval, ring: Ring) -> RunScope:
    generation = interval.generation
    context = ValidationContext(
        table,
        None if run.keeps_own_streams(table, ingested, generation) else ring,
        generation.start,
        interval.begin,
        interval.end,
        open_bounds=run.plan.open_bounds,
        from_log=run.provenance(table, ingested).from_log,
    )
    restate_from = run.base.stored(table).restate_from
    return RunScope(context, run.id, ring, FOREVER if restate_from is None else restate_from)


def _staged_table(
    run: RunContext, scope: RunScope, ingested: TableIngest, refresh: Refresh | None, emitted: EmitResult
) -> StagedTable:
    context, stored = scope.context, run.base.stored(table := scope.context.table)
    earlier = EarlierRuns(run.executors, table, stored, ingested.first_epoch, ingested.deleted)
    schema, log = log_file_schema(table, stored.log), emitted.logs.get(table.id, LogManifest([], [], []))
    new = ingested.changes(table, stored)
    rows, retractions = FileScan.of(log.rows, schema), FileScan.of(log.retractions, schema)
    published, times, size = [], None, run.replayed_rows(table, ingested, refresh)
    if not run.restarts_log(table):
        published = earlier.log(max(ingested.first_start, context.begin), context.end)
    if published and scope.restate_from == FOREVER:
        [times] = bloom_filters(run.executors, size, [Keys([*rows, *retractions], [WRITETIME], time_hashes)])

    staged = StagedTable(
        scope, rows, retractions, new, size, (), published, times, log.deletes, log.retracted
    )
    if refresh:
        return _with_refresh(run, staged, earlier, ingested, refresh, emitted.materialized.get(table.id, {}))
    if scope.restate_from < FOREVER:
        return replace(staged, history=earlier.restated_from(new, scope.restate_from))
    return replace(staged, history=earlier.beneath(new, ingested.rows, ingested.first_start))


def _with_refresh(
    run: RunContext,
    staged: StagedTable,
    earlier: EarlierRuns,
    ingested: TableIngest,
    refresh: Refresh,
    written: dict[str, RowsManifest],
) -> StagedTable:
    """With the current and history tables, which need the history of whole partitions."""
    table, stored, new = earlier.table, earlier.stored, staged.mutations
    expired, count = expiring(run, table, refresh), ingested.rows + refresh.expired
    [changed] = bloom_filters(run.executors, count, [Keys(new), *expired] if stored.writes else [])
    materialized = [
        StagedRows.of(
            run,
            table,
            output,
            refresh,
            written.get(output.name, RowsManifest()),
            changed,
            ingested.first_start,
        )
        for output in materialized_for(run.plan.options_of(table))
    ]
    if refresh.reads_everything:
        history = replace(earlier, epoch=min(earlier.epoch, stored.compacted_epoch)).history
    elif staged.scope.restate_from < FOREVER:
        history = earlier.restated_from(new, staged.scope.restate_from, expired)
    else:
        history = earlier.of_partitions(changed, new, count)
    return replace(staged, history=history, materialized=materialized)


def rule_metrics(run: RunContext, staged: list[StagedTable], emitted: EmitResult) -> dict[str, RuleMetrics]:
    """The one pass, for all rules and tables."""
    found = evaluate_rules(run.executors, staged, partial(_source_of, run.plan.splits))
    tables = (own.scope.context.table for own in staged)
    metrics = {}
    for table, own in zip(tables, found, strict=True):
        metrics[table.full_name] = own.finalized(
            reported_counts(emitted.metrics.get(table.id, EmitMetrics()))
        )
        if (removal := run.plan.removal) and table.full_name in removal.writes:
            metrics[table.full_name] += removal_metrics(run, removal, table, run.ingested().tables[table.id])
    return metrics


def _source_of(splits: list[Split], statement: int) -> str:
    return split_of(splits, statement).source.name


def reported_counts(metrics: EmitMetrics) -> ReportedCounts:
    return ReportedCounts(
        logged=metrics.logged,
        duplicates=metrics.duplicates,
        others=metrics.no_ops + metrics.unlogged + metrics.refused,
        rows=metrics.new_rows + metrics.restated_rows,
    )


def _validate(
    run: RunContext, generation: Generation, staged: list[StagedTable], emitted: EmitResult, results: str
) -> ValidationResult:
    from cdclog.quality.gx.builtin import validate_log
    from cdclog.quality.gx.checkpoint import checkpoints
    from cdclog.quality.gx.datasource import Log
    from cdclog.quality.gx.project import UserProject

    settings, project = run.warehouse.settings, None
    if settings.gx_project:
        project = UserProject.open(settings.gx_project, settings.gx_checkpoint, settings.gx_imports)
    skipped = {} if any(own.scope.context.ring for own in staged) else dict.fromkeys(RING_RULES, NO_RING)
    with checkpoints(results, f"cdclog-run-{run.id}-generation-{generation.id}", project) as gx:
        validation = validate_log(gx, Log(partial(rule_metrics, run, staged, emitted)), not_checked=skipped)
        if settings.suites:
            validation = sum(_user_validations(run, emitted, gx, settings.suites), validation)
    return validation


def _user_validations(
    run: RunContext, emitted: EmitResult, gx: "Checkpoints", folder: str
) -> Iterator[ValidationResult]:
    import cdclog.expectations  # noqa: F401 (a user's suite may hold these too)
    from cdclog.quality.gx.suite_files import user_suites
    from cdclog.quality.gx.user_suites import run_suite, unusable, without_rows

    tables = {table.full_name: table for table in run.tables.values() if table.log_version}
    for user in user_suites(folder):
        if reason := unusable(user, tables):
            yield without_rows(gx, user, reason)
        elif (log := emitted.logs.get((table := tables[user.table]).id)) and log.rows:
            files = (file.location for file in log.rows)
            rows = run.executors.spark.read_files(log_schema.staged_schema(table), files).frame
            keys = [column.name for column in table.log_columns if column.is_key]
            yield run_suite(gx, user, rows.drop(log_schema.VERSION), keys)
