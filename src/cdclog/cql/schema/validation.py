"""Checks the parts of a schema statement: types, columns and table options."""

import re
from dataclasses import replace
from typing import Any

from cdclog.cql.parser import ddl_syntax, syntax
from cdclog.cql.parser.lexer import CqlError, excerpt
from cdclog.cql.schema.model import MAX_TTL, CdcOptions, Column, Role, Schema, Table, Version, full_name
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
)
from cdclog.errors import suggestion

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_CDC_CHOICES: dict[str, dict[str, Any]] = {
    "enabled": _BOOLEANS,
    "preimage": {text: str(value).lower() for text, value in _BOOLEANS.items()} | {"full": "full"},
    "postimage": _BOOLEANS,
    "delta": {"full": "full", "keys": "keys"},
}
_CDC_KEYS = {*_CDC_CHOICES, "ttl"}
_SERVERS_CDC_KEYS = {"enable_requested", "tablet_merge_blocked"}  # its own bookkeeping


def check_object_name(name: str, at: int) -> None:
    if not re.fullmatch(r"\w{1,192}", name, re.ASCII):
        raise CqlError(f"{excerpt(name)} must be 1 to 192 letters, digits and underscores", at)


def resolve_type(name: syntax.TypeName, schema: Schema, keyspace: str, is_frozen: bool = False) -> CqlType:
    """`is_frozen` says that an enclosing type is frozen, which freezes everything inside it."""
    word, at = name.name.name if name.name.keyspace is None else "", name.name.at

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
        case "map", (syntax.TypeName() as key, syntax.TypeName() as value):
            return MapType(_sortable(inner(key), at), inner(value), is_frozen)
        case "vector", (syntax.TypeName() as element, int(size)) if size > 0:
            return VectorType(inner(element, freeze=True), size)
        case "tuple", (_, *_) if not any(isinstance(item, int) for item in name.parameters):
            return TupleType(tuple(inner(p, freeze=True) for p in name.parameters if not isinstance(p, int)))
        case "frozen" | "list" | "set" | "map" | "vector" | "tuple", _:
            raise CqlError(f"{word} has the wrong parameters", at)
    history = schema.types.get(full_name(name.name, keyspace))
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
    declared = resolve_type(field.type, schema, type_.keyspace)
    if (item := frozen(declared)) == COUNTER:
        raise CqlError("a counter cannot be inside another type", at)
    if any(isinstance(part, UserType) and part.name == type_.name for part in parts(item)):
        raise CqlError(f"type {type_.name} cannot contain itself", at)
    if isinstance(declared, UserType) and not declared.frozen:
        raise CqlError(f"inside another type, {declared} must be written frozen<{declared}>", at)
    return replace(type_, names=(*type_.names, name), items=(*type_.items, item))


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
        columns.append(data_column(definition, len(columns), schema, keyspace))
    return with_options(Version(tuple(columns), compact=statement.options.compact), statement.options)


def data_column(definition: ddl_syntax.ColumnDefinition, id_: int, schema: Schema, keyspace: str) -> Column:
    name, role = definition.name.text, Role.STATIC if definition.static else Role.REGULAR
    return Column(id_, name, resolve_type(definition.type, schema, keyspace), role, name)


def _descending(statement: ddl_syntax.CreateTable) -> set[str]:
    order = statement.options.clustering_order
    if [name.text for name, _ in order] != [name.text for name in statement.clustering_key[: len(order)]]:
        raise CqlError("CLUSTERING ORDER BY must list the clustering columns, in key order", order[0][0].at)
    return {name.text for name, is_descending in order if is_descending}


def with_options(version: Version, options: ddl_syntax.TableOptions, altering: bool = False) -> Version:
    for name, term in options.values.items():
        if name == "default_time_to_live":
            version = replace(version, default_ttl=_seconds(term, name, MAX_TTL))
        elif name == "cdc":
            version = replace(version, cdc=_cdc_options(term, altering))
        elif hint := suggestion(name, ["cdc"]) or (name.startswith("default_t") and "; is it misspelt?"):
            # The list of options is open-ended, but a slip in these two would change the log silently.
            raise CqlError(f"unknown table option {name}{hint}", term.at)
    return version


def _option_text(term: syntax.Term) -> str:
    if not isinstance(term, syntax.Constant):
        raise CqlError("expected a constant", term.at)
    return term.text.lower()


def _seconds(term: syntax.Term, option: str, most: int) -> int:
    text = _option_text(term)
    if not re.fullmatch(r"[0-9]{1,10}", text) or int(text) > most:
        raise CqlError(f"{option} must be 0 to {most} seconds, not {excerpt(text)}", term.at)
    return int(text)


def _cdc_options(term: syntax.Term, altering: bool) -> CdcOptions:
    match term:
        case syntax.Constant(text="true" | "false") | syntax.Bracketed(opener="{", items=[]):
            return CdcOptions()  # Cassandra's flag asks for no log table.
        case syntax.MapLiteral():
            entries = term.entries
        case _:
            raise CqlError("write the cdc option like {'enabled': true}", term.at)
    chosen: dict[str, Any] = {}
    # ScyllaDB keeps adding keys. DESCRIBE omits none, so only what resembles an omitted key is a slip.
    omitted = sorted(_CDC_KEYS - {_option_text(key) for key, _ in entries})
    for key, value in entries:
        name = _option_text(key)
        if name == "ttl":
            chosen[name] = _seconds(value, "the cdc option ttl", 2**31 - 1)
        elif choices := _CDC_CHOICES.get(name):
            if (text := _option_text(value)) not in choices:
                words = ", ".join(choice for choice in choices if choice.isalpha())
                raise CqlError(f"the cdc option {name} must be one of {words}, not {excerpt(text)}", value.at)
            chosen[name] = choices[text]
        elif name not in _SERVERS_CDC_KEYS and (hint := suggestion(name, omitted)):
            raise CqlError(f"unknown cdc option {excerpt(name)}{hint}", key.at)
    if altering and "enabled" not in chosen:
        raise CqlError("altering the cdc option needs 'enabled' too", term.at)
    return CdcOptions(**chosen)


def table_error(table: Table) -> str | None:
    """What is wrong with the table's current version as a whole."""
    version = table.current
    data = [column for column in version.columns if not column.is_key]
    has_static = any(column.role is Role.STATIC for column in data)
    if has_static and not version.clustering_key:
        return "static columns need a clustering key"
    if version.has_counters and version.cdc.enabled:
        return f"Cannot create CDC log for table {table.full_name}. Counter support not implemented."
    if version.has_counters and any(column.type != COUNTER for column in data):
        return "a table cannot mix counters with other columns"
    if version.has_counters and version.default_ttl:
        return "counters do not expire, so their table cannot have a default_time_to_live"
    if version.compact and (has_static or any(is_multi_cell(column.type) for column in data)):
        return "a COMPACT STORAGE table cannot have static columns, or collections that are not frozen"
    if version.compact and version.clustering_key and len(data) > 1:
        return "a COMPACT STORAGE table with a clustering key can have only one other column"
    return _name_error(version) if version.cdc.enabled else None


def _name_error(version: Version) -> str | None:
    for name in version.by_name:
        is_reserved = name.startswith("cdc$")
        is_path = any(
            name.startswith(f"{c.name}.") for c in version.columns if not isinstance(c.type, Native)
        )
        is_deleted_elements = name.startswith("elements_") and any(
            c.name == name.removeprefix("elements_") and is_multi_cell(c.type) for c in version.columns
        )
        if is_reserved or is_path or is_deleted_elements:
            return f"column {excerpt(name)} would clash with a name that the log table needs"
    return None
