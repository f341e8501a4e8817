"""Applies schema statements. Each returns a new schema and leaves the old one as it was."""

import logging
from contextlib import suppress
from dataclasses import replace

from cdclog.cql.parser import ddl_syntax
from cdclog.cql.parser.lexer import CqlError, excerpt
from cdclog.cql.schema import alterations, diff, indexes, options, server_ids, user_types, validation
from cdclog.cql.schema.model import (
    LOG_SUFFIX,
    CdcOptions,
    Schema,
    ServerTable,
    Table,
    UnmodelledError,
    Version,
    Warn,
    full_name,
)
from cdclog.errors import suggestion

logger = logging.getLogger(__name__)


def apply(
    schema: Schema, statement: ddl_syntax.SchemaChange, keyspace: str | None, warn: Warn = logger.debug
) -> Schema:
    """`keyspace` is for names that have none."""
    if isinstance(statement, ddl_syntax.CreateKeyspace):
        with suppress(UnmodelledError):  # Each of its tables gets a warning.
            validation.check_keyspace_name(*statement.name)
        return schema.with_keyspace(statement.name.text)
    if isinstance(statement, ddl_syntax.DropIndex):
        return _drop_index(schema, statement.name.keyspace or keyspace, statement.name.name)
    if statement.what == "keyspace":
        assert isinstance(statement, ddl_syntax.Drop)
        return _drop_keyspace(schema, statement, warn)
    what, key = statement.what, full_name(statement.name, keyspace)
    if not isinstance(statement, ddl_syntax.Create) and (cause := _why_not_ours(schema, statement, key)):
        warn(f"a statement about {what} {key} is passed over: {cause}")
        return schema.without(what, key) if isinstance(statement, ddl_syntax.Drop) else schema
    is_known = key in (schema.types if what == "type" else schema.tables)
    try:
        schema = _apply_to(schema if is_known else schema.without(what, key), statement, key, keyspace, warn)
    except UnmodelledError as error:
        if is_known and (what == "table" or isinstance(statement, ddl_syntax.Create)):
            raise
        warn(f"{what} {key} is passed over: {error}")
        home = key.removesuffix(f".{statement.name.name}")
        schema = schema.with_keyspace(home).without(what, key).passing_over(what, key, str(error))
    if isinstance(statement, ddl_syntax.CreateTable) and (id_ := server_ids.given_in(statement.options)):
        return server_ids.with_id(schema, id_, ServerTable(key))
    return schema


def with_cdc(schema: Schema, table: Table, cdc: CdcOptions) -> Schema:
    """Override the stated options."""
    return _with_checked(schema, table.followed_by(replace(table.current, cdc=cdc)), 0)


def _why_not_ours(schema: Schema, statement: ddl_syntax.Change, key: str) -> str | None:
    if cause := schema.why_passed_over(statement.what, key.removesuffix(LOG_SUFFIX)):
        return cause
    if isinstance(statement, ddl_syntax.CreateLogIndex) and key not in schema.tables:
        return "it is not defined"
    if isinstance(statement, ddl_syntax.Alter | ddl_syntax.Drop) and statement.if_exists:
        return None
    is_foreign = _is_foreign(schema, key.removesuffix(f".{statement.name.name}"))
    return "nothing is defined in its keyspace" if is_foreign else None


def _is_foreign(schema: Schema, keyspace: str) -> bool:
    """Whether it is another keyspace than ours, and not one of ours misspelt."""
    return bool(schema.keyspaces) and not suggestion(keyspace, schema.keyspaces, cutoff=0.75)


def _apply_to(
    schema: Schema, statement: ddl_syntax.Create | ddl_syntax.Change, key: str, in_use: str | None, warn: Warn
) -> Schema:
    match statement:
        case ddl_syntax.CreateType():
            return user_types.create(schema, statement, key)
        case ddl_syntax.Alter(what="type") | ddl_syntax.Drop(what="type"):
            return user_types.change(schema, statement, key)
        case ddl_syntax.CreateTable() | ddl_syntax.CopyTable():
            return _create_table(schema, statement, key, in_use, warn)
        case ddl_syntax.CreateLogIndex():
            return _with_checked(schema, indexes.with_index(schema.tables[key], statement), statement.name.at)
    if key not in schema.tables and (base := schema.base_of_log(key)):
        return _change_log(schema, statement, base)
    if key not in schema.tables and not isinstance(statement, ddl_syntax.Truncate) and statement.if_exists:
        return schema
    table = schema.table(statement.name, in_use)
    match statement:
        case ddl_syntax.Drop():
            return schema.without("table", key)
        case ddl_syntax.Truncate():
            return schema.with_table(table.followed_by(replace(table.current, epoch=table.current.epoch + 1)))
    return _alter_table(schema, table, statement, warn)


def _drop_keyspace(schema: Schema, statement: ddl_syntax.Drop, warn: Warn) -> Schema:
    _, name, at = statement.name
    if name not in schema.keyspaces and not statement.if_exists:
        if not _is_foreign(schema, name):
            raise CqlError(f"unknown keyspace {excerpt(name)}{suggestion(name, schema.keyspaces)}", at)
        warn(f"a statement about keyspace {name} is passed over: nothing is defined in it")
    return schema.without("keyspace", name)


def _drop_index(schema: Schema, keyspace: str | None, name: str) -> Schema:
    for table in schema.tables.values():
        if table.keyspace == keyspace and name in table.log_indexes:
            return schema.with_table(indexes.without_index(table, name))
    return schema


def _create_table(
    schema: Schema,
    statement: ddl_syntax.CreateTable | ddl_syntax.CopyTable,
    key: str,
    in_use: str | None,
    warn: Warn,
) -> Schema:
    at = statement.name.at
    if key in schema.tables and statement.if_absent:
        return schema
    if schema.base_of_log(key):
        raise CqlError(f"{key} is the name of a CDC log", at)
    keyspace, name = validation.new_name(statement.name, key)
    validation.check_object_name(name, at)
    if isinstance(statement, ddl_syntax.CopyTable):
        version = validation.copied_version(statement, schema, keyspace, in_use)
    else:
        version = validation.first_version(statement, schema, keyspace)
    version = options.with_options(version, statement.options, warn)
    table = Table(schema.tables_created + 1, keyspace, name, (version,))
    if options.has_cdc_flag(statement.options):
        table = replace(table, versions=(_logged_if_possible(schema, table, version, warn),))
    if not (stored := schema.tables.get(key)):
        return _with_checked(replace(schema.with_keyspace(keyspace), tables_created=table.id), table, at)
    if all(diff.between_tables(stored, table.current, old) for old in stored.versions):
        raise diff.refusal(f"table {key}", diff.between_tables(stored, table.current), at)
    return schema


def _alter_table(schema: Schema, table: Table, statement: ddl_syntax.Alter, warn: Warn) -> Schema:
    at, given = statement.name.at, statement.options
    if not given:
        version = alterations.altered(table, statement, schema, warn)
    elif given.clustering_order or given.compact:
        raise CqlError("clustering order and COMPACT STORAGE cannot be altered", at)
    else:
        version = options.with_options(table.current, given, warn, altering=True)
    if options.has_cdc_flag(given):
        version = _logged_if_possible(schema, table, version, warn)
    if table.log_indexes and given and "cdc" in given.values:
        if not version.cdc.enabled:
            raise CqlError(f"the index {table.log_indexes[0]} needs the log: drop it first", at)
        schema = schema.with_table(table := replace(table, logs_for_indexes=False))
    return schema if version == table.current else _with_checked(schema, table.followed_by(version), at)


def _logged_if_possible(schema: Schema, table: Table, version: Version, warn: Warn) -> Version:
    """Cassandra takes `cdc = true` on any table, as it keeps no log table."""
    try:
        validation.check_log(schema, table.followed_by(version), 0)
    except CqlError as error:
        warn(f"table {table.full_name} gets no log: {error}")
        return options.switched(version, on=False)
    return version


def _with_checked(schema: Schema, table: Table, at: int) -> Schema:
    if problem := validation.table_error(table.current):
        raise CqlError(problem, at)
    validation.check_log(schema, table, at)
    return schema.with_table(table)


def _change_log(
    schema: Schema, statement: ddl_syntax.Alter | ddl_syntax.Drop | ddl_syntax.Truncate, base: Table
) -> Schema:
    match statement:
        case ddl_syntax.Alter(options=ddl_syntax.TableOptions() as given) if "cdc" not in given.values:
            return schema
        case ddl_syntax.Alter():
            raise CqlError("a CDC log follows its base table, and cannot be altered", statement.name.at)
        case ddl_syntax.Drop() if base.current.cdc.enabled:
            raise CqlError(f"cannot drop the log while CDC is enabled on {base.full_name}", statement.name.at)
    # While CDC is off, a truncated log keeps its shape through a version that no write belongs to.
    is_idle = isinstance(statement, ddl_syntax.Truncate) and not base.current.cdc.enabled
    emptied = replace(base, log_since=len(base.versions))
    if is_idle and base.log_version:
        emptied = emptied.followed_by(replace(base.log_version, columns=tuple(base.log_columns)))
    return schema.with_table(emptied.followed_by(base.current))
