"""Reads a token range of a base table, with the write time and TTL of each cell."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from cdclog.cql import types
from cdclog.cql.schema.model import Column, Role, Table
from cdclog.cql.types import CqlType, is_multi_cell
from cdclog.cql.values.literals import identifier
from cdclog.engine.columnar import arrays
from cdclog.errors import InputError
from cdclog.options import RunOptions
from cdclog.sources.scylla.client import Connection, Request, Row
from cdclog.sources.scylla.config import Address
from cdclog.sources.scylla.splits import TokenScan
from cdclog.sources.tabular.raw_batch import of_cell

_FUNCTIONS = {"writetime": types.BIGINT, "ttl": types.INT}
_PARTITIONER = "SELECT partitioner FROM system.local WHERE key = 'local'"


def selection(table: Table) -> dict[str, CqlType]:
    return {selector: type_ for _, _, selector, type_ in _selected(table)}


def _selected(table: Table) -> Iterator[tuple[Column, str, str, CqlType]]:
    """The columns, then their write times and TTLs where CQL has those: each name, selector and type."""
    for column in table.current.columns:
        yield column, column.name, identifier(column.name), types.frozen(column.type)
    for column in table.current.columns:
        for function, type_ in () if column.is_key or is_multi_cell(column.type) else _FUNCTIONS.items():
            yield column, of_cell(function, column), f"{function.upper()}({identifier(column.name)})", type_


def check_options(address: Address, options: RunOptions) -> None:
    if options.timestamp_column:
        raise InputError(f"{address}: a cluster gives each cell's timestamp, so leave out timestamp_column")


def repeated(address: Address, cause: str) -> InputError:
    return InputError(
        f"{address} {cause}, and a snapshot can only be the starting state: "
        f"leave out --snapshot, or first run a file that says TRUNCATE {address.full_name};"
    )


def require_murmur3(connection: Connection, address: Address) -> None:
    """With another partitioner, the token ranges would leave out nearly every row."""
    [[partitioner]] = connection.rows(Request(_PARTITIONER, (), "ONE"))
    if (name := (partitioner or b"").decode().rpartition(".")[2]) != "Murmur3Partitioner":
        raise InputError(f"{address}: the cluster has {name}, and cdclog knows only Murmur3Partitioner")


def table_pages(
    connection: Connection, table: Table, scan: TokenScan, selectors: Iterable[str]
) -> Iterator[Sequence[Row]]:
    token = f"token({', '.join(identifier(column.name) for column in table.current.partition_key)})"
    cql = (
        f"SELECT {', '.join(selectors)} FROM {identifier(table.keyspace, table.name)} "
        f"WHERE {token} > ? AND {token} <= ?{' BYPASS CACHE' if scan.bypasses_cache else ''}"
    )
    return connection.pages(Request(cql, [scan.after, scan.last]))


def has_contents(table: Table, row: Row) -> bool:
    """Whether it is a row, or has a static cell."""
    after_key = row[len(table.current.partition_key) :]
    return not table.current.clustering_key or any(cell is not None for cell in after_key)


def as_cells(table: Table, rows: Sequence[Row], selected: dict[str, pa.Array]) -> dict[str, pa.Array]:
    """As an export names them. A partition's static cells come with each of its rows, and are kept once."""
    keys = [row[: len(table.current.partition_key)] for row in rows]
    is_first = np.array([n == 0 or keys[n] != keys[n - 1] for n in range(len(rows))])
    return {
        name: arrays.only(selected[selector], is_first) if column.role is Role.STATIC else selected[selector]
        for column, name, selector, _ in _selected(table)
    }
