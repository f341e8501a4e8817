"""Casts a column to a CQL type: with Arrow where its rules match CQL's, and otherwise cell by cell."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql import types
from cdclog.cql.types import CqlType, ListType, MapType, Native, SetType, TupleType, UserType, Value
from cdclog.cql.values import json_values
from cdclog.decoding import record_text
from cdclog.engine.columnar import arrays, uuids
from cdclog.engine.columnar.arrays import Bools, Ints, numbers, present
from cdclog.engine.columnar.encoding import sort_keys
from cdclog.engine.mutation_schema import plain_type
from cdclog.sources.tabular.raw_batch import Cells
from cdclog.sources.tabular.text_values import SUB_MILLISECOND, ValueParser

_UUID = r"^[0-9a-f]{8}-[0-9a-f]{4}-%s[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}$"
_NUMBER = r"^-?\d{1,30}(\.\d{1,30})?$"
# Text that Arrow's own cast reads as CQL would, or that is canonical as it stands.
_CASTABLE = {
    "tinyint": r"^-?\d\d?$",
    "smallint": r"^-?\d{1,4}$",
    "int": r"^-?\d{1,9}$",
    "bigint": r"^-?\d{1,18}$",
    "varint": r"^(0|-?[1-9]\d*)$",
    "decimal": r"^(-?[1-9]\d*(\.\d+)?|0\.\d{1,6}|0)$",
    "double": _NUMBER,
    "float": _NUMBER,
    "uuid": _UUID % "[0-9a-f]",
    "timeuuid": _UUID % "1",
    "ascii": r"^[\x00-\x7f]*$",
    "timestamp": r"^[12]\d{3}-(0\d|1[012])-[0-3]\d[ T]([01]\d|2[0-3])(:[0-5]\d){2}(\.\d{1,3})?(Z|\+0000)$",
}


@dataclass
class Converted:
    values: pa.Array  # null where the cast failed
    errors: dict[int, str] = field(default_factory=dict)

    def or_else(self, other: Callable[[Ints], Converted]) -> Converted:
        """Try the failed rows another way. If that fails too, the first error stands."""
        if not self.errors:
            return self
        rows = np.array(sorted(self.errors))
        second = other(rows)
        errors = {int(rows[n]): self.errors[rows[n]] for n in second.errors}
        return Converted(_patched(self.values, rows, second.values), errors)


def is_true(flags: pa.Array) -> Bools:
    return np.asarray(flags.fill_null(False))


def chosen(cells: Cells, rows: Ints) -> Cells:
    return [cells[row] for row in rows] if isinstance(cells, list) else cells.take(rows)


def convert(cells: Cells, type_: CqlType, parser: ValueParser) -> Converted:
    if isinstance(cells, list):
        return _from_nodes(cells, type_, parser)
    if isinstance(cells, pa.ExtensionArray):
        cells = cells.storage
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if cells.null_count == len(cells):
        return Converted(pa.nulls(len(cells), plain_type(type_)))
    if cells.type in (pa.string(), pa.large_string(), pa.string_view()):
        text = decoded(cells.cast(pa.binary()))
        found = _from_text(text.values, type_, parser)
        return Converted(found.values, found.errors | text.errors)
    try:
        if isinstance(type_, Native):
            return _native(cells, type_, parser)
        if isinstance(type_, TupleType | UserType):
            return _fields(cells, type_, parser)
        return _collection(cells, type_, parser)
    except _MismatchError as error:
        cause = str(error) or f"the file holds {cells.type}, which is no {type_}"
        return Converted(pa.nulls(len(cells), plain_type(type_)), _faults(present(cells), cause))


class _MismatchError(Exception):
    """No value of this Arrow type can be one of the CQL type."""


def decoded(data: pa.Array) -> Converted:
    try:
        return Converted(data.cast(pa.string()))
    except pa.ArrowInvalid:
        return each(data.to_pylist(), record_text, pa.string())


def each(cells: list[Any], read: Callable[[Any], Value], type_: pa.DataType) -> Converted:
    values, errors = [], {}
    for row, cell in enumerate(cells):
        try:
            values.append(None if cell is None else read(cell))
        except ValueError as error:
            values.append(None)
            errors[row] = str(error)
    return Converted(pa.array(values, type_), errors)


def each_distinct(cells: pa.Array, read: Callable[[Any], Value], type_: pa.DataType) -> Converted:
    coded = cells.dictionary_encode()
    distinct, codes = each(coded.dictionary.to_pylist(), read, type_), numbers(coded.indices.fill_null(-1))
    faulty = np.flatnonzero(np.isin(codes, list(distinct.errors))).tolist()
    errors = {row: distinct.errors[codes[row]] for row in faulty}
    return Converted(distinct.values.take(coded.indices), errors)


def patch(values: pa.Array, rows: Ints, found: Converted) -> Converted:
    """The values, with those of some rows replaced."""
    return Converted(_patched(values, rows, found.values), {int(rows[n]): f for n, f in found.errors.items()})


def _patched(values: pa.Array, rows: Ints, others: pa.Array) -> pa.Array:
    if not len(rows):
        return values
    order = np.arange(len(values))
    order[rows] = len(values) + np.arange(len(rows))
    return pa.concat_arrays([values, others]).take(order)


def _faults(rows: Bools, cause: str) -> dict[int, str]:
    return dict.fromkeys(np.flatnonzero(rows).tolist(), cause)


def _from_nodes(nodes: list[Any], type_: CqlType, parser: ValueParser) -> Converted:
    if isinstance(type_, Native) and json_values.are_scalar_text(nodes, type_):
        try:
            return _from_text(pa.array(nodes, pa.string()), type_, parser)
        except UnicodeEncodeError:
            pass  # JSON escapes can give half of a surrogate pair.
    return each(nodes, lambda node: parser.from_node(node, type_), plain_type(type_))


def _from_text(text: pa.Array, type_: CqlType, parser: ValueParser) -> Converted:
    name, target = str(type_), plain_type(type_)
    if name == "text":
        return Converted(text)
    values, is_cast = pa.nulls(len(text), target), np.zeros(len(text), bool)
    if name in _CASTABLE:
        matches = pc.match_substring_regex(text, _CASTABLE[name]).fill_null(False)
        by_way_of = {"timestamp": pa.timestamp("ms", "UTC"), "float": pa.float64()}.get(name, target)
        with suppress(pa.ArrowInvalid):  # 30 February
            values = pc.if_else(matches, text, None).cast(by_way_of).cast(target)
            is_cast = np.asarray(matches)
    rest = np.flatnonzero(~is_cast & present(text))
    parsed = each_distinct(text.take(rest), lambda cell: parser.from_text(cell, type_), target)
    return patch(values, rest, parsed)


def _native(cells: pa.Array, type_: Native, parser: ValueParser) -> Converted:
    name, source, target = type_.name, cells.type, plain_type(type_)
    kinds = pa.types
    if kinds.is_binary(source) or kinds.is_large_binary(source) or kinds.is_fixed_size_binary(source):
        data = cells.cast(pa.binary())
        if name == "blob":
            return Converted(data)
        if name in ("uuid", "timeuuid") and pc.all(pc.equal(pc.binary_length(data), 16)).as_py():
            text = uuids.from_bytes(arrays.raw_bytes(data.fill_null(bytes(16)))[1].reshape(-1, 16))
            return _from_text(pc.if_else(data.is_valid(), text, None), type_, parser)
        return convert(data.view(pa.string()), type_, parser)
    if name in types.INTEGER_BYTES and kinds.is_signed_integer(source):
        limit, whole = 2 ** (8 * types.INTEGER_BYTES[name] - 1), numbers(cells)
        overflows = (whole < -limit) | (whole > limit - 1)
        rows = np.flatnonzero(overflows).tolist()
        errors = {n: f"{whole[n]} is not a valid {name}: it is out of range" for n in rows}
        return Converted((pc.if_else(overflows, None, cells) if errors else cells).cast(target), errors)
    if name in ("float", "double") and kinds.is_floating(source):
        values = cells.cast(target, safe=False)
        overflows = is_true(pc.and_(pc.is_inf(values), pc.is_finite(cells.cast(pa.float64()))))
        # NaN has many bit patterns, and a mutation's digest must not depend on them.
        values = pc.if_else(pc.is_nan(values), pa.scalar(float("nan"), target), values)
        return Converted(values, _faults(overflows, "it is out of range for a float"))
    if (name, source) == ("boolean", pa.bool_()):
        return Converted(cells)
    if name == "timestamp" and kinds.is_timestamp(source):
        per_second = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[source.unit]
        ticks = numbers(cells.cast(pa.int64()))
        millis, rest = np.divmod(ticks * max(1000 // per_second, 1), max(per_second // 1000, 1))
        if rest.any():
            parser.notes.add(SUB_MILLISECOND)
        return Converted(pa.array(millis, mask=~present(cells)))
    if name == "date" and kinds.is_date(source):
        return Converted(cells.cast(pa.date32(), safe=False).cast(pa.int32()))
    if name == "duration" and kinds.is_struct(source) and source.names == target.names:
        return each(cells.to_pylist(), lambda value: parser.scalar(name, _duration_text(value)), target)
    if name in ("text", "ascii", "blob") or kinds.is_nested(source):
        raise _MismatchError
    if name in (*types.INTEGER_BYTES, "varint") and kinds.is_floating(source):
        return each_distinct(cells.cast(pa.float64()), lambda number: _whole(number, type_, parser), target)
    try:
        return _from_text(cells.cast(pa.string()), type_, parser)
    except pa.ArrowException:
        raise _MismatchError from None


def _whole(number: float, type_: Native, parser: ValueParser) -> Value:
    if abs(number) >= 2**53:
        raise ValueError(f"{number!r} is stored as a float, which may have lost digits of this {type_}")
    return parser.from_text(f"{number:.0f}" if number.is_integer() else repr(number), type_)


def _duration_text(value: dict[str, Any]) -> str:
    amounts = list(value.values())
    if not all(isinstance(amount, int) for amount in amounts) or min(amounts) < 0 < max(amounts):
        raise ValueError("a duration needs months, days and nanoseconds, all of one sign")
    return "{}{}mo{}d{}ns".format("-" * (min(amounts) < 0), *map(abs, amounts))


def _fields(cells: pa.Array, type_: TupleType | UserType, parser: ValueParser) -> Converted:
    if not pa.types.is_struct(cells.type) or cells.type.num_fields > len(type_.items):
        raise _MismatchError
    indexes = list(range(cells.type.num_fields))
    if isinstance(type_, UserType):
        try:
            indexes = [json_values.field_index(name, type_) for name in cells.type.names]
        except ValueError as error:
            raise _MismatchError(str(error)) from None
    given = dict(zip(indexes, cells.flatten(), strict=True))
    fields = [convert(given.get(n, pa.nulls(len(cells))), item, parser) for n, item in enumerate(type_.items)]
    errors = {row: cause for found in reversed(fields) for row, cause in found.errors.items()}
    values = [found.values for found in fields]
    return Converted(arrays.struct(values, present(cells), plain_type(type_)), errors)


def key_order(owners: Ints, keys: pa.Array, type_: SetType | MapType) -> tuple[Ints, Bools]:
    """The order of the elements of some sets or maps, and which in that order is the last with its key."""
    rank = arrays.rank_of(sort_keys(keys, type_.key if isinstance(type_, MapType) else type_.element))
    order = arrays.order_by(owners * (len(keys) + 1) + rank)
    return order, arrays.run_ends(owners[order], rank[order])


def _collection(cells: pa.Array, type_: CqlType, parser: ValueParser) -> Converted:
    assert not isinstance(type_, Native | TupleType | UserType)
    if pa.types.is_fixed_size_list(cells.type):
        cells = cells.cast(pa.list_(cells.type.value_field))
    if not isinstance(cells, pa.ListArray | pa.LargeListArray):
        raise _MismatchError
    counts, items = arrays.unnest(cells)
    if isinstance(type_, MapType):
        if not pa.types.is_struct(items.type) or items.type.num_fields != 2:
            raise _MismatchError
        keys, values = items.flatten()
        parts = [convert(keys, type_.key, parser), convert(values, type_.value, parser)]
    elif pa.types.is_map(cells.type):
        raise _MismatchError
    else:
        parts = [convert(items, type_.element, parser)]

    owners = arrays.expand(counts)[0]
    errors: dict[int, str] = {}
    for part in parts:
        own = _faults(~present(part.values), "a collection cannot hold null") | part.errors
        errors |= {int(owners[item]): cause for item, cause in own.items()}
    if not isinstance(type_, ListType | SetType | MapType):
        errors |= _faults(present(cells) & (counts != type_.size), f"a {type_} needs {type_.size} elements")
    is_valid = present(cells) & ~arrays.marked(len(cells), np.array(list(errors), np.int64))
    kept = np.flatnonzero(is_valid[owners])
    if isinstance(type_, SetType | MapType):
        order, is_last = key_order(owners[kept], parts[0].values.take(kept), type_)
        kept = kept[order][is_last]

    target, taken = plain_type(type_), [part.values.take(kept) for part in parts]
    is_map = isinstance(type_, MapType)
    elements = arrays.struct(taken, np.ones(len(kept), bool), target.value_type) if is_map else taken[0]
    counts = np.bincount(owners[kept], minlength=len(cells))
    return Converted(arrays.nest(counts, elements, is_valid, target), errors)
