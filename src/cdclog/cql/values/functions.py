"""The servers' native functions and operators. Names are without underscores: toDate is also to_date."""

import ipaddress
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import NamedTuple, Protocol

from cdclog.cql.types import (
    BIGINT,
    BLOB,
    DURATION,
    NATIVE_NAMES,
    TEXT,
    TIMESTAMP,
    TIMEUUID,
    UUID,
    CqlType,
    Native,
    Value,
)
from cdclog.cql.values import arithmetic, date_arithmetic, json_values, timeuuids, wire
from cdclog.cql.values.arithmetic import NUMBER_TYPES
from cdclog.cql.values.constants import EMPTY
from cdclog.cql.values.date_arithmetic import from_millis, to_millis

ASCII, DATE, TIME = Native("ascii"), Native("date"), Native("time")


class Request(Protocol):
    """What stands in for a server's clock and its random source."""

    timestamp: int

    def draw(self) -> bytes: ...


class Overload(NamedTuple):
    parameters: tuple[CqlType, ...]
    result: CqlType
    apply: Callable[..., Value]  # takes the arguments, or the request if there are none
    takes_null: bool = False  # or else a null argument gives null
    is_default: bool = False  # it is chosen where the arguments fit several


_Named = Iterator[tuple[str, Overload]]


def _operators() -> _Named:
    for symbol, left, right in product("+-*/%", NUMBER_TYPES, NUMBER_TYPES):
        apply = partial(arithmetic.operate, symbol, left, right)
        yield symbol, Overload((left, right), arithmetic.result_type(left, right), apply)
    for (symbol, sign), type_ in product((("+", 1), ("-", -1)), (TIMESTAMP, DATE)):
        yield symbol, Overload((type_, DURATION), type_, partial(date_arithmetic.shift, sign, type_))
    for texts in product((TEXT, ASCII), repeat=2):
        yield "+", Overload(texts, TEXT if TEXT in texts else ASCII, str.__add__)


def _mathematics() -> _Named:
    functions: dict[str, Callable[..., Value]] = {
        "-": arithmetic.negate,
        "abs": arithmetic.absolute,
        "round": arithmetic.rounded,
        **{name: partial(arithmetic.transcendental, name) for name in ("exp", "log", "log10")},
    }
    for (name, function), type_ in product(functions.items(), NUMBER_TYPES):
        yield name, Overload((type_,), type_, partial(function, type_))


def _now(request: Request) -> Value:
    tail = uuid.UUID(bytes=request.draw(), version=1).bytes[8:]
    return timeuuids.from_ticks(timeuuids.ticks_of(request.timestamp), tail)


def _current(type_: Native, request: Request) -> Value:
    return from_millis(type_, request.timestamp // 1000)


def _generators() -> _Named:
    yield "uuid", Overload((), UUID, lambda request: str(uuid.UUID(bytes=request.draw(), version=4)))
    for name in ("now", "currenttimeuuid"):
        yield name, Overload((), TIMEUUID, _now)
    for type_ in (TIMESTAMP, DATE, TIME):
        yield f"current{type_}", Overload((), type_, partial(_current, type_))


def _same_instant(source: Native, target: Native, value: Value) -> Value:
    return from_millis(target, to_millis(source, value))


def _timeuuid_at(ticks: int, tail: bytes, source: Native, value: Value) -> Value:
    return timeuuids.from_ticks(timeuuids.ticks_of(to_millis(source, value) * 1000) + ticks, tail * 8)


def _times() -> _Named:
    targets = dict.fromkeys(("totimestamp", "dateof"), TIMESTAMP) | {"todate": DATE}
    targets |= dict.fromkeys(("tounixtimestamp", "unixtimestampof"), BIGINT)
    for source in (TIMEUUID, TIMESTAMP, DATE):
        converter = partial(Overload, (source,), is_default=source == TIMESTAMP)
        for name, target in targets.items():
            yield name, converter(target, partial(_same_instant, source, target))
        yield "mintimeuuid", converter(TIMEUUID, partial(_timeuuid_at, 0, b"\x80", source))
        yield "maxtimeuuid", converter(TIMEUUID, partial(_timeuuid_at, 9_999, b"\x7f", source))
        result = DATE if source == DATE else TIMESTAMP
        for start in ((), (result,)):
            apply = partial(date_arithmetic.floor, source, result)
            yield "floor", Overload((source, DURATION, *start), result, apply)
    yield "floor", Overload((TIME, DURATION), TIME, date_arithmetic.floor_time)


def _as_text(source: Native, value: Value) -> str:
    if source.name in ("float", "double"):
        return arithmetic.float_text(source, value)
    if source.name == "inet" and ":" in value:
        address = ipaddress.IPv6Address(value)
        groups = (f"{int(group, 16):x}" for group in address.packed.hex(":", 2).split(":"))
        return str(address.ipv4_mapped or ":".join(groups))
    text = json_values.scalar_text(value, source.name)
    return text.replace(" ", "T") if source == TIMESTAMP else text


def _casts() -> _Named:
    for source, target in product(NUMBER_TYPES, repeat=2):
        if source != target:
            yield f"castas{target}", Overload((source,), target, partial(arithmetic.cast, source, target))
    for source, target in product((TIMEUUID, TIMESTAMP, DATE), (TIMESTAMP, DATE)):
        if source != target:
            yield f"castas{target}", Overload((source,), target, partial(_same_instant, source, target))
    for name, target in product(
        sorted(NATIVE_NAMES - {"blob", "counter", "duration", "text"}), (TEXT, ASCII)
    ):
        if name != target.name:
            yield f"castas{target}", Overload((Native(name),), target, partial(_as_text, Native(name)))


def _from_blob(type_: Native, data: bytes) -> Value:
    return wire.deserialize(data, type_) if data or type_ in (TEXT, ASCII) else EMPTY


def _blobs() -> _Named:
    types = {name: Native(name) for name in sorted(NATIVE_NAMES - {"blob"})} | {"varchar": TEXT}
    for name, type_ in types.items():
        yield f"{name}asblob", Overload((type_,), BLOB, partial(wire.serialize, type_=type_))
        yield f"blobas{name}", Overload((BLOB,), type_, partial(_from_blob, type_))


def _catalogue() -> dict[str, list[Overload]]:
    found = defaultdict(list)
    for family in (_operators, _mathematics, _generators, _times, _casts, _blobs):
        for name, overload in family():
            found[name].append(overload)
    return dict(found)


OVERLOADS = _catalogue()
