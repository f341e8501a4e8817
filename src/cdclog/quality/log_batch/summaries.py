"""Summaries: what a CDC batch logs for one key, as three digests. The log and the writes both give them.

Each digest is a sum, with a term for every cell, deletion and TTL. So it does not matter how many statements
made a row change, or how many rows show it.
"""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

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


class Terms(NamedTuple):
    """Parts of summaries. Arrays have an entry for each."""

    batch: Words
    key: Words
    section: Ints
    term: Words
    row: Ints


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


def ttl_terms(batch: Words, key: Words, ttl: Ints) -> Words:
    """One for each distinct TTL of a row change. They tell its deltas apart even if those show no value."""
    terms, firsts = np.zeros(len(ttl), np.uint64), numbered(batch + with_ttl(key, ttl))[1]
    terms[firsts] = combined(~ttl[firsts])
    return terms


def batch_digests(stream: Words, ticks: Ints, tail: Ints) -> Words:
    return combined(stream, ticks, tail)


def logged_batch_digests(batches: CdcBatches) -> Words:
    return batch_digests(batches.stream_digest, batches.times.ticks, batches.times.tail)


def short_key(primary_key: Words, version: Ints) -> Words:
    return np.asarray((primary_key + version.view(np.uint64) * weight(-1)) >> np.uint64(32) | np.uint64(1))


def ids_of(summaries: Summaries) -> Words:
    return np.asarray(summaries["batch"] + summaries["key"])


def summed(terms: Terms) -> Summaries:
    number, firsts = numbered(terms.batch + terms.key)
    summaries, totals = np.empty(len(firsts), SUMMARY), np.zeros(3 * len(firsts), np.uint64)
    np.add.at(totals, slots := 3 * number + terms.section, terms.term)
    summaries["batch"], summaries["key"] = terms.batch[firsts], terms.key[firsts]
    summaries["digests"] = (totals >> np.uint64(32)).reshape(-1, 3)
    summaries["rows"] = np.minimum(np.bincount(slots, minlength=len(totals)), 255).reshape(-1, 3)
    summaries["row"] = terms.row[firsts]
    return summaries


def terms_of(rows: LogRows) -> Terms:
    """An entry for each row of the log."""
    batch, key = logged_batch_digests(rows.batches)[rows.batch], short_key(rows.row_key, rows.version)
    live, dead = operation_term(rows.stated_op) * ~rows.is_op(LogOperation.UPDATE), np.zeros(len(rows), "u8")
    for column in rows.context.data_columns:
        if is_multi_cell(column.type):
            live += value_term(column, rows.elements(column).totals())
            removed = Elements.removed(rows.chunk[DELETED_ELEMENTS + column.name], column.type)
            dead += removed_term(column, removed.totals())
        else:
            live += value_term(column, digests(rows.chunk[column.name]))
        dead += rows.has(DELETED + column.name) * deleted_term(column)
    writes = np.flatnonzero(rows.is_op(*WRITES))
    dead[writes] += ttl_terms(batch[writes], key[writes], rows.ttl[writes])
    return Terms(batch, key, rows.section, with_ttl(live, rows.ttl) + dead, np.arange(len(rows)))


def row_summaries(chunks: Iterable[LogRows]) -> Iterator[tuple[Summaries, Words]]:
    """Of a file's chunks, each with its routes."""
    offset = 0
    for rows in chunks:
        first = (summaries := summed(terms_of(rows)))["row"].astype(np.int64)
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
