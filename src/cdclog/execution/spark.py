"""The executor that runs tasks on Spark."""

from __future__ import annotations

import operator
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import TimestampType

from cdclog.execution.base import Batches, Dataset, Executor, Join, R, T, Work, task_count
from cdclog.filesystem import as_spark_glob
from cdclog.iceberg.identifiers import quoted, stored_name
from cdclog.iceberg.predicates import FILE, POSITION, Predicate
from cdclog.iceberg.refs import SnapshotRef
from cdclog.iceberg.table import IcebergTable

_OPERATORS: dict[str, Callable[[Column, Any], Column]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">=": operator.ge,
    "in": Column.isin,
}


def column(name: str) -> Column:
    """A column by its exact name, which may hold dots and backticks."""
    return F.col(quoted(name))


@dataclass(frozen=True)
class SparkDataset(Dataset):
    frame: DataFrame

    def select(self, *columns: str) -> SparkDataset:
        return SparkDataset(self.frame.select(*map(column, columns)))

    def alias(self, column: str, name: str) -> SparkDataset:
        return SparkDataset(self.frame.withColumn(name, self.frame[column]))

    def where(self, *predicates: Predicate) -> SparkDataset:
        frame = self.frame
        for name, symbol, value in predicates:
            is_time = isinstance(frame.schema[name].dataType, TimestampType)
            operand = F.timestamp_micros(F.lit(value)) if is_time else value
            frame = frame.where(_OPERATORS[symbol](column(name), operand))
        return SparkDataset(frame)

    def compare(self, column: str, operator: str, other_column: str) -> SparkDataset:
        return SparkDataset(self.frame.where(_OPERATORS[operator](F.col(column), F.col(other_column))))

    def distinct(self) -> SparkDataset:
        return SparkDataset(self.frame.distinct())

    def union(self, other: SparkDataset) -> SparkDataset:
        return SparkDataset(self.frame.unionByName(other.frame))

    def join(self, other: SparkDataset, keys: Sequence[str], how: Join) -> SparkDataset:
        return SparkDataset(self.frame.join(other.frame, list(keys), how))

    def sort(self, partition_by: str, order: Sequence[str], rows: int | None = None) -> SparkDataset:
        cores = self.frame.sparkSession.sparkContext.defaultParallelism
        tasks: list[Any] = [] if rows is None else [task_count(cores, rows)]
        shuffled = self.frame.repartition(*tasks, column(partition_by))
        return SparkDataset(shuffled.sortWithinPartitions(*map(column, order)))

    def transform(self, work: Work[pa.RecordBatch], schema: pa.Schema) -> SparkDataset:
        def task(batches: Batches) -> Batches:
            context = TaskContext.get()
            assert context
            mended = (pa.record_batch(list(map(_mended, b.columns)), b.schema) for b in batches)
            return iter(work(context.partitionId(), mended))

        return SparkDataset(self.frame.mapInArrow(task, from_arrow_schema(schema)))

    def _collect(self, task: Callable[[int, Batches], list[R]]) -> list[R]:
        """As rows, so that only the attempt that Spark accepts is heard from."""

        def pickled(number: int, batches: Batches) -> Iterator[pa.RecordBatch]:
            yield pa.record_batch({"results": [pickle.dumps(task(number, batches))]})

        found = self.transform(pickled, pa.schema({"results": pa.binary()})).frame.collect()
        return [result for row in found for result in pickle.loads(row.results)]


@dataclass(frozen=True)
class SparkExecutor(Executor[SparkDataset]):
    session: SparkSession

    @property
    def cores(self) -> int:
        return self.session.sparkContext.defaultParallelism

    def map(self, work: Callable[[T], R], tasks: Sequence[T]) -> list[R]:
        return self.session.sparkContext.parallelize(tasks, len(tasks)).map(work).collect()

    def map_reduce(
        self,
        mapper: Callable[[T], Iterable[tuple[int, Any]]],
        tasks: Sequence[T],
        reducer: Callable[[Iterable[Any]], R],
        reducers: int,
    ) -> list[R]:
        if len(tasks) == reducers == 1:
            return self.map(lambda task: reducer(value for _, value in mapper(task)), tasks)
        pairs = self.session.sparkContext.parallelize(tasks, len(tasks)).flatMap(mapper)
        return pairs.partitionBy(reducers, int).values().mapPartitions(lambda own: [reducer(own)]).collect()

    def generate(self, work: Callable[[T], Batches], schema: pa.Schema, tasks: Sequence[T]) -> SparkDataset:
        one_each = SparkDataset(self.session.range(0, len(tasks), 1, len(tasks)))
        return one_each.transform(lambda number, _: work(tasks[number]), schema)

    def read_files(
        self, schema: pa.Schema, locations: Iterable[str], with_task: bool = False
    ) -> SparkDataset:
        if not (patterns := list(map(as_spark_glob, locations))):
            return self.read_table(None, pa.schema([*schema, ("task", pa.string())]) if with_task else schema)
        frame = self.session.read.schema(from_arrow_schema(schema)).parquet(*patterns)
        task = F.substring_index(F.col("_metadata.file_name"), ".", 1)
        return SparkDataset(frame.withColumn("task", task) if with_task else frame)

    def read_table(self, ref: SnapshotRef | None, schema: pa.Schema, *where: Predicate) -> SparkDataset:
        if not ref:
            return SparkDataset(self.session.range(0).select().to(from_arrow_schema(schema)))
        frame = SparkDataset(IcebergTable(self.session, ref.identifier).read(ref)).where(*where).frame
        known = set(frame.columns)
        found = {name: stored_name(name) for name in schema.names if stored_name(name) in known}
        found |= {FILE: "_file", POSITION: "_pos"} if FILE in schema.names else {}
        frame = frame.select(*(column(stored).alias(name) for name, stored in found.items()))
        return SparkDataset(frame.to(from_arrow_schema(schema)))

    def concurrently(self, job: Callable[[T], R], items: Iterable[T]) -> list[R]:
        pool = ThreadPoolExecutor(min(self.cores + 1, 8))
        try:
            return list(pool.map(job, items))
        except KeyboardInterrupt:
            self.session.sparkContext.cancelAllJobs()
            raise
        finally:
            pool.shutdown(cancel_futures=True)


def _mended(array: pa.Array) -> pa.Array:
    """Spark sends an empty list or string array inside another without its offsets, which crashes Arrow."""
    if not len(array):
        return pa.array([], array.type)
    if isinstance(array, pa.StructArray):
        children = [array.field(n) for n in range(array.type.num_fields)]
    elif isinstance(array, pa.ListArray):  # or a map
        children = [array.values]
    else:
        return array
    own_buffers = array.buffers()[: array.type.num_buffers]
    return pa.Array.from_buffers(array.type, len(array), own_buffers, children=list(map(_mended, children)))
