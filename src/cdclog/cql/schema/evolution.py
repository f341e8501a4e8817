"""Applies schema statements. Each returns a new schema and leaves the old one as it was."""

from dataclasses import replace

from cdclog.cql.parser import ddl_syntax, syntax
from cdclog.cql.parser.lexer import CqlError, excerpt
from cdclog.cql.schema import indexes, validation
from cdclog.cql.schema.diff import table_difference, type_difference, version_difference
from cdclog.cql.schema.model import LOG_SUFFIX, CdcOptions, Column, Schema, Table, Version, full_name
from cdclog.cql.types import DURATION, NATIVE_NAMES, CqlType, MapType, SetType, UserType, parts, rebuilt
from cdclog.cql.values.evaluator import field_index
from cdclog.errors import suggestion


def apply(schema: Schema, statement: ddl_syntax.SchemaChange, keyspace: str | None) -> Schema:
    """`keyspace` is the one in USE."""
    if isinstance(statement, ddl_syntax.CreateKeyspace):
        validation.check_object_name(*statement.name)
        return _with_keyspace(schema, statement.name.text)
    if isinstance(statement, ddl_syntax.Drop) and statement.what == "keyspace":
        return _drop_keyspace(schema, statement)
    if isinstance(statement, ddl_syntax.DropIndex):
        return _drop_index(schema, statement.name.keyspace or keyspace, statement.name.name)
    key = full_name(statement.name, keyspace)
    name = statement.name._replace(keyspace=statement.name.keyspace or keyspace)
    match statement:
        case ddl_syntax.CreateType():
            return _create_type(schema, statement, key)
        case ddl_syntax.CreateTable():
            return _create_table(schema, statement, key)
        case ddl_syntax.CreateLogIndex():
            return _with_checked(schema, indexes.with_index(schema.table(name, None), statement), name.at)
        case ddl_syntax.Alter(what="type") | ddl_syntax.Drop(what="type"):
            return _change_type(schema, statement, key)
    if key not in schema.tables and (base := schema.base_of_log(key)):
        return _change_log(schema, statement, base)
    if key not in schema.tables and not isinstance(statement, ddl_syntax.Truncate) and statement.if_exists:
        return schema
    table = schema.table(name, None)
    match statement:
        case ddl_syntax.Drop():
            return replace(schema, tables={k: t for k, t in schema.tables.items() if k != key})
        case ddl_syntax.Truncate():
            return schema.with_table(table.followed_by(replace(table.current, epoch=table.current.epoch + 1)))
    version = _altered(table, statement, schema)
    if table.log_indexes and statement.options and "cdc" in statement.options.values:
        if not version.cdc.enabled:
            raise CqlError(f"the index {table.log_indexes[0]} needs the log: drop it first", name.at)
        schema = schema.with_table(table := replace(table, logs_for_indexes=False))
    return schema if version == table.current else _with_checked(schema, table.followed_by(version), name.at)


def declare(
    schema: Schema, declared: Schema, statement: ddl_syntax.SchemaChange, keyspace: str | None
) -> tuple[Schema, Schema]:
    """Apply a statement of a schema file, whose changes the schema may already have been through.

    `declared` is what the file has said so far, on its own. Returns both schemas, updated.
    """
    if isinstance(statement, ddl_syntax.Drop | ddl_syntax.Truncate):
        raise CqlError("a schema file can be read again, so it must not DROP or TRUNCATE: use an input file")
    if _describes_a_log(declared, statement, keyspace):
        return schema, declared
    try:
        declared = apply(declared, statement, keyspace)
    except CqlError:  # It builds on something that the file does not define.
        return apply(schema, statement, keyspace), declared
    if isinstance(statement, ddl_syntax.Alter):
        key = full_name(statement.name, keyspace)
        if statement.what == "type" and key in declared.types:
            if not type_difference(schema.types[key], declared.types[key][-1]):
                return schema, declared
        elif key in declared.tables and _has_been_through(schema.tables[key], declared.tables[key]):
            return schema, declared
    return apply(schema, statement, keyspace), declared


def _describes_a_log(declared: Schema, statement: ddl_syntax.SchemaChange, keyspace: str | None) -> bool:
    """DESCRIBE prints a log table's options after its base table, and once printed its whole definition."""
    if isinstance(statement, ddl_syntax.CreateTable):
        if [name.text for name in statement.partition_key] != ["cdc$stream_id"]:
            return False
    elif not (isinstance(statement, ddl_syntax.Alter) and statement.options):
        return False
    key = full_name(statement.name, keyspace)
    return (
        key.endswith(LOG_SUFFIX)
        and key not in declared.tables
        and key.removesuffix(LOG_SUFFIX) in declared.tables
    )


def with_cdc(schema: Schema, table: Table, cdc: CdcOptions, has_writes: bool) -> Schema:
    """As ALTER TABLE does. `has_writes` says whether any may belong to the version that this ends."""
    ended = replace(
        table, versions=(*table.versions[:-1], replace(table.current, may_have_writes=has_writes))
    )
    return _with_checked(schema, ended.followed_by(replace(table.current, cdc=cdc)), 0)


def _has_been_through(stored: Table, declared: Table) -> bool:
    """Whether the declared versions are among the stored ones, in order."""
    history = iter(stored.versions)
    changes = [
        v
        for old, v in zip(declared.versions, declared.versions[1:], strict=False)
        if version_difference(old, v)
    ]
    return all(
        any(not version_difference(old, new) for old in history) for new in [declared.versions[0], *changes]
    )


def _with_keyspace(schema: Schema, keyspace: str) -> Schema:
    return (
        schema if keyspace in schema.keyspaces else replace(schema, keyspaces=(*schema.keyspaces, keyspace))
    )


def _drop_keyspace(schema: Schema, statement: ddl_syntax.Drop) -> Schema:
    _, name, at = statement.name
    if name not in schema.keyspaces and not statement.if_exists:
        raise CqlError(f"unknown keyspace {excerpt(name)}{suggestion(name, schema.keyspaces)}", at)
    return replace(
        schema,
        tables={key: table for key, table in schema.tables.items() if table.keyspace != name},
        types={key: history for key, history in schema.types.items() if history[-1].keyspace != name},
        keyspaces=tuple(keyspace for keyspace in schema.keyspaces if keyspace != name),
    )


def _drop_index(schema: Schema, keyspace: str | None, name: str) -> Schema:
    for table in schema.tables.values():
        if table.keyspace == keyspace and name in table.log_indexes:
            return schema.with_table(indexes.without_index(table, name))
    return schema


def _new_name(name: syntax.QualifiedName, key: str) -> tuple[str, str]:
    keyspace = key.removesuffix(f".{name.name}")
    validation.check_object_name(keyspace, name.at)
    return keyspace, name.name


def _create_type(schema: Schema, statement: ddl_syntax.CreateType, key: str) -> Schema:
    if key in schema.types and statement.if_absent:
        return schema
    type_ = UserType(*_new_name(statement.name, key), names=(), items=())
    if type_.name in NATIVE_NAMES:
        raise CqlError(f"{type_.name} is a built-in type", statement.name.at)
    for field in statement.fields:
        type_ = validation.with_field(type_, field, schema)
    if key not in schema.types:
        return replace(_with_keyspace(schema, type_.keyspace), types={**schema.types, key: (type_,)})
    if difference := type_difference(schema.types[key], type_):
        raise CqlError(f"type {key} already exists, and differs: {difference}", statement.name.at)
    return schema


def _create_table(schema: Schema, statement: ddl_syntax.CreateTable, key: str) -> Schema:
    at = statement.name.at
    if key in schema.tables and statement.if_absent:
        return schema
    if schema.base_of_log(key):
        raise CqlError(f"{key} is the name of a CDC log", at)
    keyspace, name = _new_name(statement.name, key)
    validation.check_object_name(name, at)
    version = validation.first_version(statement, schema, keyspace)
    if key in schema.tables:
        if difference := table_difference(schema.tables[key], version):
            raise CqlError(f"table {key} already exists, and differs: {difference}", at)
        return schema
    table = Table(schema.tables_created + 1, keyspace, name, (version,))
    return _with_checked(replace(_with_keyspace(schema, keyspace), tables_created=table.id), table, at)


def _with_checked(schema: Schema, table: Table, at: int) -> Schema:
    if problem := validation.table_error(table):
        raise CqlError(problem, at)
    if table.current.cdc.enabled and table.full_name + LOG_SUFFIX in schema.tables:
        raise CqlError(f"cannot enable CDC: a table named {table.full_name}{LOG_SUFFIX} exists", at)
    return schema.with_table(table)


def _change_log(
    schema: Schema, statement: ddl_syntax.Alter | ddl_syntax.Drop | ddl_syntax.Truncate, base: Table
) -> Schema:
    match statement:
        case ddl_syntax.Alter(options=ddl_syntax.TableOptions() as options) if "cdc" not in options.values:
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


def _altered(table: Table, statement: ddl_syntax.Alter, schema: Schema) -> Version:
    version, number = table.current, len(table.versions)
    if statement.options:
        if statement.options.clustering_order or statement.options.compact:
            raise CqlError("clustering order and COMPACT STORAGE cannot be altered", statement.name.at)
        return validation.with_options(version, statement.options, altering=True)
    columns = list(version.columns)

    def is_free(name: syntax.Name) -> bool:
        return all(column.name != name.text for column in columns)

    for offset, definition in enumerate(statement.add):
        if is_free(definition.name):
            id_ = max(column.id for column in table.all_columns) + 1 + offset
            column = validation.data_column(definition, id_, schema, table.keyspace)
            columns.append(replace(column, named_since=number))
        elif not statement.lenient:
            raise CqlError(f"column {excerpt(definition.name.text)} already exists", definition.name.at)
    for name in statement.drop:
        if not (statement.lenient and is_free(name)):
            if (dropped := table.column(name)).is_key:
                raise CqlError(f"key column {excerpt(name.text)} cannot be dropped", name.at)
            columns = [column for column in columns if column.id != dropped.id]
    for old, new in statement.rename:
        if not (statement.lenient and is_free(old)):
            if not (renamed := table.column(old)).is_key:
                raise CqlError(f"only key columns can be renamed, and {excerpt(old.text)} is not one", old.at)
            if not is_free(new):
                raise CqlError(f"column {excerpt(new.text)} already exists", new.at)
            columns = [
                replace(c, name=new.text, named_since=number) if c.id == renamed.id else c for c in columns
            ]
    return replace(version, columns=tuple(columns))


def _change_type(schema: Schema, statement: ddl_syntax.Alter | ddl_syntax.Drop, key: str) -> Schema:
    at = statement.name.at
    if key not in schema.types:
        if statement.if_exists:
            return schema
        raise CqlError(f"unknown type {excerpt(key)}{suggestion(key, schema.types)}", at)
    type_ = schema.types[key][-1]
    if isinstance(statement, ddl_syntax.Drop):
        users = [name for name, table in schema.tables.items() if _uses(table.current.columns, type_)]
        users += [name for name, (*_, t) in schema.types.items() if name != key and _contains(t, type_)]
        if users:
            raise CqlError(f"type {key} is still used by {users[0]}", at)
        return replace(schema, types={name: history for name, history in schema.types.items() if name != key})
    for field in statement.add:
        if not (statement.lenient and field.name.text in type_.names):
            type_ = validation.with_field(type_, field, schema)
            _check_may_grow(schema, type_, field.name.at)
    for old, new in statement.rename:
        if not statement.lenient or old.text in type_.names:
            if new.text in type_.names:
                raise CqlError(f"type {type_.name} already has a field {excerpt(new.text)}", new.at)
            index = field_index(old, type_)
            type_ = replace(type_, names=(*type_.names[:index], new.text, *type_.names[index + 1 :]))
    return _with_type(schema, type_)


def _check_may_grow(schema: Schema, type_: UserType, at: int) -> None:
    for table in schema.tables.values():
        if _uses(tuple(table.current.partition_key), type_):
            raise CqlError(
                f"type {type_.name} is in the partition key of {table.full_name}: tokens would change", at
            )
        ordered = [column.type for column in table.current.clustering_key]
        for part in (part for column in table.current.columns for part in parts(column.type)):
            if isinstance(part, SetType | MapType):
                ordered.append(part.element if isinstance(part, SetType) else part.key)
        if DURATION in parts(type_) and any(_contains(key, type_) for key in ordered):
            raise CqlError(
                f"type {type_.name} is sorted in {table.full_name}, and durations have no order", at
            )


def _is_same(part: CqlType, type_: UserType) -> bool:
    return isinstance(part, UserType) and (part.keyspace, part.name) == (type_.keyspace, type_.name)


def _contains(outer: CqlType, type_: UserType) -> bool:
    return any(_is_same(part, type_) for part in parts(outer))


def _uses(columns: tuple[Column, ...], type_: UserType) -> bool:
    return any(_contains(column.type, type_) for column in columns)


def _with_type(schema: Schema, changed: UserType) -> Schema:
    """Put the changed type wherever it is used."""

    def swap(part: CqlType) -> CqlType:
        return (
            replace(changed, frozen=part.frozen)
            if isinstance(part, UserType) and _is_same(part, changed)
            else part
        )

    types = dict(schema.types)
    for key, history in schema.types.items():
        if isinstance(new := rebuilt(history[-1], swap), UserType) and new != history[-1]:
            types[key] = (*history, new)
    for table in schema.tables.values():
        columns = tuple(replace(column, type=rebuilt(column.type, swap)) for column in table.current.columns)
        if columns != table.current.columns:
            schema = schema.with_table(table.followed_by(replace(table.current, columns=columns)))
    return replace(schema, types=types)
