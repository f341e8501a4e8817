"""The executor that runs everything in this process, as one task. It needs no JVM.

Rows stream, and sorts spill to disk. Only `distinct` and the right side of a join are held in memory.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from cdclog.execution.base import Batches, Dataset, Executor, Join, R, T, Work
from cdclog.execution.external_sort import coalesced, sorted_batches
from cdclog.iceberg.manifests import row_groups, task_of
from cdclog.iceberg.predicates import Predicate, matches
from cdclog.iceberg.refs import SnapshotRef

_HELPER = "cdc$helper"


@dataclass(frozen=True)
class LocalDataset(Dataset):
    compute: Callable[[], Batches]

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return filter(len, self.compute())

    def _each(self, change: Callable[[pa.RecordBatch], pa.RecordBatch]) -> LocalDataset:
        return LocalDataset(lambda: map(change, self))

    def select(self, *columns: str) -> LocalDataset:
        return self._each(lambda batch: batch.select(columns))

    def alias(self, column: str, name: str) -> LocalDataset:
        return self._each(lambda batch: batch.append_column(name, batch[column]))

    def where(self, *predicates: Predicate) -> LocalDataset:
        if not predicates:
            return self
        return self._each(lambda b: b.filter(np.all([matches(b[c], *rest) for c, *rest in predicates], 0)))

    def compare(self, column: str, operator: str, other_column: str) -> LocalDataset:
        return self._each(lambda batch: batch.filter(matches(batch[column], operator, batch[other_column])))

    def distinct(self) -> LocalDataset:
        def compute() -> Batches:
            if batches := list(self):
                rows = pa.Table.from_batches(batches)
                yield from rows.group_by(rows.schema.names).aggregate([]).to_batches()

        return LocalDataset(compute)

    def union(self, other: LocalDataset) -> LocalDataset:
        return LocalDataset(lambda: (batch for part in (self, other) for batch in part))

    def join(self, other: LocalDataset, keys: Sequence[str], how: Join) -> LocalDataset:
        def compute() -> Batches:
            if not (right := list(other if how == "inner" else other.select(*keys))):
                yield from self if how == "left_anti" else ()
                return
            table = pa.Table.from_batches(right)
            # Arrow's join hashes the right side at each call, and cannot carry nested columns.
            for batch in coalesced(self, lambda batch: len(batch) / len(table)):
                left = pa.table(batch.select(keys)).append_column(_HELPER, pa.array(np.arange(len(batch))))
                found = left.join(table, list(keys), join_type=how.replace("_", " "))
                added = found.drop_columns([*keys, _HELPER])
                rows = batch.take(found[_HELPER].combine_chunks())
                for name in added.schema.names:
                    rows = rows.append_column(name, added[name].combine_chunks())
                yield rows

        return LocalDataset(compute)

    def sort(self, partition_by: str, order: Sequence[str], rows: int | None = None) -> LocalDataset:
        return LocalDataset(lambda: sorted_batches(self, order))

    def transform(self, work: Work[pa.RecordBatch], schema: pa.Schema) -> LocalDataset:
        return LocalDataset(lambda: work(0, self))

    def _collect(self, task: Callable[[int, Batches], list[R]]) -> list[R]:
        return task(0, self)


@dataclass(frozen=True)
class LocalExecutor(Executor[LocalDataset]):
    catalog: dict[str, str] = field(default_factory=dict)  # its properties, for reaching its storage
    cores = 1

    def map(self, work: Callable[[T], R], tasks: Sequence[T]) -> list[R]:
        return [work(task) for task in tasks]

    def map_reduce(
        self,
        mapper: Callable[[T], Iterable[tuple[int, Any]]],
        tasks: Sequence[T],
        reducer: Callable[[Iterable[Any]], R],
        reducers: int,
    ) -> list[R]:
        return [reducer(value for task in tasks for _, value in mapper(task))]

    def generate(self, work: Callable[[T], Batches], schema: pa.Schema, tasks: Sequence[T]) -> LocalDataset:
        return LocalDataset(lambda: (batch for task in tasks for batch in work(task)))

    def read_files(
        self, schema: pa.Schema, locations: Iterable[str], with_task: bool = False
    ) -> LocalDataset:
        def read(file: str) -> Batches:
            for batch in (_conformed(batch, schema) for group in row_groups(file) for batch in group):
                task = pa.repeat(task_of(file), len(batch))
                yield batch.append_column("task", task) if with_task else batch

        return self.generate(read, schema, list(locations))

    def read_table(self, ref: SnapshotRef | None, schema: pa.Schema, *where: Predicate) -> LocalDataset:
        def read(ref: SnapshotRef) -> Batches:
            from cdclog.iceberg.scan import scan  # PyIceberg is slow to import, and `simulate` needs none.

            return (_conformed(batch, schema) for batch in scan(ref, self.catalog, schema.names, where))

        return self.generate(read, schema, [ref] if ref else [])

    def concurrently(self, job: Callable[[T], R], items: Iterable[T]) -> list[R]:
        return [job(item) for item in items]


def _conformed(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    known = set(batch.schema.names)
    found = (batch[f.name].cast(f.type) if f.name in known else pa.nulls(len(batch), f.type) for f in schema)
    return pa.record_batch(list(found), schema)
