"""Chooses what must be replayed beside some new mutations: as little of a table's history as will do.

A partition starts from the table's checkpoint, followed by the mutations of later runs. One with a write
that is older than the checkpoint is replayed from the stored mutations instead.

The choice travels as Bloom filters, so the driver holds no key. They may let more through, which changes
no result, as a base row or a partition is always read whole.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from cdclog.cql.schema.model import Table
from cdclog.cql.values.timeuuids import MIN_MICROS
from cdclog.engine.columnar.arrays import Bools, numbers
from cdclog.engine.mutation_schema import Op
from cdclog.engine.reconcile.addresses import WIDE_DELETES, address_columns, address_hashes
from cdclog.execution.key_search import Keys, bloom_filters
from cdclog.execution.selection import Executors
from cdclog.iceberg.bloom import BloomFilter
from cdclog.iceberg.data_files import mutation_fields
from cdclog.iceberg.file_scan import FileScan, RowFilter, where
from cdclog.iceberg.manifests import DeleteFile
from cdclog.iceberg.predicates import Predicate
from cdclog.state_store.published import Checkpoint, TableState
from cdclog.times import BEGINNING

HISTORY_PER_MUTATION = 10  # a guess, for sizing a shuffle: how many stored mutations a new one brings in

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Replay:
    """Of a table's stored mutations, those from a truncation epoch on that match the predicates."""

    executors: Executors
    table: Table
    stored: TableState
    epoch: int
    where: Sequence[Predicate] = ()
    deleted: Sequence[DeleteFile] = ()  # by the run; no checkpoint holds those mutations

    @cached_property
    def schema(self) -> pa.Schema:
        return mutation_fields(self.table, self.stored.writes).arrow

    @cached_property
    def checkpoint(self) -> Checkpoint | None:
        found = self.stored.checkpoint
        if not found or found.epoch != self.epoch:
            return None
        if found.is_whole(storage := self.executors.warehouse.storage):
            return found
        folder = f"{storage}/{found.folder}"
        logger.warning("the checkpoint in %s has lost files, so history is replayed until the next", folder)
        return None

    def published(self, *predicates: Predicate) -> list[FileScan]:
        """From the stored mutations alone."""
        ref, all_ = self.stored.writes, (*self._predicates, *predicates)
        return self.executors.warehouse.files_of(ref, self.schema, *all_, less=self.deleted)

    def for_rows(self, new: Sequence[FileScan], count: int, since: int) -> list[FileScan]:
        """For the log of about `count` new mutations, none before `since`: only the base rows that matter.

        Those are their own, those of later writes, which may be restated, and those that any write reads.
        """
        if not self.stored.writes:
            return []
        table, since = self.table, max(since, self._until + 1)  # An earlier write has its partition replayed.

        rows_of = partial(Keys, columns=address_columns(table), of=partial(address_hashes, table))
        touched, late, rows = bloom_filters(self.executors, count, *self._partitions_of(new), [rows_of(new)])
        old = where([*self._checkpoint_files(compacted=False), *self._later_runs], _among(touched))
        later = where(old, ("time", ">=", since))
        more_late, more_rows = bloom_filters(
            self.executors,
            count,
            # A batch that began earlier is restated as a whole, and its rows cannot be told by their times.
            [Keys(where(self._missing, _among(touched))), Keys(where(later, ("start", "<", since)))],
            [rows_of(later), rows_of(where(old, ("op", ">=", Op.CONDITION.value)))],
        )
        needed = RowFilter(address_columns(table), partial(_is_needed, table, rows | more_rows))
        return self._files(touched, late | more_late, needed)

    def for_partitions(
        self, new: Sequence[FileScan], count: int, also: Sequence[Keys] = ()
    ) -> list[FileScan]:
        """For about `count` new mutations: every base row of their partitions, and of those in `also`."""
        if not self.stored.writes:
            return []
        own, too_old = self._partitions_of(new)
        touched, late = bloom_filters(self.executors, count, [*own, *also], too_old)
        [more_late] = bloom_filters(self.executors, count, [Keys(where(self._missing, _among(touched)))])
        return self._files(touched, late | more_late)

    def for_restatement(
        self, new: Sequence[FileScan], since: int, also: Sequence[Keys] = ()
    ) -> list[FileScan]:
        """The whole history of the partitions that have a new mutation, or one from that time on."""
        changed = Keys([*new, *self.published(("time", ">=", since))])
        [touched] = bloom_filters(
            self.executors, self.stored.writes.rows if self.stored.writes else 0, [changed, *also]
        )
        return where(self.published(), _among(touched))

    def for_table(self) -> list[FileScan]:
        count = self.checkpoint.rows if self.checkpoint else 0
        [late] = bloom_filters(self.executors, count, [Keys(self._missing)])
        return self._files(None, late)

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
        return where(self._later_runs, ("start", "<", self._until + 1)) if self.checkpoint else []

    def _partitions_of(self, new: Sequence[FileScan]) -> tuple[list[Keys], list[Keys]]:
        """All of them, and those that cannot start from the checkpoint."""
        return [Keys(new)], [Keys(where(new, ("start", "<", self._until + 1)))]

    def _files(
        self, touched: BloomFilter | None, late: BloomFilter, rows: RowFilter | None = None
    ) -> list[FileScan]:
        chosen = [] if touched is None else [_among(touched)]
        files = [*self._checkpoint_files(compacted=True), *self._checkpoint_files(compacted=False)]
        files = [replace(file, row_filter=rows) for file in where([*files, *self._later_runs], *chosen)]
        if not late:
            return files
        return where(files, ("token", "not in", late)) + where(self.published(), _among(late), *chosen)


def replayed_rows(stored: TableState, new: int, is_whole: bool = False) -> int:
    """About how many mutations a run with so many new ones works on."""
    history = stored.writes.rows if stored.writes else 0
    if not is_whole and (stored.restate_from is None or stored.restate_from > MIN_MICROS):
        history = min(history, HISTORY_PER_MUTATION * new)
    return new + history


def _among(tokens: BloomFilter) -> Predicate:
    return "token", "in", tokens


def _is_needed(table: Table, rows: BloomFilter, batch: pa.RecordBatch) -> Bools:
    return rows.contains(address_hashes(table, batch)) | np.isin(numbers(batch["op"]), WIDE_DELETES)
