"""Row, range and partition tombstones, as intervals of positions."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Ints, ParallelArrays
from cdclog.engine.deliveries import delivery_numbers
from cdclog.engine.reconcile.batch import BOUNDS_AFTER, BOUNDS_BEFORE, MutationBatch


@dataclass(frozen=True)
class Ranges(ParallelArrays):
    """Three mutations for each range: one with its timestamp, and one at each of its bounds."""

    row: Ints
    start: Ints
    end: Ints


def disjoint_ranges(mutations: MutationBatch) -> Ranges:
    """Within a request, newer ranges trim older ones, and ranges of one timestamp fuse where they meet."""
    bounds = mutations.with_op(*BOUNDS_BEFORE, *BOUNDS_AFTER)
    ordinal = arrays.numbers(mutations.rows["ordinal"])
    delivery = delivery_numbers(mutations.rows)
    bounds = bounds[arrays.order_by(mutations.request[bounds], delivery[bounds], ordinal[bounds])]
    start, end = bounds[0::2], bounds[1::2]
    is_first = arrays.run_starts(mutations.request[start])
    is_alone = arrays.alone(mutations.request[start])

    pieces: list[tuple[int, int, int]] = []
    shared = np.flatnonzero(~is_alone)
    for own in np.split(shared, np.flatnonzero(is_first[shared]))[1:]:
        pieces += _sweep(mutations, start[own].tolist(), end[own].tolist())
    alone = np.stack((start, start, end), axis=1)[is_alone]
    return Ranges(*np.concatenate((alone, np.array(pieces, np.int64).reshape(-1, 3))).T)


def _sweep(mutations: MutationBatch, starts: list[int], ends: list[int]) -> Iterator[tuple[int, int, int]]:
    bound_at = {int(mutations.position[row]): row for row in (*starts, *ends)}
    waiting = sorted(
        zip(mutations.position[starts].tolist(), mutations.position[ends].tolist(), starts, strict=True)
    )
    waiting.reverse()
    covering: list[tuple[int, int, int]] = []  # a heap, newest first
    pieces: list[list[int]] = []
    for low, high in pairwise(sorted(bound_at)):
        while waiting and waiting[-1][0] == low:
            _, until, row = waiting.pop()
            heapq.heappush(covering, (-int(mutations.time[row]), until, row))
        while covering and covering[0][1] <= low:
            heapq.heappop(covering)
        if covering:
            row = covering[0][2]
            if pieces and pieces[-1][2] == low and mutations.time[pieces[-1][0]] == mutations.time[row]:
                pieces[-1][2] = high
            else:
                pieces.append([row, low, high])
    return ((row, bound_at[low], bound_at[high]) for row, low, high in pieces)


@dataclass(frozen=True)
class Tombstones:
    """Deletes of every kind: each covers the positions from `low` up to but excluding `high`."""

    low: Ints
    high: Ints
    cdc_batch: Ints
    span: int

    @classmethod
    def of(cls, mutations: MutationBatch, rows: Ints, partitions: Ints, ranges: Ranges) -> Tombstones:
        """Each of `rows` covers its own base row, and each of `partitions` its whole partition."""
        position = mutations.position
        last = arrays.highest(mutations.span, mutations.partition, position)[mutations.partition[partitions]]
        low = position[np.concatenate((rows, partitions, ranges.start))]
        high = np.concatenate((position[rows] + 1, last + 1, position[ranges.end]))
        deletes = np.concatenate((rows, partitions, ranges.row))
        return cls(low, high, mutations.cdc_batch[deletes], mutations.span)

    def first_covering(self, positions: Ints, since: Ints | int) -> Ints:
        """For each position, the first CDC batch from `since` on that covers it, or more than any."""
        top = self.span - 1
        mirrored = Tombstones(self.low, self.high, top - self.cdc_batch, self.span)
        return top - mirrored.last_covering(positions, top - since)

    def last_covering(self, positions: Ints, up_to: Ints | int | None = None) -> Ints:
        """For each position, the last CDC batch that covers it, up to `up_to` if given, or -1.

        This is a segment tree, walked a level at a time for all intervals and all lookups together.
        """
        low, high, cdc_batch = self.low, self.high, self.cdc_batch
        # Most positions are never deleted, and need no lookup.
        depth = np.bincount(low, minlength=self.span + 1) - np.bincount(high, minlength=self.span + 1)
        size, covered = len(positions), np.flatnonzero((np.cumsum(depth) > 0)[positions])
        limit = np.broadcast_to(self.span - 1 if up_to is None else up_to, size)[covered]
        positions, best = positions[covered], np.full(len(covered), -1, np.int64)
        while len(low):
            odd_low, odd_high = low & 1 == 1, high & 1 == 1
            nodes = np.concatenate((low[odd_low], high[odd_high] - 1))
            keys = np.sort(
                np.concatenate(([-1], nodes * self.span + np.append(cdc_batch[odd_low], cdc_batch[odd_high])))
            )
            base = positions * self.span
            # A key of an earlier node comes out negative.
            best = np.maximum(best, keys[np.searchsorted(keys, base + limit, "right") - 1] - base)
            low, high, positions = (low + 1) >> 1, high >> 1, positions >> 1
            remains = low < high
            low, high, cdc_batch = low[remains], high[remains], cdc_batch[remains]
        return arrays.scattered(size, covered, best)
