"""Reads the published rows of a current or history table, in the columns that a run leaves it with."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from cdclog.cql.schema.model import Table
from cdclog.engine.columnar.arrays import Ints
from cdclog.engine.materialized.schema import RowSchema, name_of
from cdclog.iceberg.file_scan import FileScan
from cdclog.iceberg.predicates import POSITION, Predicate
from cdclog.iceberg.refs import SnapshotRef
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.materialized.refresh import Refresh
from cdclog.pipeline.outputs import CURRENT, Materialized


@dataclass(frozen=True)
class PublishedTable:
    output: Materialized
    ref: SnapshotRef | None  # None if no row of it stays
    old: RowSchema  # that its files are read in
    new: RowSchema
    truncations: tuple[int, ...]  # as they were published

    @classmethod
    def of(cls, run: RunContext, table: Table, output: Materialized, refresh: Refresh) -> PublishedTable:
        stored, new = run.base.stored(table), RowSchema(table, run.plan.options_of(table).decimal)
        if output is CURRENT:
            return cls(output, None if refresh.clears_current else stored.current, new, new, ())
        old = RowSchema(run.before(table), stored.options.decimal) if refresh.rewrites_history else new
        return cls(output, stored.history, old, new, stored.truncations)

    def files(self, run: RunContext, *where: Predicate) -> list[FileScan]:
        files = run.warehouse.files_of(self.ref, self.output.numbered(self.old, self.ref).arrow, *where)
        return sorted(files, key=lambda file: file.location)

    def read(self, file: FileScan, keys_only: bool = False) -> Iterator[pa.RecordBatch]:
        """With each row's position."""
        old, new, own = self.old, self.new, [*self.output.own_fields.names, POSITION]
        was, wanted = (schema.key if keys_only else schema.columns for schema in (old, new))
        for rows in file.read([*map(name_of, was), *own]):
            if old is not new:
                shown = new.shown({column.id: new.taken_from(old, rows, column) for column in wanted})
                rows = pa.record_batch(
                    [*shown.columns, *rows.select(own).columns], [*shown.schema.names, *own]
                )
            yield rows

    def epochs(self, starts: Ints) -> Ints:
        """Of the versions that start at these times, as the epochs' times do not overlap."""
        return np.searchsorted(np.maximum.accumulate(np.array(self.truncations, np.int64)), starts, "right")
