"""The report stage: one HTML page for a run in any state, and the index of recent runs."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from cdclog import serde, times
from cdclog.engine.ring.generations import Generation
from cdclog.errors import InputError, PlatformError, QualityError
from cdclog.filesystem import exists, write_whole
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.ingest.result import IngestResult
from cdclog.pipeline.run_plan import InputCounts, Plan
from cdclog.pipeline.summary import RunSummary, TableSummary, summarise
from cdclog.quality.results import RuleStatus, ValidationResult
from cdclog.report.models import Entry, Figure, Report, Section, Stage, Tone
from cdclog.report.render import render_index, render_report
from cdclog.state_store.runs import RunRecord, RunState
from cdclog.text import counted, duration, moment
from cdclog.times import BEGINNING, SECOND

INDEX = "index.html"
INDEXED_RUNS = 60

_UNCHANGED = "Nothing was published, and no input was consumed."
# A tone, a headline and an explanation: by the run's status or, if it failed, by its exit code.
_STATES: dict[RunState | int | None, tuple[Tone, str, str]] = {
    RunState.PUBLISHED: (Tone.GOOD, "published", ""),
    RunState.RUNNING: (Tone.NEUTRAL, "unfinished", "It is running, or was killed. Nothing is published yet."),
    RunState.PUBLISHING: (
        Tone.WARNING,
        "not fully published",
        "Its checks have passed. If it was interrupted, the next run finishes it.",
    ),
    QualityError.exit_code: (Tone.BAD, "failed its checks", _UNCHANGED),
    InputError.exit_code: (Tone.BAD, "bad input", f"{_UNCHANGED} Fix what is named below, and run again."),
    PlatformError.exit_code: (Tone.BAD, "stopped", f"{_UNCHANGED} Running again may help."),
}


def write_report(run: RunContext) -> str:
    """Returns the page's location."""
    warehouse, folder = run.warehouse, run.warehouse.reports
    recent = warehouse.state.runs.recent(INDEXED_RUNS)
    with_page = {record.id for record in recent if exists(f"{folder}/{_page(record.id)}")}
    # A killed run cannot write its own page. One that is past its retention stays without.
    since = (
        BEGINNING if (retention := warehouse.settings.report_retention) is None else times.now() - retention
    )
    failed = {record.id for record in recent if record.status is RunState.FAILED and record.updated > since}
    due = {run.id, *(failed - with_page)}
    for id_ in due:
        write_whole(f"{folder}/{_page(id_)}", render_report(_report(RunContext(warehouse, id_))).encode())
    entries = [_entry(record, has_page=record.id in with_page | due) for record in recent]
    write_whole(f"{folder}/{INDEX}", render_index(entries).encode())
    return f"{folder}/{_page(run.id)}"


def _page(id_: int) -> str:
    return f"run-{id_}.html"


def _state(record: RunRecord) -> tuple[Tone, str, str]:
    return _STATES[record.exit_code if record.status is RunState.FAILED else record.status]


def _seconds(record: RunRecord) -> float:
    return max(0, record.updated - record.started) / SECOND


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
    summary = _summary(run, record)
    sections = [_section(run, generation) for generation in (ingested.generations if ingested else [])]
    outcomes = [outcome for section in sections if section.result for outcome in section.result.outcomes]
    rules = {status: {(o.suite, o.rule) for o in outcomes if o.status is status} for status in RuleStatus}
    blocking = rules[RuleStatus.FAILED] | rules[RuleStatus.ERRORED]
    evaluated = blocking | rules[RuleStatus.WARNED] | rules[RuleStatus.PASSED]

    tone, headline, explanation = _state(record)
    if blocking:
        explanation = f"{len(blocking)} of {counted(len(evaluated), 'rule')} did not pass. {explanation}"
    elif record.status is RunState.PUBLISHED and (warned := rules[RuleStatus.WARNED]):
        tone, headline = Tone.WARNING, "published, with warnings"
        explanation = f"{len(warned)} of {counted(len(evaluated), 'rule')} gave a warning. The others passed."
    elif record.status is RunState.PUBLISHED:
        explanation = (
            f"All {len(evaluated)} rules passed." if evaluated else "There were no log rows to check."
        )

    context = [f"Started {moment(record.started)} UTC", duration(_seconds(record))]
    if summary.input.files or summary.input.cluster_tables:
        amounts = {"row": summary.input.records, "statement": summary.input.statements}
        read = " and ".join(counted(amount, noun) for noun, amount in amounts.items() if amount)
        context.append(f"{read or 'Nothing'} from {summary.input.origin}")
    return Report(
        f"Run {run.id}",
        tone,
        headline,
        explanation,
        context,
        # The findings say all that a failed check's message does.
        error="" if blocking and record.exit_code == QualityError.exit_code else record.error or "",
        figures=_figures(summary) if summary.tables or summary.rejected else [],
        sections=sections,
        tables={name: _counters(table) for name, table in summary.tables.items()},
        rejected=summary.rejected,
        rejects=summary.rejects,
        warnings=summary.warnings + summary.notes,
        stages=[Stage(timing.stage, timing.started, timing.seconds) for timing in run.timings()],
        index=INDEX,
    )


def _section(run: RunContext, generation: Generation) -> Section:
    return Section(
        f"generation-{generation.id}",
        f"Generation {generation.label}",
        run.find(ValidationResult, f"check-{generation.id}"),
        generation.start,
        generation.streams,
    )


def _counters(table: TableSummary) -> dict[str, int]:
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


def _total(summary: RunSummary, count: Callable[[TableSummary], int]) -> int:
    return sum(map(count, summary.tables.values()))


def _figures(summary: RunSummary) -> list[Figure]:
    return [
        Figure("Writes", _total(summary, lambda t: t.writes), f"to {counted(len(summary.tables), 'table')}"),
        Figure("Log rows", _total(summary, lambda t: t.new_rows), "deltas and images"),
        Figure("Late writes", _total(summary, lambda t: t.late), "behind the log's end"),
        Figure("Restated rows", _total(summary, lambda t: t.restated_rows), "after a late write"),
        Figure("Duplicates", _total(summary, lambda t: t.duplicates), "logged only once"),
        Figure("Rejects", summary.rejected, "in quarantine"),
    ]


def _entry(record: RunRecord, has_page: bool) -> Entry:
    tone, headline, _ = _state(record)
    address = _page(record.id) if has_page else None
    entry = Entry(record.id, address, tone, headline, record.started, _seconds(record))
    if not record.summary:
        return replace(entry, cause=" ".join((record.error or "").splitlines()[:2]))
    summary = serde.loads(RunSummary, record.summary)
    return replace(
        entry,
        writes=_total(summary, lambda t: t.writes),
        rows=_total(summary, lambda t: t.new_rows),
        late=_total(summary, lambda t: t.late),
        duplicates=_total(summary, lambda t: t.duplicates),
        rejected=summary.rejected,
    )
