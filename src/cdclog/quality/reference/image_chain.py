"""Derives each base row's state before each row change, from the log's earlier images and deltas.

The log may start in the middle of a row's history, so a value can be unknown. A known value may also have
expired, or lain in a deleted range: then it is either still there or gone.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cdclog.cql.schema.model import Column
from cdclog.cql.types import is_multi_cell
from cdclog.quality.log_batch.arrays import Bools, Ints, Words, latest, run_starts
from cdclog.quality.log_batch.format import ENDS, STARTS, LogOperation
from cdclog.quality.log_batch.row_changes import NO_ROW, LoggedRowChanges
from cdclog.times import BEGINNING, FOREVER, SECOND

# A value is held as its index in an array, or as one of these.
NULL, UNKNOWN = NO_ROW, -2


ROW_KEY = "address"


@dataclass
class ImageCache:
    """What earlier chunks of a stream showed. Only a stream too long for one chunk needs it."""

    batches: int = 0  # how many CDC batches those chunks had
    last_micros: int | None = None
    # The number of the last CDC batch with such a delete, by partition.
    partition_deletes: dict[int, int] = field(default_factory=dict)
    range_deletes: dict[int, int] = field(default_factory=dict)
    # Base rows sorted by key, for each chunk, with a mask of which of them are still current.
    _chunks: list[tuple[pa.RecordBatch, Bools]] = field(default_factory=list)

    def put(self, base_rows: pa.RecordBatch) -> None:
        chunks = [*self._chunks, (base_rows, np.ones(len(base_rows), bool))]
        self._chunks = [
            (chunk, current) if current.mean() > 0.5 else (chunk.filter(current), current[current])
            for chunk, current in chunks
            if current.any()
        ]

    def pop(self, row_keys: Words) -> pa.RecordBatch | None:
        """Removes and returns what is known of these base rows, which the caller is about to change."""
        found = []
        for chunk, current in self._chunks:
            known = np.asarray(chunk[ROW_KEY])
            places = np.searchsorted(known, row_keys).clip(max=len(known) - 1)
            places = places[(known[places] == row_keys) & current[places]]
            current[places] = False
            found.append(chunk.take(places))
        return pa.concat_batches(found) if found else None


@dataclass(frozen=True)
class ColumnTrace:
    """One column's value just before each row change, as indexes into `values`."""

    values: pa.Array  # the chunk's column, then cached values
    stated: Ints  # by the change's own pre-image, or by the lack of one
    expected: Ints  # by earlier changes
    may_be_gone: Bools  # said of `expected`

    @cached_property
    def before(self) -> Ints:
        """What a post-image builds on: the pre-image where that shows the column, or else earlier changes."""
        return np.where(self.stated != UNKNOWN, self.stated, self.expected)

    @cached_property
    def before_may_be_gone(self) -> Bools:
        return np.asarray(self.may_be_gone & (self.stated == UNKNOWN))


class ImageChain:
    def __init__(self, changes: LoggedRowChanges, cache: ImageCache, stream_continues: bool) -> None:
        self.changes, self._cache, self._stream_continues = changes, cache, stream_continues
        rows, context = changes.rows, changes.rows.context
        self.has_gaps: Bools = context.has_gaps[changes.version]
        self._partition = rows.partition[rows.batches.first]
        self._by_partition = np.argsort(self._partition, kind="stable")
        # Another write to the partition may share this one's timestamp, and win the tie.
        self.may_lose: Bools = (
            self._shares_timestamp()[changes.batch] | context.may_be_published(changes.micros) | self.has_gaps
        )

        firsts = np.flatnonzero(changes.opens)
        self._cached = cache.pop(changes.row_key[firsts])
        self._cached_at = firsts[:0]
        if self._cached:
            self._cached_at = np.searchsorted(changes.row_key, np.asarray(self._cached[ROW_KEY]))
        self._last = np.flatnonzero(np.roll(changes.opens, -1) & stream_continues)  # the changes to cache
        number = cache.batches + changes.batch
        self._to_cache = {ROW_KEY: changes.row_key[self._last], "batch": number[self._last]}

        previous = np.where(changes.opens, self._initial("batch", 0), np.roll(number, 1))
        last_partition_delete = self._last_delete(cache.partition_deletes, LogOperation.PARTITION_DELETE)
        last_range_delete = self._last_delete(cache.range_deletes, *STARTS, *ENDS)
        self._is_cleared = last_partition_delete >= previous
        self._after_range = (last_range_delete >= previous) & ~changes.is_static
        self._restarts = changes.opens | self._is_cleared
        self._expiry = np.where(rows.has_ttl, rows.micros + rows.ttl * SECOND, FOREVER)

    def existence(self) -> tuple[Bools, Bools]:
        """Before each change: whether its row marker is surely live, and whether the row is surely gone."""
        changes = self.changes
        insert = changes.row_where(changes.rows.is_op(LogOperation.INSERT))
        is_sure = (insert >= 0) & ~self.may_lose & ~changes.is_deleted
        marked_until = self._carried(
            "marked until",
            (insert >= 0) | changes.is_deleted | self._after_range,
            np.where(is_sure, self._expiry[insert], BEGINNING),
            if_empty=BEGINNING,
            if_unseen=BEGINNING,
        )
        always = np.ones(len(changes), bool)
        is_absent = self._carried("absent", always, changes.is_deleted, if_empty=True, if_unseen=False)
        return (changes.micros < marked_until) & ~self._after_range, is_absent

    def trace(self, column: Column) -> ColumnTrace:
        changes, rows, label = self.changes, self.changes.rows, f"column {column.id}"
        has_column, values = changes.has_column(column), rows.chunk[column.name]
        stated = np.select(
            [~has_column, changes.pre < 0, changes.pre_image_covers(column)],
            [UNKNOWN, np.where(changes.has_pre_images, NULL, UNKNOWN), changes.pre],
            UNKNOWN,
        )

        is_hidden = has_column & changes.is_written & ~changes.has_full_deltas
        if column.newer_than is not None:  # It may show what was written to its dropped namesake.
            is_hidden |= ~has_column & changes.is_written
        is_touched, written = changes.touches(column), changes.value_row(column)
        outcomes = [
            (changes.is_deleted, NULL),
            (has_column & (changes.post >= 0), changes.post),
            (is_hidden | (is_touched & (self.may_lose | is_multi_cell(column.type))), UNKNOWN),
            (is_touched, written),
            (stated != UNKNOWN, stated),
        ]
        conditions, choices = zip(*outcomes, strict=True)
        is_shown = np.logical_or.reduce(conditions)

        was_known = self._initial(f"{label} is known", rows.context.starts_empty)
        initial = np.where(was_known | self._is_cleared, NULL, UNKNOWN)
        if self._cached:
            is_usable = (was_known & ~self._is_cleared)[self._cached_at]
            initial[self._cached_at[is_usable]] = len(values) + np.flatnonzero(is_usable)
            values = pa.concat_arrays([values, self._cached[label]])
        expected, after = self._filled(initial, is_shown, np.select(conditions, choices))
        last = after[self._last]
        self._to_cache[label] = values.take(pa.array(last, mask=last < 0))
        self._to_cache[f"{label} is known"] = last != UNKNOWN

        in_range = self._carried(f"{label} in range", is_shown | self._after_range, ~is_shown, False, False)
        may_expire, has_expired = self._expiries(column, written, is_hidden)
        expected = np.select([self.has_gaps | ~has_column, has_expired], [UNKNOWN, NULL], expected)
        return ColumnTrace(values, stated, expected, in_range | self._after_range | may_expire)

    def saved(self) -> ImageCache:
        """The cache for the next chunk. Call this once every column is traced."""
        if not self._stream_continues:
            return ImageCache()
        rows, cache = self.changes.rows, self._cache
        cache.put(pa.record_batch(self._to_cache))
        for known, ops in (
            (cache.partition_deletes, (LogOperation.PARTITION_DELETE,)),
            (cache.range_deletes, (*STARTS, *ENDS)),
        ):
            batches = np.flatnonzero(rows.batches_with(rows.is_op(*ops)))
            numbers = (cache.batches + batches).tolist()
            known.update(zip(self._partition[batches].tolist(), numbers, strict=True))
        cache.batches += len(rows.batches)
        cache.last_micros = int(rows.micros[-1])
        return cache

    def _expiries(self, column: Column, written: Ints, is_hidden: Bools) -> tuple[Bools, Bools]:
        """Before each change: whether a cell of the column may have expired, and whether all must have."""
        changes, rows, label = self.changes, self.changes.rows, f"column {column.id}"
        if is_multi_cell(column.type):
            # Elements expire one by one, so after any TTL, some may be gone until the column is overwritten.
            has_ttl = is_hidden | changes.having(rows.has(column.name) & rows.has_ttl)
            is_fresh = (changes.deletes(column) & ~self.may_lose) | changes.is_deleted
            may_expire = self._carried(f"{label} has a TTL", has_ttl | is_fresh, has_ttl, False, True)
            return may_expire, np.zeros(len(changes), bool)
        is_new, is_unsure = (written >= 0) | is_hidden, is_hidden | self.may_lose
        expiry = self._expiry[written]
        earliest, last = (
            self._carried(f"{label} {end}", is_new, np.where(is_unsure, far, expiry), far, far)
            for end, far in (("expires from", BEGINNING), ("expires by", FOREVER))
        )
        return changes.micros >= earliest, changes.micros >= last

    def _carried(
        self, name: str, is_set: Bools, set_to: NDArray[Any], if_empty: int, if_unseen: int
    ) -> NDArray[Any]:
        """A fact about a base row before each change. Changes set it, and it is cached under `name`."""
        cached = self._initial(name, if_empty if self.changes.rows.context.starts_empty else if_unseen)
        before, after = self._filled(np.where(self._is_cleared, if_empty, cached), is_set, set_to)
        self._to_cache[name] = after[self._last]
        return before

    def _filled(
        self, initial: NDArray[Any], is_set: Bools, set_to: NDArray[Any]
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        after = np.where(is_set, set_to, initial)[latest(is_set | self._restarts)]
        return np.where(self._restarts, initial, np.roll(after, 1)), after

    def _initial(self, name: str, default: int) -> NDArray[Any]:
        found = np.full(len(self.changes), default)
        if self._cached:
            found[self._cached_at] = np.asarray(self._cached[name])
        return found

    def _shares_timestamp(self) -> Bools:
        """For each CDC batch, whether the one before it in its partition has the same timestamp."""
        order, micros = self._by_partition, self.changes.rows.batches.times.micros
        shares = np.asarray(micros == self._cache.last_micros)
        shares[order] |= ~run_starts(self._partition[order], micros[order])
        return shares

    def _last_delete(self, cached: dict[int, int], *ops: LogOperation) -> Ints:
        """For each change, the number of its partition's last earlier CDC batch with such a delete, or -1."""
        rows, order = self.changes.rows, self._by_partition
        if not (cached or rows.is_op(*ops).any()):
            return np.full(len(self.changes), -1)
        opens = run_starts(self._partition[order])
        numbers = np.roll(self._cache.batches + order, 1)
        firsts = self._partition[order[opens]]
        numbers[opens] = [cached.get(key, -1) for key in firsts.tolist()] if cached else -1
        follows_delete = np.roll(rows.batches_with(rows.is_op(*ops))[order], 1)
        last = np.empty(len(order), np.int64)
        last[order] = numbers[latest(opens | follows_delete)]
        return last.take(self.changes.batch)
