"""Values as `INSERT JSON` parses them and as `SELECT JSON` formats them."""

import json
import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cdclog.cql.parser.lexer import excerpt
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
from cdclog.cql.values import temporal
from cdclog.cql.values.scalars import parse_scalar
from cdclog.cql.values.sort_keys import sorted_map, sorted_set
from cdclog.errors import suggestion

ScalarReader = Callable[[str, str], Value]  # takes a native type's name, and text


class Number(str):
    """A JSON number, kept as its digits so that none are lost."""


class BrokenJsonError(ValueError):
    def __init__(self, cause: str, at: int = 0) -> None:
        super().__init__(f"the JSON is broken at character {at + 1}: {cause}")
        self.cause, self.at = cause, at


def _members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise BrokenJsonError(f"the key {excerpt(key)} is given twice")
    return members


def _first_members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return dict(pairs) | dict(reversed(pairs))


_decoder = partial(json.JSONDecoder, parse_int=Number, parse_float=Number, parse_constant=Number)
_decode, _decode_first = (_decoder(object_pairs_hook=hook).decode for hook in (_members, _first_members))


def load(text: str, first_wins: bool = False) -> Any:
    """A repeated key is an error, unless the first is to win, as it does in a statement on ScyllaDB."""
    try:
        return (_decode_first if first_wins else _decode)(text)
    except json.JSONDecodeError as error:
        raise BrokenJsonError(error.msg, error.pos) from None
    except RecursionError:
        raise BrokenJsonError("it is nested too deeply") from None


def name_of(key: str) -> str:
    """The column or field that a JSON key names. As in CQL, only inner quotes keep upper case."""
    is_quoted = len(key) > 1 and key[0] == key[-1] == '"'
    return key[1:-1].replace('""', '"') if is_quoted else key.lower()


def are_scalar_text(nodes: list[Any], type_: Native) -> bool:
    """Whether each node is null, or text that may parse as a value of the type."""
    return set(map(type, nodes)) <= {type(None), str, str if type_.name in ("text", "ascii") else Number}


def from_json(node: Any, type_: CqlType, scalar: ScalarReader = parse_scalar) -> Value:
    """Raises ValueError if the node, from `load`, is no value of the type.

    `scalar` may read text as null, which a list, set or map then leaves out.
    """
    if node is None:
        return None
    if isinstance(type_, Native):
        return _scalar(node, type_, scalar)

    def element(item: Any, item_type: CqlType) -> Value:
        if item is None:
            raise ValueError("a collection cannot hold null")
        return from_json(item, item_type, scalar)

    if type(node) is str:  # Map keys hold JSON inside a string.
        node = load(node)
    match type_, node:
        case ListType() | SetType() | VectorType(), list():
            return collection([element(item, type_.element) for item in node], type_)
        case MapType(), dict():
            return collection(
                [(element(k, type_.key), element(v, type_.value)) for k, v in node.items()], type_
            )
        case TupleType(), list() if len(node) <= len(type_.items):
            return {slot(n): from_json(item, type_.items[n], scalar) for n, item in enumerate(node)}
        case UserType(), dict():
            fields = {field_index(key, type_): item for key, item in node.items()}
            return {slot(n): from_json(item, type_.items[n], scalar) for n, item in fields.items()}
    raise ValueError(f"this JSON value is not a {type_}")


def collection(items: list[Value], type_: ListType | SetType | MapType | VectorType) -> Value:
    """From its elements, or a map's pairs, without those that are null."""
    if isinstance(type_, MapType):
        return sorted_map(((k, v) for k, v in items if k is not None and v is not None), type_.key)
    items = [item for item in items if item is not None]
    if isinstance(type_, VectorType) and len(items) != type_.size:
        raise ValueError(f"a {type_} cannot have {len(items)} elements")
    return sorted_set(items, type_.element) if isinstance(type_, SetType) else items


def _scalar(node: Any, type_: Native, scalar: ScalarReader) -> Value:
    wants_string = type_.name in ("text", "ascii")
    if isinstance(node, list | dict) or (wants_string and type(node) is not str):
        raise ValueError(f"this JSON value is not a {type_}")
    try:
        return scalar(type_.name, node if isinstance(node, str) else str(node))
    except ValueError as error:
        raise ValueError(f"{excerpt(str(node))} is not a valid {type_}: {error}") from None


def field_index(key: str, type_: UserType) -> int:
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
            return temporal.format_timestamp(value)
        case "date":
            return temporal.format_date(value)
        case "time":
            return temporal.format_time(value)
        case "duration":
            return temporal.format_duration(value)
    return str(value)
