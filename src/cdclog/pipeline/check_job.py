"""Runs the built-in rules over staged Parquet files, for any number of tables, in one job.

The rules test the order in which rows are stored, which a DataFrame scan does not keep: it splits and
packs files as it likes. So each task reads whole files with Arrow, and no row passes through the JVM.
Only reconciliation keys are shuffled, 33 bytes for each write and each CDC batch, and only counts return.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cdclog.execution.selection import Executors, into_tasks
from cdclog.iceberg.manifests import Manifest, row_groups
from cdclog.quality.context import ValidationContext
from cdclog.quality.evaluator import CHUNK_ROWS, PartialMetrics, RuleEvaluator
from cdclog.quality.rules.completeness import (
    RECONCILIATION_KEY,
    ReconciliationKeys,
    into_buckets,
    mutation_keys,
    reconcile,
)

_COST_PER_OPEN = 64 * 2**10  # of a file, however small
KEYS_PER_BUCKET = 1_000_000

# A table's number, a bucket's, and either the metrics of one log file or some reconciliation keys.
_Found = tuple[int, int, PartialMetrics | bytes]


@dataclass(frozen=True)
class StagedTable:
    """One table's staged files. Each file of the log must hold whole streams."""

    context: ValidationContext
    log_files: Manifest
    mutation_files: Manifest
    mutations: int  # roughly how many, for sizing the shuffle


class _File(NamedTuple):
    cost: int
    table: int
    is_log: bool
    location: str


def evaluate_rules(executors: Executors, tables: Sequence[StagedTable]) -> list[PartialMetrics]:
    files = [
        _File(file.size + _COST_PER_OPEN, number, is_log, file.location)
        for number, table in enumerate(tables)
        for is_log, own in ((True, table.log_files), (False, table.mutation_files))
        for file in own
    ]
    executor = executors.for_cost(sum(file.cost for file in files))
    # The largest come first, so that the small ones fill the gaps at the end.
    tasks = into_tasks(sorted(files, reverse=True), lambda file: file.cost, executor.cores)

    def read(task: list[_File]) -> Iterator[tuple[int, _Found]]:
        for file in task:
            for bucket, found in _read(tables[file.table], file):
                yield file.table + bucket, (file.table, bucket, found)

    totals = [PartialMetrics() for _ in tables]
    for sums in executor.map_reduce(read, tasks, _reconciled, _buckets(sum(t.mutations for t in tables))):
        for number, metrics in sums.items():
            totals[number] += metrics
    return totals


def _buckets(mutations: int) -> int:
    return 1 + 2 * mutations // KEYS_PER_BUCKET


def _read(table: StagedTable, file: _File) -> Iterator[tuple[int, PartialMetrics | bytes]]:
    def bucketed(keys: list[ReconciliationKeys]) -> Iterator[tuple[int, bytes]]:
        for bucket, some in into_buckets(np.concatenate(keys), _buckets(table.mutations)) if keys else ():
            yield bucket, some.tobytes()

    groups = row_groups(file.location, CHUNK_ROWS)
    if not file.is_log:  # Each row group holds whole statements.
        yield from bucketed([mutation_keys(table.context, pa.concat_batches(list(rows))) for rows in groups])
        return
    evaluator, held, count = RuleEvaluator(table.context), [], 0
    for keys in evaluator.read(itertools.chain.from_iterable(groups)):
        held.append(keys)
        if (count := count + len(keys)) >= KEYS_PER_BUCKET:
            yield from bucketed(held)
            held, count = [], 0
    yield from bucketed(held)
    yield 0, evaluator.result()


def _reconciled(entries: Iterable[_Found]) -> dict[int, PartialMetrics]:
    totals, buckets = defaultdict[int, PartialMetrics](PartialMetrics), defaultdict(list)
    for table, bucket, found in entries:
        if isinstance(found, PartialMetrics):
            totals[table] += found
        else:
            buckets[table, bucket].append(found)
    for (table, _), parts in buckets.items():
        totals[table] += PartialMetrics(balance=reconcile(np.frombuffer(b"".join(parts), RECONCILIATION_KEY)))
    return totals
