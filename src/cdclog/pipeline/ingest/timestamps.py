"""Finds the writes whose timestamps look like mistakes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from cdclog.engine.columnar.arrays import Bools, numbers
from cdclog.times import FOREVER, to_text

_NAMED = 10

TOO_OLD = "before 2000, so it loses to every ordinary write. Is it in microseconds?"
TOO_NEW = "far ahead, so no ordinary write can replace it. Is it in microseconds? max_future would refuse it"


@dataclass(frozen=True)
class Limits:
    """The latest timestamps that a run accepts, fixed when it is planned."""

    plausible: int = FOREVER  # without a warning
    allowed: int = FOREVER  # at all


@dataclass(frozen=True)
class Outliers:
    count: int = 0
    first: list[tuple[int, int, int]] = field(default_factory=list)  # statement, line and timestamp

    @classmethod
    def among(cls, writes: pa.RecordBatch, chosen: Bools) -> Outliers:
        rows = np.flatnonzero(chosen)
        rows = rows[np.unique(numbers(writes["statement"])[rows], return_index=True)[1]]
        columns = (writes[name].take(rows[:_NAMED]).to_pylist() for name in ("statement", "line", "time"))
        return cls(len(rows), list(zip(*columns, strict=True)))

    def __add__(self, other: Outliers) -> Outliers:
        return Outliers(self.count + other.count, sorted(self.first + other.first)[:_NAMED])

    def warnings(self, table: str, problem: str, source_of: Callable[[int], str]) -> Iterator[str]:
        for statement, line, time in self.first:
            yield f"{source_of(statement)}:{line}: this write to {table} is dated {to_text(time)}, {problem}"
        if hidden := self.count - len(self.first):
            yield f"{table}: and {hidden:,} more dated {problem.partition(',')[0]}"
