"""The ids that `DESCRIBE ... WITH INTERNALS` gives tables, by which a commit log names them."""

import re
import uuid
from contextlib import suppress
from dataclasses import replace

from cdclog.cql.parser import ddl_syntax, syntax
from cdclog.cql.schema.model import Schema, ServerTable, Table
from cdclog.cql.types import CqlType

_VIEW = re.compile(
    rb"\s*CREATE\s+MATERIALIZED\s+VIEW\b.*?\bWITH\s+ID\s*=\s*([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})",
    re.I | re.S,
)


def with_view(schema: Schema, statement: bytes) -> Schema:
    """A view is not modelled, but its updates in segments must not pass for an unknown table's."""
    found = _VIEW.match(statement)
    return with_id(schema, found[1].decode().lower(), ServerTable("")) if found else schema


def given_in(options: ddl_syntax.TableOptions) -> str | None:
    if isinstance(term := options.values.get("id"), syntax.Constant):
        with suppress(ValueError):  # Only a commit log needs it, and that says when one is missing.
            return str(uuid.UUID(term.text))
    return None


def with_id(schema: Schema, id_: str, described: ServerTable) -> Schema:
    """A table keeps its first id. A second means that the server has dropped it and made another."""
    known = schema.server_tables.get(id_, described)
    dropped = known.dropped_columns | described.dropped_columns
    described = ServerTable(described.name, dropped, described.options or known.options)
    if (table := schema.tables.get(described.name)) and not table.server_id:
        schema = schema.with_table(replace(table, server_id=id_))
    if schema.server_tables.get(id_) == described:
        return schema
    return replace(schema, server_tables=schema.server_tables | {id_: described})


def with_described(schema: Schema, described: Schema) -> Schema:
    """The ids and dropped columns of a schema file, which count even if its tables were stored without."""
    for id_, own in described.server_tables.items():
        if (table := described.tables.get(own.name)) and table.server_id == id_:
            schema = with_id(schema, id_, ServerTable(own.name, dropped_columns(table)))
        elif id_ not in schema.server_tables:
            schema = replace(schema, server_tables=schema.server_tables | {id_: own})
    return schema


def dropped_columns(table: Table) -> dict[str, tuple[CqlType, int]]:
    types = {column.name: column.type for column in table.all_columns}
    return {name: (types[name], time) for name, time in table.current.dropped_at}
