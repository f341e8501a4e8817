"""From a table's writes to its log rows for one generation."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql.schema.model import Table
from cdclog.engine.cdc_log.deltas import simple_requests, split
from cdclog.engine.cdc_log.materialize import log_batches, retractions
from cdclog.engine.cdc_log.row_plan import by_version, plan_rows
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Bools, Ints, numbers
from cdclog.engine.mutation_schema import Op
from cdclog.engine.reconcile.batch import MutationBatch, is_logged
from cdclog.engine.reconcile.chunking import CHUNK_ROWS, ReconciledChunk, reconcile
from cdclog.engine.reconcile.refusals import Refusal, refusals_among
from cdclog.engine.ring.generations import Interval
from cdclog.engine.ring.streams import StreamSet
from cdclog.times import BEGINNING


@dataclass
class EmitMetrics:
    """What became of a run's partition writes. Each is one of the first five."""

    logged: int = 0
    duplicates: int = 0
    no_ops: int = 0  # a failed condition, or a change of nothing
    unlogged: int = 0  # kept as state only, from a snapshot or with CDC off
    refused: int = 0
    late: int = 0
    new_rows: int = 0
    restated_rows: int = 0
    restated_groups: int = 0
    invalidated: int = 0  # earlier list edits that a late write left out of range, and so out of the log

    def __add__(self, other: EmitMetrics) -> EmitMetrics:
        return EmitMetrics(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))


@dataclass
class Emitter:
    """Logs the writes of `run` within the interval, and restates the later groups of their partitions."""

    table: Table
    interval: Interval
    streams: StreamSet
    run: int
    watermark: int = BEGINNING  # the latest timestamp published before this run
    open_bounds: bool = False  # whether the open side of a range gets a row
    chunk_rows: int = CHUNK_ROWS
    restate_from: int | None = None  # every published group from this time on is stated again
    tally: EmitMetrics = field(default_factory=EmitMetrics)
    refusals: list[Refusal] = field(default_factory=list)

    def emit(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Takes the whole history of each partition up to the interval's end, sorted by stream and start."""
        changed = pa.array([], pa.binary())
        for chunk in reconcile(self.table, batches, self.chunk_rows):
            yield from self._chunk(chunk, changed)
            if chunk.is_final:
                changed = changed[:0]
            else:
                added = _partitions(chunk.given).filter(chunk.given.is_from(self.run))
                changed = pc.unique(pa.concat_arrays([changed, added]))

    def _chunk(self, chunk: ReconciledChunk, changed_earlier: pa.Array) -> Iterator[pa.RecordBatch]:
        given, writes, history = chunk.given, chunk.resolved, chunk.history
        is_restated = self._is_restated(given, changed_earlier)
        is_new = writes.is_from(self.run)
        is_wanted = (is_new & self._is_logged_here(writes)) | _in_groups(writes, given, is_restated)

        is_simple = simple_requests(history.changes)
        deltas = split(history.changes, history.steps, is_simple)
        lines = plan_rows(history, deltas, is_simple, is_wanted, self.open_bounds)
        yield from log_batches(history, deltas, lines, self.streams, self.interval.generation.start)
        if is_restated.any():
            yield (retracted := retractions(given, np.flatnonzero(is_restated), self.streams))
            self.tally.restated_groups += len(retracted)

        new_rows = int(is_new[lines.row].sum())
        self.tally += self._outcomes(chunk)
        self.tally += EmitMetrics(new_rows=new_rows, restated_rows=len(lines) - new_rows)
        self.tally.invalidated += sum(bool(is_restated[row]) for row in chunk.refused)

    def _within(self, times: Ints) -> Bools:
        return (times >= self.interval.begin) & (times < self.interval.end)

    def _has_log(self, writes: MutationBatch) -> Bools:
        return is_logged(self.table, writes.rows)

    def _is_logged_here(self, writes: MutationBatch) -> Bools:
        return np.asarray(self._within(writes.time) & self._has_log(writes) & ~writes.is_checkpoint)

    def _is_restated(self, given: MutationBatch, changed_earlier: pa.Array) -> Bools:
        """The published groups that follow a new write to their partition, and that depend on state."""
        is_new = given.is_from(self.run)
        first_new = arrays.lowest(given.span, given.partition[is_new], given.group[is_new])
        follows = given.group > first_new[given.partition]
        if len(changed_earlier):
            follows |= np.asarray(pc.is_in(_partitions(given), changed_earlier))
        has_images = by_version(self.table, lambda v: v.cdc.postimage or v.cdc.preimage != "false")
        reads = arrays.marked(given.span, given.request[given.with_op(Op.CONDITION, Op.LIST_EDIT)])
        is_affected = follows & (has_images[given.version] | reads[given.request])
        if self.restate_from is not None:
            is_affected |= given.time >= self.restate_from
        return np.asarray(is_affected & ~is_new & self._is_logged_here(given))

    def _outcomes(self, chunk: ReconciledChunk) -> EmitMetrics:
        """Counts the run's requests that start in the interval, so that each is counted by one generation."""

        def is_ours(writes: MutationBatch) -> Bools:
            return writes.is_from(self.run) & self._within(numbers(writes.rows["start"]))

        def count(writes: MutationBatch, mask: Bools) -> int:
            return int(arrays.marked(writes.span, writes.request[mask]).sum())

        given, changes = chunk.given, chunk.history.changes
        ours, writes, repeats = is_ours(given), changes.writes, given.repeats
        deletes = (changes.row_deletes, changes.partition_deletes, changes.ranges.row)
        acts = is_ours(writes) & arrays.marked(len(writes), changes.written, *deletes)
        refusals = refusals_among(chunk, ours)
        self.refusals += refusals
        return EmitMetrics(
            logged=count(writes, acts & self._has_log(writes)),
            unlogged=count(writes, acts & ~self._has_log(writes)),
            no_ops=count(given, ours) - count(writes, acts) - len(refusals),
            duplicates=int(
                ((numbers(repeats["run"]) == self.run) & self._within(numbers(repeats["start"]))).sum()
            ),
            late=count(given, ours & self._has_log(given) & (numbers(given.rows["start"]) < self.watermark)),
            refused=len(refusals),
        )


def _partitions(writes: MutationBatch) -> pa.Array:
    return arrays.joined(
        arrays.binary(arrays.big_endian(numbers(writes.rows["epoch"]), 4)), writes.rows["partition"]
    )


def _in_groups(writes: MutationBatch, given: MutationBatch, chosen: Bools) -> Bools:
    """Which of the resolved writes belong to the groups chosen among the given ones."""
    if writes is given:
        return chosen

    def names(some: MutationBatch) -> pa.Array:
        return arrays.binary(
            np.hstack([arrays.big_endian(numbers(some.rows[n]), 8) for n in ("time", "tiebreak")])
        )

    return np.asarray(pc.is_in(names(writes), names(given).filter(chosen)))
