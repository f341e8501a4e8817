"""Violation counts, samples and row statistics. Partial metrics add up in any order, to a bounded size."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate
from operator import mul

from cdclog.additive import Additive

MAX_SAMPLES = 3
MAX_AUDIT_SAMPLES = 100  # as they are what an audit is for
MAX_BINS = 120
BUSIEST_STREAMS = 40

# Round widths in microseconds, each a multiple of the last: up to a second, a minute, an hour, a day.
ROUND_WIDTHS: list[int] = list(
    accumulate([1, *[5, 2] * 6, 5, 2, 3, 2, 5, 2, 3, 2, 3, 2, 2, 2, *[2] * 24], mul)
)


@dataclass(frozen=True)
class Sample:
    """A violation in words and, if it lies in a row, that row among the others of its CDC batch."""

    note: str
    place: str = ""
    columns: list[str] = field(default_factory=list)
    rows: list[list[str | None]] = field(default_factory=list)
    offender: int | None = None  # the violating row, as an index into `rows`; None if all of them are
    omitted: int = 0  # further rows, which are not shown
    offending: list[str] = field(default_factory=list)  # those of `columns` that break the rule
    times: list[str | None] = field(default_factory=list)  # each row's cdc$time, which leads to its write
    sources: list[str | None] = field(default_factory=list)  # each row's file and line


@dataclass(frozen=True)
class Count:
    """One rule's counts for one table."""

    checked: int = 0
    violations: int = 0
    samples: list[Sample] = field(default_factory=list)
    most_samples: int = MAX_SAMPLES

    def __add__(self, other: Count) -> Count:
        most = max(self.most_samples, other.most_samples)
        samples = (self.samples + other.samples)[:most]
        return Count(self.checked + other.checked, self.violations + other.violations, samples, most)


def bin_width(first: int, last: int, at_least: int = 1) -> int:
    return next(w for w in ROUND_WIDTHS if w >= at_least and last // w - first // w < MAX_BINS)


@dataclass(frozen=True)
class Activity:
    """Rows over write time: for the start of each bin that has any, a count for each operation."""

    width: int = 1
    bins: dict[int, list[int]] = field(default_factory=dict)

    def __add__(self, other: Activity) -> Activity:
        if not (starts := [*self.bins, *other.bins]):
            return self
        width = bin_width(min(starts), max(starts), max(self.width, other.width))
        bins: dict[int, list[int]] = {}
        for start, counts in (*self.bins.items(), *other.bins.items()):
            earlier = bins.get(start - start % width, [0] * len(counts))
            bins[start - start % width] = [a + b for a, b in zip(earlier, counts, strict=True)]
        return Activity(width, bins)


@dataclass(frozen=True)
class StreamLoad:
    """How rows are spread over streams. No stream may be in both parts of a sum."""

    rows: int = 0
    streams: int = 0  # that have rows
    busiest: list[tuple[str, int]] = field(default_factory=list)

    @classmethod
    def of(cls, sizes: Iterable[tuple[str, int]]) -> StreamLoad:
        ranked = sorted(sizes, key=lambda item: (-item[1], item[0]))
        return cls(sum(size for _, size in ranked), len(ranked), ranked[:BUSIEST_STREAMS])

    def __add__(self, other: StreamLoad) -> StreamLoad:
        busiest = StreamLoad.of(self.busiest + other.busiest).busiest
        return StreamLoad(self.rows + other.rows, self.streams + other.streams, busiest)


@dataclass(frozen=True)
class RuleMetrics(Additive):
    counts: dict[str, Count] = field(default_factory=dict)  # by rule
    activity: Activity = field(default_factory=Activity)
    load: StreamLoad = field(default_factory=StreamLoad)

    def count(self, rule: str) -> Count:
        return self.counts.get(rule, Count())
