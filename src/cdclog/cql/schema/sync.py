"""Alters a stored table to match another definition of it."""

from collections.abc import Iterator

from cdclog.cql.parser import ddl_syntax
from cdclog.cql.parser.lexer import CqlError
from cdclog.cql.parser.splitter import open_statement
from cdclog.cql.parser.statements import parse
from cdclog.cql.schema import evolution
from cdclog.cql.schema.describe import create_statements
from cdclog.cql.schema.model import Column, Role, Schema, Table
from cdclog.cql.types import UserType, parts
from cdclog.cql.values.literals import identifier, type_name
from cdclog.errors import InputError


def synced(schema: Schema, theirs: Table) -> Schema:
    """The cdc options are copied only once: after that they say which images cdclog adds."""
    *create_types, create_table = create_statements(theirs, with_cdc=True)
    try:
        schema = _applied(schema, *create_types)
        used = (part for column in theirs.current.columns for part in parts(column.type))
        for type_ in (part for part in used if isinstance(part, UserType)):
            stored = schema.types[f"{type_.keyspace}.{type_.name}"][-1]
            schema = _applied(schema, *_type_changes(stored, type_))
        schema = _applied(schema, create_table)
        return _applied(schema, *_table_changes(schema.tables[theirs.full_name], theirs))
    except CqlError as error:
        raise InputError(f"{theirs.full_name} cannot follow the cluster's definition: {error}") from None


def _applied(schema: Schema, *statements: str) -> Schema:
    for text in statements:
        statement = parse(open_statement(text.encode()))
        assert isinstance(statement, ddl_syntax.SchemaChange)
        schema = evolution.apply(schema, statement, None)
    return schema


def _type_changes(ours: UserType, theirs: UserType) -> Iterator[str]:
    """Fields never move, and are never removed."""
    alter, known = f"ALTER TYPE {identifier(ours.keyspace, ours.name)}", len(ours.items)
    if list(map(str, ours.items)) != list(map(str, theirs.items[:known])):
        raise CqlError(f"the type {ours.name} has other fields there")
    for old, new in zip(ours.names, theirs.names, strict=False):
        if old != new:
            yield f"{alter} RENAME {identifier(old)} TO {identifier(new)};"
    for name, item in zip(theirs.names[known:], theirs.items[known:], strict=True):
        yield f"{alter} ADD {identifier(name)} {type_name(item)};"


def _table_changes(ours: Table, theirs: Table) -> Iterator[str]:
    alter = f"ALTER TABLE {identifier(ours.keyspace, ours.name)}"
    old_key, new_key = ([c for c in table.current.columns if c.is_key] for table in (ours, theirs))
    if list(map(_signature, old_key)) != list(map(_signature, new_key)):
        raise CqlError("it has another primary key there")
    old_data, new_data = (
        {(c.name, _signature(c)): c for c in table.current.columns if not c.is_key}
        for table in (ours, theirs)
    )
    for column in (column for key, column in old_data.items() if key not in new_data):
        yield f"{alter} DROP {identifier(column.name)};"
    for old, new in zip(old_key, new_key, strict=True):
        if old.name != new.name:
            yield f"{alter} RENAME {identifier(old.name)} TO {identifier(new.name)};"
    for column in (column for key, column in new_data.items() if key not in old_data):
        static = " STATIC" if column.role is Role.STATIC else ""
        yield f"{alter} ADD {identifier(column.name)} {type_name(column.type)}{static};"
    yield f"{alter} WITH default_time_to_live = {theirs.current.default_ttl};"
    if not ours.current.cdc.enabled:
        yield f"{alter} WITH cdc = {{'enabled': true, 'ttl': {theirs.current.cdc.ttl}}};"


def _signature(column: Column) -> tuple[Role, str, bool]:
    return column.role, str(column.type), column.descending
