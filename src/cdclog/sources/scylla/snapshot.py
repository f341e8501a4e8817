"""Reads a token range of a base table, and turns its rows into the mutations that would produce them."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from cdclog.cql import types
from cdclog.cql.schema.model import MAX_TTL, Column, Role, Table
from cdclog.cql.types import CqlType, is_multi_cell
from cdclog.cql.values.literals import identifier
from cdclog.engine import log_schema
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Ints, numbers, present
from cdclog.engine.mutation_schema import Op
from cdclog.sources.scylla.client import Connection, Request, Row
from cdclog.sources.scylla.splits import TokenScan
from cdclog.times import BEGINNING, FOREVER, SECOND

_UNTIMED = BEGINNING


def selection(table: Table) -> dict[str, CqlType]:
    """The columns in their order, then each one's timestamp and TTL where CQL can select them."""
    selected = {identifier(column.name): types.frozen(column.type) for column in table.current.columns}
    for column in filter(_is_timed, table.current.columns):
        selected |= {_selector("WRITETIME", column): types.BIGINT, _selector("TTL", column): types.INT}
    return selected


def table_pages(connection: Connection, table: Table, scan: TokenScan) -> Iterator[Sequence[Row]]:
    token = f"token({', '.join(identifier(column.name) for column in table.current.partition_key)})"
    cql = (
        f"SELECT {', '.join(selection(table))} FROM {identifier(table.keyspace, table.name)} "
        f"WHERE {token} > ? AND {token} <= ?{' BYPASS CACHE' if scan.bypasses_cache else ''}"
    )
    return connection.pages(Request(cql, [scan.after, scan.last]))


def as_mutations(
    table: Table, rows: Sequence[Row], selected: dict[str, pa.Array], read_at: Ints
) -> tuple[Ints, dict[str, pa.Array]]:
    """A mutation for each timestamp and TTL in a row. Returns the row of each, and their cells."""
    version, size = table.current, len(rows)
    data = [column for column in version.columns if not column.is_key]
    # A partition's static cells come again with each of its rows.
    keys = [row[: len(version.partition_key)] for row in rows]
    opens_partition = np.array([n == 0 or keys[n] != keys[n - 1] for n in range(size)])

    cells = []  # for each column, a line of (row, is static, time, ttl) for each value
    for column in data:
        is_static = column.role is Role.STATIC
        own = np.flatnonzero(present(selected[identifier(column.name)]) & (opens_partition | (not is_static)))
        time, ttl = _lifetimes(column, selected, read_at)
        cells.append(np.stack((own, np.full(len(own), is_static), time[own], ttl[own]), axis=1))
    bare = _rows_without_cells(table, selected, size, cells)
    writes, write_of = np.unique(np.concatenate([*cells, bare]), axis=0, return_inverse=True)
    row, is_static, time, ttl = writes.T

    fields = {
        log_schema.WRITETIME: pa.array(time, mask=time == _UNTIMED),
        log_schema.TTL: pa.array(ttl),
        log_schema.OPERATION: pa.array(_operations(row, is_static, time, ttl)),
    }
    for column in (column for column in version.columns if column.is_key):
        source = row if column.role is Role.PARTITION else np.where(is_static, -1, row)
        fields[column.name] = arrays.take(selected[identifier(column.name)], source)
    owners = np.split(write_of.ravel(), np.cumsum([len(own) for own in cells], dtype=np.int64))
    for column, own in zip(data, owners, strict=False):
        source = np.where(arrays.marked(len(writes), own), row, -1)
        fields[column.name] = arrays.take(selected[identifier(column.name)], source)
    return row, fields


def _is_timed(column: Column) -> bool:
    return not column.is_key and not is_multi_cell(column.type)


def _selector(function: str, column: Column) -> str:
    return f"{function}({identifier(column.name)})"


def _lifetimes(column: Column, selected: dict[str, pa.Array], read_at: Ints) -> tuple[Ints, Ints]:
    """The server reports the seconds that are left, and our TTLs count from the write's timestamp."""
    if not _is_timed(column):
        return np.full(len(read_at), _UNTIMED), np.zeros(len(read_at), np.int64)
    time, left = numbers(selected[_selector("WRITETIME", column)]), selected[_selector("TTL", column)]
    expiry = (read_at // SECOND + numbers(left)) * SECOND
    # Only a timestamp that no clock gave can be further from its expiry than the longest TTL.
    time = np.where(present(left), np.maximum(time, expiry - MAX_TTL * SECOND), time)
    return time, np.where(present(left), np.maximum(-((time - expiry) // SECOND), 1), 0)


def _rows_without_cells(table: Table, selected: dict[str, pa.Array], size: int, cells: list[Ints]) -> Ints:
    key = table.current.clustering_key
    is_row = present(selected[identifier(key[0].name)]) if key else np.ones(size, bool)
    has_cell = arrays.marked(size, *(own[own[:, 1] == 0, 0] for own in cells))
    bare = np.flatnonzero(is_row & ~has_cell)
    return np.stack((bare, 0 * bare, np.full(len(bare), _UNTIMED), 0 * bare), axis=1)


def _operations(row: Ints, is_static: Ints, time: Ints, ttl: Ints) -> Ints:
    """CQL does not show whether a row was inserted. We say so of its longest-lived timed write."""
    expiry = np.where(ttl > 0, time + ttl * SECOND, np.where(time == _UNTIMED, BEGINNING, FOREVER))
    order = arrays.order_by(row, is_static, expiry)
    is_insert = arrays.marked(len(row), order[arrays.run_ends(row[order], is_static[order])]) & (
        is_static == 0
    )
    return np.where(is_insert, Op.INSERT.value, Op.UPDATE.value)
