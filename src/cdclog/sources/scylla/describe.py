"""Reads a table's definition from the cluster."""

import uuid
from collections.abc import Iterator

from cdclog.cql.parser import ddl_syntax
from cdclog.cql.parser.lexer import CqlError
from cdclog.cql.parser.splitter import open_statement, spans
from cdclog.cql.parser.statements import Statement, parse
from cdclog.cql.schema import evolution
from cdclog.cql.schema.model import LOG_SUFFIX, Schema, Table
from cdclog.cql.values.literals import identifier
from cdclog.errors import InputError, suggestion
from cdclog.sources.scylla.client import Connection, Request
from cdclog.sources.scylla.config import Address

_TABLES = "SELECT table_name, id FROM system_schema.tables WHERE keyspace_name = ?"


def describe(connection: Connection, address: Address) -> tuple[Table, str]:
    """The table, and the id of its log, which changes if the log is dropped and created again."""
    ids = {_text(name): id_ for name, id_ in connection.rows(Request(_TABLES, [address.keyspace], "ONE"))}
    if address.table not in ids:
        hint = suggestion(address.table, ids) if ids else f", and none in the keyspace {address.keyspace}"
        raise InputError(f"{address}: the cluster has no such table{hint}")
    schema = Schema()
    try:
        for statement in _definitions(connection, address):
            if isinstance(statement, ddl_syntax.CreateType | ddl_syntax.CreateTable):
                schema = evolution.apply(schema, statement, address.keyspace)
    except CqlError as error:
        raise InputError(f"{address}: its definition cannot be understood: {error}") from None
    table, log_id = schema.tables.get(address.full_name), ids.get(address.table + LOG_SUFFIX)
    if not table or not table.current.cdc.enabled or not log_id:
        raise InputError(
            f"{address}: the cluster keeps no CDC log of this table: "
            f"ALTER TABLE {address.full_name} WITH cdc = {{'enabled': true}} starts one on ScyllaDB"
        )
    return table, str(uuid.UUID(bytes=log_id))


def _definitions(connection: Connection, address: Address) -> Iterator[Statement]:
    """The keyspace's types, each after those that it contains, and then the table."""
    request = Request(f"DESCRIBE KEYSPACE {identifier(address.keyspace)}", (), "ONE")
    for _, kind, name, cql in connection.rows(request):
        if cql and (kind == b"type" or (kind, _text(name).strip('"')) == (b"table", address.table)):
            yield from (parse(open_statement(cql[begin:end])) for begin, end, _ in spans(cql))


def _text(cell: bytes | None) -> str:
    return (cell or b"").decode()
