"""One column's cells: which versions the merge of a request leaves, and which CDC batch ends each."""

from functools import cached_property

import numpy as np

from cdclog.cql.schema.model import Column
from cdclog.cql.types import is_multi_cell
from cdclog.quality.log_batch.arrays import (
    Bools,
    Ints,
    Words,
    in_runs,
    is_set,
    mask,
    order_of,
    ranks_of,
    run_starts,
    spread,
)
from cdclog.quality.log_batch.digests import Elements, combined, digests
from cdclog.quality.log_batch.format import LogOperation
from cdclog.quality.reference.mutations import deleted_name, removed_name
from cdclog.quality.reference.timeline import Timeline
from cdclog.quality.reference.values import Cell, cells_of, precedence


class ColumnCells:
    """Arrays have an entry for each version of a cell, by base row, element and CDC batch.

    Without a column, the cells are row markers.
    """

    mutation: Ints
    element: Words
    digest: Words  # 0 if it is dead
    nth: Ints  # among the live cells of its mutation

    def __init__(self, timeline: Timeline, column: Column | None) -> None:
        self.timeline, self.column = timeline, column
        self.clears: Ints = np.zeros(0, np.int64)  # the mutations with a collection tombstone
        if column and is_multi_cell(column.type):
            self._read_elements(column)
        else:
            self._read_values(column)
        self._forget_compacted()
        self._rank = self._tie_ranks()
        self._merge()

    def _read_values(self, column: Column | None) -> None:
        timeline, mutations = self.timeline, self.timeline.mutations
        if column:
            values = digests(mutations.values(column))[timeline.source]
            is_written = (values != 0) | is_set(mutations.rows[deleted_name(column)])[timeline.source]
        else:  # In a compact table of keys alone, every write sets a hidden cell.
            has_hidden = np.array([version.has_hidden_cell for version in mutations.table.versions])
            is_update = (timeline.op == LogOperation.UPDATE) & has_hidden[timeline.version]
            values = (is_written := is_update | (timeline.op == LogOperation.INSERT)).astype(np.uint64)
        self.mutation = np.flatnonzero(is_written)
        self.digest, self.nth = values[self.mutation], np.zeros(len(self.mutation), np.int64)
        self.element = self.nth.view(np.uint64)

    def _read_elements(self, column: Column) -> None:
        timeline, rows = self.timeline, self.timeline.mutations.rows
        live = Elements(timeline.mutations.values(column), column.type)
        dead = Elements.removed(rows[removed_name(column)], column.type)
        index = np.empty(len(timeline), np.int64)
        index[timeline.source] = np.arange(len(timeline))
        (owners, nth), (dead_owners, dead_nth) = spread(live.counts), spread(dead.counts)
        self.mutation, self.nth = index[np.append(owners, dead_owners)], np.append(nth, dead_nth)
        self.element = np.append(live.keys, dead.keys)
        self.digest = np.append(live.digests, np.zeros_like(dead.keys))
        self._keep(order_of(timeline.place[self.mutation], self.element, self.mutation))
        self.clears = timeline.newest(is_set(rows[deleted_name(column)])[timeline.source])

    def _keep(self, chosen: Ints | Bools) -> None:
        self.mutation, self.element = self.mutation[chosen], self.element[chosen]
        self.digest, self.nth = self.digest[chosen], self.nth[chosen]

    def as_python(self, chosen: Ints) -> list[Cell]:
        """They must be live."""
        assert self.column
        rows, own = np.unique(self.timeline.source[self.mutation[chosen]], return_inverse=True)
        values = self.timeline.mutations.values(self.column).take(rows).to_pylist()
        cells = [cells_of(value, self.column.type) for value in values]
        return [cells[row][nth] for row, nth in zip(own.tolist(), self.nth[chosen].tolist(), strict=True)]

    def _ties(self) -> tuple[Ints, Words, Ints]:
        return self.timeline.place[self.mutation], self.element, self.timeline.time[self.mutation]

    def _forget_compacted(self) -> None:
        """A tombstone with the timestamp and the local time of an expiring cell is that cell, expired."""
        if len(timed := np.flatnonzero(local_time := self.timeline.local_time[self.mutation])):
            cell = combined(*(key[timed] for key in self._ties()), local_time[timed])
            is_dead = self.digest[timed] == 0
            self._keep(~mask(len(self.mutation), timed[is_dead & np.isin(cell, cell[~is_dead])]))

    def _tie_ranks(self) -> Ints:
        """From 1 on for versions of one cell at one time, and otherwise 0."""
        ranks = np.zeros(len(self.mutation), np.int64)
        if not len(tied := np.flatnonzero(in_runs(*self._ties()))):
            return ranks
        live = tied[self.digest[tied] != 0]
        ttl, expiry = self.timeline.ttl[self.mutation[live]], self.timeline.expiry[self.mutation[live]]
        # No TTL comes first, then the earlier expiry, then the longer TTL.
        ranks[live] = 1 + (ttl := ranks_of(np.sign(ttl), expiry, -ttl))
        if self.column:
            cells = zip(self.as_python(live), ttl.tolist(), strict=True)
            keys = [precedence(cell, own, self.column.type) for cell, own in cells]
            rank_of = {key: rank for rank, key in enumerate(sorted(set(keys)), 1)}
            ranks[live] = [rank_of[key] for key in keys]
        ranks[tied[self.digest[tied] == 0]] = ranks.max() + 1
        return ranks

    def _merge(self) -> None:
        timeline = self.timeline
        if not len(at := np.flatnonzero(timeline.shares_request[self.mutation] | (self._rank > 0))):
            return
        own = self.mutation[at]
        cell = timeline.place[own], self.element[at], timeline.request[own]
        order = order_of(*cell, timeline.time[own], self._rank[at])
        is_dropped = mask(len(self.mutation), at[order[~np.roll(run_starts(*(k[order] for k in cell)), -1)]])
        if len(self.clears):
            cleared, wanted = (timeline.request[m] + timeline.place[m].view("u8") for m in (self.clears, own))
            by_key = np.argsort(cleared)
            found = by_key.take(np.searchsorted(cleared[by_key], wanted), mode="clip")
            is_dropped[at] |= (cleared[found] == wanted) & (
                timeline.time[own] < timeline.time[self.clears[found]]
            )
        self._keep(~is_dropped)
        self._rank = self._rank[~is_dropped]

    @cached_property
    def ended_by(self) -> Ints:
        """The CDC batch that replaces or deletes it. That is its own, if it never takes effect."""
        timeline, own = self.timeline, self.mutation
        batch, place = timeline.batch[own], timeline.place[own]
        wins: Ints | slice = slice(None)
        if self._rank.any():
            score = np.cumsum(run_starts(*self._ties())) * (self._rank.max() + 1) + self._rank
            wins = np.flatnonzero(score == np.maximum.accumulate(score))
        is_last = np.roll(run_starts(place[wins], self.element[wins]), -1)
        ends = batch.copy()
        ends[wins] = np.where(is_last, timeline.never, np.roll(batch[wins], -1))
        if len(self.clears):  # A collection tombstone spares the elements of its own timestamp.
            clocks = np.append(timeline.clock(timeline.place, timeline.batch)[self.clears], 2**62)
            later = timeline.clock(place, timeline.first_batch_from(own, timeline.time[own] + 1))
            ends = np.minimum(ends, clocks[np.searchsorted(clocks, later)] - timeline.clock(place, 0 * batch))
        return np.maximum(np.minimum(ends, timeline.deleted_by[own]), batch)
