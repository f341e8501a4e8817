"""Chooses the overload that a call means, from its arguments and from the type that it must give.

The rules are Cassandra's, and they decide results: `1 / 2` is 0 in an int column, and 0.5 in a double one.
"""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal
from enum import IntEnum
from functools import partial

from cdclog.cql.parser import syntax
from cdclog.cql.parser.lexer import CqlError, TokenKind
from cdclog.cql.types import (
    BLOB,
    BOOLEAN,
    DURATION,
    TEXT,
    TIMEUUID,
    UUID,
    CqlType,
    ListType,
    MapType,
    Native,
    SetType,
    TupleType,
    UserType,
    frozen,
)
from cdclog.cql.values import json_values
from cdclog.cql.values.functions import ASCII, OVERLOADS, Overload
from cdclog.cql.values.generic_functions import FACTORIES
from cdclog.cql.values.scalars import accepts, parse_scalar
from cdclog.errors import suggestion

# The bytes of a value of the first type are also a value of the second.
_COMPATIBLE = {
    *((name, "varint") for name in ("int", "bigint", "timestamp")),
    *(("bigint", name) for name in ("timestamp", "time")),
    *(("timeuuid", "uuid"), ("ascii", "text"), ("timestamp", "bigint"), ("int", "date")),
}
_NO_USER_FUNCTIONS = "user functions cannot be evaluated without a server, so write the value itself"


class Fit(IntEnum):
    NONE = 0
    WEAK = 1
    EXACT = 2


def type_fit(given: CqlType, wanted: CqlType) -> Fit:
    if frozen(given) == frozen(wanted):
        return Fit.EXACT
    match given, wanted:
        case ListType() | SetType(), ListType() | SetType() if given.kind == wanted.kind:
            return min(Fit.WEAK, type_fit(given.element, wanted.element))
        case MapType(), MapType():
            return min(Fit.WEAK, type_fit(given.key, wanted.key), type_fit(given.value, wanted.value))
        case TupleType(), TupleType() if len(given.items) <= len(wanted.items):
            return min(Fit.WEAK, *map(type_fit, given.items, wanted.items))
    return Fit(wanted == BLOB or (str(given), str(wanted)) in _COMPATIBLE)


def label(call: syntax.Call) -> str:
    """For messages."""
    if call.function.startswith("cast_as_"):
        return f"the cast to {call.function.removeprefix('cast_as_')}"
    return f"the operator {call.function}" if _is_operator(call) else f"{call.function}()"


class OverloadResolver:
    """Serves one request, whose syntax tree must outlive it."""

    def __init__(
        self,
        hinted_type: Callable[[syntax.TypeName], CqlType],
        local: dict[str, Callable[[CqlType], Overload]],
    ) -> None:
        """`local` has the functions that depend on the statement, each as a function of the wanted type."""
        self._hinted_type, self._local = hinted_type, local
        # Every overload of a call asks about its arguments, which would take exponential time without this.
        self._chosen: dict[tuple[int, CqlType | None], Overload | CqlError] = {}

    def resolve(self, call: syntax.Call, wanted: CqlType | None) -> Overload:
        if (key := (id(call), wanted)) not in self._chosen:
            try:
                self._chosen[key] = self._choose(call, wanted)
            except CqlError as error:
                self._chosen[key] = error
        if isinstance(chosen := self._chosen[key], CqlError):
            raise chosen.with_traceback(None)
        return chosen

    def fit(self, term: syntax.Term, wanted: CqlType) -> Fit:
        match term:
            case syntax.Constant() | syntax.Bound() if _literal_type(term) == wanted:
                return Fit.EXACT
            case syntax.Constant():
                is_count = term.kind is TokenKind.INTEGER and wanted == DURATION  # It fits, and then fails.
                is_quoted_duration = term.kind is TokenKind.STRING and wanted == DURATION
                is_native = isinstance(wanted, Native) and not is_quoted_duration
                return Fit(is_count or (is_native and accepts(str(wanted), term.kind)))
            case syntax.Bound():
                return _bound_fit(term, wanted)
            case syntax.Hinted():
                return type_fit(self._hinted_type(term.type), wanted)
            case syntax.Bracketed(opener="(", items=[only]) if not isinstance(wanted, TupleType | UserType):
                return self.fit(only, wanted)
            case syntax.Call():
                try:
                    result = self.resolve(term, wanted).result
                except CqlError:
                    return Fit.WEAK  # It is reported if this overload is chosen.
                return type_fit(result, wanted) if _name(term) in OVERLOADS else Fit.WEAK
        return Fit(isinstance(term, syntax.Null) or not isinstance(wanted, Native))

    def _choose(self, call: syntax.Call, wanted: CqlType | None) -> Overload:
        every = self._overloads(call, wanted)
        if not (candidates := [o for o in every if len(o.parameters) == len(call.arguments)]):
            counts = " or ".join(sorted({str(len(o.parameters)) for o in every}))
            raise CqlError(f"{label(call)} takes {counts} argument{'' if counts == '1' else 's'}", call.at)
        giving = [o for o in candidates if wanted is None or type_fit(o.result, wanted)]
        if not giving:
            results = {str(o.result) for o in candidates}
            found = f"gives a {results.pop()}" if len(results) == 1 else "gives none"
            raise CqlError(f"expected a {wanted}, but {label(call)} {found}", call.at)
        if len(candidates) == 1:
            return candidates[0]

        fits = [(min(map(self.fit, call.arguments, o.parameters)), o) for o in giving]
        if not (best := max(fit for fit, _ in fits)):
            result = f" and give a {wanted}" if wanted else ""
            raise CqlError(f"{label(call)} cannot take these arguments{result}", call.at)
        tied = [o for fit, o in fits if fit == best]
        if len(tied) == 1:
            return tied[0]
        if best is Fit.EXACT:
            return sorted(tied, key=partial(self._preference, call, wanted))[-1]
        for overload in tied:
            if overload.is_default or (_is_operator(call) and overload.parameters == (wanted, wanted)):
                return overload
        raise CqlError(f"{label(call)} is ambiguous here: give its arguments types, as in (int)1", call.at)

    def _preference(self, call: syntax.Call, wanted: CqlType | None, overload: Overload) -> tuple[int, int]:
        """An inner operation can give many types exactly, and Cassandra then picks one by a hash code.

        Here the wanted type comes first, then the arguments' own, and then the widest, which is listed last.
        """
        own = 0
        for argument, parameter in zip(call.arguments, overload.parameters, strict=True):
            with suppress(CqlError):
                own += self._own_type(argument) == parameter
        return overload.parameters.count(wanted), own

    def _overloads(self, call: syntax.Call, wanted: CqlType | None) -> list[Overload]:
        if (name := _name(call)) in OVERLOADS:
            return OVERLOADS[name]
        if name in self._local:
            return [self._local[name](wanted or TEXT)]
        if name not in FACTORIES:
            hint = "" if "." in name else suggestion(name, [*OVERLOADS, *FACTORIES, *self._local])
            raise CqlError(f"unknown function {call.function}: {_NO_USER_FUNCTIONS}{hint}", call.at)
        # These take two arguments of one type, which either of them may give.
        is_pair = name == "maskreplace" or name.startswith("similarity")
        known = filter(None, map(self._own_type, call.arguments[: 1 + is_pair]))
        fallback = {"maskreplace": wanted, "maskinner": TEXT, "maskouter": TEXT}.get(name)
        if not (type_ := next(known, fallback)):
            raise CqlError(f"{label(call)} needs an argument with a type, such as (list<int>)[1]", call.at)
        if not (found := FACTORIES[name](frozen(type_))):
            raise CqlError(f"{label(call)} cannot take a {type_}", call.at)
        return found

    def _own_type(self, term: syntax.Term) -> CqlType | None:
        """The type that a term has where nothing asks for one. Square brackets may be a list or a vector."""
        match term:
            case syntax.Constant() | syntax.Bound():
                return _literal_type(term)
            case syntax.Hinted():
                return self._hinted_type(term.type)
            case syntax.Call():
                return self.resolve(term, None).result
            case syntax.Bracketed(opener="(", items=[only]):
                return self._own_type(only)
            case syntax.Bracketed(opener="{") if element := self._common_type(term.items):
                return SetType(element)
            case syntax.MapLiteral():
                key, value = map(self._common_type, zip(*term.entries, strict=True))
                return MapType(key, value) if key and value else None
        return None

    def _common_type(self, terms: Iterable[syntax.Term]) -> CqlType | None:
        types = dict.fromkeys(map(frozen, filter(None, map(self._own_type, terms))))
        return next((wide for wide in types if all(type_fit(own, wide) for own in types)), None)


def _name(call: syntax.Call) -> str:
    return call.function.replace("_", "")


def _is_operator(call: syntax.Call) -> bool:
    return call.function in tuple("+-*/%")


def _literal_type(term: syntax.Constant | syntax.Bound) -> Native | None:
    """A bound number or boolean counts as if it were written out. A bound string may be anything."""
    if isinstance(term, syntax.Bound):
        if isinstance(term.node, json_values.Number):
            return _number_type(term.node)
        return BOOLEAN if isinstance(term.node, bool) else None
    match term.kind:
        case TokenKind.STRING:
            return ASCII if term.text.isascii() else TEXT
        case TokenKind.UUID:
            return TIMEUUID if term.text[14] == "1" else UUID
        case TokenKind.INTEGER | TokenKind.FLOAT:
            return _number_type(term.text)
    return {TokenKind.BOOLEAN: BOOLEAN, TokenKind.DURATION: DURATION}.get(term.kind, BLOB)


def _number_type(text: str) -> Native:
    """The first that holds the number exactly."""
    for name in ("int", "bigint", "varint", "double"):
        try:
            value = parse_scalar(name, text)
            if name != "double" or not math.isfinite(value) or Decimal(repr(value)) == Decimal(text):
                return Native(name)
        except (ValueError, ArithmeticError):
            continue
    return Native("decimal")


def _bound_fit(term: syntax.Bound, wanted: CqlType) -> Fit:
    try:
        json_values.from_json(term.node, wanted)
    except ValueError:
        return Fit.NONE
    return Fit.WEAK
