"""Dates the last rename of a key column, before which the log's rows lack that column."""

from cdclog.cql import types
from cdclog.cql.schema.model import LOG_SUFFIX, Table
from cdclog.engine import log_schema
from cdclog.sources.scylla.client import Connection, Request
from cdclog.sources.scylla.offsets import LEEWAY, ClusterOffset
from cdclog.sources.wire_values import value
from cdclog.times import BEGINNING, MILLISECOND, SECOND

_DROPPED = (
    "SELECT column_name, dropped_time FROM system_schema.dropped_columns "
    "WHERE keyspace_name = ? AND table_name = ?"
)


def keys_lost_until(
    connection: Connection, theirs: Table, ours: Table | None, last: ClusterOffset | None
) -> int:
    """From when on log rows surely have their keys. `ours` is the table as the last run left it."""
    known = last.renamed_until if last else BEGINNING
    if (recorded := max((at + LEEWAY for at in _recorded(connection, theirs)), default=known)) > known:
        return recorded
    if last and ours and _key_names(ours) != _key_names(theirs):  # It happened by now, at any rate.
        return connection.now() // MILLISECOND * MILLISECOND + LEEWAY
    return known


def _recorded(connection: Connection, table: Table) -> list[int]:
    """When the log dropped key columns. Any other column goes together with its `cdc$deleted_` one."""
    rows = connection.rows(Request(_DROPPED, [table.keyspace, table.name + LOG_SUFFIX], "ONE"))
    dropped = {value(name, types.TEXT): value(at, types.TIMESTAMP) * MILLISECOND for name, at in rows}
    return [
        at
        for name, at in dropped.items()
        if not name.startswith("cdc$") and abs(at - dropped.get(log_schema.DELETED + name, 0)) > SECOND
    ]


def _key_names(table: Table) -> list[str]:
    return [column.name for column in table.current.columns if column.is_key]
