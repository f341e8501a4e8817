"""Checks a statement's column assignments and deletions, and turns them into mutation fields."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

from cdclog.cql import types
from cdclog.cql.parser import syntax
from cdclog.cql.parser.lexer import CqlError
from cdclog.cql.schema.model import Column, Table
from cdclog.cql.types import ListType, MapType, Native, SetType, UserType, Value, is_multi_cell, slot
from cdclog.cql.values import arithmetic, timeuuids
from cdclog.cql.values.evaluator import Evaluator, field_index
from cdclog.cql.values.json_values import to_text
from cdclog.engine.columnar.arrays import Ints
from cdclog.engine.mutation_schema import Op, deleted_field, removed_field, value_field
from cdclog.engine.reconcile.conditions import DeferredEdit

Fields = dict[str, Any]
_Number = TypeVar("_Number", int, Ints)

_NO_KEY = timeuuids.from_ticks(0, bytes(8))
MAX_LIST_KEYS = 1 << 17
PREPEND_MIRROR = 1_262_304_000_000_000  # 2010-01-01: prepended keys run backwards from here
SNAPSHOT_TIME = 0  # for snapshot rows that have no write timestamp


class Action(Enum):
    ASSIGN = auto()  # the whole column; None deletes it
    DELETE = auto()  # the whole column, by a DELETE statement
    ADD = auto()  # elements or fields
    PREPEND = auto()
    ADD_KEYED = auto()  # list elements whose keys are given
    REMOVE = auto()  # by key
    SET_AT = auto()  # a list position, and a value or None
    REMOVE_VALUES = auto()
    INCREMENT = auto()  # adds to the number or text that a conditional write has read


class Edit(NamedTuple):
    column: Column
    action: Action
    value: Value
    at: int


def assignment(table: Table, given: syntax.Assignment, evaluator: Evaluator, is_conditional: bool) -> Edit:
    target, operator, term = given
    column, at = _data_column(table, target.column), target.column.at
    type_ = column.type
    is_sum = operator in "+-" and not is_multi_cell(type_)
    if is_sum and (type_ in arithmetic.NUMBER_TYPES or (operator == "+" and str(type_) in ("text", "ascii"))):
        if not is_conditional:
            raise CqlError(
                f"{column.name} is no counter, so only a write with IF can compute it from itself", at
            )
        assert isinstance(type_, Native)
        amount = _amount(term, type_, evaluator)
        return Edit(
            column, Action.INCREMENT, amount if operator == "+" else arithmetic.negate(type_, amount), at
        )
    if (type_ == types.COUNTER) != is_sum:
        problem = "added to or taken from" if type_ == types.COUNTER else "set as a whole"
        raise CqlError(f"{column.name} is a {type_}, which can only be {problem}", at)
    if target.element is not None or target.field is not None:
        return _element(column, target, term, evaluator)
    match operator, type_:
        case "=", _:
            return Edit(column, Action.ASSIGN, evaluator.value(term, type_), at)
        case "+" | "-", _ if type_ == types.COUNTER:
            return Edit(column, Action.ADD, _amount(term, types.BIGINT, evaluator), at)
        case "prepend", ListType(frozen=False):
            return Edit(column, Action.PREPEND, evaluator.value(term, type_), at)
        case "+", ListType() | SetType() | MapType():
            return Edit(column, Action.ADD, evaluator.value(term, type_), at)
        case "-", ListType():
            return Edit(column, Action.REMOVE_VALUES, evaluator.value(term, type_), at)
        case "-", SetType(element=key) | MapType(key=key):
            return Edit(column, Action.REMOVE, evaluator.value(term, SetType(key)), at)
    raise CqlError(f"{column.name} is a {type_}, which does not allow this operation", at)


def _amount(term: syntax.Term, type_: Native, evaluator: Evaluator) -> Value:
    if (amount := evaluator.value(term, type_)) is None:
        raise CqlError("null cannot be added or taken away", term.at)
    return amount


def deletion(table: Table, target: syntax.Target, evaluator: Evaluator) -> Edit:
    column, at = _data_column(table, target.column), target.column.at
    if target.element is None and target.field is None:
        return Edit(column, Action.DELETE, None, at)
    if isinstance(column.type, SetType) and is_multi_cell(column.type) and target.element is not None:
        key = evaluator.element(target.element, column.type.element)
        return Edit(column, Action.REMOVE, [] if key is None else [key], at)
    return _element(column, target, syntax.Null(at), evaluator)


def _data_column(table: Table, name: syntax.Name) -> Column:
    if (column := table.column(name)).is_key:
        raise CqlError(f"{column.name} is in the primary key, which cannot be set or deleted", name.at)
    return column


def _element(column: Column, target: syntax.Target, term: syntax.Term, evaluator: Evaluator) -> Edit:
    type_, at = column.type, target.column.at
    match type_, target.element, target.field:
        case UserType(frozen=False), _, syntax.Name() as name:
            key = field_index(name, type_)
            value = evaluator.value(term, type_.items[key])
            written = Edit(column, Action.ADD, {slot(key): value}, at)
        case MapType(frozen=False), element, _ if element is not None:
            key, value = evaluator.element(element, type_.key), evaluator.value(term, type_.value)
            written = Edit(column, Action.ADD, [{"key": key, "value": value}], at)
        case ListType(frozen=False), syntax.Call("scylla_timeuuid_list_index", [argument], _), _:
            key, value = evaluator.element(argument, types.TIMEUUID), evaluator.value(term, type_.element)
            written = Edit(column, Action.ADD_KEYED, [{"key": key, "value": value}], at)
        case ListType(frozen=False), element, _ if element is not None:
            index = _list_index(element, evaluator)
            return Edit(column, Action.SET_AT, (index, evaluator.value(term, type_.element)), at)
        case _:
            part = "fields" if target.field else "elements"
            raise CqlError(
                f"{column.name} is a {type_}, which has no {part} that can be written one by one", at
            )
    if key is None:  # An empty value, which is left out of collections.
        return Edit(column, Action.REMOVE, [], at)
    return Edit(column, Action.REMOVE, [key], at) if value is None else written


def _list_index(term: syntax.Term, evaluator: Evaluator) -> int:
    index = evaluator.value(term, types.INT)
    if index is None or index < 0:
        raise CqlError("a list index must be 0 or more", term.at)
    return int(index)


def check_compatible(edits: list[Edit]) -> None:
    first: dict[int, Edit] = {}
    for edit in edits:
        other = first.setdefault(edit.column.id, edit)
        if other is not edit and Action.ASSIGN in (edit.action, other.action):
            raise CqlError(f"{edit.column.name} is set more than once", edit.at)


def with_increments_summed(edits: list[Edit]) -> list[Edit]:
    """`v = v + 1, v = v + 2` adds three."""
    sums: dict[int, Edit] = {}
    for edit in (edit for edit in edits if edit.action is Action.INCREMENT):
        type_, earlier = edit.column.type, sums.get(edit.column.id)
        assert isinstance(type_, Native)
        total = arithmetic.add(type_, earlier.value, edit.value) if earlier else edit.value
        sums[edit.column.id] = edit._replace(value=total)
    return [*(edit for edit in edits if edit.action is not Action.INCREMENT), *sums.values()]


def makes_list_keys(edit: Edit) -> bool:
    is_list = isinstance(edit.column.type, ListType) and is_multi_cell(edit.column.type)
    return is_list and edit.action in (Action.ASSIGN, Action.ADD, Action.PREPEND) and bool(edit.value)


def list_key_parts(number: _Number) -> tuple[_Number, _Number]:
    """The ticks to add and the clock sequence that make generated list keys sort by their numbers."""
    return number >> 14, 0x8000 | (number & 0x3FFF) ^ 0x80  # A timeuuid's last bytes compare as signed.


class ListKeys:
    """Generates list keys for one statement or batch. Their last six bytes come later, from its digest."""

    def __init__(self, is_snapshot: bool = False) -> None:
        self.used, self._is_snapshot = 0, is_snapshot

    def keyed(self, edit: Edit, timestamp: int) -> list[Value]:
        if edit.action is Action.ADD_KEYED:
            return list(edit.value)
        first, self.used = self.used, self.used + len(edit.value)
        if self.used > MAX_LIST_KEYS:
            raise CqlError(f"one write can add at most {MAX_LIST_KEYS:,} list elements", edit.at)
        if edit.action is Action.PREPEND:
            if not PREPEND_MIRROR < timestamp <= 2 * PREPEND_MIRROR - timeuuids.MIN_MICROS:
                raise CqlError(
                    "prepending to a list needs a timestamp after 2010-01-01, in microseconds", edit.at
                )
            timestamp, first = 2 * PREPEND_MIRROR - timestamp, MAX_LIST_KEYS - self.used
        # A snapshot's elements lie after those prepended later, and before those appended.
        is_untimed = self._is_snapshot and timestamp == SNAPSHOT_TIME
        ticks = timeuuids.ticks_of(PREPEND_MIRROR if is_untimed else timestamp)
        parts = map(list_key_parts, range(first, first + len(edit.value)))
        return [
            {"key": timeuuids.from_ticks(ticks + extra, sequence.to_bytes(2)), "value": item}
            for (extra, sequence), item in zip(parts, edit.value, strict=True)
        ]


@dataclass
class RowBuilder:
    """Collects one statement's edits to one base row. Most fit in one mutation; the rest get their own."""

    timestamp: int
    list_keys: ListKeys
    main: Fields = field(default_factory=dict)
    extra: list[Fields] = field(default_factory=list)

    def add(self, edit: Edit) -> None:
        column, action, value, _ = edit
        if action is Action.INCREMENT:
            self.extra.append(_deferred(DeferredEdit(column.id, amount=to_text(value, column.type))))
        elif not is_multi_cell(column.type):
            self.main.update({deleted_field(column): True} if value is None else {value_field(column): value})
        elif action is Action.DELETE:
            # Its tombstone lies at the statement's own timestamp, which the log shows a microsecond later.
            self.extra.append({"time": self.timestamp + 1, deleted_field(column): True})
        elif action is Action.SET_AT:
            index, item = value
            self._defer(column, [] if item is None else [item], index)
        elif action is Action.ASSIGN:
            self.main[deleted_field(column)] = True
            self._add_cells(edit)
        elif action is Action.REMOVE_VALUES and value:
            self._defer(column, value)
        elif action is Action.REMOVE and value:
            self.main[removed_field(column)] = self.main.get(removed_field(column), []) + value
        else:
            self._add_cells(edit)

    def _add_cells(self, edit: Edit) -> None:
        name, value = value_field(edit.column), edit.value
        if not value:
            return
        if isinstance(edit.column.type, UserType):
            if value.keys() & self.main.get(name, {}).keys():
                self.extra.append({name: value})
            else:
                self.main[name] = self.main.get(name, {}) | value
            return
        if isinstance(edit.column.type, ListType):
            value = self.list_keys.keyed(edit, self.timestamp)
        self.main[name] = self.main.get(name, []) + value

    def _defer(self, column: Column, items: list[Value], index: int | None = None) -> None:
        values = [{"key": _NO_KEY, "value": item} for item in items]
        self.extra.append(_deferred(DeferredEdit(column.id, index)) | {value_field(column): values})


def _deferred(edit: DeferredEdit) -> Fields:
    return {"op": Op.DEFERRED_EDIT, "deferred": edit.to_json()}
