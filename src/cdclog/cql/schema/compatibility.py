"""ScyllaDB's rules for changing a type: the stored bytes must be values of the new one."""

from collections.abc import Callable

from cdclog.cql.schema.model import Column, Role
from cdclog.cql.types import (
    BLOB,
    COUNTER,
    CqlType,
    ListType,
    MapType,
    Native,
    SetType,
    TupleType,
    UserType,
    is_multi_cell,
)

_SORTED_ALIKE = {("ascii", "text"), ("ascii", "blob"), ("text", "blob")}
_HELD_ALIKE = {("ascii", "text"), ("timeuuid", "uuid"), ("bigint", "timestamp"), ("timestamp", "bigint")}
_WIDENED = {("int", "varint"), ("bigint", "varint"), ("timestamp", "varint")}

_Rule = Callable[[CqlType, CqlType], bool]


def may_become(column: Column, new: CqlType) -> bool:
    return (keeps_order if column.role is Role.CLUSTERING else keeps_values)(column.type, new)


def keeps_order(old: CqlType, new: CqlType) -> bool:
    return _names(old, new) in _SORTED_ALIKE or _by_parts(old, new, keeps_order)


def keeps_values(old: CqlType, new: CqlType) -> bool:
    if new == BLOB:
        return old != COUNTER and not is_multi_cell(old)
    return _names(old, new) in _HELD_ALIKE | _WIDENED or _by_parts(old, new, keeps_values)


def is_held_alike(old: CqlType, new: CqlType) -> bool:
    """Whether cdclog's own form of the values stays, so that they need no conversion."""
    return _names(old, new) in _HELD_ALIKE or _by_parts(old, new, is_held_alike, is_held_alike)


def _names(old: CqlType, new: CqlType) -> tuple[str, str] | None:
    return (old.name, new.name) if isinstance(old, Native) and isinstance(new, Native) else None


def _by_parts(old: CqlType, new: CqlType, values: _Rule, keys: _Rule = keeps_order) -> bool:
    if is_multi_cell(old) != is_multi_cell(new):
        return False
    match old, new:
        case ListType(), ListType():
            return values(old.element, new.element)
        case SetType(), SetType():
            return keys(old.element, new.element)
        case MapType(), MapType():
            return keys(old.key, new.key) and values(old.value, new.value)
        case TupleType() | UserType(), TupleType() | UserType():
            return len(old.items) <= len(new.items) and all(map(values, old.items, new.items))
    return old == new
