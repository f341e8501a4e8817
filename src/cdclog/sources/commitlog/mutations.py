"""Builds one table's mutations from its decoded parts, converting their values a column at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql.schema.model import MAX_TTL, Column
from cdclog.cql.types import (
    CqlType,
    MapType,
    Native,
    UserType,
    VectorType,
    element_key_type,
    is_multi_cell,
    logged_type,
    quoted,
)
from cdclog.cql.values.timeuuids import MAX_MICROS, MIN_MICROS
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Bools, Ints
from cdclog.engine.mutation_schema import (
    LOCAL_TIME,
    Op,
    Origin,
    deleted_field,
    list_of,
    mutation_schema,
    plain_type,
    removed_field,
    value_field,
)
from cdclog.engine.reconcile.batch import BOUNDS_AFTER, BOUNDS_BEFORE, position_keys
from cdclog.sources import wire_values
from cdclog.sources.commitlog.parts import COLLECTION_TOMBSTONE, DEAD_CELL, LIVE_CELL, MARKER, Parts
from cdclog.sources.tabular.casts import convert
from cdclog.sources.tabular.text_values import ValueParser
from cdclog.times import SECOND


class MutationBuilder:
    """A mutation holds the parts of a row that share a timestamp, a TTL and a local time.

    A statement is what one update holds at one timestamp. They are numbered from 0.
    """

    def __init__(self, parts: Parts, notes: set[str]) -> None:
        self._parts, self._table, self._notes = parts, parts.format.table, notes
        self.errors: dict[int, str] = {}  # by the offset of an entry
        self._offsets, self._paths, self._values = parts.offsets, parts.paths, parts.values
        row, self._kind, self._column, time, ttl, local = parts.numbers
        self._update = parts.updates[row]
        self._fail(self._update[(time < MIN_MICROS) | (time > MAX_MICROS)], "its timestamp is out of range")
        self._fail(self._update[ttl > MAX_TTL], "its TTL is out of range")
        time = time.clip(MIN_MICROS, MAX_MICROS) + (self._kind == COLLECTION_TOMBSTONE)
        ttl, op = ttl.clip(0, MAX_TTL), np.where(self._kind <= MARKER, Op.UPDATE, self._kind)
        local_time = (local - ttl) * SECOND

        self._owner = arrays.dense_rank(self._update, time, row, op, ttl, local_time)
        self._size = arrays.count_of(self._owner)
        one = arrays.scattered(self._size, self._owner, np.arange(len(row)))
        op = np.where(arrays.marked(self._size, self._owner[self._kind == MARKER]), Op.INSERT, op[one])
        self._row, is_first = row[one], arrays.run_starts(self._update[one], time[one])
        statement = np.cumsum(is_first) - 1
        self._header = {
            "statement": statement,
            "line": self._offsets[self._update[one]],
            "ordinal": np.arange(self._size) - np.flatnonzero(is_first)[statement],
            "time": time[one],
            "op": op,
            "ttl": ttl[one],
            LOCAL_TIME: arrays.nullable(local_time[one], local_time[one] != 0),
        }

    def build(self, run: int, first_statement: int) -> pa.RecordBatch:
        """With those of the entries in `errors`, which are not fit to be stored."""
        constants = {"run": run, "version": len(self._table.versions) - 1, "origin": Origin.COMMIT_LOG}
        filled: dict[str, Any] = self._header | {
            "statement": self._header["statement"] + first_statement,
            "settled": np.zeros(self._size, bool),
            **{name: np.full(self._size, value) for name, value in constants.items()},
            **self._keys(),
        }
        by_column = arrays.order_by(self._column)
        columns = {column.id: column for column in self._table.current.columns}
        for own in (by_column[part] for part in arrays.run_slices(self._column[by_column])):
            if column := columns.get(int(self._column[own[0]])):
                own = own[arrays.order_by(self._owner[own])]
                filled |= (self._elements if is_multi_cell(column.type) else self._cells)(column, own)
        return arrays.with_nulls(mutation_schema(self._table), filled, self._size)

    def _fail(self, updates: Ints, cause: str) -> None:
        self.errors |= dict.fromkeys(self._offsets[updates].tolist(), f"{self._table.full_name}: {cause}")

    def _converted(self, raw: pa.Array, type_: CqlType, column: Column, updates: Ints) -> pa.Array:
        """No message quotes a value, as the column may be excluded."""
        decoded = wire_values.column(raw, type_, refuses_new_fields=True)
        found = convert(decoded.values, type_, ValueParser())
        if wrong := [*decoded.errors, *found.errors]:
            cause = f"{quoted(column.name)} holds bytes that are no {type_}: is its definition outdated?"
            self._fail(updates[wrong], cause)
            cause = f"the key column {quoted(column.name)} is an empty {type_}, which cannot be stored"
            self._fail(updates[[n for n in wrong if column.is_key and raw[n].as_py() == b""]], cause)
        return found.values

    def _keys(self) -> dict[str, pa.Array]:
        version, parts, filled = self._table.current, self._parts, {}
        key, updates = version.partition_key, np.arange(len(parts.keys))
        for column, raw in zip(key, _key_columns(parts.keys, len(key)), strict=True):
            values = self._converted(raw, column.type, column, updates)
            self._fail(updates[~arrays.present(raw)], "its partition key has other parts")
            filled[value_field(column)] = values.take(parts.updates[self._row])
        for column, raw in zip(version.clustering_key, parts.clusterings, strict=True):
            values = self._converted(raw, column.type, column, parts.updates)
            filled[value_field(column)] = values.take(self._row)
        return filled

    def _is_empty(self, raw: pa.Array, at: Ints, type_: CqlType, column: Column) -> Bools:
        """CQL's empty number and its like, which count as null."""
        is_empty = np.zeros(len(at), bool)
        if isinstance(type_, Native | VectorType) and str(type_) not in ("text", "ascii", "blob"):
            is_empty = arrays.numbers(pc.binary_length(raw.take(at))) == 0
        if is_empty.any():
            name = f"{self._table.full_name}.{quoted(column.name)}"
            self._notes.add(f"{name} has empty values of type {type_}, which are taken for null")
        return is_empty

    def _gathered(self, raw: pa.Array, at: Ints, type_: CqlType, column: Column) -> pa.Array:
        return self._converted(raw.take(at), type_, column, self._update[at])

    def _live_and_dead(self, at: Ints, type_: CqlType, column: Column) -> tuple[Ints, Ints]:
        is_live = self._kind[at] == LIVE_CELL
        is_live[is_live] = ~self._is_empty(self._values, at[is_live], type_, column)
        return at[is_live], at[~is_live]

    def _spread(self, at: Ints, type_: CqlType, column: Column) -> pa.Array:
        """The values of parts that each have a mutation to themselves."""
        values = self._gathered(self._values, at, type_, column)
        return arrays.take(values, arrays.scattered(self._size, self._owner[at], np.arange(len(at))))

    def _flags(self, at: Ints) -> pa.Array:
        return arrays.flags(arrays.marked(self._size, self._owner[at]))

    def _lists(self, at: Ints, items: pa.Array) -> pa.Array:
        counts = np.bincount(self._owner[at], minlength=self._size)
        return arrays.nest(counts, items, counts > 0, list_of(items.type))

    def _cells(self, column: Column, at: Ints) -> dict[str, pa.Array]:
        live, dead = self._live_and_dead(at, column.type, column)
        return {
            value_field(column): self._spread(live, column.type, column),
            deleted_field(column): self._flags(dead),
        }

    def _elements(self, column: Column, at: Ints) -> dict[str, pa.Array]:
        is_tombstone, type_ = self._kind[at] == COLLECTION_TOMBSTONE, logged_type(column.type)
        read = self._fields if isinstance(type_, UserType) else self._items
        values, dead, dead_keys = read(column, at[~is_tombstone])
        return {
            value_field(column): values,
            deleted_field(column): self._flags(at[is_tombstone]),
            removed_field(column): self._lists(dead, dead_keys),
        }

    def _items(self, column: Column, at: Ints) -> tuple[pa.Array, Ints, pa.Array]:
        """A collection's values, and its dead cells with their keys."""
        type_, key_type, paths = logged_type(column.type), element_key_type(column.type), self._paths
        at = at[~self._is_empty(paths, at, key_type, column)]
        if isinstance(type_, MapType):
            live, dead = self._live_and_dead(at, type_.value, column)
            both = [
                self._gathered(paths, live, key_type, column),
                self._gathered(self._values, live, type_.value, column),
            ]
            items = arrays.struct(both, np.ones(len(live), bool), plain_type(type_).value_type)
        else:
            live, dead = at[self._kind[at] == LIVE_CELL], at[self._kind[at] == DEAD_CELL]
            items = self._gathered(paths, live, key_type, column)
        return self._lists(live, items), dead, self._gathered(paths, dead, key_type, column)

    def _fields(self, column: Column, at: Ints) -> tuple[pa.Array, Ints, pa.Array]:
        """The same for a user type, whose cells are keyed by the numbers of its fields."""
        type_ = column.type
        assert isinstance(type_, UserType)
        paths = self._paths.take(at).to_pylist()
        numbers = np.array([int.from_bytes(path) if len(path) == 2 else 2**16 for path in paths], np.int64)
        cause = (
            f"{quoted(column.name)} has a field that the type {type_.name} lacks: is its definition outdated?"
        )
        self._fail(self._update[at[numbers >= len(type_.items)]], cause)
        is_live, fields = np.zeros(len(self._kind), bool), []
        for number, item in enumerate(type_.items):
            live, _ = self._live_and_dead(at[numbers == number], item, column)
            is_live[live] = True
            fields.append(self._spread(live, item, column))
        values = arrays.struct(fields, arrays.marked(self._size, self._owner[is_live]), plain_type(type_))
        return values, at[~is_live[at]], pa.array(numbers[~is_live[at]], pa.int32())


def _key_columns(keys: pa.Array, count: int) -> list[pa.Array]:
    if count == 1:
        return [keys]
    split = (_components(key, count) for key in keys.to_pylist())
    return [pa.array(own, pa.binary()) for own in zip(*split, strict=True)]


def _components(key: bytes, count: int) -> Sequence[bytes | None]:
    """Of a composite partition key: each has two bytes of length before it, and one byte after."""
    found, at = [], 0
    for _ in range(count):
        end = at + 2 + int.from_bytes(key[at : at + 2])
        found.append(key[at + 2 : end])
        at = end + 1
    return found if at == len(key) else [None] * count


def without_empty_ranges(parts: Parts, rows: pa.RecordBatch) -> pa.RecordBatch:
    """They delete nothing, and the engine expects each range to end after it starts."""
    bounds = np.flatnonzero(np.isin(arrays.numbers(rows["op"]), (*BOUNDS_BEFORE, *BOUNDS_AFTER)))
    if not len(bounds):
        return rows
    keys = position_keys(parts.format.table, rows.take(bounds))
    is_empty = np.asarray(pc.greater_equal(keys[0::2], keys[1::2]))
    return rows.filter(~arrays.marked(len(rows), bounds[np.repeat(is_empty, 2)]))
