"""Decides which events a consumer lacks, when it has had those of the writes up to some run."""

from __future__ import annotations

import numpy as np

from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Bools, Ints
from cdclog.engine.mutation_schema import Op
from cdclog.engine.reconcile.batch import MutationBatch
from cdclog.engine.reconcile.tombstones import Tombstones, disjoint_ranges

ROW_OPS = (Op.UPDATE, Op.INSERT, Op.LIST_EDIT, Op.ROW_DELETE)


def first_covering(spans: Tombstones, positions: Ints, since: Ints | int) -> Ints:
    """For each position, the first group from `since` on that covers it, or more than any group."""
    top = spans.span - 1
    mirrored = Tombstones(spans.low, spans.high, top - spans.group, spans.span)
    return top - mirrored.last_covering(positions, np.broadcast_to(top - since, len(positions)))


class Backlog:
    """Works on the writes as given, since one whose condition fails now may have applied before."""

    def __init__(self, given: MutationBatch, is_new: Bools, is_sent: Bools, follows_new: Bools) -> None:
        """`follows_new` marks writes that come after a new one in an earlier chunk."""
        self._given = given
        first_new = arrays.lowest(given.span, given.partition[is_new], given.group[is_new])
        deferred = given.request[given.with_op(Op.CONDITION, Op.LIST_EDIT)]
        reads = arrays.marked(given.span, deferred)[given.request]
        is_redecided = is_sent & reads & (given.group > first_new[given.partition])
        causes = self._spans(is_new | is_redecided | follows_new)
        # For each position, the group from which its events are due.
        self.since = first_covering(causes, np.arange(given.span), 0)
        self._sent = self._spans(is_sent & (reads | np.isin(given.op, ROW_OPS)))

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
        given, ranges = self._given, disjoint_ranges(self._given)
        rows, partitions = (
            some[chosen[some]] for some in (given.with_op(*ROW_OPS), given.with_op(Op.PARTITION_DELETE))
        )
        row, start, end = (some[chosen[ranges.row]] for some in (ranges.row, ranges.start, ranges.end))
        last = arrays.highest(given.span, given.partition, given.position)
        return Tombstones(
            given.position[np.concatenate((rows, partitions, start))],
            np.concatenate(
                (given.position[rows] + 1, last[given.partition[partitions]] + 1, given.position[end])
            ),
            given.group[np.concatenate((rows, partitions, row))],
            given.span,
        )
