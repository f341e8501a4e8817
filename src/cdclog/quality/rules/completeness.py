"""The staged files hold what the emitter counted."""

from dataclasses import dataclass

from cdclog.quality.metrics import Count, Sample
from cdclog.quality.rules.reconciliation import WriteCounts


@dataclass(frozen=True)
class ReportedCounts:
    logged: int
    duplicates: int
    others: int  # no-ops, rejects, and writes made with CDC off
    rows: int


def check(writes: WriteCounts, rows: int, reported: ReportedCounts) -> dict[str, Count]:
    return {
        "writes_add_up": _differences(
            writes.total,
            ("writes in all", writes.total, reported.logged + reported.duplicates + reported.others),
            ("logged writes", writes.logged, reported.logged),
            ("duplicates", writes.duplicates, reported.duplicates),
        ),
        "rows_add_up": _differences(rows, ("log rows", rows, reported.rows)),
    }


def _differences(checked: int, *totals: tuple[str, int, int]) -> Count:
    samples = [
        Sample(f"The staged files hold {found:,} {what}, but the emitter counted {claimed:,}.")
        for what, found, claimed in totals
        if found != claimed
    ]
    return Count(checked, max(abs(found - claimed) for _, found, claimed in totals), samples)
