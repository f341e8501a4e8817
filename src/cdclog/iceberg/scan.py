"""Plans the scan of a published Iceberg table, without a JVM and without its catalog."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import IO, cast
from urllib.parse import quote, unquote

import pyarrow as pa
from pyiceberg import expressions
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import PyArrowFileIO, schema_to_pyarrow
from pyiceberg.table import FileScanTask, StaticTable
from pyiceberg.typedef import EMPTY_DICT, Properties

from cdclog.filesystem import s3_iceberg_properties
from cdclog.iceberg.file_scan import FileScan, SharedDeletes
from cdclog.iceberg.predicates import Predicate
from cdclog.iceberg.refs import SnapshotRef

_OPERATORS: dict[str, Callable[..., expressions.BooleanExpression]] = {
    "=": expressions.EqualTo,
    "!=": expressions.NotEqualTo,
    "<": expressions.LessThan,
    ">=": expressions.GreaterThanOrEqual,
    "in": expressions.In,
    "null": expressions.IsNull,
    "not <": lambda column, value: _OPERATORS["null"](column) | _OPERATORS[">="](column, value),
}


def scan(
    ref: SnapshotRef, properties: dict[str, str], columns: Sequence[str], where: Iterable[Predicate]
) -> Iterator[pa.RecordBatch]:
    """In no particular order, with those `columns` that the table has. `properties` are the catalog's."""
    table = open_table(ref, properties)
    for file in plan_files(table, schema_to_pyarrow(table.schema()), *where):
        yield from file.read(columns, partial(open_file, table.io))


def plan_files(table: StaticTable, schema: pa.Schema, *where: Predicate) -> Iterator[FileScan]:
    plan = table.scan()
    for column, operator, value in where:
        plan = plan.filter(_OPERATORS[operator](column, value))
    return (file.where(*where) for file in file_scans(plan.plan_files(), schema))


def file_scans(tasks: Iterable[FileScanTask], schema: pa.Schema) -> Iterator[FileScan]:
    shared: SharedDeletes = {}
    for task in tasks:
        deletes = [file.file_path for file in task.delete_files]
        yield FileScan(task.file.file_path, task.file.file_size_in_bytes, schema, deletes, shared=shared)


def open_file(io: FileIO, location: str) -> IO[bytes]:
    return cast(IO[bytes], io.new_input(location).open())


class LiteralFileIO(PyArrowFileIO):
    """PyIceberg reads a location as a URL, and so loses what follows a `#` or a `?`. Hadoop escapes none."""

    @staticmethod
    def parse_location(location: str, properties: Properties = EMPTY_DICT) -> tuple[str, str, str]:
        scheme, netloc, path = PyArrowFileIO.parse_location(quote(location, safe="/:@"), properties)
        return scheme, netloc, unquote(path)


def open_table(ref: SnapshotRef, properties: dict[str, str]) -> StaticTable:
    io = {"py-io-impl": f"{__name__}.{LiteralFileIO.__name__}"}
    return StaticTable.from_metadata(ref.metadata, s3_iceberg_properties() | properties | io)
