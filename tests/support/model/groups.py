"""The log rows of one group: the changes of one partition write that share a timestamp."""

from dataclasses import dataclass, field

from tests.support.model.changes import STATIC, Kind, rows_of
from tests.support.model.datatypes import ListOf, MapOf, SetOf, Udt
from tests.support.model.ranges import AFTER, BEFORE, position
from tests.support.model.values import boolean

PRE_IMAGE, UPDATE, INSERT, ROW_DELETE, PARTITION_DELETE = range(5)
START_INCLUSIVE, START_EXCLUSIVE, END_INCLUSIVE, END_EXCLUSIVE, POST_IMAGE = range(5, 10)

_TRUE = boolean(True)


@dataclass(frozen=True)
class Entry:
    """A log row, without the columns that it shares with its group."""

    operation: int
    row: object = ()
    cells: dict = field(default_factory=dict)  # by log column name
    ttl: int = 0


def is_simple(table, changes):
    """Whether a whole partition write is logged as one delta per row."""
    if len({(change.logged_at, change.ttl) for change in changes}) > 1:
        return False
    if any(c.row == STATIC or c.kind in (Kind.RANGE_DELETE, Kind.PARTITION_DELETE) for c in changes):
        return False

    def places(wanted):
        return [position(table, change.row) for change in changes if wanted(change)]

    deleted = places(lambda change: change.kind is Kind.ROW_DELETE)
    written = places(lambda change: change.is_write)
    markers = places(lambda change: change.kind is Kind.MARKER)
    live_elements = places(lambda change: change.kind is Kind.ELEMENT and change.value is not None)
    return _all_before(deleted, written) and _all_before(live_elements, markers)


def _all_before(earlier, later):
    return all(first < second for first in earlier for second in later)


def entries(table, changes, simple, before, after, open_bounds):
    deltas = _simple_deltas(table, changes) if simple else _split_deltas(table, changes, open_bounds)
    return [*_pre_images(table, changes, before), *deltas, *_post_images(table, changes, after)]


def _writes_to(row, changes):
    return [change for change in changes if change.row == row and change.is_write]


def _simple_deltas(table, changes):
    for row in rows_of(table, changes):
        writes = _writes_to(row, changes)
        yield _delta(table, writes) if writes else Entry(ROW_DELETE, row)


def _split_deltas(table, changes, open_bounds):
    statics, inserts, updates = [], [], []
    for row in rows_of(table, changes):
        writes = _writes_to(row, changes)
        with_marker = [change for change in writes if _goes_with_marker(change, writes)]
        if with_marker:
            inserts.append(_delta(table, with_marker))
        rest = [change for change in writes if change not in with_marker]
        for ttl in sorted({change.ttl for change in rest}):
            delta = _delta(table, [change for change in rest if change.ttl == ttl])
            (statics if row == STATIC else updates).append(delta)
    yield from statics + inserts + updates

    for row in rows_of(table, [change for change in changes if change.kind is Kind.ROW_DELETE]):
        yield Entry(ROW_DELETE, row)
    spans = [change.key for change in changes if change.kind is Kind.RANGE_DELETE]
    for span in sorted(spans, key=lambda span: span.start):
        yield from _bounds(span, open_bounds)
    if any(change.kind is Kind.PARTITION_DELETE for change in changes):
        yield Entry(PARTITION_DELETE)


def _goes_with_marker(change, writes):
    same_ttl = [other for other in writes if other.ttl == change.ttl]
    if not any(other.kind is Kind.MARKER for other in same_ttl):
        return False
    if change.kind is not Kind.ELEMENT:
        return True
    # An INSERT can only overwrite a collection, so elements need their tombstone to count as inserted.
    return any(other.kind is Kind.COLLECTION_DELETE and other.column == change.column for other in same_ttl)


def _bounds(span, open_bounds):
    both = [
        Entry(START_INCLUSIVE if span.start.side == BEFORE else START_EXCLUSIVE, span.start.prefix),
        Entry(END_INCLUSIVE if span.end.side == AFTER else END_EXCLUSIVE, span.end.prefix),
    ]
    closed = [bound for bound in both if bound.row]
    return closed if closed and open_bounds == "omitted" else both


def _delta(table, writes):
    """One row for writes that share a base row and a TTL."""
    cells = {}
    if table.delta == "full":
        for column in {change.column for change in writes} - {None}:
            cells |= _delta_cells(column, [change for change in writes if change.column == column])
    operation = INSERT if any(change.kind is Kind.MARKER for change in writes) else UPDATE
    return Entry(operation, writes[0].row, cells, writes[0].ttl)


def _delta_cells(column, writes):
    if not column.multicell:
        [cell] = writes
        return {f"cdc$deleted_{column.name}": _TRUE} if cell.value is None else {column.name: cell.value}
    added = {change.key: change.value for change in writes if change.value is not None}
    removed = [change.key for change in writes if change.kind is Kind.ELEMENT and change.value is None]
    cells = {}
    if added or isinstance(column.type, Udt):
        cells[column.name] = _frozen(column.type, added)
    if removed:
        cells[f"cdc$deleted_elements_{column.name}"] = SetOf(column.type.key).of(removed)
    if any(change.kind is Kind.COLLECTION_DELETE for change in writes):
        cells[f"cdc$deleted_{column.name}"] = _TRUE
    return cells


def _frozen(datatype, elements):
    """A collection as the log holds it, where a list shows its keys."""
    logged_type = MapOf(datatype.key, datatype.item) if isinstance(datatype, ListOf) else datatype
    return logged_type.of_elements(elements)


def _image_value(snapshot, row, column):
    if not column.multicell:
        return snapshot.value(row, column)
    elements = snapshot.elements(row, column)
    return _frozen(column.type, elements) if elements else None


def _columns_of(table, row):
    return table.statics if row == STATIC else table.regulars


def _pre_images(table, changes, before):
    if table.preimage == "false":
        return
    # Without clustering columns, the partition is the row, so deleting it gets a pre-image too.
    for row in rows_of(table, changes) if table.clustering_key else [()]:
        if not before.exists(row):
            continue
        is_deleted = any(
            not change.is_write and (change.row == row or not table.clustering_key) for change in changes
        )
        changed = [change.column for change in _writes_to(row, changes)]
        cells = {}
        for column in _columns_of(table, row):
            if table.preimage == "full" or is_deleted or column in changed:
                value = _image_value(before, row, column)
                cells |= {f"cdc$deleted_{column.name}": _TRUE} if value is None else {column.name: value}
        yield Entry(PRE_IMAGE, row, cells)


def _post_images(table, changes, after):
    if not table.postimage:
        return
    for row in rows_of(table, changes):
        if not any(change.deletes_row(table, row) for change in changes):
            cells = {column.name: _image_value(after, row, column) for column in _columns_of(table, row)}
            yield Entry(POST_IMAGE, row, cells)
