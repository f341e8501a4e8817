"""The cluster's side: the rows of a token range, in the order that it sends them."""

from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np
import pyarrow as pa

from cdclog.cql import types
from cdclog.cql.schema.model import Column, Role
from cdclog.cql.types import ListType, is_multi_cell
from cdclog.cql.values.literals import identifier
from cdclog.engine.mutation_schema import Op, value_field
from cdclog.engine.reconcile.batch import position_keys
from cdclog.engine.ring.tokens import partition_keys, tokens
from cdclog.sources import wire_values
from cdclog.sources.scylla.client import Connection
from cdclog.sources.scylla.snapshot import table_pages
from cdclog.sources.scylla.splits import TokenScan
from cdclog.times import BEGINNING, FOREVER
from cdclog.verifying.plan import Comparison
from cdclog.verifying.rows import Cell, Row, decoded, encoded

_TIMESTAMPS = ListType(types.BIGINT)


def live_rows(comparison: Comparison, connection: Connection, scan: TokenScan) -> Iterator[Row]:
    """Columns that are not compared are not asked for."""
    theirs, keys = comparison.theirs.current, len(comparison.key)
    columns = [*theirs.columns[:keys], *(theirs.by_name[column.name] for column in comparison.values)]
    timed = [c for c in columns[keys:] if comparison.has_element_timestamps or not is_multi_cell(c.type)]
    selectors = [*(identifier(c.name) for c in columns), *(f"WRITETIME({identifier(c.name)})" for c in timed)]
    is_static = [column.role is Role.STATIC for column in comparison.values]
    is_regular, parts, previous = [not flag for flag in is_static], len(theirs.partition_key), None

    for page in table_pages(connection, comparison.theirs, scan, selectors):
        cells = list(zip(*page, strict=True))
        given = zip(*map(_canonical, cells, comparison.columns), strict=True)
        timestamps = list(zip(timed, cells[len(columns) :], strict=True))
        static_times, regular_times = (
            _latest(len(page), [(column, own) for column, own in timestamps if column.role is role])
            for role in (Role.STATIC, Role.REGULAR)
        )
        for (token, partition, position), row, static_time, regular_time in zip(
            _places(comparison, cells), given, static_times, regular_times, strict=True
        ):
            key, values = row[:keys], row[keys:]
            # A partition's static cells come with each of its rows.
            if partition != previous and any(cell is not None for cell in compress(values, is_static)):
                static_key = (*key[:parts], *[None] * (keys - parts))
                yield Row((token, partition, b""), static_key, _only(values, is_static), static_time, FOREVER)
            if keys == parts or key[parts] is not None:
                yield Row((token, partition, position), key, _only(values, is_regular), regular_time, FOREVER)
            previous = partition


def _canonical(cells: Sequence[Cell], column: Column) -> list[Cell]:
    """One value has many binary forms: a NaN has a payload, and a user type may lack its later fields."""
    again = encoded(decoded(cells, column.type), column.type)
    return [cell if new is None else new for cell, new in zip(cells, again, strict=True)]


def _places(comparison: Comparison, cells: Sequence[Sequence[Cell]]) -> Iterator[tuple[int, bytes, bytes]]:
    version = comparison.ours.current
    parts = [pa.array(own, pa.binary()) for own in cells[: len(version.partition_key)]]
    partitions = partition_keys(parts, [types.BLOB] * len(parts))
    clustering = zip(version.clustering_key, cells[len(parts) :], strict=False)
    rows = {value_field(column): decoded(own, column.type) for column, own in clustering}
    inserts = pa.record_batch(rows | {"op": np.full(len(partitions), Op.INSERT.value)})
    # A clustering value that cannot be decoded must not pass for the static row.
    least = b"\0" if version.clustering_key else b""
    positions = (position or least for position in position_keys(comparison.ours, inserts).to_pylist())
    return zip(tokens(partitions).tolist(), partitions.to_pylist(), positions, strict=True)


def _latest(rows: int, timestamps: Sequence[tuple[Column, Sequence[Cell]]]) -> list[int]:
    latest = [BEGINNING] * rows
    for column, cells in timestamps:
        latest = list(map(max, latest, (_timestamp(cell, column) for cell in cells)))
    return latest


def _timestamp(cell: Cell, column: Column) -> int:
    if not cell:
        return BEGINNING
    if not is_multi_cell(column.type):
        return int.from_bytes(cell, signed=True)
    return max((time for time in wire_values.value(cell, _TIMESTAMPS) if time is not None), default=BEGINNING)


def _only(values: Sequence[Cell], is_kept: Sequence[bool]) -> Sequence[Cell]:
    if all(is_kept):
        return values
    return tuple(cell if keep else None for cell, keep in zip(values, is_kept, strict=True))
