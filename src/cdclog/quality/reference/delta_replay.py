"""Validates an audited log's images by replaying its deltas, and tells stale images from future ones.

Such a log comes without its writes. Under concurrency some of its images are wrong, and one must not put the
blame on the next. So this keeps each base row's cells and applies the row changes in order. A log may start
in the middle of a row's history: a cell that no delta has written yet gets its value from the first image.
"""

import bisect
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cdclog.cql.schema.model import Column
from cdclog.cql.types import SetType, UserType, Value, element_key_type, is_multi_cell, logged_type, slot
from cdclog.cql.values.json_values import to_text
from cdclog.cql.values.sort_keys import AFTER, AT, BEFORE, position, sort_key
from cdclog.quality.log_batch import format as cdc
from cdclog.quality.log_batch.digests import as_python, shortened
from cdclog.quality.log_batch.row_changes import LoggedRowChanges
from cdclog.quality.violations import ViolationCollector
from cdclog.times import FOREVER, SECOND
from cdclog.times import to_text as time_text

PRE_RULE, POST_RULE = "pre_image_continues_history", "post_image_is_pre_image_plus_delta"
STALE_RULE, FUTURE_RULE = "no_stale_pre_image", "no_pre_image_from_the_future"

# A server counts a TTL in whole seconds, on its own clock.
_EXPIRY_SLACK = 2 * SECOND
# How far a wrong value is looked for among a base row's changes, in either direction.
_NEARBY_CHANGES = 200

_Cells = dict[bytes, Value]  # a column's live cells, by the sort key of their element or field


class _Cell(NamedTuple):
    value: Value  # None if it is dead
    alive_before: int = FOREVER  # between these two times it may or may not have expired
    gone_from: int = FOREVER


@dataclass
class _KnownCells:
    """What the log has shown of one column of one base row."""

    cells: dict[bytes, _Cell] = field(default_factory=dict)
    is_whole: bool = False  # there are no other cells


class _CellChange(NamedTuple):
    column: int | None  # None for every column
    key: bytes | None  # None for every cell
    value: Value
    micros: int


@dataclass
class _BaseRow:
    is_absent: bool  # deleted, and not written since
    columns: dict[int, _KnownCells] = field(default_factory=dict)
    was_cleared: bool = False  # so a column that is not listed is null
    marked_before: int | None = None  # until then, its row marker is surely live
    history: list[_CellChange] = field(default_factory=list)

    def known(self, column: Column) -> _KnownCells:
        return self.columns.setdefault(column.id, _KnownCells(is_whole=self.was_cleared))

    def clear(self, micros: int) -> None:
        self.columns, self.was_cleared, self.is_absent, self.marked_before = {}, True, True, None
        self.history.append(_CellChange(None, None, None, micros))


@dataclass
class _Partition:
    rows: dict[bytes, _BaseRow] = field(default_factory=dict)  # by position; the static row's is empty
    written: list[bytes] = field(default_factory=list)  # those that a delete could change, in order
    was_deleted: bool = False
    last_micros: int | None = None

    def row(self, place: bytes) -> _BaseRow:
        if place not in self.rows:
            self.rows[place] = _BaseRow(self.was_deleted, was_cleared=self.was_deleted)
        at = bisect.bisect_left(self.written, place)
        if self.written[at : at + 1] != [place]:
            self.written.insert(at, place)
        return self.rows[place]

    def delete(self, low: bytes, high: bytes, micros: int) -> None:
        covered = slice(bisect.bisect_left(self.written, low), bisect.bisect_left(self.written, high))
        for place in self.written[covered]:
            self.rows[place].clear(micros)
        del self.written[covered]


class _Violation(NamedTuple):
    row: int
    text: str
    base: _BaseRow | None = None  # for a pre-image, with the changes that came before it
    before: int = 0
    column: int = 0
    cells: _Cells | None = None  # those that are wrong, as the image shows them


class DeltaReplayer:
    """Takes the chunks of a log in order, and remembers the base rows of the stream that it is in."""

    def __init__(self) -> None:
        self._stream = b""
        self._partitions: defaultdict[int, _Partition] = defaultdict(_Partition)

    def check(self, changes: LoggedRowChanges, violations: ViolationCollector) -> None:
        rows, chunk = changes.rows, _ChunkReplay(changes)
        batches = rows.batches
        for batch, (first, end) in enumerate(pairwise([*batches.first.tolist(), len(rows)])):
            if batches.stream[batch] != self._stream:
                self._stream, self._partitions = batches.stream[batch], defaultdict(_Partition)
            partition = self._partitions[int(rows.partition[first])]
            chunk.replay(partition, range(first, end), int(batches.times.micros[batch]))

        notes: dict[str, dict[int, str]] = {r: {} for r in (PRE_RULE, STALE_RULE, FUTURE_RULE, POST_RULE)}
        for violation in chunk.found:
            rule, note = _classified(violation)
            so_far = notes[rule].get(violation.row, f"{chunk.place(violation.row)}:")
            notes[rule][violation.row] = f"{so_far} {note}."
        is_checked = np.zeros(len(rows), bool)
        is_checked[np.where(changes.pre >= 0, changes.pre, changes.row)] = changes.has_pre_images
        for rule, by_row in notes.items():
            is_broken = np.isin(np.arange(len(rows)), list(by_row))
            among = rows.is_op(cdc.LogOperation.POST_IMAGE) if rule == POST_RULE else is_checked
            violations.mark(rule, is_broken, by_row.__getitem__, among=among | is_broken)
        for partition in self._partitions.values():
            for base in partition.rows.values():
                del base.history[:-_NEARBY_CHANGES]


class _ChunkReplay:
    def __init__(self, changes: LoggedRowChanges) -> None:
        rows = self._rows = changes.rows
        self.found: list[_Violation] = []
        self._changes, self._op = changes, rows.op.tolist()
        self._columns = [_ColumnValues(changes, column) for column in rows.context.data_columns]
        self._key = rows.context.key
        self._keys = [as_python(rows.chunk[column.name], column.type) for column in self._key]

    def replay(self, partition: _Partition, batch: range, micros: int) -> None:
        # Which of two writes at one timestamp wins is left open, so what the second touches becomes unknown.
        is_tied, partition.last_micros = partition.last_micros == micros, micros
        by_change = defaultdict(list)
        for row in batch:
            if (change := int(self._changes.of_row[row])) >= 0:
                by_change[change].append(row)
        for change, own in by_change.items():
            base = partition.row(self._position(own[0], AT))
            self._pre_image(base, change, micros)
            for row in own:
                if self._op[row] in cdc.WRITES:
                    self._write(base, change, row, micros, is_tied)
            if self._changes.is_deleted[change]:
                base.clear(micros)
            elif self._changes.post[change] >= 0 and not is_tied:
                self._post_image(base, change, micros)
        self._wide_deletes(partition, batch, micros)

    def _position(self, row: int, side: bytes) -> bytes:
        key, depth = self._rows.context.clustering_key, self._rows.clustering_depth[row]
        prefix = [values[row] for values in self._keys[len(self._key) - len(key) :][:depth]]
        return position(prefix, key, side) if depth or side != AT else b""

    def _wide_deletes(self, partition: _Partition, batch: range, micros: int) -> None:
        low = None
        for row in batch:
            op = self._op[row]
            if op == cdc.LogOperation.PARTITION_DELETE:
                partition.delete(b"", AFTER, micros)
                partition.was_deleted = True
            elif op in cdc.STARTS:
                low = self._position(row, cdc.BOUND_SIDES[op])
            elif op in cdc.ENDS:
                partition.delete(low or BEFORE, self._position(row, cdc.BOUND_SIDES[op]), micros)
                low = None
        if low:
            partition.delete(low, AFTER, micros)

    def _write(self, base: _BaseRow, change: int, row: int, micros: int, is_tied: bool) -> None:
        expiry = micros + int(self._rows.ttl[row]) * SECOND
        life = (max(expiry - _EXPIRY_SLACK, micros + 1), expiry + _EXPIRY_SLACK) if expiry > micros else ()
        base.is_absent = False
        if self._op[row] == cdc.LogOperation.INSERT:
            base.marked_before = None if is_tied else _Cell(None, *life).alive_before
        for values in self._columns:
            column, is_hidden = values.column, not self._changes.has_full_deltas[change]
            if not values.has_column[change] or not (is_hidden or values.is_filled[row]):
                continue
            known, written = base.known(column), values.cells(row) | values.removals(row)
            # In a CDC batch that is split by TTL, the row that overwrites a column comes first.
            if values.is_deleted[row] or not is_multi_cell(column.type):
                known.cells, known.is_whole = {}, True
            if values.is_deleted[row]:
                base.history.append(_CellChange(column.id, None, None, micros))
            known.cells |= {key: _Cell(value, *life) for key, value in written.items()}
            base.history += (_CellChange(column.id, key, value, micros) for key, value in written.items())
            if is_hidden or is_tied:
                base.columns[column.id] = _KnownCells()

    def _pre_image(self, base: _BaseRow, change: int, micros: int) -> None:
        changes, found_before = self._changes, len(self.found)
        row = int(changes.pre[change])
        if row < 0 and not changes.has_pre_images[change]:
            return
        at = row if row >= 0 else int(changes.row[change])
        for values in self._columns:
            # A static row that lacks an image may only lack the columns that were read.
            is_read = values.is_touched[change] or not changes.is_static[change]
            if values.has_column[change] and (values.is_filled[row] if row >= 0 else is_read):
                name, shown = values.column.name, values.cells(row) if row >= 0 else {}
                if wrong := _disagreements(base, values.column, shown, micros):
                    has = f"the pre-image has {name} = {values.text(shown)}"
                    text = has if row >= 0 else f"no pre-image shows {name}"
                    text += f"; it should be {values.text(_corrected(shown, wrong))}"
                    cells = {key: shown.get(key) for key in wrong}
                    self.found.append(_Violation(at, text, base, len(base.history), values.column.id, cells))
        if len(self.found) == found_before and row >= 0 and base.is_absent:
            self.found.append(_Violation(at, "the row did not exist, but has a pre-image", base))
        elif len(self.found) == found_before and row < 0 and micros < (base.marked_before or micros):
            text = "an earlier INSERT keeps the row alive, but it has no pre-image"
            self.found.append(_Violation(at, text, base, cells={}))

    def _post_image(self, base: _BaseRow, change: int, micros: int) -> None:
        row = int(self._changes.post[change])
        for values in self._columns:
            shown = values.cells(row)
            if values.has_column[change] and (wrong := _disagreements(base, values.column, shown, micros)):
                right = values.text(_corrected(shown, wrong))
                text = f"the post-image has {values.column.name} = {values.text(shown)}; it should be {right}"
                self.found.append(_Violation(row, text))

    def place(self, row: int) -> str:
        pairs = ((column, values[row]) for column, values in zip(self._key, self._keys, strict=True))
        key = ", ".join(f"{c.name} = {shortened(to_text(v, c.type))}" for c, v in pairs if v is not None)
        return f"{key} at {time_text(int(self._rows.micros[row]))}"


class _ColumnValues:
    """One base column's part of the log, as cells."""

    def __init__(self, changes: LoggedRowChanges, column: Column) -> None:
        rows = changes.rows
        self.column, self._type, is_multi = column, logged_type(column.type), is_multi_cell(column.type)
        self.has_column = changes.has_column(column).tolist()
        self.is_touched = changes.touches(column).tolist()
        self.is_filled = rows.fills(column).tolist()
        self.is_deleted = rows.has(cdc.DELETED + column.name).tolist()
        self._values = as_python(rows.chunk[column.name], self._type)
        self._key_type = element_key_type(column.type)
        removed = rows.chunk[cdc.DELETED_ELEMENTS + column.name] if is_multi else None
        self._removed = None if removed is None else as_python(removed, SetType(self._key_type))

    def cells(self, row: int) -> _Cells:
        """A cell of a user type is a dict of its one field, and one of a map is its entry."""
        value, key_type = self._values[row], self._key_type
        if value is None or self._removed is None:
            return {} if value is None else {b"": value}
        if isinstance(self._type, UserType):
            fields = ((n, value.get(slot(n))) for n in range(len(self._type.items)))
            return {sort_key(n, key_type): {slot(n): field} for n, field in fields if field is not None}
        is_set = isinstance(self._type, SetType)
        return {sort_key(item if is_set else item["key"], key_type): item for item in value}

    def removals(self, row: int) -> _Cells:
        return {sort_key(key, self._key_type): None for key in (self._removed and self._removed[row]) or ()}

    def text(self, cells: _Cells) -> str:
        if not (values := [cells[key] for key in sorted(cells)]):
            return "null"
        if self._removed is None:
            return shortened(to_text(values[0], self._type))
        is_user_type = isinstance(self._type, UserType)
        whole = {name: field for cell in values for name, field in cell.items()} if is_user_type else values
        return shortened(to_text(whole, self._type))


def _same(one: Value, other: Value) -> bool:
    return repr(one) == repr(other)  # NaN equals NaN, and -0.0 is not 0.0.


def _disagreements(base: _BaseRow, column: Column, shown: _Cells, micros: int) -> _Cells:
    """The right value of each cell that an image has wrong. Learns the cells that were unknown."""
    known, wrong = base.known(column), {}
    for key in shown.keys() | known.cells.keys():
        value, cell = shown.get(key), known.cells.get(key, _Cell(None) if known.is_whole else None)
        if cell is None:
            known.cells[key] = _Cell(value, alive_before=micros + 1)  # It may have had a TTL.
            base.history.append(_CellChange(column.id, key, value, micros))
        elif not (value is None and micros >= cell.alive_before):
            right = None if micros >= cell.gone_from else cell.value
            if not _same(value, right):
                wrong[key] = right
    known.is_whole = True
    return wrong


def _corrected(shown: _Cells, wrong: _Cells) -> _Cells:
    return {key: value for key, value in (shown | wrong).items() if value is not None}


def _classified(violation: _Violation) -> tuple[str, str]:
    """A wrong value is attributed to the nearest change that would have given it."""
    if violation.base is None:
        return POST_RULE, violation.text
    if not violation.cells:
        text = violation.text
        return (PRE_RULE, text) if violation.cells is None else (STALE_RULE, f"stale: {text}")
    history, at = violation.base.history, violation.before
    earlier, later = history[max(0, at - _NEARBY_CHANGES) : at][::-1], history[at : at + _NEARBY_CHANGES]
    is_stale = False
    for key, value in violation.cells.items():
        back, ahead = (
            [c for c in some if c.column in (None, violation.column) and c.key in (None, key)]
            for some in (earlier, later)
        )
        # Before its first change, a cell may have been null.
        since, until = (
            next((n for n, change in enumerate(some) if _same(change.value, value)), otherwise)
            for some, otherwise in ((back, len(back) if value is None else None), (ahead, None))
        )
        if until is not None and (since is None or until < since):
            source = f"It shows the write at {time_text(ahead[until].micros)}"
            return FUTURE_RULE, f"from the future: {violation.text}. {source}"
        is_stale |= since is not None
    return (STALE_RULE, f"stale: {violation.text}") if is_stale else (PRE_RULE, violation.text)
