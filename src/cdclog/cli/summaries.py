"""Summaries as text for a terminal."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import astuple
from typing import TYPE_CHECKING

from cdclog.errors import MAX_ERRORS_SHOWN
from cdclog.query.output import grid, printable
from cdclog.text import counted
from cdclog.times import to_text

if TYPE_CHECKING:
    from cdclog.auditing.runner import AuditSummary
    from cdclog.engine.ring.generations import Generation
    from cdclog.maintenance.expire import ExpireSummary
    from cdclog.pipeline.summary import RunSummary
    from cdclog.verifying.differences import Difference
    from cdclog.verifying.summary import VerifySummary


def tabulated(header: list[str], rows: Iterable[Iterable[object]]) -> str:
    return grid(
        header,
        ([f"{cell:,}" if isinstance(cell, int) else printable(str(cell)) for cell in row] for row in rows),
    )


def run(summary: RunSummary) -> str:
    counts = summary.input
    consumed = f"{counted(counts.files_already_consumed, 'file')} already consumed"
    if summary.run is None:
        clusters = (
            f"{counted(counts.cluster_tables, 'cluster table')} idle, " if counts.cluster_tables else ""
        )
        return (
            f"Nothing new: {clusters}{consumed}."
            if clusters or counts.files_already_consumed
            else "Nothing new."
        )
    statements = (
        f"{counted(counts.statements, 'statement')} "
        f"({counts.schema_statements:,} on the schema, {counts.not_writes:,} not writes)"
    )
    read = [counts.records_read] if counts.records else []
    read += [statements] if counts.statements else []
    outcome = (
        f"published {' and '.join(read) or 'nothing'} from {counts.origin}"
        if counts.files or counts.cluster_tables or counts.cluster_schemas or summary.rejected
        else "had no new input, and brought the tables up to date"
    )
    lines = [f"Run {summary.run} {outcome}" + (f"; {consumed}." if counts.files_already_consumed else ".")]
    if summary.tables:
        header = ["table", "writes", "logged", "duplicates", "no-ops", "state only", "late"]
        rows = ((name, table.writes, *astuple(table)) for name, table in summary.tables.items())
        lines += ["", tabulated([*header, "new rows", "restated rows", "retracted rows"], rows)]
    if summary.rejected:
        lines += ["", *quarantined(summary)]
    lines += [f"\n{note}" for note in summary.notes]
    if summary.report:
        lines += ["", f"Report: {summary.report}"]
    return "\n".join(lines)


def removal(summary: RunSummary, dry_run: bool) -> str:
    from cdclog.pipeline.summary import removal_lines

    lines = ["Dry run: nothing was changed."] if dry_run else []
    if summary.run is not None:
        lines.append(
            f"Run {summary.run} is published." + (f" Report: {summary.report}" if summary.report else "")
        )
    if rows := [(name, own.retracted_rows, own.restated_rows) for name, own in summary.tables.items()]:
        lines += ["", tabulated(["table", "retracted rows", "restated rows"], rows), ""]
    return "\n".join([*lines, *map(printable, removal_lines(summary))])


def quarantined(summary: RunSummary) -> list[str]:
    hidden = summary.rejected - len(summary.rejects)
    records = counted(summary.rejected, "bad record")
    return [
        f"Run {summary.run} quarantined {records} in {summary.rejects_folder}:",
        *(f"  {printable(reject)}" for reject in summary.rejects),
        *([f"  ... and {hidden:,} more"] if hidden else []),
    ]


def audit(summary: AuditSummary) -> str:
    total = counted(sum(summary.violations.values()), "violation") if summary.violations else "no violation"
    lines = [f"Audited {counted(summary.rows, 'row')} of the log of {summary.table}: {total}."]
    for rule, count in summary.violations.items():
        shown = summary.findings[rule][:MAX_ERRORS_SHOWN]
        lines += ["", f"{rule}: {count:,}", *(f"  {printable(finding)}" for finding in shown)]
        lines += [f"  ... and {count - len(shown):,} more"] if count > len(shown) else []
    lines += ["", "Not checked:"]
    for reason in dict.fromkeys(summary.not_checked.values()):
        lines.append(f"  {', '.join(r for r, why in summary.not_checked.items() if why == reason)}: {reason}")
    return "\n".join([*lines, "", f"Report: {summary.report}"])


def verification(summary: VerifySummary) -> str:
    from cdclog.verifying.summary import remarks, verdict

    lines = []
    for name, table in summary.tables.items():
        lines += [f"{name}: {verdict(table)}", *remarks(table)]
        lines += [f"  {_difference(one)}" for one in sorted(table.samples, key=lambda one: one.kind)]
        more = table.differences - len(table.samples)
        lines += [f"  ... and {more:,} more", ""] if more else [""]
    lines += [f"Differences: {summary.differences}"] if summary.differences else []
    return "\n".join(map(printable, [*lines, f"Report: {summary.report}"]))


def _difference(found: Difference) -> str:
    def shown(text: str | None) -> str:
        return (
            "null" if text is None else f"'{text}'" if text in ("", "null") or text != text.strip() else text
        )

    key = ", ".join(f"{name} = {shown(text)}" for name, text in found.key.items() if text is not None)
    row = f"{found.kind} {key}{' (static cells)' if None in found.key.values() else ''}"
    if not (found.warehouse and found.cluster):
        return row
    cells = (
        f"{name} is {shown(text)}, and {shown(found.cluster[name])} on the cluster"
        for name, text in found.warehouse.items()
    )
    return f"{row}: {'; '.join(cells)}"


def generations(found: list[Generation]) -> str:
    rows = ((to_text(g.start), g.table or "cluster", g.streams, g.origin) for g in found)
    return tabulated(["generation", "for", "streams", "made from"], rows)


def expiry(summary: ExpireSummary) -> str:
    header = ["table", "expired log rows", "compacted files", "removed snapshots", "expired history rows"]
    leftovers = (
        f"{counted(summary.dropped_tables, 'Iceberg table')} of dropped tables, "
        f"and the staging of {counted(len(summary.abandoned_runs), 'abandoned run')}"
    )
    if summary.expired_reports or summary.expired_rejects:
        old = f"{counted(summary.expired_reports, 'report')} and {counted(summary.expired_rejects, 'reject')}"
        leftovers = f"{old} past their retention, {leftovers}"
    if summary.redacted_rejects:
        leftovers = f"the excluded values of {counted(summary.redacted_rejects, 'reject')}, {leftovers}"
    closing = (
        f"Would also remove {leftovers}. Dry run: nothing was changed."
        if summary.dry_run
        else f"Removed {leftovers}."
    )
    rows = ((name, *astuple(table)) for name, table in summary.tables.items())
    return f"{tabulated(header, rows)}\n\n{closing}"
