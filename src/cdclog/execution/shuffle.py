"""Sorts Arrow rows across tasks. They travel as whole batches, so the JVM never converts a row."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Ints, numbers
from cdclog.engine.mutation_schema import STREAM
from cdclog.engine.ring.streams import StreamSet
from cdclog.engine.ring.tokens import MAX_TOKEN, MIN_TOKEN
from cdclog.execution.base import Batches, Dataset, Executor, R, Work, task_count
from cdclog.execution.external_sort import coalesced, sorted_batches
from cdclog.execution.selection import into_tasks
from cdclog.iceberg.file_scan import FileScan

BATCH_BYTES = 16 * 2**20
_COST_PER_OPEN = 64 * 2**10  # of a file, however small
_COST_WORTH_A_TASK = 4 * 2**20


@dataclass(frozen=True)
class RangeSort:
    """By a number that lies evenly in a known range, so no sampling pass is needed, and then by columns."""

    column: str  # that the number is added as
    key: Callable[[pa.RecordBatch], Ints]
    low: int
    high: int
    then: Sequence[str]

    def keyed(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch.append_column(self.column, pa.array(self.key(batch)))

    def sorted(self, keyed: Batches) -> Iterator[pa.RecordBatch]:
        return sorted_batches(keyed, [self.column, *self.then])

    def parts(self, keyed: pa.RecordBatch, count: int) -> Iterator[tuple[int, pa.RecordBatch]]:
        share = (numbers(keyed[self.column]) - float(self.low)) / float(self.high - self.low + 1)
        part = np.minimum(share * count, count - 1).astype(np.min_scalar_type(count))
        order = arrays.order_by(part)
        for own in arrays.run_slices(part[order]):
            yield int(part[order[own.start]]), keyed.take(order[own])


# Mutations in the order that the engine needs, each token as a stream of its own.
BY_TOKEN = RangeSort(STREAM, lambda batch: numbers(batch["token"]), MIN_TOKEN, MAX_TOKEN, ["start"])


def by_stream(streams: StreamSet) -> RangeSort:
    """The same for a generation's streams. A task gets neighbouring ones, so readers can skip files."""
    return RangeSort(STREAM, lambda b: streams.locate(numbers(b["token"])), 0, len(streams) - 1, ["start"])


def scan_cost(files: Iterable[FileScan]) -> int:
    return sum(file.size + _COST_PER_OPEN for file in files)


def scan_tasks(files: Sequence[FileScan], cores: int) -> list[list[FileScan]]:
    """The largest come first, so that the small ones fill the gaps at the end."""
    by_size = sorted(files, key=lambda file: -file.size)
    return into_tasks(by_size, lambda file: scan_cost([file]), cores, _COST_WORTH_A_TASK) or [[]]


def shuffle(
    executor: Executor[Dataset],
    files: Sequence[FileScan],
    sort: RangeSort,
    rows: int,
    work: Work[R],
    prepare: Callable[[pa.RecordBatch], pa.RecordBatch] = lambda batch: batch,
) -> list[R]:
    """What `work` gives for each range that has rows. `rows` is about how many there are in all."""
    tasks, count = scan_tasks(files, executor.cores), task_count(executor.cores, rows)

    def send(task: int) -> Iterator[tuple[int, tuple[int, bytes]]]:
        batches = (prepare(batch) for file in tasks[task] for batch in file.read())
        for batch in coalesced(batches, lambda batch: batch.nbytes / BATCH_BYTES):
            for number, part in sort.parts(sort.keyed(batch), count):
                yield number, (number, serialized(part))

    def receive(parts: Iterable[tuple[int, bytes]]) -> list[R]:
        if not (first := next(parts := iter(parts), None)):
            return []
        batches = (deserialized(data) for _, data in itertools.chain([first], parts))
        return list(work(first[0], sort.sorted(batches)))

    # The files' filters go with the function, which Spark broadcasts, and not with each task.
    found = executor.map_reduce(send, range(len(tasks)), receive, count)
    return [result for results in found for result in results]


def serialized(batch: pa.RecordBatch) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
        writer.write_batch(batch)
    return bytes(sink.getvalue())


def deserialized(data: bytes) -> pa.RecordBatch:
    return pa.ipc.open_stream(data).read_next_batch()
