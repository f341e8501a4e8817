"""The staged files hold what the emitter counted, and remove what they are meant to."""

from dataclasses import dataclass

from cdclog.quality.metrics import Count, Sample
from cdclog.quality.rules.materialized import CURRENT_RULE, HISTORY_RULE
from cdclog.quality.rules.reconciliation import WriteCounts

FEED_RULE = "removed_rows_are_in_feed"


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


def check_removals(balances: dict[str, int]) -> dict[str, Count]:
    notes = dict.fromkeys(
        (CURRENT_RULE, HISTORY_RULE), "The run removes rows of partitions that do not change."
    )
    notes[FEED_RULE] = "The change feed is not given as many rows as the run removes from the log."
    wrong = {rule: abs(balances.get(rule, 0)) for rule in notes}
    return {rule: Count(rows, rows, [Sample(notes[rule])] if rows else []) for rule, rows in wrong.items()}


def check_removed_writes(planned: int, deleted: int, left: int) -> dict[str, Count]:
    """Of a revert or an erasure."""
    note = f"The run must remove {planned:,} stored writes. It deletes {deleted:,}, and leaves {left:,}."
    wrong = abs(planned - deleted) + left
    return {"writes_add_up": Count(planned, wrong, [Sample(note)] if wrong else [])}


def _differences(checked: int, *totals: tuple[str, int, int]) -> Count:
    samples = [
        Sample(f"The staged files hold {found:,} {what}, but the emitter counted {claimed:,}.")
        for what, found, claimed in totals
        if found != claimed
    ]
    return Count(checked, max(abs(found - claimed) for _, found, claimed in totals), samples)
