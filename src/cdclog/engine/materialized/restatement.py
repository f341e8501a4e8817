"""Restates the partitions that a run changes: their rows as they now stand, and their history since."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import NO_INDEXES, Bools, Ints, ParallelArrays, numbers
from cdclog.engine.columnar.encoding import sort_keys
from cdclog.engine.materialized.schema import (
    EXPIRES_AT,
    TOKEN,
    VALID_FROM,
    VALID_TO,
    RowSchema,
    Values,
    to_timestamps,
)
from cdclog.engine.materialized.versions import Instants, Versions
from cdclog.engine.mutation_keys import labelled_digests
from cdclog.engine.reconcile.batch import MutationBatch
from cdclog.engine.reconcile.chunking import ReconciledChunk
from cdclog.engine.ring.tokens import mixed
from cdclog.times import BEGINNING, FOREVER


@dataclass(frozen=True)
class PublishedRows(ParallelArrays):
    """What a restatement must know of the rows that it may replace."""

    partition: Ints  # from `partition_ids`
    key: Ints  # from `key_hashes`
    start: Ints
    end: Ints  # for the current table, when the row expires


def partition_ids(tokens: Ints, epochs: Ints | int) -> Ints:
    """Two partitions with one token are restated together."""
    return np.asarray(mixed(tokens.view(np.uint64)).view(np.int64) + epochs)


def key_hashes(schema: RowSchema, partitions: Ints, key: Values) -> Ints:
    hashes = partitions.view(np.uint64)
    for column in schema.key:
        keys = arrays.only(sort_keys(key[column.id], column.type), arrays.present(key[column.id]))
        hashes = mixed(hashes + labelled_digests(keys, ""))
    return hashes.view(np.int64)


class _Earliest:
    """A time for each partition, which can only be lowered. It starts as `default`."""

    def __init__(self, default: int = FOREVER) -> None:
        self._default, self._partitions, self._times = default, NO_INDEXES, NO_INDEXES

    def lower(self, partitions: Ints, times: Ints | int) -> None:
        is_first = arrays.run_starts(partitions, times := np.broadcast_to(times, len(partitions)))
        self._partitions, index = np.unique(
            np.append(self._partitions, partitions[is_first]), return_inverse=True
        )
        self._times = arrays.lowest(len(self._partitions), index, np.append(self._times, times[is_first]))

    def of(self, partitions: Ints) -> Ints:
        if not len(self._partitions):
            return np.full(len(partitions), self._default)
        is_first = arrays.run_starts(partitions)
        at = np.searchsorted(self._partitions, distinct := partitions[is_first]) % len(self._partitions)
        times = np.where(self._partitions[at] == distinct, self._times[at], FOREVER)
        return np.asarray(np.minimum(times, self._default)[np.cumsum(is_first) - 1])


def _partitions(mutations: MutationBatch) -> Ints:
    return partition_ids(numbers(mutations.rows["token"]), numbers(mutations.rows["epoch"]))


def _with_own(
    rows: pa.RecordBatch, mutations: MutationBatch, page: Versions, **times: Ints
) -> pa.RecordBatch:
    for name, own in times.items():
        rows = rows.append_column(name, to_timestamps(own))
    return rows.append_column(TOKEN, mutations.rows["token"].take(page.row))


class CurrentRestatement:
    """Of the partitions that have a write of `run` or a row that has expired, or else of all."""

    def __init__(
        self, schema: RowSchema, run: int, published: PublishedRows, now: int, is_whole: bool
    ) -> None:
        self._schema, self._run, self._published, self._now = schema, run, published, now
        self._changed = _Earliest(now if is_whole else FOREVER)
        self._changed.lower(published.partition[published.end <= now], now)

    def rows(self, chunk: ReconciledChunk) -> Iterator[pa.RecordBatch]:
        """Must see every chunk, in order, each with its whole state."""
        self._changed.lower(_partitions(chunk.given)[chunk.given.is_changed_by(self._run)], self._now)
        if not chunk.is_final:
            return
        mutations, instants = chunk.resolved, Instants(chunk.history, self._schema, self._now)
        is_live = numbers(mutations.rows["epoch"]) == self._schema.table.current.epoch
        versions = instants.versions(np.where(is_live, self._changed.of(_partitions(mutations)), FOREVER))
        for page, rows in instants.pages(versions[versions.start == self._now]):
            yield _with_own(rows, mutations, page, **{EXPIRES_AT: page.end})

    def replaced(self) -> Bools:
        """Which published rows go, once every chunk has been seen."""
        return self._changed.of(self._published.partition) < FOREVER


class HistoryRestatement:
    """Of each partition from its first write of `run` on, and of all of them from `whole_from` on.

    Mutations may have been compacted up to then, so they cannot tell when the version that stood just before
    began. It keeps the start that was published. A partition that spans chunks is carried on in the same way.
    """

    def __init__(
        self,
        schema: RowSchema,
        run: int,
        published: PublishedRows,
        truncations: tuple[int, ...] = (),
        since: int = BEGINNING,
        whole_from: int = FOREVER,
    ) -> None:
        self._schema, self._run, self._published, self._since = schema, run, published, since
        self._epoch_ends, self._changed = np.array([*truncations, FOREVER]), _Earliest(whole_from)
        self._epoch_starts = np.maximum.accumulate(np.array([BEGINNING, *truncations]))
        self._by_key = published.sorted_by(published.key)
        # What the last chunk of a stream that goes on has left: how far it came, and what stood then.
        self._reached, self._begun, self._standing = BEGINNING, NO_INDEXES, published[:0]

    def rows(self, chunk: ReconciledChunk) -> Iterator[pa.RecordBatch]:
        """Must see every chunk, in order, each with its whole state."""
        given, mutations, instants = chunk.given, chunk.resolved, Instants(chunk.history, self._schema)
        is_new = given.is_changed_by(self._run)
        self._changed.lower(_partitions(given)[is_new], self._first_starts(given, is_new))
        partitions, reach = _partitions(mutations), FOREVER if chunk.is_final else int(given.time.max()) + 1
        is_begun = np.isin(partitions, self._begun)
        since = np.where(is_begun, self._reached, self._changed.of(partitions))
        since[since >= reach] = FOREVER

        versions = instants.versions(since)
        epoch = numbers(mutations.rows["epoch"])[versions.row]
        start, end = (
            np.maximum(versions.start, self._epoch_starts[epoch]),
            np.minimum(versions.end, self._epoch_ends[epoch]),
        )
        versions = replace(versions, start=start, end=end)
        versions = versions[
            (versions.start < np.minimum(versions.end, reach)) & (versions.end >= since[versions.row])
        ]

        def keys(rows: Ints) -> Ints:
            return key_hashes(self._schema, partitions[rows], instants.key_values(rows))

        start, older = versions.start.copy(), np.flatnonzero(versions.start < since[versions.row])
        for known, is_own in ((self._by_key, ~is_begun), (self._standing, is_begun)):
            rows = versions.row[own := older[is_own[versions.row[older]]]]
            start[own] = _start_of(known, keys(rows), since[rows] - 1, self._since)
        versions = replace(versions, start=start)

        self._reached, self._begun = reach, NO_INDEXES
        if not chunk.is_final:
            standing, versions = versions[versions.end >= reach], versions[versions.end < reach]
            left = PublishedRows(partitions[standing.row], keys(standing.row), standing.start, standing.end)
            self._standing, all_ = left.sorted_by(left.key), _partitions(given)
            self._begun = np.unique(all_[self._changed.of(all_) < reach])
        for page, shown in instants.pages(versions[versions.end > self._since]):
            yield _with_own(shown, mutations, page, **{VALID_FROM: page.start, VALID_TO: page.end})

    @staticmethod
    def _first_starts(given: MutationBatch, is_new: Bools) -> Ints:
        partition = given.partition[is_new]
        return arrays.lowest(given.span, partition, numbers(given.rows["start"])[is_new])[partition]

    def replaced(self) -> Bools:
        """Which published rows go, once every chunk has been seen."""
        since = self._changed.of(self._published.partition)
        return np.asarray((self._published.end >= since) & (since < FOREVER))


def _start_of(by_key: PublishedRows, keys: Ints, times: Ints, whole_from: int) -> Ints:
    """When each row's version at a time began. Before `whole_from`, it may not have been published."""
    first = np.searchsorted(by_key.key, keys, "left")
    owner, nth = arrays.expand(np.searchsorted(by_key.key, keys, "right") - first)
    found, starts = by_key[first[owner] + nth], np.maximum(times, whole_from)
    stood = (found.start <= times[owner]) & (times[owner] < found.end)
    starts[owner[stood]] = found.start[stood]
    return starts
