"""Runs the rules that need only the log, a chunk at a time. Needs no JVM."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from cdclog.additive import Additive
from cdclog.quality.context import ValidationContext
from cdclog.quality.log_batch.arrays import run_starts
from cdclog.quality.log_batch.chunks import Chunker
from cdclog.quality.log_batch.format import STREAM_ID, TIME, LogOperation
from cdclog.quality.log_batch.range_bounds import RangeBounds
from cdclog.quality.log_batch.row_changes import LoggedRowChanges
from cdclog.quality.log_batch.rows import BatchKey, LogRows, starts_of
from cdclog.quality.metrics import Activity, RuleMetrics, StreamLoad, bin_width
from cdclog.quality.reference.delta_replay import DeltaReplayer
from cdclog.quality.rules import completeness, grouping, ordering, shape, streams, ttl
from cdclog.quality.rules.completeness import ReportedCounts
from cdclog.quality.rules.reconciliation import WriteCounts
from cdclog.quality.violations import ViolationCollector


@dataclass(frozen=True)
class PartialMetrics(Additive):
    """One table's metrics from some of the tasks."""

    metrics: RuleMetrics = field(default_factory=RuleMetrics)
    extents: list[tuple[BatchKey, BatchKey]] = field(default_factory=list)  # of each part
    writes: WriteCounts = field(default_factory=WriteCounts)
    # By rule: the rows that were found to be removed, less those that must have been.
    removals: dict[str, int] = field(default_factory=dict)

    def finalized(self, reported: ReportedCounts) -> RuleMetrics:
        """Adds the rules that need the sum of all tasks."""
        counts = completeness.check(self.writes, self.metrics.load.rows, reported)
        counts |= completeness.check_removals(self.removals)
        return self.metrics + RuleMetrics(counts | ordering.check_parts(self.extents))


class RuleEvaluator:
    """Evaluates the rules on one part of a log: whole streams, in stored order."""

    def __init__(self, context: ValidationContext) -> None:
        self._context = context
        self._has_images = (context.has_pre_images | context.has_post_images).any()
        self._metrics, self._replayer = RuleMetrics(), DeltaReplayer()
        self._stream_sizes: Counter[str] = Counter()
        self._extent: tuple[BatchKey, BatchKey] | None = None

    def read(self, batches: Iterable[pa.RecordBatch]) -> Iterator[LogRows]:
        """Yields each chunk once it is checked."""
        for chunk, _ in Chunker(_last_cut).chunks(batches):
            self._evaluate(rows := LogRows(self._context, chunk))
            yield rows

    def result(self) -> PartialMetrics:
        load = RuleMetrics(load=StreamLoad.of(self._stream_sizes.items()))
        return PartialMetrics(self._metrics + load, [self._extent] if self._extent else [])

    def _evaluate(self, rows: LogRows) -> None:
        violations, bounds, batches = ViolationCollector(rows), RangeBounds(rows), rows.batches
        first, previous = self._extent or (batches.key(0), None)
        self._extent = first, batches.key(-1)

        ordering.check(rows, violations, previous)
        streams.check(rows, violations)
        grouping.check(rows, violations, bounds)
        ttl.check(rows, violations)
        shape.check(rows, violations)
        if self._has_images:
            shape.check_images(changes := LoggedRowChanges(rows, bounds), violations)
            if self._context.is_export:
                self._replayer.check(changes, violations)

        self._metrics += RuleMetrics(violations.counts(), _activity(rows))
        starts = np.flatnonzero(run_starts(batches.stream))
        sizes = np.diff(batches.first[starts], append=len(rows))
        for batch, size in zip(starts.tolist(), sizes.tolist(), strict=True):
            self._stream_sizes[batches.stream_id(batch)] += size


def _activity(rows: LogRows) -> Activity:
    is_valid = rows.batches.times.is_timeuuid[rows.batch] & rows.is_op(*LogOperation)
    if not len(micros := rows.micros[is_valid]):
        return Activity()
    width = bin_width(int(micros.min()), int(micros.max()))
    first, bins = int(micros.min()) // width, micros // width - micros.min() // width
    ops = len(LogOperation)
    counts = np.bincount(bins * ops + rows.op[is_valid], minlength=(bins.max() + 1) * ops)
    by_bin = enumerate(counts.reshape(-1, ops).tolist(), first)
    return Activity(width, {number * width: by_op for number, by_op in by_bin if any(by_op)})


def _last_cut(rows: pa.RecordBatch) -> int:
    """Between streams, or else between CDC batches."""
    return int(np.flatnonzero(starts_of(rows, STREAM_ID))[-1] or np.flatnonzero(starts_of(rows, TIME))[-1])
