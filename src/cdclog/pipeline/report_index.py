"""The index of the reports: how fresh each table is, and the recent runs."""

from collections.abc import Callable, Container
from dataclasses import replace

from cdclog import serde, times
from cdclog.cql.schema.changes import cdc_in_words
from cdclog.errors import QualityError
from cdclog.filesystem import exists, write_whole
from cdclog.options import TableOptions
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.summary import RunSummary, TableSummary
from cdclog.pipeline.verdict import rule_counts, verdict
from cdclog.quality.log_batch.digests import shortened
from cdclog.report.models import Entry, TableEntry
from cdclog.report.render import render_index
from cdclog.state_store.lineage import Lineage
from cdclog.state_store.runs import RunRecord, RunState
from cdclog.text import span
from cdclog.warehouse import Warehouse

INDEX = "index.html"
INDEXED_RUNS = 60
INDEXED_TABLES = 200

_CAUSE_LINES, _CAUSE_CHARACTERS = 3, 600


def page_name(run: int) -> str:
    return f"run-{run}.html"


def runs_with_page(warehouse: Warehouse, records: list[RunRecord]) -> set[int]:
    return {record.id for record in records if exists(f"{warehouse.reports}/{page_name(record.id)}")}


def write_index(warehouse: Warehouse, with_page: Container[int] | None = None) -> None:
    """Of the input, it quotes only what the runs' stored errors do."""
    recent = warehouse.state.runs.recent(INDEXED_RUNS)
    with_page = runs_with_page(warehouse, recent) if with_page is None else with_page
    entries = [_entry(warehouse, record, record.id in with_page) for record in recent]
    page = render_index(entries, *_tables(warehouse, with_page), written=times.now())
    write_whole(f"{warehouse.reports}/{INDEX}", page.encode())


def seconds_of(record: RunRecord) -> float:
    return max(0, record.updated - record.started) / times.SECOND


def total(summary: RunSummary, count: Callable[[TableSummary], int]) -> int:
    return sum(map(count, summary.tables.values()))


def _entry(warehouse: Warehouse, record: RunRecord, has_page: bool) -> Entry:
    summary = serde.loads(RunSummary, record.summary) if record.summary else None
    is_published, lineage = record.status is RunState.PUBLISHED, record.read_lineage() or Lineage()
    rules = rule_counts(RunContext(warehouse, record.id), record) if is_published else None
    tone, headline, _ = verdict(record, rules, summary.rejected if summary else 0)
    entry = Entry(
        record.id,
        page_name(record.id) if has_page else None,
        tone,
        headline,
        record.started,
        seconds_of(record),
        _cause(record),
        lineage=lineage,
    )
    if not summary:
        return entry
    return replace(
        entry,
        writes=total(summary, lambda t: t.writes),
        rows=total(summary, lambda t: t.new_rows),
        late=total(summary, lambda t: t.late),
        duplicates=total(summary, lambda t: t.duplicates),
        rejected=summary.rejected,
    )


def _cause(record: RunRecord) -> str:
    lines = (record.error or "").splitlines()
    if record.exit_code == QualityError.exit_code:  # The first line says only that checks failed.
        lines = lines[1:] or lines
    shown = [shortened(line, _CAUSE_CHARACTERS) for line in lines[:_CAUSE_LINES]]
    return "\n".join([*shown, *(["… and more, in its report"] if lines[_CAUSE_LINES:] else [])])


def _tables(warehouse: Warehouse, with_page: Container[int]) -> tuple[list[TableEntry], int]:
    """With the number of those that are left out."""
    published = warehouse.state.published()
    tables = sorted(published.schema.tables.values(), key=lambda t: (not t.current.cdc.enabled, t.full_name))
    shown = [(table, published.stored(table)) for table in tables[:INDEXED_TABLES]]
    published_at = warehouse.state.runs.publication_times(list({stored.published_run for _, stored in shown}))
    entries = [
        TableEntry(
            table.full_name,
            stored.published_run or None,
            page_name(stored.published_run) if stored.published_run in with_page else None,
            published_at.get(stored.published_run),
            stored.watermark if stored.watermark > times.BEGINNING else None,
            stored.log.rows if stored.log else 0,
            cdc_in_words(table.current.cdc),
            _settings(stored.options),
        )
        for table, stored in shown
    ]
    return entries, len(tables) - len(shown)


def _settings(options: TableOptions) -> list[str]:
    """Those of `[tables]` that are not at their defaults."""
    flags = {"current": options.current, "history": options.history, "ignore": options.ignore}
    retentions = {"retention": options.retention, "history_retention": options.history_retention}
    return [
        *(name for name, is_on in flags.items() if is_on),
        *(
            f"{name} {'forever' if micros == times.FOREVER else span(micros)}"
            for name, micros in retentions.items()
            if micros is not None
        ),
        *([f"decimal {options.decimal[0]},{options.decimal[1]}"] if options.decimal else []),
        *([f"exclude {', '.join(options.exclude)}"] if options.exclude else []),
    ]
