"""Cells: how columns are taken apart into them and built from them, and which version of one wins.

The engine sees a cell only as indexes. An atomic value, a row marker, a collection's element and a user
type's field are all alike to it; what differs between them is here.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql.schema.model import Column
from cdclog.cql.types import MapType, UserType, Value, element_key_type, is_multi_cell, logged_type
from cdclog.cql.values.wire import serialize
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import NO_INDEXES, Bools, Ints, ParallelArrays, numbers, present
from cdclog.engine.columnar.encoding import serialized, sort_keys
from cdclog.engine.mutation_schema import Op, deleted_field, removed_field, value_field
from cdclog.engine.reconcile.batch import MutationBatch


@dataclass(frozen=True)
class Cells(ParallelArrays):
    """Versions of cells, live or dead."""

    row: Ints  # the mutation that made it
    place: Ints  # which cell of the table it is: by base row, then by element
    live: Bools
    source: Ints  # where its column keeps its key and value


def markers(mutations: MutationBatch) -> Cells:
    """A marker also stands for the hidden cell of a compact table, which every write sets."""
    has_hidden_cell = np.array([version.has_hidden_cell for version in mutations.table.versions])
    rows = np.flatnonzero(
        (mutations.op == Op.INSERT) | (mutations.writes_cells & has_hidden_cell[mutations.version])
    )
    return Cells(rows, mutations.position[rows], np.ones(len(rows), bool), rows)


class CellColumn(ABC):
    cells: Cells
    tombstones: Ints = NO_INDEXES  # the mutations that carry a tombstone for the whole collection

    def __init__(self, column: Column, mutations: MutationBatch) -> None:
        self.column = column
        self.is_multi_cell = is_multi_cell(column.type)
        self._values = mutations.rows[value_field(column)]
        self._is_deleted = present(mutations.rows[deleted_field(column)])
        self.cells = self._explode(mutations)
        if self.is_multi_cell:
            self.tombstones = np.flatnonzero(self._is_deleted)

    @abstractmethod
    def _explode(self, mutations: MutationBatch) -> Cells: ...

    @abstractmethod
    def value_ranks(self, live: Cells) -> Ints:
        """Ranks by serialised value, which break the last kind of tie between versions of a cell."""

    @abstractmethod
    def gather(self, live: Cells, owners: Ints, size: int, touched: Bools | None = None) -> pa.Array:
        """A value for each of `size` owners from its cells, which come in the order of their places.

        An owner without cells gets null, except that a `touched` user type gets null fields.
        """

    @abstractmethod
    def entries(self, cells: Cells) -> list[tuple[Value, Value]]:
        """Each cell's key and value as Python data."""

    def sizes(self, live: Cells) -> Ints:
        """Roughly how many bytes each cell takes in the output."""
        return np.full(len(live), 16 + self._values.nbytes // max(len(self.cells), 1))


class AtomicColumn(CellColumn):
    def _explode(self, mutations: MutationBatch) -> Cells:
        has_value = present(self._values)
        rows = np.flatnonzero(has_value | self._is_deleted)
        return Cells(rows, mutations.position[rows], has_value[rows], rows)

    def value_ranks(self, live: Cells) -> Ints:
        return arrays.rank_of(serialized(self._values.take(live.source), self.column.type))

    def gather(self, live: Cells, owners: Ints, size: int, touched: Bools | None = None) -> pa.Array:
        return arrays.take(self._values, arrays.scattered(size, owners, live.source))

    def entries(self, cells: Cells) -> list[tuple[Value, Value]]:
        return [(None, value) for value in self._values.take(cells.source).to_pylist()]

    def sizes(self, live: Cells) -> Ints:
        if self._values.type in (pa.string(), pa.binary()):
            return numbers(pc.binary_length(self._values))[live.source]
        return super().sizes(live)


class MultiCellColumn(CellColumn):
    """`_keys` holds the key of every cell: the live ones, then the removed ones."""

    _keys: pa.Array

    def _with_removed(self, mutations: MutationBatch, live_rows: Ints, live_keys: pa.Array) -> Cells:
        removed = mutations.rows[removed_field(self.column)]
        counts, dead_keys = arrays.unnest(removed)
        self._removed_type = removed.type
        self._keys = pa.concat_arrays([live_keys, dead_keys])
        rows = np.concatenate((live_rows, arrays.expand(counts)[0]))
        element = arrays.rank_of(sort_keys(self._keys, element_key_type(self.column.type)))
        source = np.arange(len(rows))
        place = arrays.dense_rank(mutations.position[rows], element)
        cells = Cells(rows, place, source < len(live_rows), source)
        return cells[mutations.writes_cells[rows]]

    def gather_removed(self, dead: Cells, owners: Ints, size: int) -> pa.Array:
        return _lists(self._keys, dead, owners, size, self._removed_type)


class CollectionColumn(MultiCellColumn):
    def _explode(self, mutations: MutationBatch) -> Cells:
        counts, self._items = arrays.unnest(self._values)
        self._type = logged_type(self.column.type)
        keys = self._items.field("key") if isinstance(self._type, MapType) else self._items
        return self._with_removed(mutations, arrays.expand(counts)[0], keys)

    def value_ranks(self, live: Cells) -> Ints:
        if not isinstance(self._type, MapType):
            return np.zeros(len(live), np.int64)
        return arrays.rank_of(serialized(self._items.field("value").take(live.source), self._type.value))

    def gather(self, live: Cells, owners: Ints, size: int, touched: Bools | None = None) -> pa.Array:
        return _lists(self._items, live, owners, size, self._values.type)

    def entries(self, cells: Cells) -> list[tuple[Value, Value]]:
        keys = self._keys.take(cells.source).to_pylist()
        if not isinstance(self._type, MapType):
            return [(key, key) for key in keys]
        values = arrays.take(self._items.field("value"), np.where(cells.live, cells.source, -1))
        return list(zip(keys, values.to_pylist(), strict=True))


class UserTypeColumn(MultiCellColumn):
    def _explode(self, mutations: MutationBatch) -> Cells:
        assert isinstance(self.column.type, UserType)
        self._types = self.column.type.items
        self._fields = self._values.flatten()
        indexes, rows = np.nonzero([present(field) for field in self._fields])
        return self._with_removed(mutations, rows, pa.array(indexes, pa.int32()))

    def _by_field(self, cells: Cells) -> list[Ints]:
        indexes = numbers(self._keys)[cells.source]
        return [np.flatnonzero((indexes == n) & cells.live) for n in range(len(self._fields))]

    def value_ranks(self, live: Cells) -> Ints:
        ranks = np.zeros(len(live), np.int64)
        for field, type_, own in zip(self._fields, self._types, self._by_field(live), strict=True):
            ranks[own] = arrays.rank_of(serialized(field.take(live.row[own]), type_))
        return ranks

    def gather(self, live: Cells, owners: Ints, size: int, touched: Bools | None = None) -> pa.Array:
        fields = [
            arrays.take(field, arrays.scattered(size, owners[own], live.row[own]))
            for field, own in zip(self._fields, self._by_field(live), strict=True)
        ]
        valid = arrays.marked(size, owners)
        return arrays.struct(fields, valid if touched is None else valid | touched, self._values.type)

    def entries(self, cells: Cells) -> list[tuple[Value, Value]]:
        indexes = self._keys.take(cells.source).to_pylist()
        return [(n, self._fields[n][row].as_py()) for n, row in zip(indexes, cells.row.tolist(), strict=True)]


def _lists(items: pa.Array, cells: Cells, owners: Ints, size: int, type_: pa.DataType) -> pa.Array:
    counts = np.bincount(owners, minlength=size)
    return arrays.nest(counts, items.take(cells.source[arrays.order_by(owners)]), counts > 0, type_)


def cell_column(column: Column, mutations: MutationBatch) -> CellColumn:
    if not is_multi_cell(column.type):
        return AtomicColumn(column, mutations)
    return (UserTypeColumn if isinstance(column.type, UserType) else CollectionColumn)(column, mutations)


def precedence(time: Any, live: Any, ttl: Any, value: Any) -> tuple[Any, ...]:
    """Last write wins: the sort key of a version of a cell. Takes scalars, or arrays of them.

    At one timestamp a tombstone wins, then the longer TTL (any TTL beats none), then the greater bytes.
    """
    return time, np.logical_not(live), ttl * live, value


def precedence_ranks(mutations: MutationBatch, cells: Cells, column: CellColumn | None) -> Ints:
    """Of two versions of a cell, the one with the higher rank wins. No column means markers."""
    value = np.zeros(len(cells), np.int64)
    if column:
        value[cells.live] = column.value_ranks(cells[cells.live])
    time, ttl = mutations.time[cells.row], mutations.ttl[cells.row]
    if (
        mutations.table.server_id
    ):  # TTLs may count from different times: the later expiry wins, then the later start.
        ttl = (1 + arrays.dense_rank(mutations.expiry[cells.row], -ttl)) * (ttl > 0)
    return arrays.dense_rank(*precedence(time, cells.live, ttl, value))


def value_bytes(column: Column, key: Value, value: Value) -> bytes:
    """For one live cell, what `CellColumn.value_ranks` ranks."""
    match logged_type(column.type), is_multi_cell(column.type):
        case (type_, False) | (MapType(value=type_), True):
            return serialize(value, type_)
        case UserType(items=types), True:
            return serialize(value, types[key])
    return b""
