"""Evaluates a stored LWT condition. Its operands are sort keys, in hex."""

from fnmatch import fnmatchcase
from glob import escape
from typing import Any

from cdclog.cql.types import BLOB, CqlType, ListType, MapType, SetType, UserType, Value, logged_type, slot
from cdclog.cql.values.sort_keys import sort_key


def holds(condition: dict[str, Any], value: Value, type_: CqlType) -> bool:
    """`value` is the column's, as it is logged."""
    operator, operands = condition["operator"], condition.get("operands") or [None]
    if "index" in condition or "key" in condition:
        value, type_ = _subscripted(condition, _members(value, type_))
    if operator == "like":
        return None not in (value, operands[0]) and fnmatchcase(value, _as_glob(operands[0]))
    if operator.startswith("contains"):
        members = _members(value, type_)
        return any(
            operands[0] == (key if operator == "contains key" else _hex(*item)) for key, item in members
        )
    found = _hex(_selected(value, type_), type_)
    if operator in ("=", "in", "!=", "not in"):
        return (found in condition.get("operands", ())) == (operator in ("=", "in"))
    if found is None:
        return False
    return "=" in operator if found == operands[0] else (found < operands[0]) == ("<" in operator)


def _hex(value: Value, type_: CqlType) -> str | None:
    return None if value is None else sort_key(value, type_).hex()


def _selected(value: Value, type_: CqlType) -> Value:
    """Without a list's hidden keys."""
    is_keyed = isinstance(logged_type(type_), MapType) and not isinstance(type_, MapType)
    return [entry["value"] for entry in value] if value and is_keyed else value


def _members(value: Value, type_: CqlType) -> list[tuple[str | None, tuple[Value, CqlType]]]:
    """A value's parts in order, each with its key and its type."""
    if value is None:
        return []
    if isinstance(type_, UserType):
        return [(None, (value.get(slot(n)), item)) for n, item in enumerate(type_.items)]
    if isinstance(type_, MapType):
        return [(_hex(entry["key"], type_.key), (entry["value"], type_.value)) for entry in value]
    assert isinstance(type_, ListType | SetType)
    return [(_hex(item, type_.element), (item, type_.element)) for item in _selected(value, type_)]


def _subscripted(
    condition: dict[str, Any], members: list[tuple[str | None, tuple[Value, CqlType]]]
) -> tuple[Value, CqlType]:
    for index, (key, member) in enumerate(members):
        if condition["index"] == index if "index" in condition else condition["key"] == key:
            return member
    return None, BLOB


def _as_glob(pattern: str) -> str:
    parts, characters = [], iter(pattern)
    for character in characters:
        if character == "\\":
            parts.append(escape(next(characters, "\\")))
        else:
            parts.append({"%": "*", "_": "?"}.get(character) or escape(character))
    return "".join(parts)
