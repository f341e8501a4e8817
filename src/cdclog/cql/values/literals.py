"""Formats names, types and values as CQL that parses back to exactly the same, whatever they hold."""

import re

from cdclog.cql.types import (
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
from cdclog.cql.values.json_values import scalar_text

# A shell would translate some of these inside a string, and a terminal obey others.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
# The days on whose text form every server agrees. The others are written as numbers.
_PLAIN_DAYS = range(temporal.parse_date("1600-01-01"), temporal.parse_date("9999-12-31"))


def identifier(*names: str) -> str:
    """Always quoted, as each server reserves different words."""
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


def type_name(type_: CqlType) -> str:
    match type_:
        case Native():
            return type_.name
        case VectorType():
            return f"vector<{type_name(type_.element)}, {type_.size}>"
        case TupleType():
            return f"frozen<tuple<{', '.join(map(type_name, type_.items))}>>"
        case ListType() | SetType():
            text = f"{type_.kind}<{type_name(type_.element)}>"
        case MapType():
            text = f"map<{type_name(type_.key)}, {type_name(type_.value)}>"
        case UserType():
            text = identifier(type_.keyspace, type_.name)
    return f"frozen<{text}>" if type_.frozen else text


def literal(value: Value, type_: CqlType) -> str:
    if value is None:
        return "null"
    match type_:
        case Native():
            return _constant(value, type_.name)
        case ListType() | VectorType():
            return f"[{', '.join(literal(item, type_.element) for item in value)}]"
        case TupleType():
            return f"({', '.join(literal(value.get(slot(n)), item) for n, item in enumerate(type_.items))})"
        case SetType():
            members = [literal(item, type_.element) for item in value]
        case MapType():
            members = [f"{literal(e['key'], type_.key)}: {literal(e['value'], type_.value)}" for e in value]
        case UserType():
            members = [
                f"{identifier(type_.names[n])}: {literal(value.get(slot(n)), item)}"
                for n, item in enumerate(type_.items)
            ]
    return "{" + ", ".join(members) + "}"


def _constant(value: Value, name: str) -> str:
    match name:
        case "text" | "ascii" if _CONTROLS.search(value):
            return f"blobAs{name.title()}(0x{value.encode().hex()})"
        case "text" | "ascii" | "inet" | "time":
            return "'" + scalar_text(value, name).replace("'", "''") + "'"
        case "date":
            return f"'{temporal.format_date(value)}'" if value in _PLAIN_DAYS else str(value + 2**31)
        case "timestamp":
            is_plain = value // temporal.DAY_MILLIS in _PLAIN_DAYS
            return f"'{temporal.format_timestamp(value)[:-1]}+0000'" if is_plain else str(value)
    return scalar_text(value, name)


def any_value(type_: CqlType) -> Value:
    """Some value of a type that a key column can have."""
    match type_:
        case Native(name="uuid" | "timeuuid"):
            return "00000000-0000-1000-8000-000000000000"
        case Native():
            return {"text": "0", "ascii": "0", "blob": b"0", "inet": "0.0.0.0"}.get(type_.name, 0)
        case VectorType():
            return [any_value(type_.element)] * type_.size
        case TupleType() | UserType():
            return {slot(0): any_value(type_.items[0])}
    return []
