"""CQL values as ScyllaDB's connector maps them, and Kafka Connect's JSON converter formats them."""

import base64
import math
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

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
    parts,
    slot,
)
from cdclog.cql.values.json_values import json_string, scalar_text

_BARE = {*INTEGER_BYTES, "timestamp", "date", "time", "boolean"}
_NEEDS_ESCAPE = r'["\\\x00-\x1f\x7f-\x{9f}\x{2028}\x{2029}]'


def json_objects(members: dict[str, pa.Array | str]) -> pa.Array:
    """JSON objects, from the JSON of their members."""
    pieces: list[pa.Array | str] = []
    for name, member in members.items():
        pieces += [("," if pieces else "{") + json_string(name) + ":", member]
    return pc.binary_join_element_wise(*pieces, "}", "")


def json_column(values: pa.Array, type_: CqlType, by_number: bool = False) -> pa.Array:
    """With `by_number`, decimals that are equal get the same text."""
    by_number &= Native("decimal") in parts(type_)
    if isinstance(type_, Native) and type_.name in _BARE:
        return values.cast(pa.string()).fill_null("null")
    is_plain_text = pa.types.is_string(values.type) and not by_number
    if is_plain_text and not pc.any(pc.match_substring_regex(values, _NEEDS_ESCAPE)).as_py():
        return pc.binary_join_element_wise('"', values, '"', "").fill_null("null")
    return pa.array([_json(value, type_, by_number) for value in values.to_pylist()], pa.string())


def _json(value: Value, type_: CqlType, by_number: bool) -> str:
    if value is None:
        return "null"
    match type_:
        case Native():
            return _scalar(value, type_.name, by_number)
        case ListType() | SetType() | VectorType():
            return f"[{','.join(_json(item, type_.element, by_number) for item in value)}]"
        case MapType():
            pairs = (
                (_json(entry["key"], type_.key, by_number), _json(entry["value"], type_.value, by_number))
                for entry in value
            )
            return "[" + ",".join(f'{{"key":{key},"value":{item}}}' for key, item in pairs) + "]"
        case TupleType():
            names = tuple(map(slot, range(len(type_.items))))
        case UserType():
            names = type_.names
    members = (
        f"{json_string(name)}:{_json(value[slot(n)], type_.items[n], by_number)}"
        for n, name in enumerate(names)
    )
    return "{" + ",".join(members) + "}"


def _scalar(value: Value, name: str, by_number: bool) -> str:
    if name in _BARE:
        return str(value).lower()
    if name == "blob":
        return f'"{base64.b64encode(value).decode()}"'
    text = _shortest(value) if name == "decimal" and by_number else scalar_text(value, name)
    return text if name in ("float", "double") and math.isfinite(value) else json_string(text)


def _shortest(decimal: str) -> str:
    """Without the zeros that only give it a scale. `normalize` would round a long number."""
    sign, digits, exponent = Decimal(decimal).as_tuple()
    kept = "".join(map(str, digits)).rstrip("0")
    if not kept:
        return "0"
    power = int(exponent) + len(digits) - len(kept)
    if 0 < power <= 20:
        kept, power = kept + "0" * power, 0
    return str(Decimal((sign, tuple(map(int, kept)), power)))
