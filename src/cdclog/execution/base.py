"""The executor seam: what a stage may ask of Spark, or of this process in its place.

Stages hand over functions of Arrow batches, and get back what those return. Each is told its task's number,
which is the same for every attempt at the task.
"""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, Literal, Self, TypeVar

import pyarrow as pa

from cdclog.engine.mutation_schema import STREAM
from cdclog.iceberg.predicates import Predicate
from cdclog.iceberg.refs import SnapshotRef

T = TypeVar("T")
R = TypeVar("R")

Batches = Iterable[pa.RecordBatch]
Work = Callable[[int, Batches], Iterable[R]]
Join = Literal["inner", "left_semi", "left_anti"]

_ROWS_WORTH_A_TASK, _ROWS_PER_TASK = 20_000, 500_000
_RESULT = pa.field("cdc$result", pa.binary())


def task_count(cores: int, rows: int) -> int:
    """For the far side of a shuffle."""
    if rows < cores * _ROWS_WORTH_A_TASK:
        return rows // _ROWS_WORTH_A_TASK or 1
    return -(-rows // (cores * _ROWS_PER_TASK)) * cores


class Dataset(ABC):
    """Rows that are computed when they are collected. Where `rows` is asked for, it sizes a shuffle.

    Executors differ in the order of a join's columns, and in where nulls sort: rely on neither.
    """

    @abstractmethod
    def select(self, *columns: str) -> Self: ...

    @abstractmethod
    def alias(self, column: str, name: str) -> Self:
        """Adds a copy of the column, under a new name."""

    @abstractmethod
    def where(self, *predicates: Predicate) -> Self: ...

    @abstractmethod
    def compare(self, column: str, operator: str, other_column: str) -> Self:
        """Keeps the rows in which this holds."""

    @abstractmethod
    def distinct(self) -> Self: ...

    @abstractmethod
    def union(self, other: Self) -> Self:
        """Both have the same columns, in the same order."""

    @abstractmethod
    def join(self, other: Self, keys: Sequence[str], how: Join) -> Self: ...

    @abstractmethod
    def sort(self, partition_by: str, order: Sequence[str], rows: int | None = None) -> Self:
        """Rows with one value of `partition_by` go to one task, and each task's rows are sorted."""

    def sort_by_token(self, rows: int) -> Self:
        """Mutations in the order that the engine needs, each token as a stream of its own."""
        return self.alias("token", STREAM).sort(STREAM, [STREAM, "start"], rows)

    @abstractmethod
    def transform(self, work: Work[pa.RecordBatch], schema: pa.Schema) -> Self: ...

    def collect(self, work: Work[R]) -> list[R]:
        """What `work` gives in each task, and the results that earlier tasks sent along with the rows."""

        def task(number: int, batches: Batches) -> list[R]:
            results: list[R] = []
            own = list(work(number, _without_results(batches, results)))
            return results + own

        return self._collect(task)

    @abstractmethod
    def _collect(self, task: Callable[[int, Batches], list[R]]) -> list[R]: ...


D = TypeVar("D", bound=Dataset, covariant=True)


class Executor(ABC, Generic[D]):
    @abstractmethod
    def map(self, work: Callable[[T], R], tasks: Sequence[T]) -> list[R]: ...

    @abstractmethod
    def map_reduce(
        self,
        mapper: Callable[[T], Iterable[tuple[int, Any]]],
        tasks: Sequence[T],
        reducer: Callable[[Iterable[Any]], R],
        reducers: int,
    ) -> list[R]:
        """Values with one key reach one reducer. Unlike a dataset's rows, they never enter the JVM's SQL."""

    @abstractmethod
    def generate(self, work: Callable[[T], Batches], schema: pa.Schema, tasks: Sequence[T]) -> D: ...

    @abstractmethod
    def read_files(self, schema: pa.Schema, locations: Iterable[str], with_task: bool = False) -> D:
        """Parquet files. `with_task` adds the column `task`, which names the task that wrote each."""

    @abstractmethod
    def read_table(self, ref: SnapshotRef | None, schema: pa.Schema, *where: Predicate) -> D:
        """A published snapshot. Columns and fields that it lacks are null, and no `ref` means no rows."""

    @abstractmethod
    def concurrently(self, job: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Runs jobs side by side on the driver, so that small tables share the cores."""

    @property
    @abstractmethod
    def cores(self) -> int: ...


def with_results(
    work: Callable[..., Iterable[object]], schema: pa.Schema
) -> tuple[Callable[..., Batches], pa.Schema]:
    """For `transform` and `generate`: what `work` yields besides batches is carried on to `collect`."""

    def carrying(*arguments: object) -> Iterator[pa.RecordBatch]:
        for output in work(*arguments):
            if isinstance(output, pa.RecordBatch):
                yield output.append_column(_RESULT, pa.nulls(len(output), _RESULT.type))
            else:
                nulls = pa.record_batch([pa.nulls(1, field.type) for field in schema], schema)
                yield nulls.append_column(_RESULT, pa.array([pickle.dumps(output)]))

    return carrying, schema.append(_RESULT)


def _without_results(batches: Batches, results: list[Any]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        if _RESULT.name in batch.schema.names:
            carried, batch = batch[_RESULT.name], batch.drop_columns(_RESULT.name)
            if found := carried.drop_null().to_pylist():
                results += map(pickle.loads, found)
                batch = batch.filter(carried.is_null())
        if len(batch):
            yield batch
