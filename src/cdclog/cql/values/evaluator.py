"""Evaluates literals, operations and function calls as values of a column's type."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from cdclog.cql.parser import syntax
from cdclog.cql.parser.lexer import CqlError, Token, TokenKind, excerpt
from cdclog.cql.schema.model import Schema, Table
from cdclog.cql.schema.validation import resolve_type
from cdclog.cql.types import (
    BIGINT,
    BLOB,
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
from cdclog.cql.values import json_values, wire
from cdclog.cql.values.constants import EMPTY, EMPTY_NOTE, read_constant, whole_number
from cdclog.cql.values.functions import Overload
from cdclog.cql.values.overloads import OverloadResolver, label, type_fit
from cdclog.cql.values.scalars import accepts, parse_scalar
from cdclog.errors import suggestion

_OPENERS = {"list": "[", "vector": "[", "set": "{"}


class Scope(NamedTuple):
    """The statement's surroundings, for type hints and `token()`."""

    schema: Schema
    table: Table
    token: Callable[..., int]  # takes the table, then the values of its partition key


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
    scope: Scope | None = None
    # Format 1 read two things as Cassandra does: a repeated key, and a static column that JSON omits.
    # A write's digest must not change, so one that has either is evaluated again in that way.
    as_format_1: bool = False
    differs_from_format_1: bool = False
    _generated: int = 0
    _seed: bytes = b""
    _resolver: OverloadResolver | None = None

    def value(self, term: syntax.Term, type_: CqlType) -> Value:
        return self._null_if_empty(self._evaluate(term, type_))

    def element(self, term: syntax.Term, type_: CqlType) -> Value:
        """Null only for an empty value."""
        if (value := self._evaluate(term, type_)) is None:
            raise CqlError("a collection cannot hold null", term.at)
        return self._null_if_empty(value)

    def from_json(self, node: Any, type_: CqlType) -> Value:
        """As in INSERT JSON. Raises ValueError."""
        return json_values.from_json(node, type_, self._json_scalar)

    def draw(self) -> bytes:
        if not self._seed:
            words = [token.text for token in self.tokens if token[:2] != (TokenKind.SYMBOL, ";")]
            self._seed = hashlib.sha256(ascii([*words, *self.bound_values]).encode()).digest()
        self._generated += 1
        return hashlib.sha256(b"%b %d %d" % (self._seed, self.timestamp, self._generated)).digest()[:16]

    def _null_if_empty(self, value: Value) -> Value:
        if value is not EMPTY:
            return value
        self.notes.add(EMPTY_NOTE)
        return None

    def _json_scalar(self, name: str, text: str) -> Value:
        text = whole_number(name, text) if isinstance(text, json_values.Number) else text
        return self._null_if_empty(read_constant(name, text, self.timestamp, self.notes.add))

    def _evaluate(self, term: syntax.Term, type_: CqlType) -> Value:
        match term, type_:
            case syntax.Constant(), Native() if accepts(type_.name, term.kind):
                try:
                    return read_constant(type_.name, term.text, self.timestamp, self.notes.add)
                except ValueError as error:
                    raise CqlError(f"{excerpt(term.text)} is not a valid {type_}: {error}", term.at) from None
            case syntax.Bound(), _:
                try:
                    return json_values.from_json(term.node, type_, self.read_scalar)
                except ValueError as error:
                    raise CqlError(f"the value for this bind marker: {error}", term.at) from None
            case syntax.Null(), _:
                return None
            case syntax.Bracketed(), ListType() | VectorType() | SetType() if (
                term.opener == _OPENERS[type_.kind]
            ):
                items = [self.element(item, type_.element) for item in term.items]
                return self._collection(items, type_, term.at)
            case syntax.Bracketed(opener="{", items=[]), MapType():
                return []
            case syntax.MapLiteral(), MapType():
                entries = [
                    (self.element(k, type_.key), self.element(v, type_.value)) for k, v in term.entries
                ]
                return self._collection(entries, type_, term.at)
            case syntax.Bracketed(opener="("), TupleType() | UserType():
                if len(term.items) > len(type_.items):
                    raise CqlError(f"a {type_} cannot have {len(term.items)} elements", term.at)
                return {slot(n): self.value(item, type_.items[n]) for n, item in enumerate(term.items)}
            case syntax.Bracketed(opener="(", items=[only]), _:
                return self._evaluate(only, type_)
            case syntax.FieldsLiteral(), UserType():
                given = [(field_index(name, type_), item) for name, item in term.fields]
                fields = [(slot(n), self.value(item, type_.items[n])) for n, item in given]
                return dict(reversed(fields))  # As in a map, the first of a repeated name wins.
            case syntax.Hinted(), _:
                return self._hinted(term, type_)
            case syntax.Call(), _:
                return self._call(term, type_)
        found = (
            f"{term.kind.value}, {excerpt(term.text)}" if isinstance(term, syntax.Constant) else "this value"
        )
        raise CqlError(f"a column or element of type {type_} cannot take {found}", term.at)

    def _collection(
        self, items: list[Value], type_: ListType | SetType | MapType | VectorType, at: int
    ) -> Value:
        last_wins = self.as_format_1 and isinstance(type_, SetType | MapType)
        try:
            value = json_values.collection(items[::-1] if last_wins else items, type_)
        except ValueError as error:
            raise CqlError(str(error), at) from None
        self.differs_from_format_1 |= len(value) < len(items)
        return value

    def _hinted(self, term: syntax.Hinted, wanted: CqlType) -> Value:
        """ScyllaDB reads the term as the hinted type. Cassandra reads a constant as the wanted one."""
        if not type_fit(hint := self._hinted_type(term.type), wanted):
            raise CqlError(f"expected a {wanted}, found a {hint}", term.at)
        try:
            return _read_as(self._evaluate(term.term, hint), hint, wanted)
        except CqlError:
            match term.term, hint, wanted:
                case syntax.Constant(kind), Native(a), Native(b) if accepts(a, kind) and accepts(b, kind):
                    return self._evaluate(term.term, wanted)
            raise
        except ValueError as error:
            raise CqlError(f"this {hint} is not a valid {wanted}: {error}", term.at) from None

    def _hinted_type(self, name: syntax.TypeName) -> CqlType:
        schema, keyspace = (self.scope.schema, self.scope.table.keyspace) if self.scope else (Schema(), "")
        return resolve_type(name, schema, keyspace, is_frozen=True)

    def _call(self, call: syntax.Call, wanted: CqlType) -> Value:
        if self._resolver is None:
            self._resolver = OverloadResolver(
                self._hinted_type, {"fromjson": self._from_json, "token": self._token}
            )
        overload = self._resolver.resolve(call, wanted)
        arguments = list(map(self.value, call.arguments, overload.parameters))
        if not overload.takes_null and any(argument is None for argument in arguments):
            return None
        try:
            return _read_as(overload.apply(*arguments or [self]), overload.result, wanted)
        except ValueError as error:
            raise CqlError(f"{label(call)} failed: {error}", call.at) from None

    def _from_json(self, wanted: CqlType) -> Overload:
        return Overload(
            (TEXT,), wanted, lambda text: self.from_json(json_values.load(text, first_wins=True), wanted)
        )

    def _token(self, _: CqlType) -> Overload:
        assert self.scope
        key = self.scope.table.current.partition_key
        return Overload(
            tuple(column.type for column in key), BIGINT, partial(self.scope.token, self.scope.table)
        )


def field_index(name: syntax.Name, type_: UserType) -> int:
    if name.text not in type_.names:
        hint = suggestion(name.text, type_.names)
        raise CqlError(f"type {type_.name} has no field {excerpt(name.text)}{hint}", name.at)
    return type_.names.index(name.text)


def _read_as(value: Value, given: CqlType, wanted: CqlType) -> Value:
    """The value of a compatible type that has the same bytes."""
    if value is None or given == wanted:
        return value
    if value is EMPTY:
        return b"" if wanted == BLOB else value
    match given, wanted:
        case _, Native():
            return wire.deserialize(wire.serialize(value, given), wanted)
        case ListType() | SetType(), ListType() | SetType():
            return json_values.collection(
                [_read_as(item, given.element, wanted.element) for item in value], wanted
            )
        case MapType(), MapType():
            entries = [
                (_read_as(e["key"], given.key, wanted.key), _read_as(e["value"], given.value, wanted.value))
                for e in value
            ]
            return json_values.collection(entries, wanted)
        case TupleType(), TupleType():
            pairs = enumerate(zip(given.items, wanted.items, strict=False))
            return {slot(n): _read_as(value.get(slot(n)), *pair) for n, pair in pairs}
    return value
