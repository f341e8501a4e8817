"""Groups a chunk into row changes. A row change is all that one CDC batch logs for one base row."""

import numpy as np

from cdclog.cql.schema.model import Column, Role
from cdclog.quality.log_batch.arrays import Bools, Ints, mask, numbered
from cdclog.quality.log_batch.format import DELETED, IMAGES, WRITES, LogOperation
from cdclog.quality.log_batch.range_bounds import RangeBounds
from cdclog.quality.log_batch.rows import LogRows

NO_ROW = -1


class LoggedRowChanges:
    """Arrays have an entry for each row change."""

    def __init__(self, rows: LogRows, bounds: RangeBounds) -> None:
        self.rows, context = rows, rows.context
        delete = LogOperation.ROW_DELETE if context.clustering_key else LogOperation.PARTITION_DELETE
        members = np.flatnonzero(rows.is_op(*IMAGES, *WRITES, delete) & rows.shows_keys)
        self.members, self._is_member = members, mask(len(rows), members)  # the rows of all changes
        self.of_row = np.full(len(rows), -1)
        self.of_row[members], firsts = numbered((rows.row_key + rows.batch.view(np.uint64))[members])

        self.row = members[firsts]
        self.batch, self.version = rows.batch[self.row], rows.version[self.row]
        self.is_static = rows.is_static[self.row]
        self.has_pre_images = context.has_pre_images[self.version]
        self.has_full_deltas = context.has_full_deltas[self.version]

        self.pre, self.post = (self.row_where(rows.is_op(op)) for op in IMAGES)
        self.is_written = self.having(rows.is_op(*WRITES))
        self.is_deleted = self.having(rows.is_op(delete))
        # By a delete of any kind in its own CDC batch.
        self.is_covered: Bools = (
            self.is_deleted
            | self.having(bounds.encloses)
            | rows.batches_with(rows.is_op(LogOperation.PARTITION_DELETE))[self.batch]
        )
        self._touched: dict[int, Bools] = {}

    def __len__(self) -> int:
        return len(self.row)

    def rows_where(self, chosen: Bools) -> Ints:
        return np.flatnonzero(chosen & self._is_member)

    def row_where(self, chosen: Bools) -> Ints:
        """One of each change's chosen rows, or NO_ROW."""
        found, rows = np.full(len(self), NO_ROW), self.rows_where(chosen)
        found[self.of_row[rows]] = rows
        return found

    def having(self, chosen: Bools) -> Bools:
        return mask(len(self), self.of_row[self.rows_where(chosen)])

    def has_column(self, column: Column) -> Bools:
        """Whether the base row has this column, in the change's version of the table."""
        has_column = self.rows.context.has_column(column)[self.version]
        return np.asarray(has_column & (self.is_static == (column.role is Role.STATIC)))

    def touches(self, column: Column) -> Bools:
        """Whether a delta shows a change to this column."""
        if column.id not in self._touched:
            self._touched[column.id] = self.having(self.rows.is_op(*WRITES) & self.rows.fills(column))
        return self._touched[column.id]

    def pre_image_covers(self, column: Column) -> Bools:
        """Meaningful only where there is a pre-image."""
        return (self.rows.has(column.name) | self.rows.has(DELETED + column.name))[self.pre]
