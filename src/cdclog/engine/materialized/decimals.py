"""Decimals at a fixed precision and scale, in place of the text that holds any."""

from collections.abc import Callable, Iterator
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql.parser.lexer import excerpt
from cdclog.cql.schema.model import Column, Table
from cdclog.cql.types import CqlType, MapType, Native, TupleType, UserType, logged_type, parts
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Ints, present
from cdclog.engine.mutation_schema import Op, list_of, value_field
from cdclog.engine.reconcile.conditions import DeferredEdit

Precision = tuple[int, int]  # with the scale
DECIMAL = Native("decimal")


class MisfitError(ValueError):
    """A value has more digits, before its point or after it, than the precision allows."""

    def explained(self, table: Table, column: Column) -> str:
        remedy = "give it more digits under [tables], or set it to 'text'"
        return f"column {column.name} of {table.full_name}: {self}: {remedy}"


def has_decimals(type_: CqlType) -> bool:
    return DECIMAL in parts(type_)


def to_fixed(values: pa.Array, type_: CqlType, precision: Precision) -> pa.Array:
    """Converts every decimal inside these values. None is rounded."""
    return _each_decimal(values, type_, lambda texts: _fixed(texts, *precision))


def to_text(values: pa.Array, type_: CqlType) -> pa.Array:
    return _each_decimal(values, type_, lambda numbers: numbers.cast(pa.string()))


def misfits(table: Table, mutations: pa.RecordBatch, precision: Precision) -> Iterator[tuple[int, str]]:
    """Each mutation that writes or adds a decimal that does not fit, and why. A delete may name any."""
    op = arrays.numbers(mutations["op"])
    deferred = np.flatnonzero(op == Op.DEFERRED_EDIT).tolist()
    edits = {row: DeferredEdit.from_json(mutations["deferred"][row].as_py()) for row in deferred}
    is_write = np.isin(op, (Op.UPDATE, Op.INSERT))
    is_write[[row for row, edit in edits.items() if edit.index is not None]] = True

    def among(rows: Ints, values: pa.Array, column: Column) -> Iterator[tuple[int, str]]:
        try:
            to_fixed(values, logged_type(column.type), precision)
        except MisfitError as error:
            if len(rows) == 1:
                yield int(rows[0]), error.explained(table, column)
            for half in (slice(len(rows) // 2), slice(len(rows) // 2, None)) if len(rows) > 1 else ():
                yield from among(rows[half], values[half], column)

    for column in (column for column in table.current.columns if has_decimals(column.type)):
        yield from among(np.flatnonzero(is_write), mutations[value_field(column)].filter(is_write), column)
        if added := {
            row: edit.amount for row, edit in edits.items() if edit.column == column.id and edit.amount
        }:
            yield from among(np.array([*added]), pa.array(added.values()), column)


def _fixed(texts: pa.Array, precision: int, scale: int) -> pa.Array:
    type_ = pa.decimal128(precision, scale)
    # Arrow's cast overflows unnoticed on a long number, so it is given only those that plainly fit.
    whole = rf"\d{{1,{precision - scale}}}" if precision > scale else "0"
    is_plain = pc.match_substring_regex(texts, rf"^-?{whole}(\.\d{{0,{scale}}})?$").fill_null(True)
    if is_plain.false_count:
        others = pc.invert(is_plain)
        plain = [_plain(text, precision, scale) for text in texts.filter(others).to_pylist()]
        texts = pc.replace_with_mask(texts, others, pa.array(plain, pa.string()))
    return texts.cast(type_)


def _plain(text: str, precision: int, scale: int) -> str:
    """Without an exponent, and without the zeros that only give it a scale."""
    sign, digits, exponent = Decimal(text).as_tuple()
    if not (kept := len(np.trim_zeros(digits, "b"))):
        return "0"
    power = int(exponent) + len(digits) - kept
    if -power > scale or kept + power > precision - scale:
        raise MisfitError(f"the decimal {excerpt(text)} does not fit decimal = '{precision},{scale}'")
    return f"{Decimal((sign, digits[:kept], power)):f}"


def _each_decimal(values: pa.Array, type_: CqlType, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    if not has_decimals(type_):
        return values
    if isinstance(type_, Native):
        return convert(values)

    def fields(struct: pa.Array, types: tuple[CqlType, ...]) -> pa.Array:
        found = [_each_decimal(f, own, convert) for f, own in zip(struct.flatten(), types, strict=True)]
        return pa.StructArray.from_arrays(found, [field.name for field in struct.type], mask=struct.is_null())

    if isinstance(type_, TupleType | UserType):
        return fields(values, type_.items)
    counts, items = arrays.unnest(values)
    if isinstance(type_, MapType):
        items = fields(items, (type_.key, type_.value))
    else:
        items = _each_decimal(items, type_.element, convert)
    is_map = pa.types.is_map(values.type)
    container = pa.map_(*(field.type for field in items.type)) if is_map else list_of(items.type)
    return arrays.nest(counts, items, present(values), container)
