"""Sorts Arrow rows across tasks. They travel as whole batches, so the JVM never converts a row."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Ints, numbers
from cdclog.engine.mutation_schema import STREAM
from cdclog.engine.ring.streams import StreamSet
from cdclog.engine.ring.tokens import MAX_TOKEN, MIN_TOKEN
from cdclog.execution.base import Batches, Dataset, Executor, R, T, Work, task_count
from cdclog.execution.external_sort import coalesced, sorted_batches
from cdclog.execution.selection import Executors, into_tasks
from cdclog.iceberg.file_scan import FileScan

BATCH_BYTES = 16 * 2**20
_COST_PER_OPEN = 64 * 2**10  # of a file, however small
_COST_WORTH_A_TASK = 4 * 2**20
_NARROW_SPEEDUP = 8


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
    return _largest_first(files, lambda file: scan_cost([file]), cores)


def scan_each(
    executors: Executors, files: Sequence[FileScan], work: Callable[[list[FileScan]], R], speedup: int = 32
) -> list[R]:
    """What `work` gives for each task's files. By default it reads a few columns, or a few row groups."""
    executor = executors.for_cost(scan_cost(files) // speedup)
    return executor.map(work, scan_tasks(files, executor.cores))


def _largest_first(items: Sequence[T], cost: Callable[[T], int], cores: int) -> list[list[T]]:
    """So that the small ones fill the gaps at the end."""
    return into_tasks(sorted(items, key=cost, reverse=True), cost, cores, _COST_WORTH_A_TASK) or [[]]


class Scan(NamedTuple):
    """A file, and what to make of it: a few narrow columns of some of its rows."""

    file: FileScan
    read: Callable[[FileScan], Batches]


def shuffle(
    executor: Executor[Dataset],
    files: Sequence[FileScan],
    sort: RangeSort,
    rows: int,
    work: Work[R],
    prepare: Callable[[pa.RecordBatch], pa.RecordBatch] = lambda batch: batch,
) -> list[R]:
    """What `work` gives for each range that has rows. `rows` is about how many there are in all."""
    return cogroup(executor, files, [], sort, rows, lambda task, own, _: work(task, own), prepare)


def cogroup(
    executor: Executor[Dataset],
    files: Sequence[FileScan],
    beside: Sequence[Scan],
    sort: RangeSort,
    rows: int,
    work: Callable[[int, Batches, Batches], Iterable[R]],
    prepare: Callable[[pa.RecordBatch], pa.RecordBatch] = lambda batch: batch,
) -> list[R]:
    """The same, where `work` also gets the range's rows from `beside`: unsorted, and held in memory."""
    scans = [(False, Scan(file, lambda file: map(prepare, file.read()))) for file in files]
    scans += [(True, scan) for scan in beside]
    tasks = _largest_first(
        scans, lambda s: scan_cost([s[1].file]) // (_NARROW_SPEEDUP if s[0] else 1), executor.cores
    )
    count = task_count(executor.cores, rows)

    def send(task: int) -> Iterator[tuple[int, tuple[int, bool, bytes]]]:
        for is_beside in (False, True):
            batches = (b for side, scan in tasks[task] if side == is_beside for b in scan.read(scan.file))
            for batch in coalesced(filter(len, batches), lambda batch: batch.nbytes / BATCH_BYTES):
                for number, part in sort.parts(sort.keyed(batch), count):
                    yield number, (number, is_beside, serialized(part))

    def receive(parts: Iterable[tuple[int, bool, bytes]]) -> list[R]:
        if not (first := next(parts := iter(parts), None)):
            return []
        held: list[pa.RecordBatch] = []

        def to_sort() -> Batches:
            for _, is_beside, data in itertools.chain([first], parts):
                if is_beside:
                    held.append(deserialized(data))
                else:
                    yield deserialized(data)

        head = list(itertools.islice(in_order := sort.sorted(to_sort()), 1))  # A sort reads everything first.
        return list(work(first[0], itertools.chain(_drained(head), in_order), held))

    # The files' filters go with the function, which Spark broadcasts, and not with each task.
    found = executor.map_reduce(send, range(len(tasks)), receive, count)
    return [result for results in found for result in results]


def _drained(batches: list[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    while batches:
        yield batches.pop()


def serialized(batch: pa.RecordBatch) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
        writer.write_batch(batch)
    return bytes(sink.getvalue())


def deserialized(data: bytes) -> pa.RecordBatch:
    return pa.ipc.open_stream(data).read_next_batch()
