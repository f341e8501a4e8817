"""Gathers keys from files into Bloom filters, so that the driver holds none of them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

import pyarrow as pa

from cdclog.engine.columnar.arrays import Ints, numbers
from cdclog.execution.selection import Executors
from cdclog.execution.shuffle import scan_cost
from cdclog.iceberg.bloom import BloomFilter
from cdclog.iceberg.file_scan import FileScan

_SPEEDUP = 32  # over parsing as many bytes: predicates rule out most row groups


class Keys(NamedTuple):
    """Hashes, from these columns of the rows that these scans give. By default, mutations' tokens."""

    files: Iterable[FileScan]
    columns: Sequence[str] = ("token",)
    of: Callable[[pa.RecordBatch], Ints] = lambda batch: numbers(batch["token"])


def bloom_filters(executors: Executors, count: int, *wanted: Iterable[Keys]) -> list[BloomFilter]:
    """One for each of `wanted`, in one job. They are sized for `count` keys, and so can be united."""
    scans = [(n, file, keys[1:]) for n, own in enumerate(wanted) for keys in own for file in keys.files]
    executor = executors.for_cost(scan_cost(file for _, file, _ in scans) // _SPEEDUP)
    tasks, size = executor.cores, len(wanted)

    def read(task: int) -> Iterator[tuple[int, list[BloomFilter]]]:
        filters = [BloomFilter(count) for _ in range(size)]
        for number, file, (columns, keys_of) in scans[task::tasks]:
            for batch in file.read(columns):
                filters[number].add(keys_of(batch))
        yield 0, filters

    found: list[list[BloomFilter]] = executor.map_reduce(read, range(tasks), partial(reduce, _united), 1)
    return found[0]


def _united(some: list[BloomFilter], others: list[BloomFilter]) -> list[BloomFilter]:
    return [one | other for one, other in zip(some, others, strict=True)]
