"""What a run did, as `cdclog.run` returns it and `status` keeps it."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields, replace

from cdclog.engine.cdc_log.emitter import EmitMetrics
from cdclog.errors import MAX_ERRORS_SHOWN
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.ingest.result import IngestResult
from cdclog.pipeline.removal.request import Removal
from cdclog.pipeline.run_plan import InputCounts
from cdclog.text import counted
from cdclog.times import to_text

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TableSummary:
    """A write is what one statement or batch does to one partition. Each is one of the first four."""

    logged: int
    duplicates: int
    no_ops: int
    unlogged: int  # kept as state only: from a snapshot, or with CDC off
    late: int
    new_rows: int
    restated_rows: int
    retracted_rows: int = 0  # published rows that the run removed, to restate them or for good

    @property
    def writes(self) -> int:
        return self.logged + self.duplicates + self.no_ops + self.unlogged


@dataclass(frozen=True)
class RunSummary:
    run: int | None  # None if there was nothing new
    input: InputCounts
    tables: dict[str, TableSummary] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)  # by stage
    report: str | None = None  # the path or URI of its HTML report
    rejected: int = 0  # statements, rows or CDC batches that were quarantined
    rejects: list[str] = field(default_factory=list)  # the first of them, each with its place and cause
    rejects_folder: str | None = None  # where they all are, with their text
    notes: list[str] = field(default_factory=list)  # on what the images of a real log can know
    # Of a revert or an erasure.
    removed: dict[str, int] = field(default_factory=dict)  # how many stored writes it takes out, by table
    set_aside: list[str] = field(default_factory=list)  # the file that runs pass over until it changes
    reread: list[str] = field(default_factory=list)  # or that the next run reads again
    unreached: list[str] = field(default_factory=list)  # where an erased partition may still be

    @property
    def is_removal(self) -> bool:
        return bool(self.removed or self.set_aside or self.reread)


def summarise(run: RunContext) -> RunSummary:
    ingested = run.ingested()
    by_table: defaultdict[str, EmitMetrics] = defaultdict(EmitMetrics)
    for generation in ingested.generations:
        for id_, metrics in run.emitted(generation).metrics.items():
            by_table[run.tables[id_].full_name] += metrics
    for id_, count in ingested.repeats.items():
        by_table[run.tables[id_].full_name] += EmitMetrics(duplicates=count)
    warnings = [
        *ingested.notes,
        *(
            f"statements or rows not logged, because they {reason}: {count:,}"
            for reason, count in ingested.ignored.items()
        ),
        *(
            f"{name}: late writes left {own.invalidated:,} list edits out of range, so unlogged"
            for name, own in by_table.items()
            if own.invalidated
        ),
    ]
    for warning in warnings:
        logger.warning(warning)
    tables = {
        name: TableSummary(*(asdict(by_table[name])[counter.name] for counter in fields(TableSummary)))
        for name in sorted(by_table)
    }
    rejected = ingested.rejected + sum(own.refused for own in by_table.values())
    rejects = ingested.rejects + [reject for g in ingested.generations for reject in run.emitted(g).rejects]
    summary = RunSummary(
        run.id,
        replace(run.plan.counts, records=ingested.records),
        tables,
        run.plan.warnings + warnings,
        {t.stage: round(t.seconds, 2) for t in run.timings()},
        rejected=rejected,
        rejects=rejects[:MAX_ERRORS_SHOWN],
        rejects_folder=run.rejects if rejected else None,
        notes=list(_notes(run, ingested)),
    )
    return with_removal(summary, run.plan.removal) if run.plan.removal else summary


def with_removal(summary: RunSummary, removal: Removal) -> RunSummary:
    aside, reread = [file.location for file in removal.rewind.set_aside], removal.rewind.reread
    return replace(
        summary, removed=removal.writes, set_aside=aside, reread=reread, unreached=removal.unreached
    )


def _notes(run: RunContext, ingested: IngestResult) -> Iterator[str]:
    for id_, table in run.tables.items():
        own = ingested.tables.get(id_)
        if own and own.provenance.from_log and run.provenance(table, own).snapshot_until is None:
            yield (
                f"{table.full_name} has no snapshot, so its images know only what the log shows: "
                "load the table's earlier contents with --snapshot."
            )
        if pending := ingested.pending.get(id_):
            yield (
                f"{table.full_name}: incomplete CDC batches, waiting for the rest: {pending.groups:,}, "
                f"the oldest at {to_text(pending.oldest)}."
            )


def removal_lines(summary: RunSummary) -> list[str]:
    """What a revert or an erasure has done or, if it began no run, would do."""
    verb = "Would remove" if summary.run is None else "Removed"
    lines = [f"{verb} {counted(count, 'write')} of {table}." for table, count in summary.removed.items()]
    lines += [f"{'Would set' if summary.run is None else 'Set'} aside {file}." for file in summary.set_aside]
    lines += [
        f"The next run {'would read' if summary.run is None else 'reads'} {f} again." for f in summary.reread
    ]
    lines += ["It cannot reach:"] if summary.unreached else []
    return [*(lines or ["There is nothing to take back."]), *(f"- {place}" for place in summary.unreached)]
