"""CQL's order, for whole columns: of values, of a collection's elements, and of places in a partition."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql.schema.model import Column
from cdclog.cql.types import INTEGER_BYTES, CqlType, Native
from cdclog.cql.values.sort_keys import AFTER, UUID_TIME_BYTES, sort_key
from cdclog.quality.log_batch.arrays import (
    Bools,
    Ints,
    as_binary,
    integers,
    is_set,
    is_true,
    mask,
    ranks_of,
    spread,
    uuid_bytes,
)
from cdclog.quality.log_batch.digests import encoded
from cdclog.quality.log_batch.format import BOUND_SIDES
from cdclog.quality.log_batch.rows import LogRows

_AS_IN_ARROW = {*INTEGER_BYTES, "text", "ascii", "blob", "boolean", "date", "time"}


def comparable(values: pa.Array, type_: CqlType) -> pa.Array:
    name = type_.name if isinstance(type_, Native) else ""
    if name in _AS_IN_ARROW or pa.types.is_int64(values.type):
        return values
    if name == "timeuuid":
        raw = uuid_bytes(values)[0]
        return as_binary(np.hstack((raw.take(UUID_TIME_BYTES, axis=1), raw[:, 8:] ^ np.uint8(0x80))))
    return encoded(values, type_, sort_key)


def out_of_order(counts: Ints, keys: pa.Array, type_: CqlType) -> Bools:
    """For collections with so many elements each: whether their keys fail to rise."""
    keys, (owner, nth) = comparable(keys, type_), spread(counts)
    return mask(len(counts), owner[1:][(nth[1:] > 0) & ~is_true(pc.greater(keys[1:], keys[:-1]))])


def sides_of(ops: Ints) -> Ints:
    """-1 for a range bound just before the rows that have its prefix, 1 for one just after, and else 0."""
    sides = np.zeros(len(ops), np.int64)
    for op, side in BOUND_SIDES.items():
        sides[ops == op] = 1 if side == AFTER else -1
    return sides


def positions(partitions: Ints, key: Sequence[Column], values: Sequence[pa.Array], sides: Ints) -> Ints:
    """Ranks rows and bounds by partition, and then in clustering order. A static row comes first."""
    open_end = np.where(sides == 0, -2, sides) * (len(sides) + 1)
    keys = [partitions]
    for column, own in zip(key, values, strict=True):
        ranks = integers(pc.rank(comparable(own, column.type), tiebreaker="dense"))
        keys.append(np.where(is_set(own), -ranks if column.descending else ranks, open_end))
    return ranks_of(*keys, sides)


def positions_of(rows: LogRows, chosen: Ints) -> Ints:
    """Ranks of these rows, which compare within a CDC batch."""
    if not len(chosen):
        return chosen
    key = rows.context.clustering_key
    values = [rows.chunk[column.name].take(chosen) for column in key]
    return positions(rows.batch[chosen], key, values, sides_of(rows.op[chosen]))
