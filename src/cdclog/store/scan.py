"""Reads a published Iceberg table without a JVM, and without its catalog."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import pyarrow as pa
from pyiceberg.expressions import AlwaysTrue, BooleanExpression
from pyiceberg.io.pyarrow import ArrowScan
from pyiceberg.table import StaticTable

from cdclog.store.warehouse import Pin


def scan(
    pin: Pin,
    properties: dict[str, str],
    columns: Sequence[str] = ("*",),
    where: BooleanExpression | None = None,
) -> Iterator[pa.RecordBatch]:
    """The rows in no particular order. `properties` are the catalog's, for reaching its storage."""
    table = StaticTable.from_metadata(
        pin.metadata, {**properties, "py-io-impl": "pyiceberg.io.pyarrow.PyArrowFileIO"}
    )
    plan = table.scan(row_filter=where or AlwaysTrue(), selected_fields=tuple(columns))
    reader = ArrowScan(table.metadata, table.io, plan.projection(), plan.row_filter)
    # Given all the files at once, PyIceberg reads ahead without limit.
    for task in plan.plan_files():
        yield from reader.to_record_batches([task])
