"""Filters the log by key, keeping the partition and range deletes that cover it."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql.schema.model import Column, Role, Table
from cdclog.cql.types import CqlType, Value
from cdclog.cql.values.sort_keys import AFTER, BEFORE, position, sort_key
from cdclog.engine import log_schema
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Bools, numbers, present
from cdclog.engine.columnar.encoding import sort_keys
from cdclog.engine.mutation_schema import Op
from cdclog.engine.reconcile.batch import BOUNDS_AFTER, BOUNDS_BEFORE

_STARTS = (Op.START_INCLUSIVE, Op.START_EXCLUSIVE)
_BOUNDS = (*BOUNDS_BEFORE, *BOUNDS_AFTER)


@dataclass(frozen=True)
class KeyFilter:
    """The rows with the given key values, and the partition and range deletes that cover such rows."""

    table: Table
    key: dict[str, Value]

    @cached_property
    def columns(self) -> dict[str, CqlType]:
        """Those of the log that it looks at."""
        types = log_schema.log_columns(self.table)
        keys = [column.name for column in self.table.log_columns if column.is_key]
        return {name: types[name] for name in (log_schema.TIME, log_schema.OPERATION, *keys)}

    @cached_property
    def _clustering_key(self) -> list[Column]:
        return [column for column in self.table.log_columns if column.role is Role.CLUSTERING]

    def candidates(self, rows: pa.RecordBatch) -> Bools:
        """The first pass, over rows in any order. It keeps every range delete of the partitions."""
        is_wide = np.isin(np.abs(numbers(rows[log_schema.OPERATION])), (Op.PARTITION_DELETE, *_BOUNDS))
        is_kept = np.ones(len(rows), bool)
        for column in self.table.log_columns:
            if column.name in self.key:
                values, wanted = rows[column.name], sort_key(self.key[column.name], column.type)
                is_equal = np.asarray(pc.equal(sort_keys(values, column.type), wanted).fill_null(False))
                is_kept &= (is_equal & present(values)) | (is_wide & (column.role is Role.CLUSTERING))
        return is_kept

    def without_other_ranges(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """The second pass, over the candidates in log order."""
        given = itertools.takewhile(lambda column: column.name in self.key, self._clustering_key)
        if not (prefix := [self.key[column.name] for column in given]):
            yield from batches
            return
        low, high = (position(prefix, self._clustering_key, side) for side in (BEFORE, AFTER))
        buffered: list[pa.RecordBatch] = []
        for batch in filter(len, batches):
            batch = arrays.one_batch([*buffered, batch])
            # A range's end may be the next batch's first row.
            cut = len(batch) - (batch[log_schema.OPERATION][-1].as_py() in _STARTS)
            buffered = [batch[cut:]]
            yield self._overlapping(batch[:cut], low, high)
        yield from (self._overlapping(batch, low, high) for batch in buffered)

    def _overlapping(self, rows: pa.RecordBatch, low: bytes, high: bytes) -> pa.RecordBatch:
        """A range is a start row, an end row, or one after the other within a CDC batch."""
        bounds = np.flatnonzero(np.isin(numbers(rows[log_schema.OPERATION]), _BOUNDS))
        found = rows.select(list(self.columns)).take(bounds).to_pylist()
        is_kept = np.ones(len(rows), bool)
        for row, bound in zip(bounds, found, strict=True):
            prefix = [bound[c.name] for c in self._clustering_key if bound[c.name] is not None]
            side = BEFORE if bound[log_schema.OPERATION] in BOUNDS_BEFORE else AFTER
            place = position(prefix, self._clustering_key, side)
            is_kept[row] = place < high if bound[log_schema.OPERATION] in _STARTS else place > low
        for row, (start, end) in zip(bounds, itertools.pairwise(found), strict=False):
            is_pair = start[log_schema.OPERATION] in _STARTS and end[log_schema.OPERATION] not in _STARTS
            if is_pair and start[log_schema.TIME] == end[log_schema.TIME]:
                is_kept[row : row + 2] = is_kept[row : row + 2].all()
        return rows.filter(is_kept)
