"""Reads a published Iceberg table without a JVM, and without its catalog."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

import pyarrow as pa
from pyiceberg import expressions
from pyiceberg.io.pyarrow import ArrowScan
from pyiceberg.table import StaticTable

from cdclog.locations import s3_iceberg_properties
from cdclog.store.warehouse import Pin

Test = tuple[str, str, object]  # a column, an operator and a value

_OPERATORS: dict[str, Callable[..., expressions.BooleanExpression]] = {
    "=": expressions.EqualTo,
    "!=": expressions.NotEqualTo,
    "<": expressions.LessThan,
    ">=": expressions.GreaterThanOrEqual,
    "in": expressions.In,
}


def scan(
    pin: Pin, properties: dict[str, str], columns: Sequence[str], where: Iterable[Test]
) -> Iterator[pa.RecordBatch]:
    """The rows in no particular order. `properties` are the catalog's, for reaching its storage."""
    io = {"py-io-impl": "pyiceberg.io.pyarrow.PyArrowFileIO"}
    table = StaticTable.from_metadata(pin.metadata, s3_iceberg_properties() | properties | io)
    plan = table.scan(selected_fields=tuple(columns))
    for column, operator, value in where:
        plan = plan.filter(_OPERATORS[operator](column, value))
    reader = ArrowScan(table.metadata, table.io, plan.projection(), plan.row_filter)
    # Given all the files at once, PyIceberg reads ahead without limit.
    for task in plan.plan_files():
        yield from reader.to_record_batches([task])
