"""Runs the built-in rules over staged Parquet files, for any number of tables, in one Spark job.

The rules judge the order in which rows are stored, which a DataFrame scan does not keep: it splits and
packs files as it likes. So each task reads whole files with Arrow, and no row passes through the JVM.
Only receipts are shuffled, 33 bytes for each write and each group, and only counts reach the driver.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cdclog.filesystem import filesystem
from cdclog.iceberg.manifests import Manifest
from cdclog.quality.context import ValidationContext
from cdclog.quality.evaluator import CHUNK_ROWS, PartialMetrics, RuleEvaluator
from cdclog.quality.rules.completeness import (
    RECONCILIATION_KEY,
    ReconciliationKeys,
    into_buckets,
    mutation_keys,
    reconcile,
)

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

# Sizes of compressed Parquet.
BYTES_WORTH_A_JOB = 2 * 2**20
BYTES_PER_TASK = 32 * 2**20
_BYTES_PER_OPEN = 64 * 2**10  # what it costs to open a file, however small

RECEIPTS_PER_BUCKET = 1_000_000

Key = tuple[int, int]  # the number of a target, and of one of its buckets
Found = PartialMetrics | bytes  # what a part of a log shows, or some receipts


@dataclass(frozen=True)
class StagedTable:
    """One table's staged files. Each file of the log must hold whole streams."""

    subject: ValidationContext
    log_files: Manifest
    writes_files: Manifest
    writes: int  # roughly how many rows are there, for sizing the shuffle

    @property
    def buckets(self) -> int:
        return 1 + 2 * self.writes // RECEIPTS_PER_BUCKET


@dataclass(frozen=True)
class _Part:
    target: int
    is_log: bool
    file: str
    size: int


def evaluate_rules(spark: Callable[[], SparkSession], targets: Sequence[StagedTable]) -> list[PartialMetrics]:
    """What each target shows. Spark is asked for only if there is enough to read."""
    parts = [part for number, target in enumerate(targets) for part in _parts(number, target)]
    size = sum(part.size for part in parts)
    totals = _on_spark(spark(), targets, parts, size) if size >= BYTES_WORTH_A_JOB else _here(targets, parts)
    return [totals.get(number, PartialMetrics()) for number in range(len(targets))]


def _here(targets: Sequence[StagedTable], parts: list[_Part]) -> dict[int, PartialMetrics]:
    return _sums(_reconciled(entry for part in parts for entry in _read(targets[part.target], part)))


def _on_spark(
    spark: SparkSession, targets: Sequence[StagedTable], parts: list[_Part], size: int
) -> dict[int, PartialMetrics]:
    context = spark.sparkContext
    packs = list(_packs(parts, min(BYTES_PER_TASK, size // context.defaultParallelism)))
    reducers = 1 + 2 * sum(target.writes for target in targets) // RECEIPTS_PER_BUCKET
    shared = context.broadcast(targets)
    try:
        return (
            context.parallelize(packs, len(packs))
            .flatMap(lambda pack: (e for part in pack for e in _read(shared.value[part.target], part)))
            .partitionBy(reducers, sum)
            .mapPartitions(lambda entries: [_sums(_reconciled(entries))])
            .reduce(lambda one, other: _sums([*one.items(), *other.items()]))
        )
    finally:
        shared.destroy()


def _parts(number: int, target: StagedTable) -> Iterator[_Part]:
    for is_log, files in ((True, target.log_files), (False, target.writes_files)):
        for file in files:
            yield _Part(number, is_log, file.location, file.size + _BYTES_PER_OPEN)


def _packs(parts: list[_Part], limit: int) -> Iterator[list[_Part]]:
    """Each is one task's work. The largest come first, so that the small ones fill the gaps at the end."""
    pack: list[_Part] = []
    size = 0
    for part in sorted(parts, key=lambda part: -part.size):
        pack.append(part)
        size += part.size
        if size >= limit:
            yield pack
            pack, size = [], 0
    if pack:
        yield pack


def _read(target: StagedTable, part: _Part) -> Iterator[tuple[Key, Found]]:
    if not part.is_log:
        # Each row group holds whole statements.
        groups = (pa.concat_batches(list(batches)) for batches in _row_groups(part.file))
        yield from _bucketed(target, part, [mutation_keys(target.subject, rows) for rows in groups])
        return
    inspector, held, count = RuleEvaluator(target.subject), [], 0
    for receipts in inspector.read(itertools.chain.from_iterable(_row_groups(part.file))):
        held.append(receipts)
        count += len(receipts)
        if count >= RECEIPTS_PER_BUCKET:
            yield from _bucketed(target, part, held)
            held, count = [], 0
    yield from _bucketed(target, part, held)
    yield (part.target, 0), inspector.result()


def _row_groups(file: str) -> Iterator[Iterator[pa.RecordBatch]]:
    system, path = filesystem(file)
    with system.open_input_file(path) as stream:
        parquet = pq.ParquetFile(stream)
        for group in range(parquet.num_row_groups):  # One at a time, so that wide rows stay bounded.
            yield parquet.iter_batches(CHUNK_ROWS, [group], use_threads=False)


def _bucketed(
    target: StagedTable, part: _Part, receipts: list[ReconciliationKeys]
) -> Iterator[tuple[Key, Found]]:
    if receipts:
        for bucket, some in into_buckets(np.concatenate(receipts), target.buckets):
            yield (part.target, bucket), some.tobytes()


def _reconciled(entries: Iterable[tuple[Key, Found]]) -> Iterator[tuple[int, PartialMetrics]]:
    buckets = defaultdict(list)
    for key, found in entries:
        if isinstance(found, PartialMetrics):
            yield key[0], found
        else:
            buckets[key].append(found)
    for (target, _), pieces in buckets.items():
        yield target, PartialMetrics(balance=reconcile(np.frombuffer(b"".join(pieces), RECONCILIATION_KEY)))


def _sums(partials: Iterable[tuple[int, PartialMetrics]]) -> dict[int, PartialMetrics]:
    totals: dict[int, PartialMetrics] = {}
    for target, partial in partials:
        totals[target] = totals.get(target, PartialMetrics()) + partial
    return totals
