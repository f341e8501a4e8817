"""Finds what the checks need of earlier runs: stored mutations, and published rows that a run could repeat.

Emit makes its own choice, in `query/replay.py`. With one choice for both, history that failed to load would
be missed by neither.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import pyarrow as pa

from cdclog.cql.schema.model import Table
from cdclog.cql.values.timeuuids import MIN_MICROS
from cdclog.execution.key_search import Keys, bloom_filters
from cdclog.execution.selection import Executors
from cdclog.iceberg.bloom import BloomFilter
from cdclog.iceberg.data_files import log_fields, mutation_fields
from cdclog.iceberg.file_scan import FileScan, RowFilter, where
from cdclog.iceberg.manifests import DeleteFile
from cdclog.iceberg.predicates import Predicate
from cdclog.quality.log_batch.arrays import Bools, Ints, integers
from cdclog.quality.log_batch.digests import combined, identities
from cdclog.quality.log_batch.format import WRITETIME
from cdclog.quality.reference.mutations import CONDITION, WATERMARK, WIDE_DELETES, Mutations, value_name
from cdclog.state_store.published import Checkpoint, TableState
from cdclog.times import BEGINNING


@dataclass(frozen=True)
class EarlierRuns:
    executors: Executors
    table: Table
    stored: TableState
    epoch: int  # the first that matters
    deleted: Sequence[DeleteFile] = ()  # by the run

    @cached_property
    def schema(self) -> pa.Schema:
        return mutation_fields(self.table, self.stored.writes).arrow

    def everything(self) -> list[FileScan]:
        """What a new checkpoint must stand for."""
        [late] = bloom_filters(
            self.executors, self._checkpoint.rows, [Keys(self._too_old(self._since_checkpoint))]
        )
        return self._either(late, [*self._compacted, *self._uncompacted])

    def of_partitions(self, tokens: BloomFilter, new: Sequence[FileScan], count: int) -> list[FileScan]:
        """What gives all base rows of these partitions, from just before `count` new mutations on."""
        touched: Predicate = ("token", "in", tokens)
        too_old = self._too_old([*new, *where(self._since_checkpoint, touched)])
        [late] = bloom_filters(self.executors, count, [Keys(too_old)])
        return where(self._either(late, [*self._compacted, *self._uncompacted]), touched)

    def restated_from(self, new: Sequence[FileScan], time: int, also: Sequence[Keys] = ()) -> list[FileScan]:
        """The whole history of each partition that has a new mutation, or any from that time on."""
        changed = [Keys([*new, *where(self.history, ("time", ">=", time))]), *also]
        [tokens] = bloom_filters(
            self.executors, self.stored.writes.rows if self.stored.writes else 0, changed
        )
        return where(self.history, ("token", "in", tokens))

    def beneath(self, new: Sequence[FileScan], count: int, since: int) -> list[FileScan]:
        """The history of every base row whose log `count` new mutations, none before `since`, can change."""
        if not self.stored.writes:
            return []
        columns = ["token", "op", *map(value_name, self.table.current.clustering_key)]
        rows_of = partial(Keys, columns=columns, of=partial(_row_hashes, self.table))
        search = partial(bloom_filters, self.executors, count)
        tokens, late, rows = search([Keys(new)], [Keys(self._too_old(new))], [rows_of(new)])
        touched: Predicate = ("token", "in", tokens)
        since = max(since, self._checkpoint.until + 1)  # An earlier write makes its partition late.
        bearing = [("time", ">=", since), ("op", ">=", CONDITION)]
        more_late, more_rows = search(
            [Keys(where(self._too_old(self._since_checkpoint), touched))],
            [rows_of(where(self._uncompacted, touched, predicate)) for predicate in bearing],
        )
        files = [*self._compacted, *self._uncompacted]
        # After a change of type, a key is no longer stored in one column.
        if not any(column.is_retyped for column in self.table.current.clustering_key):
            needed = RowFilter(columns, partial(_is_needed, self.table, rows | more_rows))
            files = [replace(file, row_filter=needed) for file in files]
        return where(self._either(late | more_late, files), touched)

    def log(self, since: int, until: int) -> list[FileScan]:
        if not (ref := self.stored.log):
            return []
        span = [(WRITETIME, ">=", min(max(since, MIN_MICROS), 2**62)), (WRITETIME, "<", min(until, 2**62))]
        return self.executors.warehouse.files_of(ref, log_fields(self.table, ref).arrow, *span)

    def _either(self, late: BloomFilter, others: list[FileScan]) -> list[FileScan]:
        """A checkpoint does not stand for a partition that has since had an older write."""
        if not late:
            return others
        return [*where(self.history, ("token", "in", late)), *where(others, ("token", "not in", late))]

    def _too_old(self, files: Sequence[FileScan]) -> list[FileScan]:
        return where(files, ("start", "<", self._checkpoint.until + 1)) if self._checkpoint.folder else []

    @cached_property
    def _checkpoint(self) -> Checkpoint:
        found = self.stored.checkpoint
        is_usable = found and found.epoch == self.epoch and found.is_whole(self.executors.warehouse.storage)
        return found if found and is_usable else Checkpoint(-1, self.epoch, BEGINNING, "", {}, {}, 0)

    @property
    def _compacted(self) -> list[FileScan]:
        return self._in_checkpoint(self._checkpoint.compacted)

    @property
    def _uncompacted(self) -> list[FileScan]:
        return [*self._in_checkpoint(self._checkpoint.recent), *self._since_checkpoint]

    def _in_checkpoint(self, sizes: dict[str, int]) -> list[FileScan]:
        folder = f"{self.executors.warehouse.storage}/{self._checkpoint.folder}"
        return [FileScan(f"{folder}/{name}", size, self.schema) for name, size in sizes.items()]

    @cached_property
    def history(self) -> list[FileScan]:
        return self._mutations()

    @cached_property
    def _since_checkpoint(self) -> list[FileScan]:
        return (
            self._mutations(("run", ">=", self._checkpoint.run + 1))
            if self._checkpoint.folder
            else self.history
        )

    def _mutations(self, *predicates: Predicate) -> list[FileScan]:
        wanted = ("epoch", ">=", self.epoch), ("op", "!=", WATERMARK), *predicates
        return self.executors.warehouse.files_of(self.stored.writes, self.schema, *wanted, less=self.deleted)


def _row_hashes(table: Table, batch: pa.RecordBatch) -> Ints:
    keys = (identities(batch[value_name(column)], column.type) for column in table.current.clustering_key)
    return combined(integers(batch["token"]), *keys).view("i8")


def _is_needed(table: Table, rows: BloomFilter, batch: pa.RecordBatch) -> Bools:
    return rows.contains(_row_hashes(table, batch)) | Mutations(table, batch).is_op(*WIDE_DELETES)


def time_hashes(batch: pa.RecordBatch) -> Ints:
    return combined(integers(batch[WRITETIME])).view("i8")
