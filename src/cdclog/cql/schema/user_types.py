"""Statements about user types, and how their changes reach the tables."""

from collections.abc import Iterable
from dataclasses import replace

from cdclog.cql.parser import ddl_syntax
from cdclog.cql.parser.lexer import CqlError, excerpt
from cdclog.cql.schema import alterations, compatibility, diff, validation
from cdclog.cql.schema.model import Column, Schema, UnmodelledError
from cdclog.cql.types import DURATION, NATIVE_NAMES, CqlType, MapType, SetType, UserType, parts, rebuilt
from cdclog.cql.values.evaluator import field_index
from cdclog.errors import suggestion


def create(schema: Schema, statement: ddl_syntax.CreateType, key: str) -> Schema:
    if key in schema.types and statement.if_absent:
        return schema
    type_ = UserType(*validation.new_name(statement.name, key), names=(), items=())
    if type_.name in NATIVE_NAMES:
        raise CqlError(f"{type_.name} is a built-in type", statement.name.at)
    for field in statement.fields:
        type_ = validation.with_field(type_, field, schema)
    if key not in schema.types:
        return replace(schema.with_keyspace(type_.keyspace), types={**schema.types, key: (type_,)})
    if all(diff.between_types(stored, type_) for stored in schema.types[key]):
        raise diff.refusal(f"type {key}", diff.between_types(schema.types[key][-1], type_), statement.name.at)
    return schema


def change(schema: Schema, statement: ddl_syntax.Alter | ddl_syntax.Drop, key: str) -> Schema:
    at = statement.name.at
    if key not in schema.types:
        if statement.if_exists:
            return schema
        raise CqlError(f"unknown type {excerpt(key)}{suggestion(key, schema.types)}", at)
    type_ = schema.types[key][-1]
    users = [name for name, table in schema.tables.items() if _uses(table.current.columns, type_)]
    users += [name for name, (*_, t) in schema.types.items() if name != key and _contains(t, type_)]
    if isinstance(statement, ddl_syntax.Drop):
        if users:
            raise CqlError(f"type {key} is still used by {users[0]}", at)
        return schema.without("type", key)
    try:
        return _with_type(schema, _altered(type_, statement, schema))
    except UnmodelledError as error:
        if users:  # Fields go by their place, so one cannot be left out.
            raise CqlError(f"{error}, and type {key} is used by {users[0]}", error.at) from None
        raise


def _altered(type_: UserType, statement: ddl_syntax.Alter, schema: Schema) -> UserType:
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
    for field in statement.retype:
        index, item = field_index(field.name, type_), validation.field_type(type_, field, schema)
        if not compatibility.keeps_order(type_.items[index], item):
            problem = f"{type_.items[index]} and {item} are not compatible"
            raise CqlError(
                f"the type of {excerpt(field.name.text)} cannot be changed: {problem}", field.name.at
            )
        type_ = replace(type_, items=(*type_.items[:index], item, *type_.items[index + 1 :]))
    return type_


def _check_may_grow(schema: Schema, type_: UserType, at: int) -> None:
    for table in schema.tables.values():
        if _uses(table.current.partition_key, type_):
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


def _uses(columns: Iterable[Column], type_: UserType) -> bool:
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
        version = alterations.retyped(table, {c.id: rebuilt(c.type, swap) for c in table.current.columns})
        if version != table.current:
            schema = schema.with_table(table.followed_by(version))
    return replace(schema, types=types)
