"""Reads a published Iceberg table without a JVM, and without its catalog.

PyIceberg chooses the files, but they are read here: its own reader turns a null list of structs, and a
null map, into an empty one.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg import expressions
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import PyArrowFileIO, schema_to_pyarrow
from pyiceberg.table import FileScanTask, StaticTable
from pyiceberg.typedef import EMPTY_DICT, Properties

from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import NO_INDEXES, Ints, numbers, present
from cdclog.filesystem import s3_iceberg_properties
from cdclog.iceberg.identifiers import stored_name
from cdclog.iceberg.predicates import FILE, POSITION, Predicate, matches
from cdclog.iceberg.refs import SnapshotRef

_OPERATORS: dict[str, Callable[..., expressions.BooleanExpression]] = {
    "=": expressions.EqualTo,
    "!=": expressions.NotEqualTo,
    "<": expressions.LessThan,
    ">=": expressions.GreaterThanOrEqual,
    "in": expressions.In,
}


def scan(
    ref: SnapshotRef, properties: dict[str, str], columns: Sequence[str], where: Iterable[Predicate]
) -> Iterator[pa.RecordBatch]:
    """In no particular order, with those `columns` that the table has. `properties` are the catalog's."""
    table = open_table(ref, properties)
    plan, predicates, schema = table.scan(), list(where), schema_to_pyarrow(table.schema())
    for column, operator, value in predicates:
        plan = plan.filter(_OPERATORS[operator](column, value))
    fields = {stored_name(field.name): field for field in schema}
    wanted = [fields[stored_name(name)].with_name(name) for name in columns if stored_name(name) in fields]
    filters = [(schema.field(name), *rest) for name, *rest in predicates]
    for task in plan.plan_files():
        for batch, positions in _read(table.io, task, wanted, filters):
            if FILE in columns:
                batch = batch.append_column(FILE, pa.repeat(task.file.file_path, len(batch)))
                batch = batch.append_column(POSITION, pa.array(positions))
            yield batch


class LiteralFileIO(PyArrowFileIO):
    """PyIceberg reads a location as a URL, and so loses what follows a `#` or a `?`. Hadoop escapes none."""

    @staticmethod
    def parse_location(location: str, properties: Properties = EMPTY_DICT) -> tuple[str, str, str]:
        scheme, netloc, path = PyArrowFileIO.parse_location(quote(location, safe="/:@"), properties)
        return scheme, netloc, unquote(path)


def open_table(ref: SnapshotRef, properties: dict[str, str]) -> StaticTable:
    io = {"py-io-impl": f"{__name__}.{LiteralFileIO.__name__}"}
    return StaticTable.from_metadata(ref.metadata, s3_iceberg_properties() | properties | io)


def _read(
    io: FileIO, task: FileScanTask, wanted: list[pa.Field], predicates: list[Any]
) -> Iterator[tuple[pa.RecordBatch, Ints]]:
    deleted = deleted_positions(io, task)
    with io.new_input(task.file.file_path).open() as stream:
        file, first = pq.ParquetFile(stream), 0
        names = {_id(field): field.name for field in file.schema_arrow}

        def batches(group: int, fields: Sequence[pa.Field]) -> Iterator[pa.RecordBatch]:
            stored = [names[_id(field)] for field in fields if _id(field) in names]
            yield from file.iter_batches(row_groups=[group], columns=stored or list(names.values())[:1])

        for group in range(file.num_row_groups):
            positions = np.arange(first, first := first + file.metadata.row_group(group).num_rows)
            is_kept = ~np.isin(positions, deleted)
            statistics = _statistics(file.metadata.row_group(group))
            if any(
                _lacks(statistics.get(names.get(_id(f), "")), value)
                for f, op, value in predicates
                if op == "in"
            ):
                continue
            # The tested columns come first, so that a row group without a match costs little.
            for field, operator, value in predicates:
                if is_kept.any():
                    values = [_column(batch, field) for batch in batches(group, [field])]
                    is_kept &= matches(pa.concat_arrays(values), operator, value)
            for batch in batches(group, wanted) if is_kept.any() else ():
                own, is_kept = is_kept[: len(batch)], is_kept[len(batch) :]
                at, positions = positions[: len(batch)], positions[len(batch) :]
                if own.any():
                    batch = batch if own.all() else batch.filter(own)
                    yield pa.record_batch({field.name: _column(batch, field) for field in wanted}), at[own]


def _statistics(group: pq.RowGroupMetaData) -> dict[str, pq.Statistics | None]:
    chunks = map(group.column, range(group.num_columns))
    return {chunk.path_in_schema: chunk.statistics for chunk in chunks}


def _lacks(statistics: pq.Statistics | None, values: Iterable[Any]) -> bool:
    if statistics is None or not statistics.has_min_max:
        return False
    return not any(statistics.min <= value <= statistics.max for value in values)


def deleted_positions(io: FileIO, task: FileScanTask) -> Ints:
    found = [NO_INDEXES]
    for deletes in task.delete_files:
        with io.new_input(deletes.file_path).open() as stream:
            for batch in pq.ParquetFile(stream).iter_batches(columns=["file_path", "pos"]):
                found.append(numbers(batch["pos"].filter(pc.equal(batch["file_path"], task.file.file_path))))
    return np.unique(np.concatenate(found))


def _id(field: pa.Field) -> bytes:
    id_: bytes = field.metadata[b"PARQUET:field_id"]
    return id_


def _column(batch: pa.RecordBatch, wanted: pa.Field) -> pa.Array:
    return _by_id(list(batch.schema), batch.columns, wanted, len(batch))


def _by_id(fields: list[pa.Field], values: list[pa.Array], wanted: pa.Field, size: int) -> pa.Array:
    """Columns and fields may have been renamed, added or dropped since the file was written."""
    found = (array for field, array in zip(fields, values, strict=True) if _id(field) == _id(wanted))
    return _reshaped(next(found, pa.nulls(size, wanted.type)), wanted.type)


def _reshaped(values: pa.Array, wanted: pa.DataType) -> pa.Array:
    if pa.types.is_struct(wanted):
        fields = [_by_id(list(values.type), values.flatten(), field, len(values)) for field in wanted]
        return pa.StructArray.from_arrays(fields, [field.name for field in wanted], mask=values.is_null())
    if not pa.types.is_nested(wanted):
        small = {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}
        return values.cast(small.get(wanted, wanted))
    counts, items = arrays.unnest(values)
    if pa.types.is_map(wanted):
        both = list(map(_reshaped, items.flatten(), (wanted.key_type, wanted.item_type)))
        entries = pa.StructArray.from_arrays(both, ["key", "value"])
        return arrays.nest(counts, entries, present(values), pa.map_(*(part.type for part in both)))
    items = _reshaped(items, wanted.value_type)
    return arrays.nest(counts, items, present(values), pa.list_(pa.field("element", items.type)))
