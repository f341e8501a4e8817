"""Computes each mutation's token and digest.

The digest stands in for the random bits of `cdc$time` and of list keys, and tells a repeated write from
a new one. It depends on what a write does, not on how it was written, nor on columns or fields added
later. Changing it changes the storage format.
"""

import hashlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql.schema.model import Column, Table
from cdclog.cql.types import is_multi_cell, is_multi_cell_list
from cdclog.engine.columnar import arrays, uuids
from cdclog.engine.columnar.arrays import Ints, Words, numbers, present
from cdclog.engine.inheritance import inherited
from cdclog.engine.mutation_schema import FRAGMENT, LOCAL_TIME, deleted_field, removed_field, value_field
from cdclog.engine.ring.tokens import mixed, partition_keys, tokens

# A reader leaves off the last six bytes of the list keys that it makes up.
UNFINISHED_KEY_LENGTH = 24

_STEP = np.uint64(0x9E3779B97F4A7C15)


def placed(table: Table, rows: pa.RecordBatch) -> pa.RecordBatch:
    """Fill in token, partition and epoch."""
    key = table.current.partition_key
    whole = inherited(table, rows) if any(column.is_retyped for column in key) else rows
    partition = partition_keys(
        [whole[value_field(column)] for column in key], [column.type for column in key]
    )
    epochs = np.array([version.epoch for version in table.versions], np.int32)
    return _filled(
        rows, {"token": tokens(partition), "partition": partition, "epoch": epochs[numbers(rows["version"])]}
    )


def identified(table: Table, rows: pa.RecordBatch, stand_ins: Ints | None = None) -> pa.RecordBatch:
    """Fill in token, partition, epoch, start and tiebreak. The batch must hold whole statements.

    The rows `stand_ins` give their request its digest in place of its other rows, and are left out.
    """
    rows = placed(table, rows)
    statement = numbers(rows["statement"])
    if (statement[1:] > statement[:-1]).all():
        request = np.arange(len(rows))
    else:
        request = arrays.dense_rank(statement, numbers(rows["partition"].dictionary_encode().indices))

    digest = np.zeros(arrays.count_of(request), np.uint64)
    is_stand_in = arrays.marked(len(rows), *([] if stand_ins is None else [stand_ins]))
    counts = is_stand_in == arrays.marked(len(digest), request[is_stand_in])[request]
    np.add.at(digest, request, _row_digests(table, rows, numbers(rows["epoch"])) * counts)
    tiebreak = _last_bits(digest)[request]

    filled = {
        "start": arrays.lowest(len(digest), request, numbers(rows["time"]))[request],
        "tiebreak": tiebreak,
    }
    for column in table.all_columns:
        if is_multi_cell_list(column.type):
            filled[value_field(column)] = _with_finished_keys(rows[value_field(column)], tiebreak)
    return _filled(rows, filled).filter(~is_stand_in) if is_stand_in.any() else _filled(rows, filled)


def as_fragments(table: Table, rows: pa.RecordBatch) -> pa.RecordBatch:
    """As `identified`, for a commit log: each statement holds some of a partition's cells at one timestamp.

    All such fragments are one write, so `tiebreak` depends on nothing else.
    """
    rows = placed(table, rows)
    fragment = arrays.dense_rank(numbers(rows["statement"]))
    contents = _row_digests(table, rows, numbers(rows["epoch"])) + labelled_digests(
        rows[LOCAL_TIME], LOCAL_TIME
    )
    digest = np.zeros(arrays.count_of(fragment), np.uint64)
    np.add.at(digest, fragment, mixed(contents))
    write = labelled_digests(rows["partition"], "partition") + labelled_digests(rows["time"], "time")
    filled = {"start": rows["time"], "tiebreak": _last_bits(write), FRAGMENT: digest.view(np.int64)[fragment]}
    return _filled(rows, filled)


def _last_bits(digest: Words) -> Ints:
    """Of `cdc$time`. The top two become the UUID's variant."""
    return (mixed(digest) >> np.uint64(2) | np.uint64(1 << 63)).view(np.int64)


def _filled(rows: pa.RecordBatch, fields: dict[str, Any]) -> pa.RecordBatch:
    return pa.record_batch(
        [fields[name] if name in fields else rows[name] for name in rows.schema.names], rows.schema
    )


def _row_digests(table: Table, rows: pa.RecordBatch, epoch: Ints) -> Words:
    total = mixed(epoch.astype(np.uint64) + _salt(table.full_name))
    for name in ("time", "op", "ttl", "deferred", "origin"):
        total += labelled_digests(rows[name], name)
    for column in table.all_columns:
        for label, name in _fields(column).items():
            total += labelled_digests(
                rows[name], f"{label} {column.first_name}", not is_multi_cell(column.type)
            )
    return mixed(total)


def _fields(column: Column) -> dict[str, str]:
    fields = {"value": value_field(column)}
    if not column.is_key:
        fields["deleted"] = deleted_field(column)
    if is_multi_cell(column.type):
        fields["removed"] = removed_field(column)
    return fields


def _salt(label: str) -> np.uint64:
    return np.uint64(int.from_bytes(hashlib.blake2b(label.encode(), digest_size=8).digest()))


def labelled_digests(values: pa.Array, label: str, ordered: bool = True) -> Words:
    """Zero for null, so that a column or field adds nothing until it is written."""
    if not values.null_count:
        return mixed(value_digests(values, ordered) + _salt(label))
    digests = np.zeros(len(values), np.uint64)
    if len(rows := np.flatnonzero(present(values))):
        digests[rows] = labelled_digests(values.take(rows), label, ordered)
    return digests


def value_digests(values: pa.Array, ordered: bool = True) -> Words:
    type_ = values.type
    if pa.types.is_struct(type_):
        fields = [labelled_digests(field, str(n)) for n, field in enumerate(values.flatten())]
        return np.asarray(np.sum(fields, axis=0, dtype=np.uint64))
    if pa.types.is_list(type_):
        counts, items = arrays.unnest(values)
        return _sums(counts, value_digests(items), arrays.expand(counts)[1] * ordered)
    if pa.types.is_string(type_) or pa.types.is_binary(type_):
        offsets, data = arrays.raw_bytes(values)
        lengths = np.diff(offsets)
        counts = (lengths + 7) // 8
        owners, nth = arrays.expand(counts)
        surplus_bits = np.maximum(8 * (nth + 1) - lengths[owners], 0).astype(np.uint64) * np.uint64(8)
        words = arrays.words_at(data)[offsets[owners] + 8 * nth] << surplus_bits
        return _sums(counts, words, nth) + lengths.view(np.uint64)
    if pa.types.is_floating(type_):
        return np.asarray(values.fill_null(0), np.float64).view(np.uint64)
    return numbers(values.cast(pa.int64())).view(np.uint64)


def _sums(counts: Ints, items: Words, places: Ints) -> Words:
    salted = mixed(mixed(items) + (places + 1).view(np.uint64) * _STEP)
    running = np.concatenate((np.zeros(1, np.uint64), np.cumsum(salted, dtype=np.uint64)))
    return np.diff(running[arrays.offsets_of(counts)])


def _with_finished_keys(lists: pa.Array, tiebreak: Ints) -> pa.Array:
    counts, entries = arrays.unnest(lists)
    keys, values = entries.flatten()
    endings = arrays.binary(
        uuids.hex_digits(uuids.tail_bytes(np.repeat(tiebreak, counts))[:, 2:]), pa.string()
    )
    is_unfinished = pc.equal(pc.binary_length(keys), UNFINISHED_KEY_LENGTH)
    keys = pc.if_else(is_unfinished, pc.binary_join_element_wise(keys, endings, ""), keys)
    return arrays.nest(
        counts, arrays.struct([keys, values], present(entries), entries.type), present(lists), lists.type
    )
