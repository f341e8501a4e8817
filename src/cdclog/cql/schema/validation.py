"""Checks the parts of a schema statement: names, types and columns."""

import re
from dataclasses import replace

from cdclog.cql.parser import ddl_syntax, syntax
from cdclog.cql.parser.lexer import CqlError, excerpt
from cdclog.cql.parser.type_names import CustomType
from cdclog.cql.schema.model import (
    LOG_SUFFIX,
    CdcOptions,
    Column,
    Role,
    Schema,
    Table,
    UnmodelledError,
    Version,
    full_name,
)
from cdclog.cql.types import (
    COUNTER,
    DURATION,
    NATIVE_NAMES,
    TEXT,
    CqlType,
    ListType,
    MapType,
    Native,
    SetType,
    TupleType,
    UserType,
    VectorType,
    frozen,
    is_multi_cell,
    parts,
    rebuilt,
)
from cdclog.errors import suggestion

_LOG_COLUMNS = {
    f"cdc${name}" for name in ("stream_id", "time", "batch_seq_no", "end_of_batch", "operation", "ttl")
}


def new_name(name: syntax.QualifiedName, key: str) -> tuple[str, str]:
    keyspace = key.removesuffix(f".{name.name}")
    check_keyspace_name(keyspace, name.at)
    return keyspace, name.name


def check_keyspace_name(name: str, at: int) -> None:
    if re.fullmatch(r"alternator_\w*[.-][\w.-]*", name, re.ASCII):
        raise UnmodelledError("Alternator gave it a name that CQL does not allow", at)
    check_object_name(name, at)


def check_object_name(name: str, at: int) -> None:
    if not re.fullmatch(r"\w{1,192}", name, re.ASCII):
        is_cassandras = re.fullmatch(r"\w{1,222}", name, re.ASCII)
        error = UnmodelledError if is_cassandras else CqlError
        raise error(f"{excerpt(name)} must be 1 to 192 letters, digits and underscores", at)


def resolve_type(name: syntax.TypeName, schema: Schema, keyspace: str, is_frozen: bool = False) -> CqlType:
    """`is_frozen` says that an enclosing type is frozen, which freezes everything inside it."""
    word, at = name.name.name if name.name.keyspace is None else "", name.name.at
    if isinstance(name, CustomType):
        raise UnmodelledError(f"cdclog cannot model the custom type {excerpt(word)}", at)

    def inner(parameter: syntax.TypeName, freeze: bool = is_frozen) -> CqlType:
        type_ = resolve_type(parameter, schema, keyspace, freeze)
        if is_multi_cell(type_):
            raise CqlError(f"inside another type, {type_} must be written frozen<{type_}>", parameter.name.at)
        if type_ == COUNTER:
            raise CqlError("a counter cannot be inside another type", parameter.name.at)
        return type_

    match word, name.parameters:
        case _, () if word in NATIVE_NAMES or word == "varchar":
            return TEXT if word == "varchar" else Native(word)
        case "frozen", (syntax.TypeName() as only,):
            if isinstance(type_ := inner(only, freeze=True), Native):
                raise CqlError(f"{type_} cannot be frozen", at)
            return type_
        case "list", (syntax.TypeName() as element,):
            return ListType(inner(element), is_frozen)
        case "set", (syntax.TypeName() as element,):
            return SetType(_sortable(inner(element), at), is_frozen)
        case "map", (syntax.TypeName() as keys, syntax.TypeName() as value):
            return MapType(_sortable(inner(keys), at), inner(value), is_frozen)
        case "vector", (syntax.TypeName() as element, int(size)) if size > 0:
            return VectorType(inner(element, freeze=True), size)
        case "tuple", (_, *_) if not any(isinstance(item, int) for item in name.parameters):
            return TupleType(tuple(inner(p, freeze=True) for p in name.parameters if not isinstance(p, int)))
        case "frozen" | "list" | "set" | "map" | "vector" | "tuple", _:
            raise CqlError(f"{word} has the wrong parameters", at)
    history = schema.types.get(key := full_name(name.name, keyspace))
    if history is None and (cause := schema.why_passed_over("type", key)):
        raise UnmodelledError(f"it uses the type {key}, and {cause}", at)
    if history is None and word == "empty":
        raise UnmodelledError("cdclog cannot model the type empty", at)
    if history is None or name.parameters:
        known = [*NATIVE_NAMES, *(t.name for *_, t in schema.types.values() if t.keyspace == keyspace)]
        raise CqlError(f"unknown type {excerpt(name.name.name)}{suggestion(name.name.name, known)}", at)
    if (user_type := history[-1]).keyspace != keyspace:
        raise CqlError(f"type {user_type.name} belongs to another keyspace", at)
    return replace(user_type, frozen=is_frozen)


def _sortable(type_: CqlType, at: int) -> CqlType:
    if DURATION in parts(type_):
        raise CqlError("durations have no order, so they cannot be in a key or a set", at)
    return type_


def with_field(type_: UserType, field: ddl_syntax.ColumnDefinition, schema: Schema) -> UserType:
    name, at = field.name
    if name in type_.names:
        raise CqlError(f"type {type_.name} already has a field {excerpt(name)}", at)
    return replace(type_, names=(*type_.names, name), items=(*type_.items, field_type(type_, field, schema)))


def field_type(type_: UserType, field: ddl_syntax.ColumnDefinition, schema: Schema) -> CqlType:
    declared, at = resolve_type(field.type, schema, type_.keyspace), field.name.at
    if (item := frozen(declared)) == COUNTER:
        raise CqlError("a counter cannot be inside another type", at)
    if any(isinstance(part, UserType) and part.name == type_.name for part in parts(item)):
        raise CqlError(f"type {type_.name} cannot contain itself", at)
    if isinstance(declared, UserType) and not declared.frozen:
        raise CqlError(f"inside another type, {declared} must be written frozen<{declared}>", at)
    return item


def first_version(statement: ddl_syntax.CreateTable, schema: Schema, keyspace: str) -> Version:
    definitions: dict[str, ddl_syntax.ColumnDefinition] = {}
    for definition in statement.columns:
        if definitions.setdefault(definition.name.text, definition) is not definition:
            raise CqlError(f"column {excerpt(definition.name.text)} is defined twice", definition.name.at)
    descending = _descending(statement)
    columns: list[Column] = []
    for role, names in (
        (Role.PARTITION, statement.partition_key),
        (Role.CLUSTERING, statement.clustering_key),
    ):
        for name, at in names:
            if name not in definitions:
                hint = suggestion(name, definitions)
                raise CqlError(f"key column {excerpt(name)} is not defined, or is in the key twice{hint}", at)
            definition = definitions.pop(name)
            type_ = _sortable(resolve_type(definition.type, schema, keyspace), at)
            if definition.static or type_ == COUNTER or is_multi_cell(type_):
                raise CqlError(f"key column {excerpt(name)} cannot be static, a counter, or not frozen", at)
            columns.append(Column(len(columns), name, type_, role, name, descending=name in descending))
    for definition in definitions.values():
        # DESCRIBE shows the hidden column of a compact table that has only key columns.
        if not (statement.options.compact and definition.type.name[:2] == (None, "empty")):
            columns.append(data_column(definition, len(columns), schema, keyspace))
    if expiring := [definition.name for definition in statement.columns if definition.expires_row]:
        if len(expiring) > 1:
            raise CqlError("a table can have only one TTL column", expiring[1].at)
        if keys := [column for column in columns if column.is_key and column.name == expiring[0].text]:
            check_expiry_column(keys[0], expiring[0].at)
    return Version(tuple(columns), compact=statement.options.compact, stated_cdc=CdcOptions())


def copied_version(
    statement: ddl_syntax.CopyTable, schema: Schema, keyspace: str, in_use: str | None
) -> Version:
    if cause := schema.why_passed_over("table", full_name(statement.source, in_use)):
        raise UnmodelledError(cause, statement.source.at)
    source = schema.table(statement.source, in_use).current

    def local(part: CqlType) -> CqlType:
        if not isinstance(part, UserType):
            return part
        name = syntax.TypeName(syntax.QualifiedName(None, part.name, statement.source.at))
        return resolve_type(name, schema, keyspace, part.frozen)

    columns = (
        Column(id_, c.name, rebuilt(c.type, local), c.role, c.name, descending=c.descending)
        for id_, c in enumerate(source.columns)
    )
    cdc = source.stated_cdc or source.cdc
    return Version(tuple(columns), cdc, source.default_ttl, source.compact, stated_cdc=cdc)


def data_column(definition: ddl_syntax.ColumnDefinition, id_: int, schema: Schema, keyspace: str) -> Column:
    name, role = definition.name.text, Role.STATIC if definition.static else Role.REGULAR
    column = Column(id_, name, resolve_type(definition.type, schema, keyspace), role, name)
    if definition.expires_row:
        check_expiry_column(column, definition.name.at)
    return column


def check_expiry_column(column: Column, at: int) -> None:
    """ScyllaDB's per-row TTL. It deletes expired rows by itself, which changes no other write's log."""
    if column.role is not Role.REGULAR or str(column.type) not in ("timestamp", "bigint", "int"):
        raise CqlError("a TTL column must be a regular column of type timestamp, bigint or int", at)


def _descending(statement: ddl_syntax.CreateTable) -> set[str]:
    order = statement.options.clustering_order
    if [name.text for name, _ in order] != [name.text for name in statement.clustering_key[: len(order)]]:
        raise CqlError("CLUSTERING ORDER BY must list the clustering columns, in key order", order[0][0].at)
    return {name.text for name, is_descending in order if is_descending}


def table_error(version: Version) -> str | None:
    """What is wrong with the version as a whole."""
    data = [column for column in version.columns if not column.is_key]
    has_static = any(column.role is Role.STATIC for column in data)
    if has_static and not version.clustering_key:
        return "static columns need a clustering key"
    if version.has_counters and any(column.type != COUNTER for column in data):
        return "a table cannot mix counters with other columns"
    if version.has_counters and version.default_ttl:
        return "counters do not expire, so their table cannot have a default_time_to_live"
    if version.compact and (has_static or any(is_multi_cell(column.type) for column in data)):
        return "a COMPACT STORAGE table cannot have static columns, or collections that are not frozen"
    if version.compact and version.clustering_key and len(data) > 1:
        return "a COMPACT STORAGE table with a clustering key can have only one other column"
    return None


def check_log(schema: Schema, table: Table, at: int) -> None:
    """That the table can have a log, if its CDC is on."""
    version, log = table.current, table.full_name + LOG_SUFFIX
    if not version.cdc.enabled:
        return
    if version.has_counters:
        raise CqlError(
            f"Cannot create CDC log for table {table.full_name}. Counter support not implemented.", at
        )
    if log in schema.tables:
        raise CqlError(f"cannot enable CDC: a table named {log} exists", at)
    paths = tuple(f"{column.name}." for column in version.columns if not isinstance(column.type, Native))
    twins = {f"elements_{column.name}" for column in version.columns if is_multi_cell(column.type)}
    for name in version.by_name:
        problem = f"column {excerpt(name)} would clash with a name that the log table needs"
        if name in _LOG_COLUMNS:
            raise CqlError(problem, at)
        if name in twins or name.startswith(("cdc$", *paths)):
            raise UnmodelledError(problem, at)
