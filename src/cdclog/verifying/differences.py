"""Pairs the rows of the two sides, and judges each pair."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from heapq import merge
from itertools import groupby

from cdclog.times import SECOND
from cdclog.verifying.plan import Comparison
from cdclog.verifying.rows import Cell, Row, texts

# A server counts a TTL in whole seconds from when it got the write, and cdclog from the write's timestamp.
EXPIRY_MARGIN = 10 * SECOND

Pair = tuple[Row | None, Row | None]  # the warehouse's and the cluster's


class Outcome(StrEnum):
    MATCHING = "matching"
    MISSING = "missing"  # from the warehouse
    EXTRA = "extra"
    DIFFERING = "differing"
    RECENT = "recent"
    EXPIRING = "expiring"
    ERASED = "erased"
    EXCLUDED = "excluded"  # only columns that are not compared may hold anything of it


DIFFERENCES = (Outcome.MISSING, Outcome.EXTRA, Outcome.DIFFERING)
LEFT_OUT = (Outcome.RECENT, Outcome.EXPIRING, Outcome.ERASED, Outcome.EXCLUDED)


@dataclass(frozen=True)
class Difference:
    """Values are text, or None for null. Of a differing row, only the columns that differ are given."""

    kind: str  # "missing" from the warehouse, "extra" in it, or "differing"
    key: dict[str, str | None]  # the clustering columns of a partition's static cells are None
    warehouse: dict[str, str | None] | None  # None if it has no such row
    cluster: dict[str, str | None] | None


def paired(ours: Iterable[Row], theirs: Iterable[Row]) -> Iterator[Pair]:
    """Both are sorted by place."""
    sides = ((row, 0) for row in ours), ((row, 1) for row in theirs)
    for _, found in groupby(merge(*sides, key=lambda item: item[0].place), lambda item: item[0].place):
        pair: list[Row | None] = [None, None]
        for row, side in found:
            if pair[side]:  # Rows whose keys cannot be decoded share a place.
                yield pair[0], pair[1]
                pair = [None, None]
            pair[side] = row
        yield pair[0], pair[1]


def judged(comparison: Comparison, ours: Row | None, theirs: Row | None, now: int) -> Outcome:
    """`now` is the cluster's time, once it has been read as far as this row."""
    rows = [row for row in (ours, theirs) if row]
    if comparison.erased and comparison.erased.has(rows[0].place[1]):
        return Outcome.ERASED
    if any(row.written > comparison.cut_off for row in rows):
        return Outcome.RECENT
    if not ours:
        is_blank = all(cell is None for cell in rows[0].values)
        return Outcome.EXCLUDED if is_blank and comparison.has_unread_cells else Outcome.MISSING
    if ours.expiry <= now + EXPIRY_MARGIN:
        return Outcome.EXPIRING
    if not theirs:
        return Outcome.EXTRA
    return Outcome.MATCHING if ours.values == theirs.values else Outcome.DIFFERING


def described(comparison: Comparison, found: Sequence[tuple[Outcome, Pair]]) -> Iterator[Difference]:
    """Many at once, as values are decoded a column at a time."""
    rows = [row for _, pair in found for row in pair if row]
    cells: Iterable[Sequence[Cell]] = zip(*((*row.key, *row.values) for row in rows), strict=True)
    lines = zip(*map(texts, cells, comparison.columns), strict=True)
    for outcome, (ours, theirs) in found:
        own, live = (
            dict(zip((c.name for c in comparison.columns), next(lines), strict=True)) if row else None
            for row in (ours, theirs)
        )
        nulls = [None] * len(comparison.values)
        both = zip(comparison.values, *(row.values if row else nulls for row in (ours, theirs)), strict=True)
        names = [column.name for column, one, other in both if one != other]
        key = {column.name: (own or live or {})[column.name] for column in comparison.key}
        yield Difference(outcome.value, key, *(side and {n: side[n] for n in names} for side in (own, live)))
