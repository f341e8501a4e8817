"""The check's first half for a current or history table: reads its staged and published rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from cdclog.cql.schema.model import Table
from cdclog.engine.materialized.decimals import has_decimals
from cdclog.engine.materialized.schema import EXPIRES_AT, TOKEN, VALID_FROM, VALID_TO, name_of
from cdclog.execution.key_search import Keys
from cdclog.iceberg.bloom import BloomFilter
from cdclog.iceberg.file_scan import FileScan, where
from cdclog.iceberg.manifests import row_count
from cdclog.iceberg.predicates import POSITION, Predicate
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.materialized.published import PublishedTable
from cdclog.pipeline.materialized.refresh import Refresh, RowsManifest
from cdclog.pipeline.outputs import CURRENT, Materialized
from cdclog.quality.log_batch.arrays import Ints, Words, integers
from cdclog.quality.log_batch.digests import key_digest, key_digests
from cdclog.quality.rules.materialized import CURRENT_RULE, HISTORY_RULE, RowKind, Rows, TableScope
from cdclog.times import BEGINNING, FOREVER

Summarised = Iterator[tuple[RowKind, Rows, Words]]  # with a digest of each row's partition key


def expiring(run: RunContext, table: Table, refresh: Refresh) -> list[Keys]:
    """The tokens of the current table's rows that have expired, whatever the run has counted."""
    if not run.plan.options_of(table).current:
        return []
    files = PublishedTable.of(run, table, CURRENT, refresh).files(run, (EXPIRES_AT, "<", run.plan.time + 1))
    return [Keys(files, [TOKEN], lambda batch: integers(batch[TOKEN]))]


@dataclass(frozen=True)
class StagedRows:
    """What a run has staged for one of the two tables, and the published rows that bear on it."""

    scope: TableScope
    table: PublishedTable
    rows: Sequence[FileScan]
    copies: Sequence[FileScan]
    published: Sequence[FileScan]
    deletes: Sequence[str]
    removed: int  # how many rows those delete

    @classmethod
    def of(
        cls,
        run: RunContext,
        table: Table,
        output: Materialized,
        refresh: Refresh,
        written: RowsManifest,
        changed: BloomFilter,
        since: int,
    ) -> StagedRows:
        """The partitions with a token in `changed` do so no earlier than `since`."""
        published, scope = (
            PublishedTable.of(run, table, output, refresh),
            TableScope(CURRENT_RULE, table, run.id, run.plan.time),
        )
        among: Predicate = (TOKEN, "in", changed)
        if output is CURRENT:
            scope = replace(scope, whole_from=BEGINNING if refresh.rebuilds_current else FOREVER)
            files = where(published.files(run), among)
        else:
            bounds = refresh.rebuilds_history_from, refresh.truncations, refresh.history_since
            scope = TableScope(HISTORY_RULE, table, run.id, scope.now, *bounds, refresh.rewrites_history)
            files = (
                published.files(run)
                if scope.is_copied
                else where(published.files(run, (VALID_TO, "not <", since)), among)
            )
        schema = output.numbered(published.new, run.base.stored(table).outputs.get(output.name)).arrow
        deletes = [entry.file.location for entry in written.deletes]
        staged = FileScan.of(written.rows, schema), FileScan.of(written.copies, schema)
        return cls(scope, published, *staged, files, deletes, sum(map(row_count, deletes)))

    def staged(self, file: FileScan) -> Summarised:
        return ((RowKind.STAGED, *self._summaries(rows)) for rows in file.read())

    def copied(self, file: FileScan) -> Summarised:
        return ((RowKind.COPIED, *self._summaries(rows)) for rows in file.read())

    def earlier(self, file: FileScan) -> Summarised:
        removed = replace(file, deletes=self.deletes).deleted_positions()
        for rows in self.table.read(file, keys_only=not self.scope.is_copied):
            found, partitions = self._summaries(rows)
            if self.scope.is_copied:
                ends = np.array([*self.scope.truncations, FOREVER])[self.table.epochs(found["start"])]
                found["end"] = np.minimum(found["end"], ends)
            is_removed = np.isin(integers(rows[POSITION]), removed)
            for kind, chosen in (
                (RowKind.KEPT, ~is_removed & (found["start"] < found["end"])),
                (RowKind.REMOVED, is_removed),
            ):
                yield kind, found[chosen], partitions[chosen]

    def _summaries(self, rows: pa.RecordBatch) -> tuple[Rows, Words]:
        current, names = self.scope.table.current, set(rows.schema.names)
        values = {column.id: rows[name_of(column)] for column in current.columns if name_of(column) in names}
        start = _times(rows[VALID_FROM]) if VALID_FROM in names else np.full(len(rows), BEGINNING)
        found = self.scope.summaries(
            values, integers(rows[TOKEN]), start, _times(rows[self.table.output.time_column])
        )
        key = [column for column in current.partition_key if not has_decimals(column.type)]
        return found, key_digest(key, key_digests(key, lambda column: values[column.id]), len(rows))


def _times(timestamps: pa.Array) -> Ints:
    return integers(timestamps, null=FOREVER)
