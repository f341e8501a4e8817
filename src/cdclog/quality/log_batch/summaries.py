"""Summaries: what a CDC batch logs for one key, as three digests. The log and the writes both give them.

Each digest is a sum, with a term for every cell, deletion and TTL. So it does not matter how many statements
made a row change, or how many rows show it.
"""

from collections.abc import Iterable, Iterator
from enum import IntEnum

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cdclog.cql.schema.model import Column
from cdclog.cql.types import is_multi_cell
from cdclog.quality.context import ValidationContext
from cdclog.quality.log_batch.arrays import Ints, Words, numbered
from cdclog.quality.log_batch.digests import Elements, combined, digests, key_digest, key_digests, weight
from cdclog.quality.log_batch.format import DELETED, DELETED_ELEMENTS, WRITES, LogOperation
from cdclog.quality.log_batch.rows import CdcBatches, LogRows

Summaries = NDArray[np.void]
SUMMARY = np.dtype(
    [
        ("batch", "u8"),  # a digest of the stream and the time
        ("key", "u4"),  # a digest of the primary key, or of a bound's prefix, and of the table's version
        ("digests", "u4", 3),  # by section
        ("rows", "u1", 3),  # in the log, by section, up to 255
        ("row", "u4"),  # where it starts, in its file of the log or in its chunk of mutations
    ]
)


class Section(IntEnum):
    PRE_IMAGE = 0
    DELTAS = 1
    POST_IMAGE = 2


class Sums:
    """Adds terms up. Each entry has a CDC batch and a key, and those that share both have one summary."""

    def __init__(self, batch: Words, key: Words) -> None:
        self._batch, self._key = batch, key
        self.number, self._firsts = numbered(batch + key)  # each entry's summary
        self._totals = np.zeros(3 * len(self._firsts), np.uint64)

    def add(self, at: Ints | slice, section: Ints | int, terms: Words) -> None:
        np.add.at(self._totals, 3 * self.number[at] + section, terms)

    def add_ttls(self, at: Ints, ttl: Ints) -> None:
        """A term for each distinct TTL of a row change, which tells deltas apart that show no value."""
        once = numbered((self.number[at] << 32 ^ ttl).view(np.uint64))[1]
        self.add(at[once], Section.DELTAS, combined(~ttl[once]))

    def summaries(self) -> Summaries:
        """Each one's `row` is its first entry."""
        found, firsts = np.zeros(len(self._firsts), SUMMARY), self._firsts
        found["batch"], found["key"], found["row"] = self._batch[firsts], self._key[firsts], firsts
        found["digests"] = (self._totals >> np.uint64(32)).reshape(-1, 3)
        return found


def value_term(column: Column, cells: Words) -> Words:
    return cells * weight(column.id, 0)


def deleted_term(column: Column) -> np.uint64:
    return weight(column.id, 1)


def removed_term(column: Column, keys: Words) -> Words:
    return keys * weight(column.id, 2)


def operation_term(ops: Ints) -> Words:
    return combined(ops)


def with_ttl(terms: Words, ttl: Ints) -> Words:
    return terms * (2 * ttl + 1).view(np.uint64)


def batch_digests(stream: Words, ticks: Ints, tail: Ints) -> Words:
    return combined(stream, ticks, tail)


def logged_batch_digests(batches: CdcBatches) -> Words:
    return batch_digests(batches.stream_digest, batches.times.ticks, batches.times.tail)


def short_key(primary_key: Words, version: Ints) -> Words:
    return np.asarray((primary_key + version.view(np.uint64) * weight(-1)) >> np.uint64(32) | np.uint64(1))


def ids_of(summaries: Summaries) -> Words:
    return np.asarray(summaries["batch"] + summaries["key"])


def logged_keys(rows: LogRows) -> tuple[Words, Words]:
    """Each row's digests of its CDC batch and of its key."""
    return logged_batch_digests(rows.batches)[rows.batch], short_key(rows.row_key, rows.version)


def _summaries(rows: LogRows) -> Summaries:
    live, dead = operation_term(rows.stated_op) * ~rows.is_op(LogOperation.UPDATE), np.zeros(len(rows), "u8")
    for column in rows.context.data_columns:
        if is_multi_cell(column.type):
            live += value_term(column, rows.elements(column).totals())
            removed = Elements.removed(rows.chunk[DELETED_ELEMENTS + column.name], column.type)
            dead += removed_term(column, removed.totals())
        else:
            live += value_term(column, digests(rows.chunk[column.name]))
        if rows.chunk[DELETED + column.name].null_count < len(rows):
            dead += rows.has(DELETED + column.name) * deleted_term(column)
    sums, writes = Sums(*logged_keys(rows)), np.flatnonzero(rows.is_op(*WRITES))
    sums.add(slice(None), rows.section, with_ttl(live, rows.ttl) + dead)
    sums.add_ttls(writes, rows.ttl[writes])
    found = sums.summaries()
    found["rows"] = (
        np.bincount(3 * sums.number + rows.section, minlength=3 * len(found)).clip(max=255).reshape(-1, 3)
    )
    return found


def row_summaries(chunks: Iterable[LogRows]) -> Iterator[tuple[Summaries, Words]]:
    """Of a file's chunks, each with its routes."""
    offset = 0
    for rows in chunks:
        first = (summaries := _summaries(rows))["row"].astype(np.int64)
        summaries["row"] += offset
        offset += len(rows)
        yield (
            summaries,
            routes(rows.context, rows.batches.stream_digest[rows.batch[first]], rows.partition[first]),
        )


def key_summaries(context: ValidationContext, rows: pa.RecordBatch, places: Ints) -> tuple[Summaries, Words]:
    """For rows of which only the CDC batch matters, with their routes."""
    batches, summaries = CdcBatches(rows, np.arange(len(rows))), np.zeros(len(rows), SUMMARY)
    summaries["batch"], summaries["row"] = logged_batch_digests(batches), places
    key = [] if context.ring else context.partition_key
    partition = key_digest(key, key_digests(key, lambda column: rows[column.name]), len(rows))
    return summaries, routes(context, batches.stream_digest, partition)


def routes(context: ValidationContext, stream: Words, partition: Words) -> Words:
    """A number that is the same for all of a partition's log rows and mutations.

    A real log's partitions change streams at unknown times, and a renamed key column is null in earlier rows.
    """
    if context.ring:
        return stream
    return partition * (not any(column.named_since for column in context.partition_key))
