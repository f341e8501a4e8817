"""A warehouse's status as text for a terminal."""

from cdclog import text
from cdclog.cli.summaries import generations, quarantined, tabulated
from cdclog.errors import MAX_ERRORS_SHOWN
from cdclog.maintenance.sink_status import ConsumerStatus
from cdclog.maintenance.status import RunStatus, Status, TableStatus
from cdclog.query.output import printable
from cdclog.state_store.backlog import MAX_WAITING
from cdclog.text import counted
from cdclog.times import SECOND, duration, to_text


def verdict(found: Status) -> str:
    lines = [printable(line) for p in found.problems for line in (p.cause, f"  {p.remedy}")]
    return "\n".join(lines) or f"OK. Lag: {_age(found.lag)}."


def status(found: Status) -> str:
    tables = (
        (
            t.name,
            t.log_rows,
            _age(t.lag),
            _publication(t),
            "-" if t.watermark is None else to_text(t.watermark),
            t.cdc,
        )
        for t in found.tables
    )
    runs = ((str(r.run), _time(r.started), r.status, _outcome(r)) for r in found.runs)
    parts = [
        tabulated(["table", "log rows", "lag", "last publication", "watermark", "cdc"], tables),
        *_waiting(found),
        *_segments(found),
        *_iceberg_tables(found.tables),
        *_topics(found),
        *_consumers(found.tables),
        generations(found.generations),
        tabulated(["run", "started", "status", "outcome"], runs),
    ]
    for table in found.tables:
        if pending := table.waiting_groups:
            batches = "CDC batch" if pending == 1 else "CDC batches"
            parts.append(f"{table.name}: {pending:,} incomplete {batches}, waiting for the rest")
    for table in found.tables:
        if table.read_until:
            parts.append(f"{table.name}: read from its cluster up to {to_text(table.read_until)}")
    parts += ["\n".join(quarantined(r.summary)) for r in found.runs_with_rejects if r.summary]
    return "\n\n".join([*parts, verdict(found)] if found.problems else parts)


def _time(micros: int) -> str:
    return to_text(micros // SECOND * SECOND)


def _age(micros: int | None) -> str:
    return "-" if micros is None else text.duration(micros / SECOND)


def _publication(table: TableStatus) -> str:
    return "-" if table.published_at is None else f"{_time(table.published_at)}, run {table.published_run}"


def _waiting(found: Status) -> list[str]:
    rows = [(file.location, _time(file.since), file.detail) for file in found.waiting]
    lines = [tabulated(["waiting file", "since", "why"], rows[:MAX_ERRORS_SHOWN])]
    if (hidden := len(rows) - MAX_ERRORS_SHOWN) > 0:
        lines.append(f" ... and {'at least ' if len(rows) == MAX_WAITING else ''}{hidden} more")
    return ["\n".join(lines)] if rows else []


def _segments(found: Status) -> list[str]:
    header = [
        "commit log backlog",
        "segments",
        "bytes",
        "unread segments",
        "unread bytes",
        "deletable",
        "kept",
    ]
    rows = [
        (s.folder, s.segments, s.bytes, s.unread_segments, s.unread_bytes, s.deletable, len(s.kept))
        for s in found.segments
        if not s.error
    ]
    kept = [f"{name} must be kept: {reason}" for s in found.segments for name, reason in s.kept.items()]
    notes = [*kept[:MAX_ERRORS_SHOWN], *(f"backlog not known: {s.error}" for s in found.segments if s.error)]
    return ["\n".join([tabulated(header, rows), *map(printable, notes)])] if found.segments else []


def _topics(found: Status) -> list[str]:
    rows = [(t.table, t.name, t.id or "-", str(t.position), _age(t.lag)) for t in found.topics]
    return [tabulated(["table", "sink", "id", "position", "lag"], rows)] if rows else []


def _iceberg_tables(tables: list[TableStatus]) -> list[str]:
    rows = [
        row
        for t in tables
        for row in (
            (t.log_table, t.log_rows, _duration(t.retention), t.log_metadata),
            (t.current_table, t.current_rows, "-", t.current_metadata),
            (t.history_table, t.history_rows, _duration(t.history_retention), t.history_metadata),
        )
        if row[0]
    ]
    return [tabulated(["Iceberg table", "rows", "retention", "metadata file"], rows)] if rows else []


def _duration(micros: int | None) -> str:
    """As the settings write it."""
    if micros is None:
        return "forever"
    unit = next((unit for unit in "dhms" if micros % duration(f"1{unit}") == 0), None)
    return f"{micros // duration(f'1{unit}')}{unit}" if unit else f"{micros / SECOND}s"


def _consumers(tables: list[TableStatus]) -> list[str]:
    rows = [(t.name, c.name, str(c.position), _lag(c)) for t in tables for c in t.consumers]
    return [tabulated(["table", "consumer", "position", "behind by"], rows)] if rows else []


def _lag(consumer: ConsumerStatus) -> str:
    lag = counted(consumer.runs_behind, "run")
    if consumer.behind_since is not None:
        lag += f", since {_time(consumer.behind_since)}"
    return f"{lag}; expired: see `cdclog changes --reset`" if consumer.expired else lag


def _outcome(record: RunStatus) -> str:
    if not record.summary:
        return (record.error or "").partition("\n")[0]
    names = ("writes", "late", "duplicates", "restated_rows", "retracted_rows")
    tables = record.summary.tables.values()
    return ", ".join(
        f"{sum(getattr(table, name) for table in tables):,} {name.replace('_', ' ')}" for name in names
    )
