"""Binds literals to prepared statements: replaces each literal's number by its value, a column at a time."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql import types
from cdclog.cql.parser import syntax
from cdclog.cql.parser.lexer import CqlError, TokenKind
from cdclog.cql.parser.terms import term
from cdclog.cql.parser.token_stream import TokenStream
from cdclog.cql.types import CqlType, MapType, Native, SetType, TupleType, UserType, Value
from cdclog.cql.values.scalars import accepts, parse_scalar
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Ints, numbers, present
from cdclog.engine.mutation_schema import list_of, plain_type
from cdclog.sources.statements.vectorized.fragments import Fragments
from cdclog.sources.tabular import casts
from cdclog.sources.tabular.text_values import Spelling

_MOST_DIGITS = 20


def numbered_type(type_: CqlType) -> pa.DataType:
    """`plain_type`, with a literal's number for each value."""
    match type_:
        case Native():
            return pa.int32()
        case MapType():
            return list_of(pa.struct({"key": numbered_type(type_.key), "value": numbered_type(type_.value)}))
        case TupleType() | UserType():
            return pa.struct({types.slot(n): numbered_type(item) for n, item in enumerate(type_.items)})
    return list_of(numbered_type(type_.element))


class LiteralBinder:
    """Beside the numbers, each method takes the fragment that each of them counts in."""

    def __init__(self, fragments: Fragments) -> None:
        self._fragments = fragments
        self.falls_back = np.zeros(len(fragments.statement), bool)  # to the parser, by fragment

    def values(self, given: pa.Array, type_: CqlType, fragment: Ints) -> pa.Array:
        target, is_given = plain_type(type_), present(given)
        if not is_given.any():
            return pa.nulls(len(given), target)
        if isinstance(type_, Native):
            return self._natives(np.where(is_given, numbers(given), -1), type_, fragment)
        if isinstance(type_, TupleType | UserType):
            fields = zip(given.flatten(), type_.items, strict=True)
            return arrays.struct([self.values(*field, fragment) for field in fields], is_given, target)

        counts, items = arrays.unnest(given)
        owners = arrays.expand(counts)[0]
        if isinstance(type_, MapType):
            both = zip(items.flatten(), (type_.key, type_.value), strict=True)
            parts = [self.values(*part, fragment[owners]) for part in both]
            items = arrays.struct(parts, np.ones(len(items), bool), target.value_type)
        else:
            parts = [items := self.values(items, type_.element, fragment[owners])]
        if isinstance(type_, SetType | MapType):
            order = np.arange(len(items))
            valid = np.flatnonzero(~self.falls_back[fragment[owners]])
            among_valid, is_last = casts.key_order(owners[valid], parts[0].take(valid), type_)
            self.falls_back[fragment[owners[valid][~is_last]]] = True  # A repeated key.
            order[valid] = valid[among_valid]
            items = items.take(order)
        return arrays.nest(counts, items, is_given, target)

    def integers(self, given: Ints, low: int, high: int) -> Ints:
        """Takes a number, or -1, for every fragment. Gives 0 for the latter."""
        fragment = np.flatnonzero(given >= 0)
        found = np.zeros(len(given), np.int64)
        found[fragment] = numbers(self._natives(given[fragment], types.BIGINT, fragment))
        lengths = numbers(pc.binary_length(self._fragments.literals))
        self.falls_back[fragment] |= (
            lengths[self._fragments.first_literal[fragment] + given[fragment]] > _MOST_DIGITS
        )
        is_outside = (found < low) | (found > high)
        self.falls_back |= is_outside
        return found * ~is_outside

    def _natives(self, given: Ints, type_: Native, fragment: Ints) -> pa.Array:
        rows = np.flatnonzero(given >= 0)
        literal = self._fragments.first_literal[fragment[rows]] + given[rows]
        is_string = self._fragments.is_string[literal]
        # A timestamp without quotes is milliseconds.
        bare_type = {"text": None, "ascii": None, "timestamp": types.BIGINT}.get(type_.name, type_)
        readings = (
            (is_string, type_ if accepts(type_.name, TokenKind.STRING) else None, _Quoted()),
            (~is_string, bare_type, _Bare()),
        )
        parts, order = [pa.nulls(0, plain_type(type_))], np.full(len(given), -1)
        for chosen, as_type, parser in readings:
            if as_type is None or not chosen.any():
                self.falls_back[fragment[rows[chosen]]] = True
                continue
            text = self._fragments.literals.take(literal[chosen]).view(pa.string())
            found = casts.convert(text, as_type, parser)
            self.falls_back[fragment[rows[chosen][list(found.faults)]]] = True
            order[rows[chosen]] = sum(map(len, parts)) + np.arange(len(text))
            parts.append(found.values)
        return arrays.take(pa.concat_arrays(parts), order)


class _Quoted(Spelling):
    def from_text(self, text: str, type_: CqlType) -> Value:
        return parse_scalar(str(type_), text)


class _Bare(Spelling):
    def from_text(self, text: str, type_: CqlType) -> Value:
        try:
            found = term(TokenStream(text))
        except CqlError as error:
            raise ValueError from error
        is_all = isinstance(found, syntax.Constant) and len(found.text) == len(text)
        if not (isinstance(found, syntax.Constant) and is_all and accepts(str(type_), found.kind)):
            raise ValueError
        return parse_scalar(str(type_), found.text)
