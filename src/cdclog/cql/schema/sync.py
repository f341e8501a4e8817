"""Alters a stored table to match another definition of it."""

from collections.abc import Iterable

from cdclog.cql.parser import ddl_syntax
from cdclog.cql.parser.lexer import CqlError
from cdclog.cql.parser.statements import parse
from cdclog.cql.parser.token_stream import TokenStream
from cdclog.cql.schema import diff, evolution
from cdclog.cql.schema.describe import create_statements
from cdclog.cql.schema.model import Schema, Table
from cdclog.cql.types import UserType, parts
from cdclog.cql.values.literals import identifier
from cdclog.errors import InputError


def synced(schema: Schema, theirs: Table) -> Schema:
    """The cdc options are copied only once: after that they say which images cdclog adds."""
    *create_types, create_table = create_statements(theirs, with_cdc=True)
    try:
        schema = applied(schema, create_types)
        used = (part for column in theirs.current.columns for part in parts(column.type))
        for type_ in (part for part in used if isinstance(part, UserType)):
            stored = schema.types[f"{type_.keyspace}.{type_.name}"][-1]
            problem = f"the type {type_.name} has other fields there"
            schema = _mended(schema, diff.between_types(stored, type_), problem)
        schema = applied(schema, [create_table])
        ours = schema.tables[theirs.full_name]
        found = [d for d in diff.between_tables(ours, theirs.current) if d.kind not in ("cdc", "storage")]
        schema = _mended(schema, found, "it has another primary key there")
        if ours.current.cdc.enabled:
            return schema
        name, ttl = identifier(ours.keyspace, ours.name), theirs.current.cdc.ttl
        return applied(schema, [f"ALTER TABLE {name} WITH cdc = {{'enabled': true, 'ttl': {ttl}}};"])
    except CqlError as error:
        raise InputError(f"{theirs.full_name} cannot follow the cluster's definition: {error}") from None


def applied(schema: Schema, statements: Iterable[str]) -> Schema:
    """The statements are our own, and name their keyspaces."""
    for text in statements:
        statement = parse(TokenStream(text))
        assert isinstance(statement, ddl_syntax.SchemaChange)
        schema = evolution.apply(schema, statement, None)
    return schema


def _mended(schema: Schema, differences: list[diff.Difference], problem: str) -> Schema:
    if not all(difference.mends for difference in differences):
        raise CqlError(problem)
    return applied(schema, diff.mends(differences))
