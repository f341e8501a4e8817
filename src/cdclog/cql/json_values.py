"""Values as `INSERT JSON` reads them and as `SELECT JSON` spells them."""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np

from cdclog.cql import temporal
from cdclog.cql.lexer import excerpt
from cdclog.cql.ordering import sorted_map, sorted_set
from cdclog.cql.scalars import parse_scalar
from cdclog.cql.types import (
    INTEGER_BYTES,
    CqlType,
    ListType,
    MapType,
    Native,
    SetType,
    TupleType,
    UserType,
    Value,
    VectorType,
    slot,
)
from cdclog.errors import suggestion


class _Number(str):
    """A JSON number, kept as its digits so that none are lost."""


def load(text: str) -> Any:
    try:
        return json.loads(text, parse_int=_Number, parse_float=_Number, parse_constant=_Number)
    except json.JSONDecodeError as error:
        raise ValueError(f"the JSON is broken at character {error.pos + 1}: {error.msg}") from None
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def name_of(key: str) -> str:
    """The column or field that a JSON key names. As in CQL, only inner quotes keep upper case."""
    is_quoted = len(key) > 1 and key[0] == key[-1] == '"'
    return key[1:-1].replace('""', '"') if is_quoted else key.lower()


def from_json(node: Any, type_: CqlType) -> Value:
    """Raises ValueError if the node, from `load`, is no value of the type."""
    if node is None:
        return None
    if isinstance(type_, Native):
        return _scalar(node, type_)
    if type(node) is str:  # Map keys hold JSON inside a string.
        node = load(node)
    match type_, node:
        case ListType(), list():
            return [_element(item, type_.element) for item in node]
        case VectorType(), list() if len(node) == type_.size:
            return [_element(item, type_.element) for item in node]
        case SetType(), list():
            return sorted_set((_element(item, type_.element) for item in node), type_.element)
        case MapType(), dict():
            entries = ((_element(k, type_.key), _element(v, type_.value)) for k, v in node.items())
            return sorted_map(entries, type_.key)
        case TupleType(), list() if len(node) <= len(type_.items):
            return {slot(n): from_json(item, type_.items[n]) for n, item in enumerate(node)}
        case UserType(), dict():
            fields = {_field_index(key, type_): item for key, item in node.items()}
            return {slot(n): from_json(item, type_.items[n]) for n, item in fields.items()}
    raise ValueError(f"this JSON value is not a {type_}")


def _scalar(node: Any, type_: Native) -> Value:
    wants_string = type_.name in ("text", "ascii")
    if isinstance(node, list | dict) or (wants_string and type(node) is not str):
        raise ValueError(f"this JSON value is not a {type_}")
    try:
        return parse_scalar(type_.name, str(node))
    except ValueError as error:
        raise ValueError(f"{excerpt(str(node))} is not a valid {type_}: {error}") from None


def _element(node: Any, type_: CqlType) -> Value:
    if node is None:
        raise ValueError("a collection cannot hold null")
    return from_json(node, type_)


def _field_index(key: str, type_: UserType) -> int:
    name = key if key in type_.names else name_of(key)
    if name not in type_.names:
        raise ValueError(f"type {type_.name} has no field {excerpt(name)}{suggestion(name, type_.names)}")
    return type_.names.index(name)


def to_json(value: Value, type_: CqlType) -> str:
    if value is None:
        return "null"
    match type_:
        case Native():
            text = scalar_text(value, type_.name)
            if type_.name in ("float", "double"):
                return text if math.isfinite(value) else "null"
            is_bare = type_.name in INTEGER_BYTES or type_.name in ("varint", "decimal", "boolean")
            return text if is_bare else json_string(text)
        case ListType() | SetType() | VectorType():
            return f"[{', '.join(to_json(item, type_.element) for item in value)}]"
        case TupleType():
            return f"[{', '.join(to_json(value.get(slot(n)), item) for n, item in enumerate(type_.items))}]"
        case MapType():
            members = [(to_text(e["key"], type_.key), to_json(e["value"], type_.value)) for e in value]
        case UserType():
            members = [(type_.names[n], to_json(value.get(slot(n)), t)) for n, t in enumerate(type_.items)]
    return "{" + ", ".join(f"{json_string(name)}: {member}" for name, member in members) + "}"


def to_text(value: Value, type_: CqlType) -> str:
    """Like `to_json`, but with no quotes round a value that stands alone."""
    return scalar_text(value, type_.name) if isinstance(type_, Native) else to_json(value, type_)


_encode = json.JSONEncoder(ensure_ascii=False).encode
# Valid in JSON as they are, but terminals obey some of these, and line splitters the others.
_UNSAFE = {code: f"\\u{code:04x}" for code in (*range(0x7F, 0xA0), 0x2028, 0x2029)}


def json_string(text: str) -> str:
    return _encode(text) if text.isprintable() else _encode(text).translate(_UNSAFE)


def scalar_text(value: Value, type_name: str) -> str:
    match type_name:
        case "boolean":
            return "true" if value else "false"
        case "blob":
            return f"0x{value.hex()}"
        case "float" | "double" if not math.isfinite(value):
            return json.dumps(value)
        case "float":
            return repr(float(str(np.float32(value))))
        case "timestamp":
            return temporal.spell_timestamp(value)
        case "date":
            return temporal.spell_date(value)
        case "time":
            return temporal.spell_time(value)
        case "duration":
            return temporal.spell_duration(value)
    return str(value)
