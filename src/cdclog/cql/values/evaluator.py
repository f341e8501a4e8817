"""Evaluates literals and function calls as values of a column's type."""

import hashlib
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from cdclog.cql.parser import syntax
from cdclog.cql.parser.lexer import CqlError, Token, TokenKind, excerpt
from cdclog.cql.types import (
    BIGINT,
    BLOB,
    NATIVE_NAMES,
    TEXT,
    TIMESTAMP,
    TIMEUUID,
    UUID,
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
from cdclog.cql.values import json_values, timeuuids, wire
from cdclog.cql.values.scalars import accepts, parse_scalar
from cdclog.cql.values.sort_keys import sorted_map, sorted_set
from cdclog.cql.values.temporal import DAY_MILLIS
from cdclog.errors import suggestion

_DATE, _TIME = Native("date"), Native("time")
_FROM_MILLIS = {
    **dict.fromkeys(("totimestamp", "dateof", "currenttimestamp"), TIMESTAMP),
    **dict.fromkeys(("tounixtimestamp", "unixtimestampof"), BIGINT),
    **dict.fromkeys(("todate", "currentdate"), _DATE),
    **dict.fromkeys(("mintimeuuid", "maxtimeuuid"), TIMEUUID),
    "currenttime": _TIME,
}
_GENERATORS = ("now", "currenttimeuuid", "uuid")
_BLOB_TYPES = {name: Native(name) for name in NATIVE_NAMES - {"blob"}} | {"varchar": TEXT}
_TO_BLOB = {f"{name}asblob": type_ for name, type_ in _BLOB_TYPES.items()}
_FROM_BLOB = {f"blobas{name}": type_ for name, type_ in _BLOB_TYPES.items() if name != "duration"}
_FUNCTIONS = (*_FROM_MILLIS, *_GENERATORS, *_TO_BLOB, *_FROM_BLOB, "fromjson")
# A result of the first type may be stored in a column of the second.
_ASSIGNABLE = {("timeuuid", "uuid"), ("ascii", "text"), ("timestamp", "bigint"), ("bigint", "timestamp")}
# Here too, where its bytes are read as the second type.
_READ_AS = {
    *((name, "varint") for name in ("int", "bigint", "timestamp")),
    *((name, "blob") for name in _BLOB_TYPES),
    ("bigint", "time"),
    ("int", "date"),
}


@dataclass
class Evaluator:
    """Evaluates the terms of one request.

    `now()` and `uuid()` read no clock and no random source. They are derived from the request's tokens
    and its write timestamp, so a retry gives the same values.
    """

    tokens: Sequence[Token]
    timestamp: int
    bound_values: Sequence[Any] = ()
    read_scalar: json_values.ScalarReader = parse_scalar  # for the bound values
    notes: set[str] = field(default_factory=set)  # warnings for the run
    _generated: int = 0
    _seed: bytes = b""

    def value(self, term: syntax.Term, type_: CqlType) -> Value:
        match term, type_:
            case syntax.Constant(), Native() if accepts(type_.name, term.kind):
                try:
                    return parse_scalar(type_.name, term.text)
                except ValueError as error:
                    raise CqlError(f"{excerpt(term.text)} is not a valid {type_}: {error}", term.at) from None
            case syntax.Bound(), _:
                try:
                    return json_values.from_json(term.node, type_, self.read_scalar)
                except ValueError as error:
                    raise CqlError(f"the value for this bind marker: {error}", term.at) from None
            case syntax.Null(), _:
                return None
            case syntax.Bracketed(opener="["), ListType():
                return [self.element(item, type_.element) for item in term.items]
            case syntax.Bracketed(opener="["), VectorType():
                if len(term.items) != type_.size:
                    raise CqlError(f"a {type_} cannot have {len(term.items)} elements", term.at)
                return [self.element(item, type_.element) for item in term.items]
            case syntax.Bracketed(opener="{"), SetType():
                return sorted_set((self.element(item, type_.element) for item in term.items), type_.element)
            case syntax.Bracketed(opener="{", items=[]), MapType():
                return []
            case syntax.MapLiteral(), MapType():
                entries = (
                    (self.element(k, type_.key), self.element(v, type_.value)) for k, v in term.entries
                )
                return sorted_map(entries, type_.key)
            case syntax.Bracketed(opener="("), TupleType():
                if len(term.items) > len(type_.items):
                    raise CqlError(f"a {type_} cannot have {len(term.items)} elements", term.at)
                return {slot(n): self.value(item, type_.items[n]) for n, item in enumerate(term.items)}
            case syntax.Bracketed(opener="(", items=[only]), _:
                return self.value(only, type_)
            case syntax.FieldsLiteral(), UserType():
                return self._fields(term, type_)
            case syntax.Hinted(), _:
                if isinstance(type_, Native) and not _is_assignable(_hinted_name(term), type_.name):
                    raise CqlError(f"expected a {type_}, found a {_hinted_name(term)}", term.at)
                return self.value(term.term, type_)
            case syntax.Call(), _:
                return self._call(term, type_)
        found = (
            f"{term.kind.value}, {excerpt(term.text)}" if isinstance(term, syntax.Constant) else "this value"
        )
        raise CqlError(f"a column or element of type {type_} cannot take {found}", term.at)

    def element(self, term: syntax.Term, type_: CqlType) -> Value:
        if (value := self.value(term, type_)) is None:
            raise CqlError("a collection cannot hold null", term.at)
        return value

    def _fields(self, term: syntax.FieldsLiteral, type_: UserType) -> Value:
        value = {}
        for name, item in term.fields:
            index = field_index(name, type_)
            if slot(index) in value:
                raise CqlError(f"the field {name.text} is given twice", name.at)
            value[slot(index)] = self.value(item, type_.items[index])
        return value

    def _call(self, call: syntax.Call, wanted: CqlType) -> Value:
        try:
            value, type_ = self._result(call, wanted)
            if value is not None and isinstance(wanted, Native) and (str(type_), wanted.name) in _READ_AS:
                value = wire.deserialize(wire.serialize(value, type_), wanted)
        except ValueError as error:
            raise CqlError(f"{call.function}() failed: {error}", call.at) from None
        if type_ != wanted and not _is_assignable(str(type_), str(wanted)):
            raise CqlError(f"expected a {wanted}, but {call.function}() gives a {type_}", call.at)
        return value

    def _result(self, call: syntax.Call, wanted: CqlType) -> tuple[Value, CqlType]:
        name = call.function.replace("_", "")  # Cassandra 5 calls toTimestamp to_timestamp.
        if name not in _FUNCTIONS:
            raise CqlError(f"unknown function {call.function}{suggestion(name, _FUNCTIONS)}", call.at)
        arity = 0 if name in _GENERATORS or name.startswith("current") else 1
        if len(call.arguments) != arity:
            raise CqlError(f"{call.function}() takes {'one argument' if arity else 'no arguments'}", call.at)
        if name == "uuid":
            return str(uuid.UUID(bytes=self._draw(), version=4)), UUID
        if name in _GENERATORS:
            tail = uuid.UUID(bytes=self._draw(), version=1).bytes[8:]
            return timeuuids.from_ticks(timeuuids.ticks_of(self.timestamp), tail), TIMEUUID
        if name in _FROM_MILLIS:
            millis = self._millis(call.arguments[0]) if arity else self.timestamp // 1000
            return None if millis is None else _from_millis(name, millis), _FROM_MILLIS[name]
        argument = self.value(call.arguments[0], BLOB if name in _FROM_BLOB else _TO_BLOB.get(name, TEXT))
        if argument is None:
            return None, BLOB if name in _TO_BLOB else _FROM_BLOB.get(name, wanted)
        if name in _TO_BLOB:
            return wire.serialize(argument, _TO_BLOB[name]), BLOB
        if name in _FROM_BLOB:
            return wire.deserialize(argument, _FROM_BLOB[name]), _FROM_BLOB[name]
        return json_values.from_json(json_values.load(argument), wanted), wanted

    def _millis(self, term: syntax.Term) -> int | None:
        """The instant in a timeuuid, a date or a timestamp."""
        type_: CqlType
        if isinstance(term, syntax.Call):
            value, type_ = self._result(term, TIMESTAMP)
        else:
            hint = _hinted_name(term) if isinstance(term, syntax.Hinted) else "timestamp"
            is_uuid = isinstance(term, syntax.Constant) and term.kind is TokenKind.UUID
            type_ = TIMEUUID if is_uuid else _BLOB_TYPES.get(hint, TIMESTAMP)
            value = self.value(term, type_)
        if type_ not in (TIMEUUID, TIMESTAMP, BIGINT, _DATE):
            raise CqlError(f"expected a timeuuid, a timestamp or a date, found a {type_}", term.at)
        if value is None:
            return None
        return (
            timeuuids.millis_in(value)
            if type_ == TIMEUUID
            else int(value) * (DAY_MILLIS if type_ == _DATE else 1)
        )

    def _draw(self) -> bytes:
        if not self._seed:
            words = [token.text for token in self.tokens if token[:2] != (TokenKind.SYMBOL, ";")]
            self._seed = hashlib.sha256(ascii([*words, *self.bound_values]).encode()).digest()
        self._generated += 1
        return hashlib.sha256(b"%b %d %d" % (self._seed, self.timestamp, self._generated)).digest()[:16]


def field_index(name: syntax.Name, type_: UserType) -> int:
    if name.text not in type_.names:
        hint = suggestion(name.text, type_.names)
        raise CqlError(f"type {type_.name} has no field {excerpt(name.text)}{hint}", name.at)
    return type_.names.index(name.text)


def _from_millis(function: str, millis: int) -> Value:
    if function == "mintimeuuid":
        return timeuuids.from_ticks(timeuuids.ticks_of(millis * 1000), b"\x80" * 8)
    if function == "maxtimeuuid":
        return timeuuids.from_ticks(timeuuids.ticks_of((millis + 1) * 1000) - 1, b"\x7f" * 8)
    if _FROM_MILLIS[function] == _DATE:
        return parse_scalar("date", str(millis // DAY_MILLIS + 2**31))
    return millis % DAY_MILLIS * 10**6 if function == "currenttime" else millis


def _hinted_name(term: syntax.Hinted) -> str:
    return term.type.name.name.replace("varchar", "text")


def _is_assignable(given: str, wanted: str) -> bool:
    return given == wanted or (given, wanted) in _ASSIGNABLE or (given, wanted) in _READ_AS
