"""Turns a table's mutations into its log rows for one generation."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from cdclog.additive import Additive
from cdclog.cql.schema.model import Table
from cdclog.engine.cdc_log.deltas import simple_requests, split
from cdclog.engine.cdc_log.materialize import log_batches, retractions
from cdclog.engine.cdc_log.row_plan import by_version, plan_rows
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Bools, Ints, numbers
from cdclog.engine.reconcile.batch import MutationBatch, is_logged
from cdclog.engine.reconcile.chunking import CHUNK_ROWS, ReconciledChunk, reconcile
from cdclog.engine.reconcile.late_writes import LateWrites, Reach
from cdclog.engine.reconcile.refusals import Refusal, refusals_among
from cdclog.engine.ring.generations import Interval
from cdclog.engine.ring.streams import StreamSet
from cdclog.times import BEGINNING

_CHECKPOINT_ROWS_PER_ROW = 4  # a guess: a base row has one for each write that still has a live cell


@dataclass
class EmitMetrics(Additive):
    """What became of a run's partition writes. Each is one of the first five."""

    logged: int = 0
    duplicates: int = 0
    no_ops: int = 0  # a failed condition, or a change of nothing
    unlogged: int = 0  # kept as state only, from a snapshot or with CDC off
    refused: int = 0
    late: int = 0
    new_rows: int = 0
    restated_rows: int = 0
    restated_groups: int = 0  # CDC batches
    retracted_rows: int = 0  # known only once they are looked up in the published log
    invalidated: int = 0  # earlier list edits that a late write left out of range, and so out of the log
    replayed: int = 0  # mutations that a checkpoint would have spared this run, or will spare the next


@dataclass
class Emitter:
    """Logs the writes of `run` within the interval, and restates later CDC batches of their partitions."""

    table: Table
    interval: Interval
    streams: StreamSet
    run: int
    watermark: int = BEGINNING  # the latest timestamp published before this run
    open_bounds: bool = False  # whether the open side of a range gets a row
    chunk_rows: int = CHUNK_ROWS
    restate_from: int | None = None  # every published CDC batch from this time on is restated
    checkpoint_until: int = BEGINNING  # how far a checkpoint would reach, if one were made now
    metrics: EmitMetrics = field(default_factory=EmitMetrics)
    refusals: list[Refusal] = field(default_factory=list)

    def emit(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Takes the run's mutations and those that they depend on, sorted by stream and start."""
        return self.of_chunks(reconcile(self.table, batches, self.chunk_rows))

    def of_chunks(self, chunks: Iterable[ReconciledChunk]) -> Iterator[pa.RecordBatch]:
        late_writes = LateWrites()
        for chunk in chunks:
            yield from self._chunk(chunk, late_writes)

    def _chunk(self, chunk: ReconciledChunk, late_writes: LateWrites) -> Iterator[pa.RecordBatch]:
        given, history = chunk.given, chunk.history
        is_new, has_log = given.is_from(self.run), is_logged(self.table, given.rows)
        is_logged_here = self._within(given.time) & has_log & ~given.is_checkpoint
        is_cause = given.is_changed_by(self.run)
        may_differ = self._may_differ(given, late_writes.reach(chunk, is_cause))
        is_restated = is_logged_here & ~is_new & (may_differ | _whole_writes(given, is_cause & ~is_new))
        is_wanted = ((is_logged_here & is_new) | is_restated)[chunk.given_row]

        is_simple = simple_requests(history.changes)
        deltas = split(history.changes, history.row_changes, is_simple)
        plan = plan_rows(history, deltas, is_simple, is_wanted, self.open_bounds)
        yield from log_batches(history, deltas, plan, self.streams, self.interval.generation.start)
        if is_restated.any():
            yield (retracted := retractions(given, np.flatnonzero(is_restated), self.streams))
            self.metrics.restated_groups += len(retracted)

        new_rows = int(is_new[chunk.given_row][plan.row].sum())
        self.metrics += self._outcomes(chunk, is_new, has_log)
        self.metrics += EmitMetrics(new_rows=new_rows, restated_rows=len(plan) - new_rows)
        self.metrics.invalidated += sum(bool(is_restated[row]) for row in chunk.refused)
        self.metrics.replayed += self._replayed(given, is_new)

    def _replayed(self, given: MutationBatch, is_new: Bools) -> int:
        is_old = ~given.is_checkpoint & (given.time <= self.checkpoint_until)
        new = given.position[is_old & is_new]
        kept = min(len(new), _CHECKPOINT_ROWS_PER_ROW * int(arrays.marked(given.span, new).sum()))
        return int(is_old.sum()) - kept

    def _within(self, times: Ints) -> Bools:
        return (times >= self.interval.begin) & (times < self.interval.end)

    def _may_differ(self, given: MutationBatch, reach: Reach) -> Bools:
        """Whether a mutation's log rows, if published, have to be restated."""
        has_images = by_version(self.table, lambda v: v.cdc.postimage or v.cdc.preimage != "false")
        may_differ: Bools = reach.is_redecided | (reach.follows & has_images[given.version])
        return may_differ if self.restate_from is None else may_differ | (given.time >= self.restate_from)

    def _outcomes(self, chunk: ReconciledChunk, is_new: Bools, has_log: Bools) -> EmitMetrics:
        """Counts the run's requests that start in the interval, so that each is counted by one generation."""
        given, changes, repeats = chunk.given, chunk.history.changes, chunk.given.repeats

        def count(mask: Bools) -> int:
            return int(arrays.marked(given.span, given.request[mask]).sum())

        start = numbers(given.rows["start"])
        is_counted = is_new & self._within(start)
        effective = (changes.written, changes.row_deletes, changes.partition_deletes, changes.ranges.row)
        given_row = np.arange(len(given))[chunk.given_row]
        has_effect = is_counted & arrays.marked(len(given), *(given_row[rows] for rows in effective))
        is_duplicate = (numbers(repeats["run"]) == self.run) & self._within(numbers(repeats["start"]))
        is_duplicate &= ~np.asarray(repeats["settled"])  # An earlier chunk has counted those.
        refusals = refusals_among(chunk, is_counted)
        self.refusals += refusals
        return EmitMetrics(
            logged=count(has_effect & has_log),
            unlogged=count(has_effect & ~has_log),
            no_ops=count(is_counted) - count(has_effect) - len(refusals),
            duplicates=int(is_duplicate.sum()),
            late=count(is_counted & has_log & (start < self.watermark)),
            refused=len(refusals),
        )


def _whole_writes(given: MutationBatch, chosen: Bools) -> Bools:
    """A write is restated if it gains a fragment or loses a delivery: what is left gives its rows anew."""
    if not chosen.any():
        return chosen
    write = arrays.dense_rank(given.partition, numbers(given.rows["start"]), numbers(given.rows["tiebreak"]))
    return arrays.marked(len(given), write[chosen])[write]
