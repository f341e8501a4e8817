"""The form in which the rows of both sides are compared.

A partition's static cells are a row of their own, so that a difference in them is reported once.
"""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from cdclog.cql.schema.model import Column
from cdclog.cql.types import CqlType, Native, frozen
from cdclog.cql.values.json_values import to_text
from cdclog.cql.values.literals import literal
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import present
from cdclog.engine.columnar.encoding import serialized
from cdclog.sources import wire_values
from cdclog.sources.tabular import casts
from cdclog.sources.tabular.text_values import ValueParser

Cell = bytes | None  # in CQL's binary form, in which NaN equals NaN, and -0.0 is not 0.0, nor 1.0 1.00


class Row(NamedTuple):
    place: tuple[int, bytes, bytes]  # its token, partition key and position, by which both sides are sorted
    key: Sequence[Cell]
    values: Sequence[Cell]
    written: int  # the latest timestamp of its cells
    expiry: int  # of the first of them to expire, if its side knows


def encoded(values: pa.Array, type_: CqlType) -> list[Cell]:
    cells: list[Cell] = arrays.only(serialized(values, frozen(type_)), present(values)).to_pylist()
    return cells


def decoded(cells: Sequence[Cell], type_: CqlType) -> pa.Array:
    """As a snapshot would store them. Null where the bytes are no value, as with CQL's empty number."""
    found = wire_values.column(cells, frozen(type_), refuses_new_fields=True)
    return casts.convert(found.values, frozen(type_), ValueParser()).values


def texts(cells: Sequence[Cell], column: Column) -> list[str | None]:
    """JSON would show a NaN inside a collection as null, so those are written as CQL."""
    write = to_text if isinstance(column.type, Native) else literal
    return [
        None if cell is None else f"0x{cell.hex()}" if value is None else write(value, column.type)
        for cell, value in zip(cells, decoded(cells, column.type).to_pylist(), strict=True)
    ]
