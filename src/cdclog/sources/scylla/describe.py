"""Reads a table's definition, or the whole schema, from the cluster."""

import re
import uuid
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import NamedTuple

from cdclog.cql.parser import ddl_syntax
from cdclog.cql.parser.lexer import CqlError
from cdclog.cql.parser.splitter import open_statement, spans
from cdclog.cql.parser.statements import Statement, parse
from cdclog.cql.schema import evolution
from cdclog.cql.schema.model import LOG_SUFFIX, Schema, Table
from cdclog.cql.schema.ordering import in_dependency_order
from cdclog.cql.values.literals import identifier
from cdclog.errors import InputError, suggestion
from cdclog.sources.scylla.client import Connection, Request, UnauthorizedError
from cdclog.sources.scylla.config import CASSANDRA_SCHEME, Address
from cdclog.sources.scylla.release import SUPPORTED, Release

_TABLES = "SELECT table_name, id FROM system_schema.tables WHERE keyspace_name = ?"
_TABLETS = re.compile(rb"\btablets\s*=\s*\{(?![^}]*'enabled'\s*:\s*'?false)", re.IGNORECASE)


class Description(NamedTuple):
    table: Table
    log_id: str  # changes if the log is dropped and created again
    has_tablets: bool


class _Definition(NamedTuple):
    """A row of DESCRIBE."""

    kind: str
    name: str
    cql: bytes

    def statements(self) -> Iterator[Statement]:
        return (parse(open_statement(self.cql[begin:end])) for begin, end, _ in spans(self.cql))


def describe(connection: Connection, address: Address, release: Release) -> Description:
    if release.is_too_old:
        raise InputError(f"{address}: the cluster runs {release}, and {SUPPORTED}")
    ids = table_ids(connection, address)
    definitions = _definitions(connection, address, release)
    table, log_id = _table(definitions, address), ids.get(address.table + LOG_SUFFIX)
    if not log_id and not release.is_scylla:
        raise InputError(
            f"{address}: the cluster is not ScyllaDB, and keeps no CDC log of this table. Give `cdclog run` "
            f"Cassandra's cdc_raw folders, and write {CASSANDRA_SCHEME} for --schema and for --snapshot"
        )
    if not table.current.cdc.enabled or not log_id:
        doubt = f". If it is on already: the cluster runs {release}, and {SUPPORTED}"
        raise InputError(
            f"{address}: the cluster keeps no CDC log of this table: "
            f"ALTER TABLE {address.full_name} WITH cdc = {{'enabled': true}} starts one on ScyllaDB"
            + (doubt if log_id and release.may_hide_cdc_option else "")
        )
    has_tablets = any(found.kind == "keyspace" and _TABLETS.search(found.cql) for found in definitions)
    return Description(table, str(uuid.UUID(bytes=log_id)), has_tablets)


def base_table(connection: Connection, address: Address, release: Release, without: Container[str]) -> Table:
    """Whether or not it has a log. `without` are columns to pass over."""
    table_ids(connection, address)
    return _table(_definitions(connection, address, release), address, without)


def schema_text(connection: Connection, address: Address) -> bytes:
    """Of all keyspaces, or the whole of the address's, as one mutation may update several of its tables."""
    what = f"KEYSPACE {identifier(address.keyspace)}" if address.keyspace else "SCHEMA"
    rows = connection.rows(Request(f"DESCRIBE {what} WITH INTERNALS", (), "ONE"))
    return b"".join((cql or b"") + b"\n\n" for *_, cql in rows)


def table_ids(connection: Connection, address: Address) -> dict[str, bytes | None]:
    """Of the keyspace's tables, by name. The address's must be among them."""
    ids = {_text(name): id_ for name, id_ in connection.rows(Request(_TABLES, [address.keyspace], "ONE"))}
    if address.table not in ids:
        hint = suggestion(address.table, ids) if ids else f", and none in the keyspace {address.keyspace}"
        raise InputError(f"{address}: the cluster has no such table{hint}")
    return ids


def _definitions(connection: Connection, address: Address, release: Release) -> list[_Definition]:
    try:
        rows = connection.rows(Request(f"DESCRIBE KEYSPACE {identifier(address.keyspace)}", (), "ONE"))
    except InputError as error:
        if release.numbers or isinstance(error, UnauthorizedError):
            raise
        raise InputError(f"{error}. It may be too old: {SUPPORTED}") from None
    return [_Definition(_text(kind), _text(name).strip('"'), cql or b"") for _, kind, name, cql in rows]


def _table(definitions: list[_Definition], address: Address, without: Container[str] = ()) -> Table:
    schema, faults = _user_types(definitions, address.keyspace)
    statements: list[Statement] = []
    try:
        for found in definitions:
            if (found.kind, found.name) == ("table", address.table):
                statements[:0] = found.statements()
            elif found.kind == "index":
                with suppress(CqlError):  # It may be another table's.
                    statements += found.statements()
        for statement in statements:
            if isinstance(statement, ddl_syntax.CreateTable):
                statement.columns = [c for c in statement.columns if c.name.text not in without]
            match statement:
                case ddl_syntax.CreateTable(name) | ddl_syntax.CreateLogIndex(name) if (
                    name.name == address.table
                ):
                    schema = evolution.apply(schema, statement, address.keyspace)
        return schema.find(address.full_name)
    except CqlError as error:
        words = re.findall(r"\w+", str(error))
        causes = (f"; type {name}: {fault}" for name, fault in faults.items() if name in words)
        raise InputError(
            f"{address}: its definition cannot be understood: {error}{''.join(causes)}"
        ) from None


def _user_types(definitions: list[_Definition], keyspace: str) -> tuple[Schema, dict[str, CqlError]]:
    """Those that can be modelled, and the faults of the others, which matter only if our table uses them."""
    schema, statements, faults = Schema(), list[ddl_syntax.CreateType](), dict[str, CqlError]()
    for found in (found for found in definitions if found.kind == "type"):
        try:
            statements += (s for s in found.statements() if isinstance(s, ddl_syntax.CreateType))
        except CqlError as error:
            faults[found.name] = error
    for statement in in_dependency_order(statements):
        try:
            schema = evolution.apply(schema, statement, keyspace)
        except CqlError as error:
            faults[statement.name.name] = error
    return schema, faults


def _text(cell: bytes | None) -> str:
    return (cell or b"").decode()
