"""The audit: runs the quality suites on an export of another system's log. Only the report is kept."""

import logging
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cdclog import times
from cdclog.auditing.job import AuditJob, AuditMetrics, evaluate_export
from cdclog.config import Settings
from cdclog.cql.schema.model import Schema, Table
from cdclog.engine.ring.generations import Interval
from cdclog.errors import InputError
from cdclog.execution.errors import explained
from cdclog.filesystem import remove_folder, write_whole
from cdclog.options import RunOptions
from cdclog.paths import bundled
from cdclog.quality.context import ValidationContext, current_version_only
from cdclog.quality.gx.preload import preload
from cdclog.quality.reference.delta_replay import FUTURE_RULE, STALE_RULE
from cdclog.quality.reference.ring import NO_RING, RING_RULES, Ring
from cdclog.quality.results import RuleStatus, ValidationResult
from cdclog.report.models import Figure, Report, Section, Tone, generation_title
from cdclog.report.render import render_report
from cdclog.sources.base import PlanningContext
from cdclog.sources.files.source import FileSource
from cdclog.sources.registry import scheme_of
from cdclog.sources.split_planner import SplitPlanner
from cdclog.sources.splits import Content
from cdclog.state_store.store import IMPORTED_ORIGIN
from cdclog.text import counted, duration, moment
from cdclog.warehouse import Warehouse

_NOT_IN_AN_EXPORT = {
    "stored_in_order": "an export does not keep the order in which the cluster stores rows",
    **dict.fromkeys(
        (
            "writetime_matches_time",
            "written_with_cdc_on",
            "rows_in_clustering_order",
            "key_not_published",
            "late_writes_are_restated",
            "only_restated_rows_are_removed",
            "removed_rows_are_in_feed",
            "current_matches_writes",
            "history_matches_writes",
        ),
        "it concerns only cdclog's own logs",
    ),
    **dict.fromkeys(
        (
            "every_write_is_logged",
            "every_group_has_a_write",
            "deltas_match_writes",
            "writes_add_up",
            "rows_add_up",
        ),
        "an export does not hold the writes that were made",
    ),
}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class AuditSummary:
    table: str
    rows: int
    passed: bool
    violations: dict[str, int]  # by rule, for those that have any
    findings: dict[str, list[str]]  # by rule: the first hundred, in words
    not_checked: dict[str, str]  # by rule: why not, for all of the rows or for some
    warnings: list[str]
    report: str  # the path or URI of its HTML report


def audit(
    warehouse: Warehouse, inputs: Sequence[str], schema_file: str | None, options: RunOptions
) -> AuditSummary:
    started = times.now()
    copies = f"{warehouse.audit_staging}/{started}"
    with explained(warehouse), tempfile.TemporaryDirectory() as scratch:
        try:
            table, planned = _plan(warehouse, inputs, schema_file, options, Path(scratch), copies)
            intervals = _intervals(warehouse, table)
            contexts = [_validation_context(warehouse, table, interval) for interval in intervals]
            planner, importing = planned.planner, preload()
            logger.info("Auditing %s", counted(sum(split.writes for split in planner.splits), "row"))
            found = evaluate_export(warehouse, AuditJob(planner.splits, planner.schemas, options, contexts))
        finally:
            remove_folder(copies)
        found.bad_records.check()
        if not found.parts:
            raise InputError(f"the input has no row of the log of {table.full_name}")

        importing.join()
        skipped = dict(_NOT_IN_AN_EXPORT)
        if not all(split.source.layout.marks_ends for split in planner.splits):
            skipped["end_of_batch_is_last"] = "the export has no cdc$end_of_batch"
        sections = [
            _section(found, number, intervals[number], contexts[number], skipped, Path(scratch))
            for number in sorted(found.parts)
        ]
        page = f"{warehouse.reports}/audit-{started}.html"
        summary = _summary(table, sections, [*planned.warnings, *sorted(found.read_metrics.notes)], page)
        report = _report(summary, sections, planned.counts["files"], started)
        write_whole(page, render_report(report).encode())
        return summary


def _plan(
    warehouse: Warehouse,
    inputs: Sequence[str],
    schema_file: str | None,
    options: RunOptions,
    scratch: Path,
    copies: str,
) -> tuple[Table, PlanningContext]:
    """Plans the export's splits. With throwaway offsets, an audit neither skips input nor consumes it."""
    if scheme_of(schema_file or ""):
        raise InputError("an audit reads no cluster: give --schema a file with the output of DESCRIBE")
    planner = SplitPlanner(Schema() if schema_file else warehouse.state.published().schema, options)
    schema, job = (
        PlanningContext(warehouse, planner, at, schema_file) for at in (f"{copies}/schema", copies)
    )
    with Warehouse(Settings(warehouse=scratch), create=True) as throwaway:
        files = FileSource(job, inputs, throwaway.state.offsets)
        if error := planner.run(FileSource(schema, [], throwaway.state.offsets).plan_schema):
            raise error
        table = current_version_only(_audited_table(planner.schema, options.table))
        # A keys-only log can be audited, though not enriched.
        readable = replace(table.current, cdc=replace(table.current.cdc, delta="full"))
        job.planner = planner = SplitPlanner(
            Schema().with_table(replace(table, versions=(readable,))),
            replace(options.without_effects(), table=table.full_name),
        )
        error = planner.run(files.plan_splits)
    for source in (split.source for split in planner.splits):
        if source.layout.content is not Content.LOG:
            raise InputError(f"{source.name} holds {source.layout.content}, not an export of a CDC log")
    if error:
        raise error
    return table, job


def _audited_table(schema: Schema, name: str | None) -> Table:
    if name:
        return schema.find(name)
    if len(logged := [table for table in schema.tables.values() if table.log_version]) != 1:
        raise InputError("which table's log is this? Give --schema and --table")
    return logged[0]


def _intervals(warehouse: Warehouse, table: Table) -> list[Interval]:
    """Unlike our own first generation, a cluster's may have had others before it."""
    first, *rest = warehouse.state.timeline(table, replace(warehouse.state.published(), tables={}))
    unknown = Interval(replace(first.generation, origin=""), end=first.generation.start)
    if first.generation.origin != IMPORTED_ORIGIN:
        found = [first, *rest]
    else:
        found = [unknown, replace(first, begin=unknown.end), *rest]
    joined = found[:1]
    for interval in found[1:]:
        if IMPORTED_ORIGIN in (joined[-1].generation.origin, interval.generation.origin):
            joined.append(interval)
        else:
            joined[-1] = replace(joined[-1], end=interval.end)
    return joined


def _validation_context(warehouse: Warehouse, table: Table, interval: Interval) -> ValidationContext:
    generation, ring = interval.generation, None
    if generation.origin == IMPORTED_ORIGIN:
        streams = warehouse.state.streams(generation)
        ring = Ring(streams.range_ends, streams.shard_counts, streams.ids, streams.ignore_msb)
    return ValidationContext.of_export(table, ring, generation.start, interval.begin, interval.end)


def _section(
    found: AuditMetrics,
    number: int,
    interval: Interval,
    context: ValidationContext,
    skipped: dict[str, str],
    scratch: Path,
) -> Section:
    from cdclog.quality.gx.builtin import validate_log
    from cdclog.quality.gx.checkpoint import checkpoints
    from cdclog.quality.gx.datasource import Log
    from cdclog.quality.gx.suite_files import read_suite

    generation, metrics = interval.generation, {context.table.full_name: found.parts[number].metrics}
    if not context.ring:
        skipped = skipped | dict.fromkeys((*RING_RULES, "time_in_generation"), NO_RING)
    suite = read_suite(bundled("expectations") / "concurrency.json")
    with checkpoints(str(scratch), "cdclog-audit") as gx:
        result = validate_log(gx, Log(lambda: metrics), [suite], skipped)
    if not context.ring:
        return Section(f"part-{number}", "Generation not imported", result)
    return Section(
        f"part-{number}", generation_title(generation), result, generation.start or None, generation.streams
    )


def _summary(table: Table, sections: list[Section], warnings: list[str], page: str) -> AuditSummary:
    results = [section.result for section in sections if section.result]
    whole = sum(results, ValidationResult())
    violations: dict[str, int] = {}
    findings: dict[str, list[str]] = {}
    for outcome in whole.outcomes:
        if outcome.status.blocks:
            samples = [sample for count in outcome.offences.values() for sample in count.samples]
            violations[outcome.rule] = violations.get(outcome.rule, 0) + outcome.violations
            findings.setdefault(outcome.rule, []).extend(f"{s.note} ({s.place})" for s in samples)
    rows = sum(result.profiles[table.full_name].load.rows for result in results)
    not_checked = {o.rule: o.reason for o in whole.outcomes if o.status is RuleStatus.NOT_CHECKED}
    return AuditSummary(
        table.full_name, rows, whole.passed, violations, findings, not_checked, warnings, page
    )


def _report(summary: AuditSummary, sections: list[Section], files: int, started: int) -> Report:
    violations = summary.violations
    outcome = f"{counted(len(violations), 'rule')} did not pass" if violations else "No rule is broken"
    seconds = (times.now() - started) / times.SECOND
    return Report(
        f"Audit of {summary.table}",
        Tone.GOOD if summary.passed else Tone.BAD,
        "passed" if summary.passed else "violations found",
        f"{outcome}. {counted(len(summary.not_checked), 'rule')} could not be checked.",
        [f"Started {moment(started)} UTC", duration(seconds), counted(files, "file")],
        figures=[
            Figure("Log rows", summary.rows, "deltas and images"),
            Figure("Violations", sum(violations.values()), "of all rules"),
            Figure("Stale pre-images", violations.get(STALE_RULE, 0), "miss an earlier write"),
            Figure("From the future", violations.get(FUTURE_RULE, 0), "show a later write"),
        ],
        sections=sections,
        warnings=summary.warnings,
    )
