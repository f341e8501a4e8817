"""Decides which events a consumer lacks, when it has had those of the writes up to some run."""

from __future__ import annotations

import numpy as np

from cdclog.engine.columnar.arrays import Bools, Ints, numbers
from cdclog.engine.mutation_schema import Op
from cdclog.engine.reconcile.chunking import ReconciledChunk
from cdclog.engine.reconcile.late_writes import LateWrites
from cdclog.engine.reconcile.tombstones import Tombstones, disjoint_ranges

ROW_OPS = (Op.UPDATE, Op.INSERT, Op.LIST_EDIT, Op.ROW_DELETE)


class Backlog:
    """Works on the writes as given, since one whose condition fails now may have applied before."""

    def __init__(self, chunk: ReconciledChunk, sent: int, late_writes: LateWrites) -> None:
        self._given = given = chunk.given
        self._ranges = disjoint_ranges(given)
        is_own, is_later = ~chunk.is_carried, numbers(given.rows["run"]) > sent
        is_new, is_sent = is_own & is_later, is_own & ~is_later
        reach = late_writes.reach(chunk, is_new)
        causes = self._spans(is_new | (is_own & (reach.is_redecided | reach.follows_earlier_chunk)))
        # For each position, the group from which its events are due.
        self.since = causes.first_covering(np.arange(given.span), 0)
        self._sent = self._spans(is_sent & (given.reads_before_write | np.isin(given.op, ROW_OPS)))

    def unanswered(self, answered: Ints) -> tuple[Ints, Ints]:
        """Base rows that may have been sent an event which is now void, and that get no other.

        Returns their positions, and the last group that may have given each such an event.
        """
        given = self._given
        positions = np.setdiff1d(given.position[given.with_op(*ROW_OPS)], answered)
        last = self._sent.last_covering(positions, np.full(len(positions), given.span - 1))
        is_void = last >= self.since[positions]
        return positions[is_void], last[is_void]

    def _spans(self, chosen: Bools) -> Tombstones:
        """The positions that the chosen writes can change."""
        given = self._given
        rows, partitions = given.with_op(*ROW_OPS), given.with_op(Op.PARTITION_DELETE)
        ranges = self._ranges[chosen[self._ranges.row]]
        return Tombstones.of(given, rows[chosen[rows]], partitions[chosen[partitions]], ranges)
