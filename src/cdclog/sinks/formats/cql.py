"""A table's changes as a CQL script that replays them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from cdclog.cql.schema.describe import create_statements
from cdclog.cql.schema.model import Column, Table
from cdclog.cql.types import (
    ListType,
    MapType,
    SetType,
    UserType,
    Value,
    element_key_type,
    is_multi_cell,
    is_multi_cell_list,
    slot,
)
from cdclog.cql.values.literals import any_value, identifier, literal
from cdclog.cql.values.sort_keys import AFTER, BEFORE, Key, RangeEnd, sort_key
from cdclog.engine.reconcile.chunking import CHUNK_ROWS, reconcile
from cdclog.engine.replay import (
    Append,
    ColumnWrite,
    PartitionOrRowDelete,
    RangeDelete,
    Replayer,
    ReplayOp,
    ReplayOptions,
    RowWrite,
)
from cdclog.errors import InputError
from cdclog.times import BEGINNING, FOREVER, to_text


@dataclass(frozen=True)
class CqlScript:
    table: Table
    dialect: str = "scylla"
    since: int = BEGINNING
    until: int = FOREVER  # excluded
    received: int | None = None  # TTLs are what is left of them at this time; without it, as they were given

    def __post_init__(self) -> None:
        lists = [column for column in self.table.current.columns if is_multi_cell_list(column.type)]
        if lists and self.dialect == "cassandra" and self.since > BEGINNING:
            raise InputError(
                f"Cassandra cannot address a list's elements by key, so changes to {lists[0].name} cannot be "
                "applied to an earlier copy: export from the beginning"
            )

    def opening(self) -> Iterator[str]:
        """Comments on how to use the script, then the types and the table."""
        yield f"-- {self.table.full_name}, for {self.dialect.title()}. A server needs the keyspace first."
        if self.since > BEGINNING:
            yield f"-- Only writes at or after {to_text(self.since)}."
        if self.until < FOREVER:
            yield f"-- Only writes before {to_text(self.until)}."
        if self.received is None:
            yield "-- TTLs count from each write's timestamp. For a server, export with --ttl remaining."
        else:
            yield f"-- TTLs count from {to_text(self.received)}. For cdclog, export with --ttl original."
        yield from create_statements(self.table, with_cdc=self.dialect == "scylla")

    def requests(self, mutations: Iterable[pa.RecordBatch], chunk_rows: int = CHUNK_ROWS) -> Iterator[str]:
        """Takes one truncation epoch's mutations, as `sort_by_token` leaves them."""
        options = ReplayOptions(self.since, self.received, list_keys=self.dialect == "scylla")
        for chunk in reconcile(self.table, mutations, chunk_rows, until=self.until, with_final_state=True):
            for cdc_batch in Replayer(chunk, options).cdc_batches():
                statements = [text for operation in cdc_batch for text in self._statements(operation)]
                if len(statements) > 1:
                    yield "\n  ".join(["BEGIN UNLOGGED BATCH", *statements]) + "\nAPPLY BATCH;"
                else:
                    yield from statements

    @cached_property
    def _name(self) -> str:
        return identifier(self.table.keyspace, self.table.name)

    @cached_property
    def _key(self) -> list[Column]:
        return [column for column in self.table.current.columns if column.is_key]

    def _statements(self, operation: ReplayOp) -> Iterator[str]:
        match operation:
            case RowWrite():
                yield from self._row_write(operation)
            case Append(key, time, ttl, column, items):
                name = identifier(column.name)
                yield self._update(key, time, ttl, [f"{name} = {name} + {literal(items, column.type)}"])
            case PartitionOrRowDelete(key, time):
                yield self._delete(time, _equalities(self._key, key))
            case RangeDelete(partition, start, end, time):
                for relations in _range_relations(self.table.current.clustering_key, start, end):
                    yield self._delete(time, _equalities(self._key, partition) + relations)

    def _row_write(self, write: RowWrite) -> Iterator[str]:
        values: dict[str, str] = {}
        edits: list[str] = []
        is_both = False  # One statement cannot both replace a column and edit it.
        for change in write.columns.values():
            own = list(_edits(change))
            edits += own
            if change.is_cleared or not is_multi_cell(change.column.type):
                values[identifier(change.column.name)] = _replacement(change)
                is_both |= bool(own)
        assignments = [f"{name} = {value}" for name, value in values.items()]
        if write.has_marker:
            keys = zip(self._key, write.key, strict=True)
            values = {identifier(column.name): literal(value, column.type) for column, value in keys} | values
            yield (
                f"INSERT INTO {self._name} ({', '.join(values)}) VALUES ({', '.join(values.values())}) "
                f"{self._using(write.time, write.ttl)};"
            )
        elif is_both:
            yield self._update(write.key, write.time, write.ttl, assignments)
        else:
            edits = assignments + edits
        if edits:
            yield self._update(write.key, write.time, write.ttl, edits)

    def _using(self, time: int, ttl: int) -> str:
        return f"USING TIMESTAMP {time}" + (
            f" AND TTL {ttl}" if ttl or self.table.current.default_ttl else ""
        )

    def _update(self, key: Key, time: int, ttl: int, assignments: list[str]) -> str:
        where = " AND ".join(_equalities(self._key, key))
        return f"UPDATE {self._name} {self._using(time, ttl)} SET {', '.join(assignments)} WHERE {where};"

    def _delete(self, time: int, relations: list[str]) -> str:
        return f"DELETE FROM {self._name} USING TIMESTAMP {time} WHERE {' AND '.join(relations)};"


def _replacement(change: ColumnWrite) -> str:
    """Assigning to a collection puts its tombstone a microsecond early, where the original one lay."""
    if not change.written or is_multi_cell_list(change.column.type):
        return "null"
    return literal(_value(change), change.column.type)


def _value(change: ColumnWrite) -> Value:
    match change.column.type:
        case SetType(frozen=False):
            return [key for key, _ in change.written]
        case MapType(frozen=False):
            return [{"key": key, "value": value} for key, value in change.written]
        case UserType(frozen=False):
            return {slot(index): value for index, value in change.written}
    return change.written[0][1]


def _edits(change: ColumnWrite) -> Iterator[str]:
    """The assignments for the elements and fields that `_replacement` does not cover."""
    name, type_ = identifier(change.column.name), change.column.type
    added = [] if change.is_cleared and not is_multi_cell_list(change.column.type) else change.written
    one_by_one = [*added, *((key, None) for key in change.removed)]
    match type_:
        case ListType(frozen=False):
            for key, item in one_by_one:
                yield f"{name}[SCYLLA_TIMEUUID_LIST_INDEX({key})] = {literal(item, type_.element)}"
        case UserType(frozen=False):
            for index, item in one_by_one:
                yield f"{name}.{identifier(type_.names[index])} = {literal(item, type_.items[index])}"
        case SetType(frozen=False) | MapType(frozen=False):
            if added:
                yield f"{name} = {name} + {literal(_value(change), type_)}"
            if change.removed:
                yield f"{name} = {name} - {literal(change.removed, SetType(element_key_type(type_)))}"


def _equalities(columns: Sequence[Column], values: Key) -> list[str]:
    return [
        f"{identifier(column.name)} = {literal(value, column.type)}"
        for column, value in zip(columns, values, strict=False)
    ]


def _range_relations(key: Sequence[Column], start: RangeEnd, end: RangeEnd) -> Iterator[list[str]]:
    """The WHERE relations of each DELETE that a range of rows, in storage order, needs.

    Each compares one column. A tuple comparison means something else where ASC and DESC are mixed.
    """
    if not start.prefix and not end.prefix:
        # With no relation at all, the DELETE would take the static row too.
        middle = RangeEnd((any_value(key[0].type),), BEFORE)
        yield from _range_relations(key, start, middle)
        yield from _range_relations(key, middle, end)
        return
    shared = 0
    for column, first, last in zip(key, start.prefix, end.prefix, strict=False):
        if sort_key(first, column.type) != sort_key(last, column.type):
            break
        shared += 1

    def limit(bound: RangeEnd, depth: int, is_start: bool) -> list[str]:
        if depth == len(bound.prefix):
            return []
        column = key[depth]
        is_inclusive = depth == len(bound.prefix) - 1 and bound.side == (BEFORE if is_start else AFTER)
        operator = (">" if is_start != column.descending else "<") + "=" * is_inclusive
        return [f"{identifier(column.name)} {operator} {literal(bound.prefix[depth], column.type)}"]

    for depth in range(len(start.prefix) - 1, shared, -1):
        yield _equalities(key, start.prefix[:depth]) + limit(start, depth, True)
    yield _equalities(key, start.prefix[:shared]) + limit(start, shared, True) + limit(end, shared, False)
    for depth in range(shared + 1, len(end.prefix)):
        yield _equalities(key, end.prefix[:depth]) + limit(end, depth, False)
