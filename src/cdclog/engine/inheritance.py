"""Gives a column the cells of its predecessor: after a change of type, or a DROP with a timestamp.

Stored mutations never change, and their digests are taken before this.
"""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql.schema.model import Column, Table
from cdclog.cql.types import CqlType, ListType, Native, element_key_type, is_multi_cell, logged_type
from cdclog.cql.values.wire import reinterpreted
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import numbers, present
from cdclog.engine.mutation_schema import deleted_field, plain_type, removed_field, value_field


def inherited(table: Table, rows: pa.RecordBatch) -> pa.RecordBatch:
    """Can be applied again."""
    for column, since in table.heirs:
        is_earlier, fields = numbers(rows["version"]) < since, _fields(column)
        is_shown = np.ones(len(rows), bool)
        if column.newer_than is not None:
            # A real log and a snapshot hold what the server itself showed.
            is_checked = np.where(is_earlier, not column.is_retyped, ~present(rows["origin"]))
            is_shown = ~is_checked | (numbers(rows["time"]) > column.newer_than)
        filled = {name: arrays.only(rows[name], is_shown) for name in fields}
        if column.predecessor is not None and is_earlier.any():
            old = next(other for other in table.all_columns if other.id == column.predecessor)
            for (name, type_), (old_name, old_type) in zip(fields.items(), _fields(old).items(), strict=True):
                values = _converted(arrays.only(rows[old_name], is_earlier & is_shown), old_type, type_)
                both = pa.concat_arrays([filled[name], values.cast(filled[name].type)])
                filled[name] = both.take(np.arange(len(rows)) + len(rows) * is_earlier)
        for name, values in filled.items():
            rows = rows.set_column(rows.schema.get_field_index(name), rows.schema.field(name), values)
    return rows


def settled_versions(table: Table, versions: pa.Array) -> pa.Array:
    """For checkpoint rows, which must not inherit again: a cell may since have been deleted in the heir."""
    latest = max((since for _, since in table.heirs), default=0)
    return pc.max_element_wise(versions, pa.scalar(latest, versions.type))


def _fields(column: Column) -> dict[str, CqlType]:
    fields = {value_field(column): logged_type(column.type)}
    if not column.is_key:
        fields[deleted_field(column)] = Native("boolean")
    if is_multi_cell(column.type):
        fields[removed_field(column)] = ListType(element_key_type(column.type))
    return fields


def _converted(values: pa.Array, old: CqlType, new: CqlType) -> pa.Array:
    if old == new:
        return values
    return pa.array(map(partial(reinterpreted, old=old, new=new), values.to_pylist()), plain_type(new))
