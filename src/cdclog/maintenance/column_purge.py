"""Which values `expire` takes out of a table's files: of dropped and excluded columns, or all of them."""

from __future__ import annotations

import logging
import secrets
from dataclasses import dataclass, field, replace
from functools import cached_property

import pyarrow as pa

from cdclog.cql.schema.model import Column, Table
from cdclog.cql.types import is_multi_cell
from cdclog.engine.exclusion import excluded_columns, fields_of, nulled, without_columns
from cdclog.engine.log_schema import DELETED_ELEMENTS
from cdclog.engine.materialized.schema import name_of
from cdclog.engine.mutation_schema import Op
from cdclog.engine.placeholders import Placeholders
from cdclog.options import TableOptions
from cdclog.pipeline.exclusion import read_columns, unpurged
from cdclog.pipeline.outputs import LOG, RETRACTED, Materialized, Output
from cdclog.query.time_travel import MutationScan
from cdclog.sinks import offsets
from cdclog.state_store.published import Provenance, TableState
from cdclog.times import BEGINNING, FOREVER, to_text

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ColumnPurge:
    """What becomes of each row, as every file of the table is written again."""

    table: Table
    is_ignored: bool = False
    excluded: list[Column] = field(default_factory=list)
    dropped: list[Placeholders] = field(default_factory=list)
    restates: bool = False  # the mutations lose cells, and so give other log rows and versions

    @classmethod
    def due(cls, history: MutationScan, options: TableOptions) -> ColumnPurge | None:
        """Warns of the values that must stay for now."""
        table, stored = history.table, history.stored
        if not (stored.writes or stored.pending):
            return None
        is_new = bool(unpurged(table, stored, options))
        if options.ignore:
            return cls(table, is_ignored=True) if is_new else None
        excluded, needs, key = excluded_columns(table, options), _Needs(history), secrets.token_bytes(32)
        dropped = [
            Placeholders(column, until, key)
            for column in table.all_columns
            if column not in excluded and (until := needs.purgeable(column)) is not None
        ]
        if not is_new:
            return cls(table, dropped=dropped) if dropped else None
        return cls(table, False, excluded, dropped, _is_written(history, excluded))

    def __str__(self) -> str:
        names = dict.fromkeys(c.name for c in (*self.excluded, *(own.column for own in self.dropped)))
        return "every row, as it is ignored" if self.is_ignored else f"the values of {', '.join(names)}"

    def rows(self, output: Output, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Only mutations are still read with a dropped column."""
        if self.is_ignored:
            return rows.slice(0, 0)
        if isinstance(output, Materialized):
            return nulled(rows, [name_of(c) for c in self.excluded if c in self.table.current.columns])
        if output in (LOG, RETRACTED):
            shown = (c.name for c in self.table.log_columns if c.id in {own.id for own in self.excluded})
            return nulled(rows, [prefix + name for name in shown for prefix in ("", DELETED_ELEMENTS)])
        for placeholders in self.dropped:
            rows = placeholders.put(rows)
        return without_columns(rows, self.excluded)

    def state(self, stored: TableState, last_run: int) -> TableState:
        """What is published with the new files."""
        gone = self.table.all_columns if self.is_ignored else self.excluded
        purged = {own.column.id: own.until for own in self.dropped} | {c.id: FOREVER for c in gone}
        stored = replace(stored, purged=stored.purged | purged)
        if self.is_ignored:
            return replace(stored, provenance=Provenance(), compacted_run=last_run)
        if self.restates and (stored.log or stored.current or stored.history):
            return replace(stored, restate_from=BEGINNING, needs_rebuild=True)
        return stored


def _is_written(history: MutationScan, columns: list[Column], since: int = BEGINNING) -> bool:
    found = history.scan(["time", *fields_of(columns)], ("time", ">=", since))
    has_cells = any(own.null_count < len(rows) for rows in found for own in rows.columns[1:])
    return has_cells or _is_edited(history, columns, since)


def _is_edited(history: MutationScan, columns: list[Column], since: int) -> bool:
    edited = read_columns(history.warehouse, history.stored, Op.DEFERRED_EDIT, since)
    return any(column.id in edited for column in columns)


@dataclass(frozen=True)
class _Needs:
    """What still reads a table's dropped columns."""

    history: MutationScan

    def purgeable(self, column: Column) -> int | None:
        """The time up to which its cells can lose their values, if that has yet to be done."""
        stored, line = self.history.stored, self._line_of(column)
        until, done = self._hidden_until(line), stored.purged.get(column.id, BEGINNING)
        if done == FOREVER or until == BEGINNING:
            return None
        if reason := next(filter(None, map(self._reader, filter(self._is_gone, line))), None):
            self._warn(column, "", reason)
            return None
        if until == FOREVER:
            return FOREVER
        if not _is_written(self.history, [column], until + 1):
            until = until if stored.pending else FOREVER  # Pending rows may have later cells.
            return until if until > done else None
        # An edit, or the removal of an element, ties a later cell to an earlier one.
        is_divisible = not (is_multi_cell(column.type) or _is_edited(self.history, [column], until + 1))
        self._warn(
            column,
            f" after {to_text(until)}" if is_divisible else "",
            "it was dropped USING TIMESTAMP, so a column of that name takes the later cells over. To remove "
            "them, name it in the table's exclude",
        )
        return until if is_divisible and until > done else None

    def _line_of(self, column: Column) -> list[Column]:
        """It, and the columns that have taken its cells over in turn."""
        heirs = (own for own in self.history.table.all_columns if own.predecessor == column.id)
        return [column, *(own for heir in heirs for own in self._line_of(heir))]

    def _is_gone(self, column: Column) -> bool:
        return all(own.id != column.id for own in self.history.table.current.columns)

    def _hidden_until(self, line: list[Column]) -> int:
        """No column shows the first one's cells up to this time, nor would one that is added later."""
        table, last = self.history.table, line[-1]
        times = [own.newer_than for own in line[1:] if not own.is_retyped]
        if self._is_gone(last):
            is_superseded = any(own.name == last.name and own.id > last.id for own in table.all_columns)
            times.append(FOREVER if is_superseded else dict(table.current.dropped_at).get(last.name, FOREVER))
        return max((time for time in times if time is not None), default=BEGINNING)

    def _reader(self, column: Column) -> str | None:
        """Why its values are still needed, if they are."""
        table = self.history.table
        if any(own.id == column.id for own in table.log_columns):
            return "the log shows it, as CDC was off by then. To remove them, name it in the table's exclude"
        if column.id in self._tested:
            return "the IF of a stored write needs them, until that write is past the table's retention"
        for id_, delivery in offsets.to_topics(self.history.warehouse).items():
            views = (offset.view for offset in (delivery.reached, delivery.goal) if offset and offset.run)
            if delivery.table_id == table.id and any(c.id == column.id for v in views for c in v.columns):
                return (
                    f"{delivery.destination} has not been sent the change. Export to that topic, or give it "
                    f"up with `cdclog expire --forget-sink {id_}`"
                )
        return None

    @cached_property
    def _tested(self) -> set[int]:
        return read_columns(self.history.warehouse, self.history.stored, Op.CONDITION)

    def _warn(self, column: Column, which: str, reason: str) -> None:
        name = self.history.table.full_name
        logger.warning(
            "%s: the dropped column %s keeps its values%s, as %s", name, column.name, which, reason
        )
