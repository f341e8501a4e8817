"""Takes excluded columns out of mutations, which then act as if their statements had not named them."""

import json
from collections.abc import Collection, Iterable

import numpy as np
import pyarrow as pa

from cdclog.cql.schema.model import Column, Table
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Bools, Ints, numbers, present
from cdclog.engine.mutation_schema import Op, deleted_field, removed_field, value_field
from cdclog.options import TableOptions


def is_named(column: str, name: str) -> bool:
    """A name in the settings matches in any case, unless it is in double quotes."""
    return column == name[1:-1].replace('""', '"') if name.startswith('"') else column.lower() == name.lower()


def excluded_columns(table: Table, options: TableOptions) -> list[Column]:
    """With their dropped namesakes and their earlier types, from which they could take cells over."""
    return [c for c in table.all_columns if any(is_named(c.name, name) for name in options.exclude)]


def fields_of(columns: Iterable[Column]) -> list[str]:
    return [field(column) for column in columns for field in (value_field, deleted_field, removed_field)]


def columns_read(rows: pa.RecordBatch) -> Ints:
    """For each condition and deferred edit, the id of its column. Otherwise -1."""
    reads = np.flatnonzero(present(rows["deferred"]))
    ids = [json.loads(text).get("column", -1) for text in rows["deferred"].take(reads).to_pylist()]
    return arrays.scattered(len(rows), reads, np.array(ids, np.int64))


def without_columns(rows: pa.RecordBatch, columns: Collection[Column]) -> pa.RecordBatch:
    """Digests must be taken first. A mutation that is left empty stays, so that its write is counted."""
    if not columns:
        return rows
    return nulled(
        without_reads(rows, np.isin(columns_read(rows), [c.id for c in columns])), fields_of(columns)
    )


def without_reads(rows: pa.RecordBatch, chosen: Bools) -> pa.RecordBatch:
    """These conditions or deferred edits become updates."""
    op = pa.array(np.where(chosen, Op.UPDATE, numbers(rows["op"])), pa.int32())
    return replaced(rows, {"op": op, "deferred": arrays.only(rows["deferred"], ~chosen)})


def nulled(rows: pa.RecordBatch, names: Collection[str]) -> pa.RecordBatch:
    return replaced(rows, {f.name: pa.nulls(len(rows), f.type) for f in rows.schema if f.name in names})


def replaced(rows: pa.RecordBatch, columns: dict[str, pa.Array]) -> pa.RecordBatch:
    return pa.record_batch([columns.get(name, rows[name]) for name in rows.schema.names], rows.schema)
