"""Puts plain mutations in order, by base row and CDC batch, and finds which deletes cover them."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cdclog.quality.log_batch.arrays import (
    Bools,
    Ints,
    in_runs,
    mask,
    numbered,
    order_of,
    ranks_of,
    run_starts,
)
from cdclog.quality.log_batch.format import ENDS, STARTS, LogOperation
from cdclog.quality.log_batch.order import positions, sides_of
from cdclog.quality.reference.mutations import LOCAL_TIME, Mutations
from cdclog.times import FOREVER, SECOND


class Ranges(NamedTuple):
    """For each deleted range: a mutation of its CDC batch, and those that have its bounds."""

    mutation: Ints
    start: Ints
    end: Ints


class Timeline:
    """Arrays have an entry for each mutation, in this order. CDC batches count by partition and time."""

    def __init__(self, mutations: Mutations) -> None:
        self.mutations, key = mutations, mutations.table.current.clustering_key
        partition = numbered(mutations.partition)[0]
        batch = ranks_of(partition, mutations["time"], mutations["tiebreak"])
        if mutations.is_op(*STARTS).any():
            place = positions(partition, key, [*map(mutations.values, key)], sides_of(mutations["op"]))
        else:  # Rows then need no order within their partition.
            by_partition, place = order_of(partition), np.empty(len(mutations), np.int64)
            place[by_partition] = numbered(mutations.base_row[by_partition])[0]
        self.never = int(batch.max(initial=-1)) + 1  # in place of a CDC batch, and later than any
        self.source = np.argsort(self.clock(place, batch), kind="stable")  # its index in `mutations`

        self.partition, self.place, self.batch = (
            partition[self.source],
            place[self.source],
            batch[self.source],
        )
        self.time, self.op, self.ttl, self.version = (self[name] for name in ("time", "op", "ttl", "version"))
        self.request = mutations.request[self.source]
        self.batch_time = np.full(self.never + 1, FOREVER)
        self.batch_time[self.batch] = self.time
        self.row_deletes = self.newest(self.op == LogOperation.ROW_DELETE)
        self.partition_deletes = self.newest(self.op == LogOperation.PARTITION_DELETE)
        self.ranges = self._ranges()

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, name: str) -> Ints:
        return self.mutations[name][self.source]

    def clock(self, place: Ints, batch: Ints) -> Ints:
        """Numbers that sort by base row, and then by CDC batch."""
        return place * (self.never + 1) + batch

    def newest(self, chosen: Bools) -> Ints:
        """Of the chosen mutations of one request to one row, the merge leaves the last."""
        at = np.flatnonzero(chosen)[::-1]
        return np.sort(at[numbered(self.request[at] + self.place[at].view(np.uint64))[1]])

    @cached_property
    def shares_request(self) -> Bools:
        """Whether its request has another mutation of its row."""
        number = numbered(self.request + self.place.view(np.uint64))[0]
        return np.asarray(np.bincount(number)[number] > 1)

    @cached_property
    def expiry(self) -> Ints:
        received = np.where(self.local_time, self.local_time, self.time)
        return np.where(self.ttl > 0, received + self.ttl * SECOND, FOREVER)

    @cached_property
    def local_time(self) -> Ints:
        """0 where no server has said."""
        return self.mutations.optional(LOCAL_TIME)[self.source]

    @cached_property
    def ends(self) -> Ints:
        """A server may expire a cell before its timestamp. A history still shows it at that one moment."""
        return np.where(self.expiry > self.time, self.expiry, self.time + 1)

    def first_batch_from(self, at: Ints, times: Ints) -> Ints:
        """For each mutation, its partition's first CDC batch from that time on, or else a later number."""
        if not len(at):
            return at
        known, keys = self._batches_by_time
        return np.searchsorted(keys, self.clock(self.partition[at], np.searchsorted(known, times)))

    @cached_property
    def _batches_by_time(self) -> tuple[Ints, Ints]:
        known, rank = np.unique(self.batch_time[:-1], return_inverse=True)
        partition = np.empty(self.never, np.int64)
        partition[self.batch] = self.partition
        return known, self.clock(partition, rank)

    @cached_property
    def deleted_by(self) -> Ints:
        """The first CDC batch that deletes its cells. A delete wins a tie, so it may precede their own."""
        found = np.full(len(self), self.never)
        at = self._ever_deleted
        found[at] = self._first_delete(at, self.first_batch_from(at, self.time[at]))
        return found

    @cached_property
    def is_deleted_at_once(self) -> Bools:
        """Whether its own CDC batch deletes its row."""
        at = np.flatnonzero(self.deleted_by <= self.batch)
        return mask(len(self), at[self._first_delete(at, self.batch[at]) == self.batch[at]])

    @cached_property
    def _deletes(self) -> tuple[Ints, Ints, Ints]:
        """Of every kind: the first place that each covers, the first that it does not, and its CDC batch."""
        rows, partitions, ranges = self.row_deletes, self.partition_deletes, self.ranges
        first = np.searchsorted(self.partition, self.partition[partitions], "left")
        last = np.searchsorted(self.partition, self.partition[partitions], "right") - 1
        low = self.place[np.concatenate((rows, first, ranges.start))]
        high = self.place[np.concatenate((rows, last, ranges.end))] + 1
        return low, high, self.batch[np.concatenate((rows, partitions, ranges.mutation))]

    @cached_property
    def _ever_deleted(self) -> Ints:
        low, high, _ = self._deletes
        reach = np.zeros(len(self), np.int64)
        np.maximum.at(reach, low, high)
        return np.flatnonzero(self.place < np.maximum.accumulate(reach)[self.place])

    def _first_delete(self, at: Ints, since: Ints) -> Ints:
        """Cuts each delete into aligned blocks of 1, 2, 4... places. A row lies in one of each size."""
        (low, high, batch), place, found = self._deletes, self.place[at], np.full(len(at), self.never)
        while len(at) and (is_left := low < high).any():
            low, high, batch = low[is_left], high[is_left], batch[is_left]
            at_low, at_high = low % 2 == 1, high % 2 == 1
            blocks = self.clock(low[at_low], batch[at_low]), self.clock(high[at_high] - 1, batch[at_high])
            clocks = np.sort(np.concatenate((*blocks, [FOREVER])))
            following = clocks[np.searchsorted(clocks, self.clock(place, since))]
            found = np.minimum(found, following - self.clock(place, np.zeros_like(place)))
            low, high, place = (low + at_low) // 2, high // 2, place // 2
        return found

    def _ranges(self) -> Ranges:
        bounds = np.flatnonzero(np.isin(self.op, (*STARTS, *ENDS)))
        places = (self.mutations[name][self.source[bounds]] for name in ("run", "statement", "ordinal"))
        bounds = bounds[order_of(self.request[bounds], *places)]
        starts, ends = bounds[0::2], bounds[1::2]
        is_alone = ~in_runs(self.request[starts])
        several = np.flatnonzero(~is_alone)
        groups = np.split(several, np.flatnonzero(run_starts(self.request[starts[several]])))[1:]
        merged = [piece for own in groups for piece in self._merged(starts[own], ends[own])]
        alone = np.stack((starts, starts, ends))[:, is_alone]
        return Ranges(*np.hstack((alone, np.array(merged, np.int64).reshape(-1, 3).T)))

    def _merged(self, starts: Ints, ends: Ints) -> Iterator[tuple[int, int, int]]:
        """One request's ranges. Each stretch between two bounds goes to the newest range that covers it."""
        both = np.append(starts, ends)
        _, firsts, index = np.unique(self.place[both], return_index=True, return_inverse=True)
        owner = np.full(len(firsts), -1)
        for n in np.argsort(self.time[starts]):
            owner[index[n] : index[n + len(starts)]] = starts[n]
        cuts = np.flatnonzero(run_starts(np.where(owner < 0, -1, self.batch[owner])))
        for low, high in pairwise(cuts):
            if owner[low] >= 0:
                yield owner[low], both[firsts[low]], both[firsts[high]]
