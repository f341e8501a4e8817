"""Read-before-write: decides LWT conditions, list edits and increments against the row just before.

Each decision can change the next, so this is the engine's one sequential part. It visits only the base
rows that such writes read; every other row passes it by.
"""

import heapq
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cdclog.cql.schema.model import Column
from cdclog.cql.types import ListType, MapType, Native, UserType, Value, element_key_type, is_multi_cell, slot
from cdclog.cql.values.arithmetic import add
from cdclog.cql.values.scalars import parse_scalar
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Ints
from cdclog.engine.inheritance import inherited
from cdclog.engine.mutation_schema import Op, removed_field, value_field
from cdclog.engine.reconcile.batch import MutationBatch
from cdclog.engine.reconcile.cells import precedence, value_bytes
from cdclog.engine.reconcile.conditions import DeferredEdit, LwtCondition, comparable
from cdclog.engine.reconcile.merge import Changes
from cdclog.engine.reconcile.visibility import ROW_MARKER, liveness_ids
from cdclog.times import BEGINNING


class _CellVersion(NamedTuple):
    row: int
    key: Value
    value: Value
    live: bool


class _RefusedError(Exception):
    """The database would have answered this request with an error."""


@dataclass
class _RowState:
    deleted_up_to: int = BEGINNING
    cleared_before: dict[int, int] = field(default_factory=dict)
    cells: defaultdict[int, dict[str | None, _CellVersion]] = field(default_factory=lambda: defaultdict(dict))


def resolve(given: MutationBatch) -> tuple[MutationBatch, Ints | slice, dict[int, str]]:
    """Returns plain mutations, the given row that each comes from, and the causes of refusals by row."""
    reads = given.with_op(Op.CONDITION, Op.DEFERRED_EDIT)
    if not (len(reads) or given.is_reverted.any()):
        return given, slice(None), {}
    resolver = _Resolver(given, reads := reads[~given.is_reverted[reads]])
    if len(reads):
        resolver.run()
    is_kept = ~(np.isin(given.request, list(resolver.unapplied)) | arrays.marked(len(given), reads))
    added = pa.RecordBatch.from_pylist(list(resolver.edits.values()), given.rows.schema)
    resolved = MutationBatch.of(given.table, pa.concat_batches([given.rows.filter(is_kept), added]))
    given_row = np.append(np.flatnonzero(is_kept), np.fromiter(resolver.edits, np.int64))
    return resolved, given_row[resolved.input_row], resolver.refusals


class _Resolver:
    def __init__(self, mutations: MutationBatch, reads: Ints) -> None:
        self.mutations, self._time = mutations, mutations.time
        self.unapplied: set[int] = set(mutations.request[mutations.is_reverted].tolist())
        self.refusals: dict[int, str] = {}
        # By the row of a deferred edit, the update that it comes to.
        self.edits: dict[int, dict[str, Any]] = {}
        self._columns = {column.id: column for column in mutations.table.all_columns}
        self._read = np.unique(mutations.position[reads])
        self._base_rows = {position: _RowState() for position in self._read.tolist()}
        self._requests: defaultdict[int, list[int]] = defaultdict(list)
        for row in reads[arrays.order_by(mutations.request[reads])].tolist():
            self._requests[int(mutations.request[row])].append(row)
        # A heap of (CDC batch, serial number, method, arguments): the changes not yet applied.
        self._pending: list[tuple[int, int, Any, tuple[Any, ...]]] = []
        self._serial = 0
        # Of a request's changes to one element or one whole list, only the latest is left by the merge.
        self._latest: dict[tuple[int, int, int, str | None], int] = {}
        self._request_of = arrays.scattered(mutations.span, mutations.cdc_batch, mutations.request)

    def run(self) -> None:
        mutations = self.mutations
        self._schedule_changes(Changes.of(mutations))
        first_cdc_batch = arrays.lowest(mutations.span, mutations.request, mutations.cdc_batch)
        start = arrays.numbers(mutations.rows["start"])
        for request, rows in self._requests.items():
            while self._pending and self._pending[0][0] < first_cdc_batch[request]:
                cdc_batch, _, method, arguments = heapq.heappop(self._pending)
                if self._request_of[cdc_batch] not in self.unapplied:
                    method(*arguments)
            try:
                self._decide(request, rows, int(start[rows[0]]))
            except _RefusedError as error:
                self.unapplied.add(request)
                self.refusals[rows[0]] = str(error)

    def _schedule(self, cdc_batch: int, method: Any, *arguments: Any) -> None:
        self._serial += 1
        heapq.heappush(self._pending, (cdc_batch, self._serial, method, arguments))

    def _address(self, row: int, column_id: int, key: str | None) -> tuple[int, int, int, str | None]:
        return int(self.mutations.request[row]), int(self.mutations.position[row]), column_id, key

    def _schedule_write(self, column_id: int, version: _CellVersion) -> None:
        if isinstance(self._columns[column_id].type, ListType) and version.key is not None:
            address, time = self._address(version.row, column_id, version.key), int(self._time[version.row])
            self._latest[address] = max(time, self._latest.get(address, time))
        self._schedule(self.mutations.cdc_batch[version.row], self._write, column_id, version)

    def _schedule_changes(self, changes: Changes) -> None:
        mutations = self.mutations
        is_read = np.isin(mutations.position, self._read)
        for row in changes.markers.row[is_read[changes.markers.row]].tolist():
            self._schedule(
                mutations.cdc_batch[row], self._write, ROW_MARKER, _CellVersion(row, None, None, True)
            )
        for column in changes.columns:
            id_, cells = column.source.column.id, column.cells[is_read[column.cells.row]]
            for row, live, entry in zip(
                cells.row.tolist(), cells.live.tolist(), column.source.entries(cells), strict=True
            ):
                self._schedule_write(id_, _CellVersion(row, *entry, live))
            for row in column.tombstones[is_read[column.tombstones]].tolist():
                self._latest[self._address(row, id_, None)] = int(mutations.time[row])
                self._schedule(mutations.cdc_batch[row], self._delete_collection, id_, row)
        tombstones, time_of = changes.tombstones, mutations.cdc_batch_time
        low, high = np.searchsorted(self._read, tombstones.low), np.searchsorted(self._read, tombstones.high)
        for n in np.flatnonzero(low < high):
            cdc_batch = tombstones.cdc_batch[n]
            self._schedule(cdc_batch, self._delete, self._read[low[n] : high[n]], int(time_of[cdc_batch]))

    def _base_row(self, row: int) -> _RowState:
        return self._base_rows[int(self.mutations.position[row])]

    def _delete(self, positions: Ints, time: int) -> None:
        for position in positions.tolist():
            self._base_rows[position].deleted_up_to = time

    def _delete_collection(self, column_id: int, row: int) -> None:
        self._base_row(row).cleared_before[column_id] = int(self._time[row])

    def _write(self, column_id: int, new: _CellVersion) -> None:
        column, cells = self._columns.get(column_id), self._base_row(new.row).cells[column_id]
        if column and isinstance(column.type, ListType) and new.key is not None:
            addresses = (self._address(new.row, column_id, key) for key in (new.key, None))
            if self._time[new.row] < max(self._latest.get(address, BEGINNING) for address in addresses):
                return
        key = comparable(new.key, element_key_type(column.type)) if column else None
        old = cells.get(key)
        is_tied = old is not None and self._time[old.row] == self._time[new.row]
        if not (old and is_tied and self._precedence(old, column) > self._precedence(new, column)):
            cells[key] = new

    def _precedence(self, version: _CellVersion, column: Column | None) -> tuple[Any, ...]:
        value = value_bytes(column, version.key, version.value) if column and version.live else b""
        return precedence(self._time[version.row], version.live, self.mutations.ttl[version.row], value)

    def _live(self, row: int, column_id: int, now: int) -> list[_CellVersion]:
        """The column's live cells in order. Those found dead for good are forgotten."""
        base, mutations = self._base_row(row), self.mutations
        since = max(base.deleted_up_to + 1, base.cleared_before.get(column_id, BEGINNING))
        cells, live = base.cells[column_id], []
        for key in sorted(cells, key=lambda key: key or ""):
            version = cells[key]
            if version.live and mutations.time[version.row] >= since and mutations.expiry[version.row] > now:
                live.append(version)
            elif mutations.time[version.row] < now:
                del cells[key]
        return live

    def _decide(self, request: int, rows: list[int], now: int) -> None:
        texts = {row: self.mutations.rows["deferred"][row].as_py() for row in rows}
        tests = [row for row in rows if self.mutations.op[row] == Op.CONDITION]
        if not all(self._holds(LwtCondition.from_json(texts[row]), row, now) for row in tests):
            self.unapplied.add(request)
            return
        edits = [(row, DeferredEdit.from_json(texts[row])) for row in rows if row not in tests]
        for row, edit, versions in [(row, edit, self._edited(edit, row, now)) for row, edit in edits]:
            self._record(row, self._columns[edit.column], versions)

    def _holds(self, test: LwtCondition, row: int, now: int) -> bool:
        if test.column is None:
            version = self.mutations.table.versions[self.mutations.version[row]]
            exists = any(self._live(row, id_, now) for id_ in liveness_ids(version))
            return exists == (test.operator == "exists")
        type_ = self._columns[test.column].type
        if not (live := self._live(row, test.column, now)):
            return test.holds_for(None, type_)
        value: Value = live[0].value
        if is_multi_cell(type_) and isinstance(type_, UserType):
            value = {slot(version.key): version.value for version in live}
        elif is_multi_cell(type_):
            is_map = isinstance(type_, MapType)
            value = [{"key": cell.key, "value": cell.value} if is_map else cell.value for cell in live]
        return test.holds_for(value, type_)

    def _edited(self, edit: DeferredEdit, row: int, now: int) -> list[_CellVersion]:
        column = self._columns[edit.column]
        live = self._live(row, column.id, now)
        if edit.amount is not None:  # Null stays null.
            assert isinstance(column.type, Native)
            amount = parse_scalar(column.type.name, edit.amount)
            return [_CellVersion(row, None, add(column.type, v.value, amount), True) for v in live]
        assert isinstance(column.type, ListType)
        element = column.type.element
        given = [entry["value"] for entry in self.mutations.rows[value_field(column)][row].as_py() or []]
        if edit.index is None:
            unwanted = {comparable(value, element) for value in given}
            return [
                _CellVersion(row, v.key, None, False)
                for v in live
                if comparable(v.value, element) in unwanted
            ]
        if edit.index >= len(live):
            has = f"has only {len(live)} elements" if live else "is null"
            raise _RefusedError(
                f"list index {edit.index} is out of range: at that timestamp, {column.name} {has}"
            )
        return [_CellVersion(row, live[edit.index].key, given[0] if given else None, bool(given))]

    def _record(self, row: int, column: Column, versions: list[_CellVersion]) -> None:
        for version in versions:
            self._schedule_write(column.id, version)
        edit = self.mutations.rows.slice(row, 1).to_pylist()[0]
        edit |= {"op": Op.UPDATE, "deferred": None}
        if isinstance(column.type, Native):
            edit[value_field(column)] = versions[0].value if versions else None
        else:
            edit[value_field(column)] = [{"key": v.key, "value": v.value} for v in versions if v.live]
            edit[removed_field(column)] = [v.key for v in versions if not v.live]
        self.edits[row] = self._with_heirs(row, column, edit) if self.mutations.table.heirs else edit

    def _with_heirs(self, row: int, column: Column, edit: dict[str, Any]) -> dict[str, Any]:
        """Until now, the columns that take over this one's cells held the edit's operand."""
        table, schema = self.mutations.table, self.mutations.rows.schema
        [edit] = inherited(table, pa.RecordBatch.from_pylist([edit], schema)).to_pylist()
        for heir in (heir for heir, _ in table.heirs if heir.id != column.id and not heir.is_key):
            if is_multi_cell(heir.type) and isinstance(heir.type, ListType):
                cells = [(cell["key"], cell["value"], True) for cell in edit[value_field(heir)] or ()]
                cells += [(key, None, False) for key in edit[removed_field(heir)] or ()]
            else:
                cells = [] if (value := edit[value_field(heir)]) is None else [(None, value, True)]
            for cell in cells:
                self._schedule_write(heir.id, _CellVersion(row, *cell))
        return edit
