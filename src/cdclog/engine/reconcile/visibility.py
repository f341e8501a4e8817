"""When each version of a cell is visible, and when a row exists.

A row change is one CDC batch touching one base row. Changes are ordered by base row and then by CDC batch.
Change n has two points: 2n just before it, which a pre-image shows, and 2n + 1 just after, for a post-image.
A version of a cell is visible over one unbroken run of points, so an image is a matter of intervals.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cdclog.cql.schema.model import Version
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import NO_INDEXES, Bools, Ints
from cdclog.engine.reconcile.cells import CellColumn, Cells, precedence_ranks
from cdclog.engine.reconcile.merge import Changes, ColumnChanges
from cdclog.times import FOREVER

ROW_MARKER = -1  # in place of a column id


def liveness_ids(version: Version) -> list[int]:
    """A row exists while one of these has a live cell: its marker, or a column that the version has."""
    return [ROW_MARKER, *(column.id for column in version.columns if not column.is_key)]


class RowChanges:
    def __init__(self, changes: Changes) -> None:
        mutations = changes.mutations
        # Without a clustering key, deleting the partition is deleting its one row.
        has_one_row = not mutations.table.current.clustering_key
        deletes = np.append(changes.row_deletes, changes.partition_deletes if has_one_row else NO_INDEXES)
        touching = np.flatnonzero(arrays.marked(len(mutations), changes.written, deletes))
        is_first = arrays.run_starts(mutations.position[touching], mutations.cdc_batch[touching])

        self.of_row = arrays.scattered(len(mutations), touching, np.cumsum(is_first) - 1)
        self.row = touching[is_first]
        self.position, self.cdc_batch = mutations.position[self.row], mutations.cdc_batch[self.row]
        self.is_written = self.having(changes.written)
        self.is_deleted = self.having(deletes)

    def __len__(self) -> int:
        return len(self.row)

    def having(self, *rows: Ints) -> Bools:
        return arrays.marked(len(self), *(self.of_row[some] for some in rows))


@dataclass(frozen=True)
class Lifetimes:
    """Live cells in the order of their places, each visible from `since` up to but excluding `until`."""

    cells: Cells
    since: Ints
    until: Ints
    replaced: Ints  # the point where a later cell or a collection tombstone does that, or FOREVER
    points: int  # how many the history has

    @property
    def is_last(self) -> Bools:
        return np.asarray(self.replaced == FOREVER)

    def among(self, chosen: Bools) -> "Lifetimes":
        return Lifetimes(
            self.cells[chosen], self.since[chosen], self.until[chosen], self.replaced[chosen], self.points
        )

    def totals(self, weights: Ints) -> Ints:
        """The total weight of the cells that are visible at each point."""
        size = self.points + 1
        change = np.bincount(self.since, weights, size) - np.bincount(self.until, weights, size)
        return np.cumsum(change[:-1]).astype(np.int64)

    def seen_at(self, points: Ints) -> tuple[Cells, Ints]:
        """Every cell visible at one of the ascending points, with that point's index. -1 shows none."""
        earlier = np.cumsum(np.bincount(points + 1, minlength=self.points + 1))
        first = earlier[self.since]
        cell, nth = arrays.expand(earlier[self.until] - first)
        return self.cells[cell], first[cell] + nth


class History:
    def __init__(self, changes: Changes) -> None:
        self.changes, self.mutations, self.row_changes = changes, changes.mutations, RowChanges(changes)

    @cached_property
    def markers(self) -> Lifetimes:
        return self._lifetimes(self.changes.markers, None, NO_INDEXES)

    @cached_property
    def columns(self) -> list[tuple[ColumnChanges, Lifetimes]]:
        return [(c, self._lifetimes(c.cells, c.source, c.tombstones)) for c in self.changes.columns]

    def columns_in(self, version: Version) -> dict[str, tuple[CellColumn, Lifetimes]]:
        """The version's columns outside the key, by their names in it."""
        by_id = {changes.source.column.id: (changes.source, lifetimes) for changes, lifetimes in self.columns}
        return {column.name: by_id[column.id] for column in version.columns if not column.is_key}

    def liveness(self, version: Version) -> dict[int, Lifetimes]:
        """The cells that make a row exist, by column id."""
        by_id = {changes.source.column.id: lifetimes for changes, lifetimes in self.columns}
        return {id_: self.markers if id_ == ROW_MARKER else by_id[id_] for id_ in liveness_ids(version)}

    def row_exists(self, version: Version) -> Bools:
        """For each point."""
        change = np.zeros(2 * len(self.row_changes) + 1, np.int64)
        for lifetimes in self.liveness(version).values():
            np.add.at(change, lifetimes.since, 1)
            np.subtract.at(change, lifetimes.until, 1)
        return np.cumsum(change[:-1]) > 0

    @cached_property
    def last_delete(self) -> Ints:
        """For each point, the last CDC batch so far that deleted its base row, or -1."""
        up_to = np.stack((self.row_changes.cdc_batch - 1, self.row_changes.cdc_batch), axis=1).reshape(-1)
        return self.changes.tombstones.last_covering(np.repeat(self.row_changes.position, 2), up_to)

    def survivors(self, lifetimes: Lifetimes, at: Ints | int) -> Cells:
        """The cells that outlive the history, and have not expired `at` a time, or at one per mutation."""
        return self.surviving(lifetimes, at).cells

    def surviving(self, lifetimes: Lifetimes, at: Ints | int) -> Lifetimes:
        is_left = self._is_undeleted & (self.mutations.expiry > at)
        return lifetimes.among(lifetimes.is_last & is_left[lifetimes.cells.row])

    @cached_property
    def deleted_at(self) -> Ints:
        """For each mutation, when its base row is next deleted, or FOREVER."""
        mutations = self.mutations
        first = self.changes.tombstones.first_covering(mutations.position, mutations.cdc_batch)
        return np.append(mutations.cdc_batch_time, FOREVER)[first]

    @cached_property
    def _is_undeleted(self) -> Bools:
        mutations = self.mutations
        last = self.changes.tombstones.last_covering(mutations.position)
        return mutations.time > mutations.cdc_batch_time[last]

    @cached_property
    def _time_ranks(self) -> Ints:
        """By CDC batch, like `cdc_batch_time`."""
        return arrays.dense_rank(self.mutations.cdc_batch_time)

    def _clock(self, positions: Ints, time_ranks: Ints) -> Ints:
        """Keys that sort by base row and then by time."""
        return positions * (self.mutations.span + 1) + time_ranks

    @cached_property
    def _written_at(self) -> Ints:
        return self._clock(self.mutations.position, self._time_ranks[self.mutations.cdc_batch])

    @cached_property
    def _end_of_life(self) -> Ints:
        """For each mutation, the point where a delete or expiry hides its cells, or its row's changes end."""
        mutations, ranks = self.mutations, self._time_ranks
        deleted_up_to = self._clock(np.repeat(self.row_changes.position, 2), ranks[self.last_delete])
        end = np.searchsorted(deleted_up_to, self._written_at)
        if len(expiring := np.flatnonzero(mutations.ttl)):
            times = arrays.scattered(arrays.count_of(ranks), ranks, mutations.cdc_batch_time)
            next_write = np.searchsorted(times, mutations.visible_until[expiring])
            expires_at = self._clock(mutations.position[expiring], next_write)
            expired = np.searchsorted(self._written_at[self.row_changes.row], expires_at)
            end[expiring] = np.minimum(end[expiring], 2 * expired)
        return end

    def _lifetimes(self, cells: Cells, column: CellColumn | None, tombstones: Ints) -> Lifetimes:
        mutations, row_changes = self.mutations, self.row_changes
        cells = cells.sorted_by(cells.place * mutations.span + mutations.cdc_batch[cells.row])
        cells = cells[self._takes_effect(cells, column)]
        since = 2 * row_changes.of_row[cells.row] + 1
        replaced = np.where(arrays.run_ends(cells.place), FOREVER, np.roll(since, -1))
        if len(tombstones):
            # A collection's tombstone lies a microsecond before its CDC batch, and so spares that time.
            tombstones = np.sort(tombstones)
            found = np.searchsorted(self._written_at[tombstones], self._written_at[cells.row], "right")
            row = tombstones[np.minimum(found, len(tombstones) - 1)]
            is_cleared = found < len(tombstones)
            is_cleared &= mutations.position[row] == mutations.position[cells.row]
            replaced = np.minimum(replaced, np.where(is_cleared, 2 * row_changes.of_row[row] + 1, FOREVER))
        until = np.minimum(replaced, self._end_of_life[cells.row])
        seen = np.flatnonzero(cells.live & (since < until))
        return Lifetimes(cells[seen], since[seen], until[seen], replaced[seen], 2 * len(row_changes))

    def _takes_effect(self, cells: Cells, column: CellColumn | None) -> Bools:
        """A later CDC batch wins, unless an earlier one has the same timestamp and higher precedence."""
        is_first = arrays.run_starts(cells.place, self.mutations.time[cells.row])
        wins = np.ones(len(cells), bool)
        if len(tied := np.flatnonzero(~(is_first & np.roll(is_first, -1)))):
            ranks = precedence_ranks(self.mutations, cells[tied], column)
            score = np.cumsum(is_first[tied]) * len(tied) + ranks
            wins[tied] = score == np.maximum.accumulate(score)
        return wins
