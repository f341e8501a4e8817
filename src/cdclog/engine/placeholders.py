"""Replaces a dropped column's values in mutations by placeholders.

No output shows such a column, but its cells still decide which log rows a write has, and when a row exists.
So each cell stays, and elements that were equal within a partition stay equal.
"""

import hashlib
import ipaddress
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from cdclog.cql.schema.model import Column
from cdclog.cql.types import (
    INTEGER_BYTES,
    CqlType,
    ListType,
    MapType,
    Native,
    SetType,
    TupleType,
    UserType,
    Value,
    VectorType,
    is_multi_cell,
    slot,
)
from cdclog.cql.values.sort_keys import sort_key
from cdclog.engine.columnar.arrays import Bools, Ints, numbers, present
from cdclog.engine.exclusion import columns_read, replaced, without_reads
from cdclog.engine.mutation_schema import Op, removed_field, value_field
from cdclog.engine.reconcile.conditions import DeferredEdit

_WHOLE_NUMBERS = {name: 2 ** (8 * size - 1) for name, size in INTEGER_BYTES.items()}
_WHOLE_NUMBERS |= {"date": 2**31, "time": 86_400 * 10**9, "timestamp": 2**53}
_OTHERS: dict[str, Callable[[int], Value]] = {
    **dict.fromkeys(("ascii", "text", "varint", "decimal"), str),
    **dict.fromkeys(("uuid", "timeuuid"), lambda n: str(uuid.UUID(int=n << 64, version=1))),
    "blob": lambda n: n.to_bytes(8),
    "boolean": lambda n: n % 2 == 1,
    "float": lambda n: float(n % 2**24),
    "double": lambda n: float(n % 2**53),
    "inet": lambda n: str(ipaddress.IPv4Address(n % 2**32)),
    "duration": lambda n: {"months": 0, "days": 0, "nanoseconds": n % 2**63},
}


def placeholder(type_: CqlType, number: int = 0) -> Value:
    """Different numbers of 64 bits give different values, as far as the type has room."""
    match type_:
        case Native(name=name):
            return number % _WHOLE_NUMBERS[name] if name in _WHOLE_NUMBERS else _OTHERS[name](number)
        case ListType() | SetType():
            return [placeholder(type_.element, number)]
        case VectorType():
            return [placeholder(type_.element, number)] * type_.size
        case MapType():
            return [{"key": placeholder(type_.key, number), "value": placeholder(type_.value, number)}]
        case TupleType() | UserType():
            return {slot(n): placeholder(item, number) for n, item in enumerate(type_.items)}


@dataclass(frozen=True)
class Placeholders:
    """All of a table's mutations must get the same ones. Their `key` must then be forgotten."""

    column: Column
    until: int  # later mutations stay as they are
    key: bytes

    def put(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        if (name := value_field(self.column)) not in rows.schema.names:  # Pending rows may be older.
            return rows
        is_due = numbers(rows["time"]) <= self.until
        rows = self._in_reads(rows, is_due)
        if is_multi_cell(self.column.type):
            rows = _mapped(rows, name, is_due, self._written)
            return _mapped(rows, removed_field(self.column), is_due, self._keys)
        given = np.flatnonzero(is_due & present(rows[name]))
        return _patched(rows, name, given, [placeholder(self.column.type)], 0)

    def _in_reads(self, rows: pa.RecordBatch, is_due: Bools) -> pa.RecordBatch:
        """An increment has its amount. Only a write that was reverted can still have a condition."""
        is_own, op = is_due & (columns_read(rows) == self.column.id), numbers(rows["op"])
        rows = without_reads(rows, is_own & (op == Op.CONDITION))
        return _mapped(rows, "deferred", is_own & (op == Op.DEFERRED_EDIT), _without_amount)

    def _written(self, value: Value, partition: bytes) -> Value:
        match type_ := self.column.type:
            case SetType():
                return self._keys(value, partition)
            case MapType():
                keys = self._keys([entry["key"] for entry in value], partition)
                return [{"key": key, "value": placeholder(type_.value)} for key in keys]
            case ListType():  # Its keys only order it, and elements can be removed by their values.
                return [e | {"value": self._hashed(e["value"], type_.element, partition)} for e in value]
        return {name: item for name, item in placeholder(type_).items() if value.get(name) is not None}

    def _keys(self, keys: Value, partition: bytes) -> Value:
        match self.column.type:
            case SetType(element=type_) | MapType(key=type_):
                return [self._hashed(key, type_, partition) for key in keys]
        return keys

    def _hashed(self, value: Value, type_: CqlType, partition: bytes) -> Value:
        digest = hashlib.blake2b(partition + sort_key(value, type_), digest_size=8, key=self.key).digest()
        return placeholder(type_, int.from_bytes(digest))


def _without_amount(deferred: str, _: bytes) -> str:
    edit = DeferredEdit.from_json(deferred)
    return deferred if edit.amount is None else replace(edit, amount="0").to_json()


def _mapped(
    rows: pa.RecordBatch, name: str, chosen: Bools, change: Callable[[Value, bytes], Value]
) -> pa.RecordBatch:
    """`change` is given each of the chosen values, with its partition."""
    given = np.flatnonzero(chosen & present(rows[name]))
    values = map(change, *(rows[field].take(given).to_pylist() for field in (name, "partition")))
    return _patched(rows, name, given, list(values), np.arange(len(given)))


def _patched(
    rows: pa.RecordBatch, name: str, at: Ints, values: list[Value], nth: Ints | int
) -> pa.RecordBatch:
    sources = np.arange(len(rows))
    sources[at] = len(rows) + nth
    both = pa.concat_arrays([rows[name], pa.array(values, rows[name].type)])
    return replaced(rows, {name: both.take(sources)})
