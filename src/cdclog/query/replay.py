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
from cdclog.execution.shuffle import scan_cost
from cdclog.filesystem import sizes_in
from cdclog.iceberg.bloom import BloomFilter
from cdclog.iceberg.data_files import mutation_fields
from cdclog.iceberg.file_scan import FileScan, RowFilter
from cdclog.iceberg.predicates import Predicate
from cdclog.state_store.published import Checkpoint, TableState
from cdclog.times import BEGINNING

HISTORY_PER_MUTATION = 10  # a guess, for sizing a shuffle: how many stored mutations a new one brings in
_SEARCH_SPEEDUP = 32  # over parsing as many bytes as the files have

logger = logging.getLogger(__name__)


class _Keys(NamedTuple):
    touched: BloomFilter  # partitions, by token
    late: BloomFilter  # those of them that cannot start from the checkpoint
    rows: BloomFilter  # base rows, by address


# Some scans, and what their rows add to the keys.
_Search = tuple[Iterable[FileScan], Callable[[pa.RecordBatch, _Keys], None]]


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
        table, since = self.table, max(since, self._until + 1)  # An earlier write has its partition replayed.

        def add_rows(batch: pa.RecordBatch, keys: _Keys) -> None:
            keys.rows.add(address_hashes(table, batch))

        keys = self._search(count, *self._partitions_of(new), (new, add_rows))
        old = _where([*self._checkpoint_files(compacted=False), *self._later_runs], _among(keys.touched))
        later = _where(old, ("time", ">=", since))
        found = self._search(
            count,
            (_where(self._missing, _among(keys.touched)), _add_late),
            (later, add_rows),
            (_where(old, ("op", ">=", Op.CONDITION.value)), add_rows),
            # Such a batch is restated as a whole, and its earlier rows cannot be told by their times.
            (_where(later, ("start", "<", since)), _add_late),
        )
        keys = _united(keys, found)
        return self._files(
            keys.touched, keys.late, RowFilter(address_columns(table), partial(_is_needed, table, keys.rows))
        )

    def for_partitions(self, new: Sequence[FileScan], count: int) -> list[FileScan]:
        """For about `count` new mutations: every base row of their partitions."""
        keys = self._search(count, *self._partitions_of(new))
        keys = _united(keys, self._search(count, (_where(self._missing, _among(keys.touched)), _add_late)))
        return self._files(keys.touched, keys.late)

    def for_restatement(self, new: Sequence[FileScan], since: int) -> list[FileScan]:
        """The whole history of the partitions that have a new mutation, or one from that time on."""
        changed = [*new, *self.published(("time", ">=", since))]
        keys = self._search(self.stored.writes.rows if self.stored.writes else 0, (changed, _add_touched))
        return _where(self.published(), _among(keys.touched))

    def for_table(self) -> list[FileScan]:
        count = self.checkpoint.rows if self.checkpoint else 0
        return self._files(None, self._search(count, (self._missing, _add_late)).late)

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

    @property
    def _missing(self) -> list[FileScan]:
        """The stored mutations that belong in the checkpoint, but came after it was made."""
        return _where(self._later_runs, ("start", "<", self._until + 1)) if self.checkpoint else []

    def _partitions_of(self, new: Sequence[FileScan]) -> list[_Search]:
        return [(new, _add_touched), (_where(new, ("start", "<", self._until + 1)), _add_late)]

    def _search(self, count: int, *searches: _Search) -> _Keys:
        """Their predicates rule out most row groups, so a file costs little more than its footer."""
        scans = [(file, add) for files, add in searches for file in files]
        executor = self.executors.for_cost(scan_cost(file for file, _ in scans) // _SEARCH_SPEEDUP)
        columns, tasks = address_columns(self.table), executor.cores

        def read(task: int) -> Iterator[tuple[int, _Keys]]:
            keys = _Keys(*(BloomFilter(count) for _ in _Keys._fields))
            for file, add in scans[task::tasks]:
                for batch in file.read(columns):
                    add(batch, keys)
            yield 0, keys

        found: list[_Keys] = executor.map_reduce(read, range(tasks), partial(reduce, _united), 1)
        return found[0]

    def _files(
        self, touched: BloomFilter | None, late: BloomFilter, rows: RowFilter | None = None
    ) -> list[FileScan]:
        chosen = [] if touched is None else [_among(touched)]
        files = [*self._checkpoint_files(compacted=True), *self._checkpoint_files(compacted=False)]
        files = [replace(file, row_filter=rows) for file in _where([*files, *self._later_runs], *chosen)]
        if not late:
            return files
        return _where(files, ("token", "not in", late)) + _where(self.published(), _among(late), *chosen)


def _where(files: Iterable[FileScan], *predicates: Predicate) -> list[FileScan]:
    return [file.where(*predicates) for file in files]


def _among(tokens: BloomFilter) -> Predicate:
    return "token", "in", tokens


def _add_touched(batch: pa.RecordBatch, keys: _Keys) -> None:
    keys.touched.add(numbers(batch["token"]))


def _add_late(batch: pa.RecordBatch, keys: _Keys) -> None:
    keys.late.add(numbers(batch["token"]))


def _is_needed(table: Table, rows: BloomFilter, batch: pa.RecordBatch) -> Bools:
    return rows.contains(address_hashes(table, batch)) | np.isin(numbers(batch["op"]), WIDE_DELETES)


def _united(keys: _Keys, more: _Keys) -> _Keys:
    for own, other in zip(keys, more, strict=True):
        own.update(other)
    return keys
