"""A base row's address: its partition's token and its position there."""

import numpy as np
import pyarrow as pa

from cdclog.cql.schema.model import Table
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Ints, numbers
from cdclog.engine.inheritance import inherited
from cdclog.engine.mutation_keys import value_digests
from cdclog.engine.mutation_schema import Op, mutation_schema, value_field
from cdclog.engine.reconcile.batch import BOUNDS_AFTER, BOUNDS_BEFORE, position_keys
from cdclog.engine.ring.tokens import mixed

WIDE_DELETES = (Op.PARTITION_DELETE, *BOUNDS_BEFORE, *BOUNDS_AFTER)  # which cover other addresses too


def addresses(table: Table, rows: pa.RecordBatch) -> pa.Array:
    """Two partitions with one token share their addresses, which only brings in more than is needed."""
    token = arrays.binary(arrays.big_endian(numbers(rows["token"]), 8))
    return arrays.joined(token, position_keys(table, rows))


def address_hashes(table: Table, stored: pa.RecordBatch) -> Ints:
    keys = position_keys(table, inherited(table, stored) if _is_retyped(table) else stored)
    return mixed(value_digests(keys) + numbers(stored["token"]).view(np.uint64)).view(np.int64)


def address_columns(table: Table) -> list[str]:
    """All that `address_hashes` reads."""
    if _is_retyped(table):
        return list(mutation_schema(table).names)
    return ["token", "op", *map(value_field, table.current.clustering_key)]


def _is_retyped(table: Table) -> bool:
    return any(column.is_retyped for column in table.current.clustering_key)
