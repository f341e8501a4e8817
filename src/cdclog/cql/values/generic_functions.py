"""The native functions whose signature follows from an argument's type: of collections, vectors and masks.

Each factory takes the type of the first argument, and gives the overloads for it, if there are any.
"""

import hashlib
import uuid
from collections.abc import Callable
from functools import partial

import numpy as np

from cdclog.cql.types import (
    BLOB,
    INT,
    TEXT,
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
from cdclog.cql.values import arithmetic, json_values, timeuuids, wire
from cdclog.cql.values.functions import ASCII, Overload
from cdclog.cql.values.scalars import parse_scalar
from cdclog.cql.values.sort_keys import sort_key

_FLOAT = Native("float")
_MASKS = {"text": "****", "ascii": "****", "blob": "0x", "boolean": "false", "duration": "0s"}
_MASKS |= {"date": "1970-01-01", "inet": "0.0.0.0", "uuid": str(uuid.UUID(int=0))}
_MASKS["timeuuid"] = timeuuids.from_ticks(timeuuids.ticks_of(0), b"\x80" * 8)
_HASHES = {"MD5": "md5", **{f"SHA-{bits}": f"sha{bits}" for bits in (1, 224, 256, 384, 512)}}
_HASHES |= {f"SHA3-{bits}": f"sha3_{bits}" for bits in (224, 256, 384, 512)}


def _map_part(part: str, type_: CqlType) -> list[Overload]:
    if not isinstance(type_, MapType):
        return []
    result = SetType(type_.key) if part == "key" else ListType(type_.value)
    return [Overload((type_,), result, lambda entries: [entry[part] for entry in entries])]


def _count(type_: CqlType) -> list[Overload]:
    return [Overload((type_,), INT, len)] if isinstance(type_, ListType | SetType | MapType) else []


def _extreme(choose: Callable[..., Value], type_: CqlType) -> list[Overload]:
    if not isinstance(type_, ListType | SetType):
        return []
    order = partial(sort_key, type_=type_.element)
    return [Overload((type_,), type_.element, partial(choose, key=order, default=None))]


def _aggregate(combine: Callable[..., Value], type_: CqlType) -> list[Overload]:
    if not isinstance(type_, ListType | SetType) or type_.element not in arithmetic.NUMBER_TYPES:
        return []
    return [Overload((type_,), type_.element, partial(combine, type_.element))]


def _similarity(measure: str, type_: CqlType) -> list[Overload]:
    def apply(*vectors: list[float]) -> float:
        a, b = np.array(vectors, np.float64)
        if measure == "cosine" and not (a.any() and b.any()):
            raise ValueError("a vector of zeros has no direction")
        with np.errstate(all="ignore"):
            product = a @ b / (np.sqrt((a @ a) * (b @ b)) if measure == "cosine" else 1)
            score = 1 / (1 + (a - b) @ (a - b)) if measure == "euclidean" else (1 + product) / 2
        return float(arithmetic.cast(Native("double"), _FLOAT, score))

    is_vector = isinstance(type_, VectorType) and type_.element == _FLOAT
    return [Overload((type_, type_), _FLOAT, apply)] if is_vector else []


def _default_mask(type_: CqlType) -> Value:
    match type_:
        case Native():
            return parse_scalar(type_.name, _MASKS.get(type_.name, "0"))
        case VectorType():
            return [_default_mask(type_.element)] * type_.size
        case TupleType() | UserType():
            return {slot(n): _default_mask(item) for n, item in enumerate(type_.items)}
    return []


def _partial_mask(is_inner: bool, type_: CqlType) -> list[Overload]:
    def apply(text: str | None, begin: int | None, end: int | None, padding: str | None = None) -> Value:
        if padding is not None and len(padding) != 1:
            raise ValueError("the padding must be one character")
        inner = range(begin or 0, len(text or "") - (end or 0))
        masked = (padding or "*" if (n in inner) == is_inner else own for n, own in enumerate(text or ""))
        return text and parse_scalar(str(type_), "".join(masked))

    forms = ((type_, INT, INT), (type_, INT, INT, TEXT)) if type_ in (TEXT, ASCII) else ()
    return [Overload(parameters, type_, apply, takes_null=True) for parameters in forms]


def _hash_mask(type_: CqlType) -> list[Overload]:
    def apply(value: Value, algorithm: str | None = None) -> Value:
        if not (name := _HASHES.get("SHA-256" if algorithm is None else algorithm.upper())):
            raise ValueError(f"the algorithm must be one of {', '.join(_HASHES)}")
        return None if value is None else hashlib.new(name, wire.serialize(value, type_)).digest()

    return [Overload(parameters, BLOB, apply, takes_null=True) for parameters in ((type_,), (type_, TEXT))]


FACTORIES: dict[str, Callable[[CqlType], list[Overload]]] = {
    "mapkeys": partial(_map_part, "key"),
    "mapvalues": partial(_map_part, "value"),
    "collectioncount": _count,
    "collectionmin": partial(_extreme, min),
    "collectionmax": partial(_extreme, max),
    "collectionsum": partial(_aggregate, arithmetic.total),
    "collectionavg": partial(_aggregate, arithmetic.average),
    **{f"similarity{name}": partial(_similarity, name) for name in ("cosine", "euclidean", "dotproduct")},
    "masknull": lambda t: [Overload((t,), t, lambda _: None)],
    "maskdefault": lambda t: [Overload((t,), t, lambda _: _default_mask(t), takes_null=True)],
    "maskreplace": lambda t: [Overload((t, t), t, lambda _, other: other, takes_null=True)],
    "maskinner": partial(_partial_mask, True),
    "maskouter": partial(_partial_mask, False),
    "maskhash": _hash_mask,
    "tojson": lambda t: [Overload((t,), TEXT, partial(json_values.to_json, type_=t), takes_null=True)],
}
