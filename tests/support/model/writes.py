"""From requests to partition writes, and from a partition write to its changes."""

from dataclasses import dataclass, field
from itertools import product

from tests.support.model.changes import STATIC, Change, Kind, merge
from tests.support.model.conditions import applies
from tests.support.model.datatypes import PRESENT, ListOf
from tests.support.model.ranges import selected_ranges
from tests.support.model.statements import START, Action, Edit
from tests.support.model.values import integer, text, timeuuid_at, varint

_PREPEND_PIVOT = 1262304000000000
_LIST_SEQUENCE_LIMIT = 131072


class IndexOutOfRange(Exception):
    """The request on this line edits a list position that does not exist."""

    def __init__(self, line):
        super().__init__(f"line {line}")
        self.line = line


@dataclass(frozen=True)
class _RowEdit:
    edit: Edit
    row: object
    timestamp: int
    ttl: int
    counter: int  # how many list keys the request has used before this edit


@dataclass
class PartitionWrite:
    """All that one request does to one partition."""

    table: object
    key: tuple
    line: int
    statements: list = field(default_factory=list)
    condition_times: list = field(default_factory=list)
    row_changes: list = field(default_factory=list)  # markers, and deletes of whole rows
    row_edits: list = field(default_factory=list)

    @property
    def start(self):
        """The write's earliest time as the log counts it, or None if it only deletes empty ranges."""
        times = self.condition_times + [change.logged_at for change in self.row_changes]
        for row_edit in self.row_edits:
            deletes_collection = row_edit.edit.action is Action.DELETE and row_edit.edit.column.multicell
            times.append(row_edit.timestamp + 1 if deletes_collection else row_edit.timestamp)
        return min(times, default=None)

    def changes(self, before, suffix):
        """The merged changes, given the partition as it stood and the last 8 bytes of cdc$time."""
        if not all(applies(statement, before) for statement in self.statements):
            return []
        changes = list(self.row_changes)
        for row_edit in self.row_edits:
            changes += self._edit_changes(row_edit, before, node=suffix[2:])
        return merge(changes)

    def _edit_changes(self, row_edit, before, node):
        edit, row, timestamp = row_edit.edit, row_edit.row, row_edit.timestamp

        def write(kind, key, value):
            return Change(kind, timestamp, row, edit.column, key, value, 0 if value is None else row_edit.ttl)

        if edit.action in (Action.INCREMENT, Action.DECREMENT):
            old = before.value(row, edit.column)
            return [] if old is None else [write(Kind.CELL, None, _incremented(old, edit))]
        if not edit.column.multicell:
            return [write(Kind.CELL, None, edit.value)]
        if edit.action is Action.DELETE:
            return [Change(Kind.COLLECTION_DELETE, timestamp, row, edit.column)]
        elements = self._elements(row_edit, before.elements(row, edit.column), node)
        changes = [write(Kind.ELEMENT, key, value) for key, value in elements]
        if edit.action is Action.ASSIGN:
            # One microsecond early, so that it spares the new elements.
            changes.append(Change(Kind.COLLECTION_DELETE, timestamp - 1, row, edit.column))
        return changes

    def _elements(self, row_edit, stored, node):
        """The (key, value) pairs that an edit writes, with None for a removed element."""
        edit = row_edit.edit
        given = () if edit.value is None else edit.value.elements
        items = [item for _, item in given]
        match edit.action:
            case Action.PUT:
                return [(edit.key, edit.value)]
            case Action.PUT_AT:
                if edit.key.order >= len(stored):
                    raise IndexOutOfRange(self.line)
                return [(list(stored)[edit.key.order], edit.value)]
            case Action.REMOVE_KEYS:
                return [(key, None) for key, _ in given]
            case Action.REMOVE_VALUES:
                return [(key, None) for key, item in stored.items() if item in items]
            case Action.PREPEND:
                moment = 2 * _PREPEND_PIVOT - row_edit.timestamp
                first = _LIST_SEQUENCE_LIMIT - row_edit.counter - len(items)
            case _ if isinstance(edit.column.type, ListOf):
                moment, first = row_edit.timestamp, row_edit.counter
            case _:
                return given
        return [(_list_key(moment, sequence, node), item) for sequence, item in enumerate(items, first)]


def _incremented(old, edit):
    if edit.column.type.name in ("text", "ascii"):
        return text((old.raw + edit.value.raw).decode())
    total = old.order + (edit.value.order if edit.action is Action.INCREMENT else -edit.value.order)
    if edit.column.type.name == "varint":
        return varint(total)
    size = len(old.raw)
    return integer(int.from_bytes(total.to_bytes(9, signed=True)[-size:], signed=True), size)


def _list_key(microseconds, sequence, node):
    clock = 0x8000 | ((sequence & 0x3FFF) ^ 0x80)
    return timeuuid_at(microseconds, clock.to_bytes(2, "big") + node, extra_ticks=sequence >> 14)


def partition_writes(request, line):
    writes = {}
    counter = 0
    for statement in request.statements:
        table = statement.table
        timestamp = statement.timestamp or request.timestamp or START + 2 * (line - 1)
        ttl = table.default_ttl if statement.ttl is None else statement.ttl
        for key in _combinations(statement.partition):
            write = writes.setdefault((table, key), PartitionWrite(table, key, line))
            write.statements.append(statement)
            if statement.conditions or statement.if_exists is not None:
                write.condition_times.append(timestamp)
            write.row_changes += _markers(statement, timestamp, ttl) + _deletes(statement, timestamp)
            for row, edit in _edits_by_row(statement):
                write.row_edits.append(_RowEdit(edit, row, timestamp, ttl, counter))
                counter += _list_keys_used(edit)
    return [write for write in writes.values() if write.start is not None]


def _combinations(relations):
    """Every key or prefix that the = and IN relations allow, once each and ascending."""
    choices = [sorted(set(relation.operands)) for relation in relations if not relation.is_slice]
    return [sum(choice, ()) for choice in product(*choices)]


def _markers(statement, timestamp, ttl):
    table = statement.table
    names_a_row = len(statement.clustering) == len(table.clustering_key)
    if statement.verb != "INSERT" or table.compact or not names_a_row:
        return []
    [row] = _combinations(statement.clustering)
    return [Change(Kind.MARKER, timestamp, row, value=PRESENT, ttl=ttl)]


def _deletes(statement, timestamp):
    if statement.verb != "DELETE" or statement.edits:
        return []
    if not statement.clustering:
        return [Change(Kind.PARTITION_DELETE, timestamp)]
    slices = [relation for relation in statement.clustering if relation.is_slice]
    deletes = []
    for prefix in _combinations(statement.clustering):
        for span in selected_ranges(statement.table, prefix, slices):
            if row := span.only_row(statement.table):
                deletes.append(Change(Kind.ROW_DELETE, timestamp, row))
            else:
                deletes.append(Change(Kind.RANGE_DELETE, timestamp, key=span))
    return deletes


def _edits_by_row(statement):
    edits = list(statement.edits)
    if statement.json_default == "NULL":
        named = [edit.column for edit in edits] + list(statement.table.statics)
        edits += [Edit(Action.ASSIGN, column) for column in statement.table.columns if column not in named]
    rows = _combinations(statement.clustering)
    # The statement runs whole for each row, so a static list grows once for each.
    edits.sort(key=lambda edit: not edit.column.static)
    return [(STATIC if edit.column.static else row, edit) for row in rows for edit in edits]


def _list_keys_used(edit):
    is_list = edit.column.multicell and isinstance(edit.column.type, ListOf)
    adds = edit.action in (Action.ASSIGN, Action.ADD, Action.PREPEND) and edit.value is not None
    return len(edit.value.elements) if is_list and adds else 0
