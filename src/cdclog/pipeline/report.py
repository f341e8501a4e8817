"""The report stage: one HTML page for a run in any state."""

import io
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from cdclog import serde, times
from cdclog.engine.ring.generations import Generation
from cdclog.errors import MAX_ERRORS_SHOWN, InputError, PlatformError, QualityError
from cdclog.filesystem import names_in, open_input, write_whole
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.ingest.result import IngestResult
from cdclog.pipeline.report_index import (
    INDEX,
    INDEXED_RUNS,
    page_name,
    runs_with_page,
    seconds_of,
    total,
    write_index,
)
from cdclog.pipeline.run_plan import InputCounts, Plan
from cdclog.pipeline.summary import RunSummary, TableSummary, removal_lines, summarise
from cdclog.pipeline.verdict import rule_counts, verdict
from cdclog.quality.log_batch.digests import shortened
from cdclog.quality.results import ValidationResult
from cdclog.report.models import Figure, Report, Section, Stage, generation_name, generation_title
from cdclog.report.render import render_report
from cdclog.state_store.lineage import DagRun
from cdclog.state_store.runs import RunRecord, RunState
from cdclog.text import counted, duration, moment

_REJECT_CHARACTERS = 2000


def write_report(run: RunContext) -> str:
    """The run's page, and the index. Returns the page's location."""
    warehouse, retention = run.warehouse, run.warehouse.settings.report_retention
    recent = warehouse.state.runs.recent(INDEXED_RUNS)
    with_page, since = runs_with_page(warehouse, recent), times.now() - (retention or 0)
    # A killed run cannot write its own page. One that is past its retention has lost it for good.
    failed = {
        r.id for r in recent if r.status is RunState.FAILED and (retention is None or r.updated > since)
    }
    for id_ in failed - with_page - {run.id}:
        write_page(RunContext(warehouse, id_))
    page = write_page(run)
    write_index(warehouse, {run.id, *with_page, *failed})
    return page


def write_page(run: RunContext) -> str:
    """The run's page alone. Returns its location."""
    write_whole(page := f"{run.warehouse.reports}/{page_name(run.id)}", render_report(_report(run)).encode())
    return page


def _summary(run: RunContext, record: RunRecord) -> RunSummary:
    """As far as the run got."""
    if record.summary:
        return serde.loads(RunSummary, record.summary)
    with suppress(PlatformError):
        return summarise(run)
    plan = run.find(Plan, "plan")
    return (
        RunSummary(run.id, plan.counts, warnings=plan.warnings) if plan else RunSummary(run.id, InputCounts())
    )


def _report(run: RunContext) -> Report:
    record, ingested = run.record, run.find(IngestResult, "ingest")
    summary, rules, lineage = _summary(run, record), rule_counts(run, record), record.read_lineage()
    generations, is_published = ingested.generations if ingested else [], record.status is RunState.PUBLISHED
    is_redacted = run.id <= run.warehouse.state.published().redacted_run
    texts = dict(islice(_rejects(run), MAX_ERRORS_SHOWN)) if summary.rejected and not is_redacted else {}

    context = [f"Started {moment(record.started)} UTC", duration(seconds_of(record))]
    if summary.input.files or summary.input.cluster_tables or summary.input.cluster_schemas:
        counts = summary.input
        amounts = {
            counts.records_read: counts.records,
            counted(counts.statements, "statement"): counts.statements,
        }
        read = " and ".join(text for text, amount in amounts.items() if amount)
        context.append(f"{read or 'Nothing'} from {summary.input.origin}")
    # The findings say all that a failed check's message does.
    has_findings = rules and rules.blocking and record.exit_code == QualityError.exit_code
    return Report(
        f"Run {run.id}",
        *verdict(record, rules, summary.rejected),
        context,
        error="" if has_findings else record.error or "",
        figures=_figures(summary, is_published) if summary.tables or summary.rejected else [],
        sections=[_section(run, generation) for generation in generations],
        tables={name: _counters(table, is_published) for name, table in summary.tables.items()},
        rejected=summary.rejected,
        rejects=[] if is_redacted else list(texts) or summary.rejects,
        warnings=summary.warnings + summary.notes,
        stages=_stages(run, record, generations, lineage.dag_run if lineage else None),
        index=INDEX,
        reject_texts=texts,
        lineage=lineage,
        is_unpublished=not is_published,
        is_redacted=is_redacted,
        removal=removal_lines(replace(summary, unreached=[])) if is_published and summary.is_removal else [],
        unreached=summary.unreached if is_published else [],
    )


def _rejects(run: RunContext) -> Iterator[tuple[str, str]]:
    """Each one's place and cause, with its text."""
    for name in (name for name in names_in(run.rejects) if name.endswith(".jsonl")):
        # Another command may remove a file at any time.
        with suppress(InputError), io.BufferedReader(open_input(f"{run.rejects}/{name}")) as lines:  # type: ignore[type-var]
            for reject in map(json.loads, lines):
                place = f"{reject['file']}:{reject['line']}:{reject['column']}"
                yield f"{place}: {reject['cause']}", shortened(reject["text"] or "", _REJECT_CHARACTERS)


def _section(run: RunContext, generation: Generation) -> Section:
    return Section(
        f"generation-{generation.id}",
        generation_title(generation),
        run.find(ValidationResult, f"check-{generation.id}"),
        generation.start or None,
        generation.streams,
    )


def _stages(
    run: RunContext, record: RunRecord, generations: list[Generation], dag_run: DagRun | None
) -> list[Stage]:
    """Those that ended and, if none of them failed although the run did, the one that it was killed in."""

    def log_of(task_id: str, map_index: int | None = None) -> str | None:
        return dag_run.log_url(task_id, map_index) if dag_run else None

    # By the label of its timing: each stage's name, and the link to its task's log.
    known = {name: (name, log_of(name)) for name in ("plan", "ingest")}
    for index, generation in enumerate(generations):
        for name in ("emit", "check"):
            log = log_of(f"generation.{name}", index)
            known[f"{name} {generation.label}"] = f"{name} ({generation_name(generation)})", log
    known["publish"] = "publish", log_of("publish")

    stages, timings = [], run.timings()
    for timing in timings:
        name, log = known.get(timing.stage, (timing.stage, None))
        failure = "failed" if timing.failed and record.status is not RunState.PUBLISHED else ""
        stages.append(Stage(name, timing.started, timing.seconds, failure, log))
    if record.status is RunState.FAILED and not any(timing.failed for timing in timings):
        ended = {timing.stage for timing in timings} | ({"plan"} if timings else set())
        last = max((t.started + t.seconds for t in timings), default=record.started / times.SECOND)
        for name, log in islice((own for label, own in known.items() if label not in ended), 1):
            stages.append(Stage(name, last, None, "did not finish", log))
    return stages


def _counters(table: TableSummary, is_published: bool) -> dict[str, int]:
    if not is_published:
        return {
            "Writes read": table.writes,
            "Duplicates": table.duplicates,
            "No-ops": table.no_ops,
            "Late": table.late,
            "Staged rows": table.new_rows + table.restated_rows,
        }
    return {
        "Writes": table.writes,
        "Logged": table.logged,
        "Duplicates": table.duplicates,
        "No-ops": table.no_ops,
        "State only": table.unlogged,
        "Late": table.late,
        "New rows": table.new_rows,
        "Restated rows": table.restated_rows,
        "Retracted rows": table.retracted_rows,
    }


def _figures(summary: RunSummary, is_published: bool) -> list[Figure]:
    writes, tables = total(summary, lambda t: t.writes), f"to {counted(len(summary.tables), 'table')}"
    if summary.is_removal and is_published:
        return [
            Figure("Removed writes", sum(summary.removed.values()), tables),
            Figure("Retracted rows", total(summary, lambda t: t.retracted_rows), "out of the log"),
            Figure("Restated rows", total(summary, lambda t: t.restated_rows), "without those writes"),
        ]
    if not is_published:
        return [
            Figure("Writes read", writes, tables),
            Figure("Staged rows", total(summary, lambda t: t.new_rows + t.restated_rows), "not in the log"),
            Figure("Published rows", 0, "by this run"),
            Figure("Bad records", summary.rejected, "not yet in quarantine" if summary.rejected else ""),
        ]
    return [
        Figure("Writes", writes, tables),
        Figure("Log rows", total(summary, lambda t: t.new_rows), "deltas and images"),
        Figure("Late writes", total(summary, lambda t: t.late), "behind the log's end"),
        Figure("Restated rows", total(summary, lambda t: t.restated_rows), "after a late write"),
        Figure("Duplicates", total(summary, lambda t: t.duplicates), "logged only once"),
        Figure("Rejects", summary.rejected, "in quarantine"),
    ]
