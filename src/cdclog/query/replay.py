"""Chooses what must be replayed beside some new mutations: as little of a table's history as will do.

A partition starts from the table's checkpoint, followed by the mutations of later runs. One with a write
that is older than the checkpoint is replayed from the stored mutations instead.

The choice travels as Bloom filters, so the driver holds no key. They may let more through, which changes
no result, as a base row or a partition is always read whole.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cdclog.cql.schema.model import Table
from cdclog.engine.columnar.arrays import Bools, numbers
from cdclog.engine.mutation_schema import Op
from cdclog.engine.reconcile.addresses import WIDE_DELETES, address_columns, address_hashes
from cdclog.execution.selection import Executors
from cdclog.execution.shuffle import scan_cost, scan_tasks
from cdclog.filesystem import sizes_in
from cdclog.iceberg.bloom import BloomFilter
from cdclog.iceberg.data_files import mutation_fields
from cdclog.iceberg.file_scan import FileScan
from cdclog.iceberg.predicates import Predicate
from cdclog.state_store.published import Checkpoint, TableState
from cdclog.times import BEGINNING, FOREVER

HISTORY_PER_MUTATION = 10  # a guess, for sizing a shuffle: how many stored mutations a new one brings in
_KEY_SCAN_SPEEDUP = 8  # over parsing as many bytes as the files have

logger = logging.getLogger(__name__)


class _Keys(NamedTuple):
    touched: BloomFilter  # partitions, by token
    late: BloomFilter  # those of them that cannot start from the checkpoint
    rows: BloomFilter  # base rows, by address


_Mark = Callable[[pa.RecordBatch, _Keys], None]


@dataclass(frozen=True)
class Replay:
    """Of a table's stored mutations, those from a truncation epoch on that match the predicates."""

    executors: Executors
    table: Table
    stored: TableState
    epoch: int
    where: Sequence[Predicate] = ()

    @cached_property
    def schema(self) -> pa.Schema:
        return mutation_fields(self.table, self.stored.writes).arrow

    @cached_property
    def checkpoint(self) -> Checkpoint | None:
        found = self.stored.checkpoint
        if not found or found.epoch != self.epoch:
            return None
        folder = f"{self.executors.warehouse.storage}/{found.folder}"
        if (found.compacted | found.recent).items() <= sizes_in(folder).items():
            return found
        logger.warning("the checkpoint in %s has lost files, so history is replayed until the next", folder)
        return None

    def published(self, *where: Predicate) -> list[FileScan]:
        """From the stored mutations alone."""
        if not self.stored.writes:
            return []
        from cdclog.iceberg.scan import open_table, plan_files  # PyIceberg is slow to import.

        table = open_table(self.stored.writes, self.executors.warehouse.settings.catalog)
        return list(plan_files(table, self.schema, *self._predicates, *where))

    def for_rows(self, new: Sequence[FileScan], count: int, since: int) -> list[FileScan]:
        """For the log of about `count` new mutations, none before `since`: only the base rows that matter.

        Those are their own, those of later writes, which may be restated, and those that any write reads.
        """
        if not self.stored.writes:
            return []
        table, until = self.table, self._until
        since = max(since, until + 1)  # A partition with an earlier write is replayed whole.

        def mark_new(batch: pa.RecordBatch, keys: _Keys) -> None:
            _mark_partitions(until, batch, keys)
            keys.rows.add(address_hashes(table, batch))

        def mark_old(batch: pa.RecordBatch, keys: _Keys) -> None:
            follows = numbers(batch["time"]) >= since
            reads = np.isin(numbers(batch["op"]), (Op.CONDITION, Op.DEFERRED_EDIT))
            keys.rows.add(address_hashes(table, batch.filter(follows | reads)))
            # Such a batch is restated as a whole, and its earlier rows cannot be told by their times.
            keys.late.add(numbers(batch["token"])[follows & (numbers(batch["start"]) < since)])

        keys = self._keys(new, count, mark_new, mark_old)
        return self._files(keys.touched, keys.late, partial(_is_needed, table, keys.rows))

    def for_partitions(self, new: Sequence[FileScan], count: int) -> list[FileScan]:
        """For about `count` new mutations: every base row of their partitions."""
        keys = self._keys(new, count, partial(_mark_partitions, self._until))
        return self._files(keys.touched, keys.late)

    def for_restatement(self, new: Sequence[FileScan], since: int) -> list[FileScan]:
        """The whole history of the partitions that have a new mutation, or one from that time on."""
        changed = [*new, *self.published(("time", ">=", since))]
        count = self.stored.writes.rows if self.stored.writes else 0
        keys = self._marked(changed, count, partial(_mark_partitions, FOREVER))
        return [file.where(("token", "in", keys.touched)) for file in self.published()]

    def for_table(self) -> list[FileScan]:
        later = self._later_runs if self.checkpoint else []
        count = self.checkpoint.rows if self.checkpoint else 0
        older = [file.where(("start", "<", self._until + 1)) for file in later]
        return self._files(None, self._marked(older, count, partial(_mark_partitions, self._until)).late)

    @property
    def _predicates(self) -> list[Predicate]:
        return [("epoch", ">=", self.epoch), ("op", "!=", Op.WATERMARK.value), *self.where]

    @property
    def _until(self) -> int:
        return self.checkpoint.until if self.checkpoint else BEGINNING

    @cached_property
    def _later_runs(self) -> list[FileScan]:
        return self.published(("run", ">=", self.checkpoint.run + 1)) if self.checkpoint else self.published()

    def _checkpoint_files(self, compacted: bool) -> list[FileScan]:
        if not (found := self.checkpoint):
            return []
        folder = f"{self.executors.warehouse.storage}/{found.folder}"
        files = (found.compacted if compacted else found.recent).items()
        return [FileScan(f"{folder}/{name}", size, self.schema, (), self._predicates) for name, size in files]

    def _keys(
        self, new: Sequence[FileScan], count: int, mark_new: _Mark, mark_old: _Mark | None = None
    ) -> _Keys:
        keys, until, run = (
            self._marked(new, count, mark_new),
            self._until,
            self.checkpoint and self.checkpoint.run,
        )

        def mark(batch: pa.RecordBatch, found: _Keys) -> None:
            if run:  # The checkpoint lacks a write that came late, but before these.
                is_missing = (numbers(batch["run"]) > run) & (numbers(batch["start"]) <= until)
                found.late.add(numbers(batch["token"])[is_missing])
            if mark_old:
                mark_old(batch, found)

        old = [*self._checkpoint_files(compacted=False), *self._later_runs] if run or mark_old else []
        return _united(keys, self._marked([f.where(("token", "in", keys.touched)) for f in old], count, mark))

    def _marked(self, files: Sequence[FileScan], count: int, mark: _Mark) -> _Keys:
        executor = self.executors.for_cost(scan_cost(files) // _KEY_SCAN_SPEEDUP)
        tasks = scan_tasks(files, executor.cores)
        columns = sorted({"run", "start", "time", *address_columns(self.table)})

        def read(task: int) -> Iterator[tuple[int, _Keys]]:
            keys = _Keys(*(BloomFilter(count) for _ in _Keys._fields))
            for batch in (batch for file in tasks[task] for batch in file.read(columns)):
                mark(batch, keys)
            yield 0, keys

        def unite(parts: Iterable[_Keys]) -> _Keys:
            return reduce(_united, parts)

        return executor.map_reduce(read, range(len(tasks)), unite, 1)[0]

    def _files(
        self,
        touched: BloomFilter | None,
        late: BloomFilter,
        residual: Callable[[pa.RecordBatch], Bools] | None = None,
    ) -> list[FileScan]:
        chosen: list[Predicate] = [] if touched is None else [("token", "in", touched)]
        files = [*self._checkpoint_files(compacted=True), *self._checkpoint_files(compacted=False)]
        files = [replace(file.where(*chosen), residual=residual) for file in (*files, *self._later_runs)]
        if not late:
            return files
        whole = (file.where(("token", "in", late), *chosen) for file in self.published())
        return [*(file.where(("token", "not in", late)) for file in files), *whole]


def _mark_partitions(until: int, batch: pa.RecordBatch, keys: _Keys) -> None:
    keys.touched.add(token := numbers(batch["token"]))
    keys.late.add(token[numbers(batch["start"]) <= until])


def _is_needed(table: Table, rows: BloomFilter, batch: pa.RecordBatch) -> Bools:
    return rows.contains(address_hashes(table, batch)) | np.isin(numbers(batch["op"]), WIDE_DELETES)


def _united(keys: _Keys, more: _Keys) -> _Keys:
    for own, other in zip(keys, more, strict=True):
        own.update(other)
    return keys
