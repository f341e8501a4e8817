"""Runs the built-in rules over a table's staged rows, in one pass and a chunk at a time. Needs no JVM."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from cdclog.additive import Additive
from cdclog.quality.context import ValidationContext
from cdclog.quality.log_batch.arrays import run_starts
from cdclog.quality.log_batch.format import OPERATION, STREAM_ID, TIME, LogOperation
from cdclog.quality.log_batch.range_bounds import RangeBounds
from cdclog.quality.log_batch.row_changes import LoggedRowChanges
from cdclog.quality.log_batch.rows import BatchKey, CdcTimes, LogRows, starts_of
from cdclog.quality.metrics import Activity, RuleMetrics, StreamLoad, bin_width
from cdclog.quality.reference.delta_replay import DeltaReplayer
from cdclog.quality.reference.image_chain import ImageCache, ImageChain
from cdclog.quality.rules import completeness, grouping, images, ordering, shape, streams, ttl
from cdclog.quality.rules.completeness import Balance, KeyKind, ReconciliationKeys, ReportedCounts, log_keys
from cdclog.quality.violations import ViolationCollector

CHUNK_ROWS = 49_152
CHUNK_BYTES = 32 * 2**20


@dataclass(frozen=True)
class PartialMetrics(Additive):
    """One table's metrics from some of the tasks."""

    metrics: RuleMetrics = field(default_factory=RuleMetrics)
    extents: list[tuple[BatchKey, BatchKey]] = field(default_factory=list)  # of each part
    balance: Balance = field(default_factory=Balance)

    def finalized(self, reported: ReportedCounts, source_of: Callable[[int], str]) -> RuleMetrics:
        """Adds the rules that need the sum of all tasks."""
        counts = completeness.check(self.balance, self.metrics.load.rows, reported, source_of)
        return self.metrics + RuleMetrics(counts | ordering.check_parts(self.extents))


class RuleEvaluator:
    """Evaluates the rules on one part of a log: whole streams, in stored order."""

    def __init__(self, context: ValidationContext, chunk_rows: int = CHUNK_ROWS) -> None:
        self._context, self._chunk_rows = context, chunk_rows
        self._has_images = (context.has_pre_images | context.has_post_images).any()
        self._metrics, self._cache, self._replayer = RuleMetrics(), ImageCache(), DeltaReplayer()
        self._stream_sizes: Counter[str] = Counter()
        self._extent: tuple[BatchKey, BatchKey] | None = None

    def read(self, batches: Iterable[pa.RecordBatch]) -> Iterator[ReconciliationKeys]:
        """Yields the reconciliation keys that the completeness rules need from the log."""
        chunker = _Chunker(self._chunk_rows)
        for batch in batches:
            if batch[OPERATION].null_count:
                yield log_keys(CdcTimes(batch[TIME].filter(batch[OPERATION].is_null())), KeyKind.RETRACTION)
                batch = batch.filter(batch[OPERATION].is_valid())
            for chunk, stream_continues in chunker.add(batch):
                yield self._evaluate(chunk, stream_continues)
        for chunk in chunker.rest():
            yield self._evaluate(chunk, stream_continues=False)

    def result(self) -> PartialMetrics:
        load = RuleMetrics(load=StreamLoad.of(self._stream_sizes.items()))
        return PartialMetrics(self._metrics + load, [self._extent] if self._extent else [])

    def _evaluate(self, chunk: pa.RecordBatch, stream_continues: bool) -> ReconciliationKeys:
        rows = LogRows(self._context, chunk)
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
            else:
                images.check(chain := ImageChain(changes, self._cache, stream_continues), violations)
                self._cache = chain.saved()

        self._metrics += RuleMetrics(violations.counts(), _activity(rows))
        starts = np.flatnonzero(run_starts(batches.stream))
        sizes = np.diff(batches.first[starts], append=len(rows))
        for batch, size in zip(starts.tolist(), sizes.tolist(), strict=True):
            self._stream_sizes[batches.stream_id(batch)] += size
        return log_keys(batches.times, KeyKind.CDC_BATCH)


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


class _Chunker:
    """Splits rows into chunks: between streams where it can, and otherwise between CDC batches."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._buffered: list[pa.RecordBatch] = []
        self._fullness = 0.0
        self._limit = 1.0  # doubles while one CDC batch fills the chunk, so that the search stays linear

    def add(self, batch: pa.RecordBatch) -> Iterator[tuple[pa.RecordBatch, bool]]:
        """Yields chunks, each with whether its last stream continues in the next."""
        for offset in range(0, len(batch), self._size):
            self._buffer(batch.slice(offset, self._size))
            if self._fullness < self._limit:
                continue
            whole = pa.concat_batches(self._buffered)
            between_streams = int(np.flatnonzero(starts_of(whole, STREAM_ID))[-1])
            cut = between_streams or int(np.flatnonzero(starts_of(whole, TIME))[-1])
            if cut:
                yield whole[:cut], not between_streams
            self._buffered, self._fullness, self._limit = [], 0.0, 1.0 if cut else 2 * self._limit
            self._buffer(whole[cut:])

    def rest(self) -> list[pa.RecordBatch]:
        return [pa.concat_batches(self._buffered)] if self._buffered else []

    def _buffer(self, batch: pa.RecordBatch) -> None:
        self._buffered.append(batch)
        self._fullness += max(len(batch) / self._size, batch.nbytes / CHUNK_BYTES)
