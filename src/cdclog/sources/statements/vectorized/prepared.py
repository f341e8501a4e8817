"""Prepares a query string once, with numbers in place of its literals, and binds those by the column."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql import types
from cdclog.cql.parser import syntax
from cdclog.cql.parser.lexer import CqlError, TokenKind
from cdclog.cql.parser.statements import parse
from cdclog.cql.parser.terms import term
from cdclog.cql.parser.token_stream import Bindings, TokenStream
from cdclog.cql.schema.model import Schema, Table
from cdclog.cql.types import CqlType, MapType, Native, SetType, TupleType, UserType, Value
from cdclog.cql.values.evaluator import Evaluator
from cdclog.cql.values.scalars import accepts, parse_scalar
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Ints, numbers, present
from cdclog.engine.mutation_schema import list_of, plain_type
from cdclog.sources.statements.assignments import Action, Edit, Fields, ListKeys
from cdclog.sources.statements.binder import bind_mutations
from cdclog.sources.statements.vectorized.scanner import Fragments
from cdclog.sources.tabular import casts
from cdclog.sources.tabular.text_values import ValueParser

NONE = -1

_A_UUID = "00000000-0000-1000-8000-000000000000"
_DUMMIES = {"blob": "0x00", "boolean": "true", "duration": "1s", "inet": "::"}
_DUMMIES |= {"uuid": _A_UUID, "timeuuid": _A_UUID}
_MOST_DIGITS = 20


@dataclass(frozen=True)
class PreparedStatement:
    """What one fragment does. A row's `time` counts from the fragment's timestamp."""

    opens_batch: bool = False
    closes_batch: bool = False
    # Numbers of literals.
    batch_timestamp: int = NONE
    timestamp: int = NONE
    ttl: int = NONE
    list_keys: int = 0  # how many it generates; an element's key is its number among them
    table: Table | None = None
    rows: list[Fields] = field(default_factory=list)


class _DependsOnValuesError(Exception):
    """Two statements with this query string could give different rows."""


def prepare(query: bytes, literals: int, schema: Schema, keyspace: str | None) -> PreparedStatement | None:
    try:
        return _prepared(query.decode(), literals, schema, keyspace)
    except (CqlError, UnicodeDecodeError, _DependsOnValuesError):
        return None


def _prepared(query: str, literals: int, schema: Schema, keyspace: str | None) -> PreparedStatement:
    words = query.lower().removesuffix(";").split()
    if words == ["apply", "batch"]:
        return PreparedStatement(closes_batch=True)
    opens = words[:1] == ["begin"]
    cursor = TokenStream(query + " apply batch" * opens, Bindings([str(n) for n in range(literals)]))
    parsed = parse(cursor)
    cursor.bound_values()
    if not isinstance(parsed, syntax.Write | syntax.Batch) or isinstance(parsed, syntax.Batch) != opens:
        raise _DependsOnValuesError
    if isinstance(parsed, syntax.Batch) and parsed.kind == "counter":
        raise _DependsOnValuesError  # Its other statements are prepared without it.
    writes = parsed.writes if isinstance(parsed, syntax.Batch) else [parsed]
    if len(writes) != 1 or not _is_uniform(write := writes[0]):
        raise _DependsOnValuesError

    list_keys = _NumberedKeys()
    using = (parsed.using.timestamp if opens else None, write.using.timestamp, write.using.ttl)
    markers = {token.at for token in cursor.tokens if token.text == "?"}
    if any(given and given.at not in markers for given in using):
        raise _DependsOnValuesError
    options = [int(given.text) if given else NONE for given in using]
    parsed.using.timestamp = write.using.timestamp = write.using.ttl = None
    bound = bind_mutations(parsed, _Tracer(cursor.tokens, 0), schema, keyspace, list_keys=list_keys)

    unused = set(range(literals)) - set(options)  # These would never be converted, and so never checked.
    rows = [_numbered(row, unused) for _, row in bound]
    if unused or not rows or any("deferred" in row for row in rows):
        raise _DependsOnValuesError
    batch_timestamp, timestamp, ttl = options
    return PreparedStatement(opens, False, batch_timestamp, timestamp, ttl, list_keys.used, bound[0][0], rows)


def _is_uniform(write: syntax.Write) -> bool:
    """An IN list may repeat a value, and two bounds may enclose one row or none."""
    if write.is_conditional or isinstance(write, syntax.InsertJson):
        return False
    where = [] if isinstance(write, syntax.Insert) else write.where
    return all(len(r.options) == 1 for r in where) and sum(r.operator[0] in "<>" for r in where) < 2


class _Placeholder:
    """Mixed into a valid value, which stands in for a literal."""

    literal: int


@cache
def _placeholder_class(base: type) -> Any:
    return type("Hole", (_Placeholder, int if base is bool else base), {})


def _numbered(value: Any, unused: set[int]) -> Any:
    if isinstance(value, _Placeholder):
        unused.discard(value.literal)
        return value.literal
    if isinstance(value, dict):
        return {name: _numbered(item, unused) for name, item in value.items()}
    return [_numbered(item, unused) for item in value] if isinstance(value, list) else value


class _Tracer(Evaluator):
    def _evaluate(self, term: syntax.Term, type_: CqlType) -> Value:
        match term, type_:
            case syntax.Bound(), Native():
                dummy = parse_scalar(type_.name, _DUMMIES.get(type_.name, "1"))
                base: type = type(dummy)
                placeholder = _placeholder_class(base)(dummy)
                placeholder.literal = int(term.node)
                return placeholder
            case syntax.Bound() | syntax.Constant() | syntax.Call() | syntax.Hinted(), _:
                raise _DependsOnValuesError
            # Elements are put in order once their values are known.
            case syntax.Bracketed(opener="{"), SetType():
                return [self.element(item, type_.element) for item in term.items]
            case syntax.MapLiteral(), MapType():
                return [
                    {"key": self.element(key, type_.key), "value": self.element(item, type_.value)}
                    for key, item in term.entries
                ]
        return super()._evaluate(term, type_)


class _NumberedKeys(ListKeys):
    def keyed(self, edit: Edit, timestamp: int) -> list[Value]:
        if edit.action in (Action.PREPEND, Action.ADD_KEYED):
            raise _DependsOnValuesError
        first, self.used = self.used, self.used + len(edit.value)
        return [{"key": number, "value": item} for number, item in enumerate(edit.value, first)]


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
        literal = self._fragments.first_literal[fragment] + given[fragment]
        self.falls_back[fragment] |= lengths[literal] > _MOST_DIGITS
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
            self.falls_back[fragment[rows[chosen][list(found.errors)]]] = True
            order[rows[chosen]] = sum(map(len, parts)) + np.arange(len(text))
            parts.append(found.values)
        return arrays.take(pa.concat_arrays(parts), order)


class _Quoted(ValueParser):
    def from_text(self, text: str, type_: CqlType) -> Value:
        return parse_scalar(str(type_), text)


class _Bare(ValueParser):
    def from_text(self, text: str, type_: CqlType) -> Value:
        try:
            found = term(TokenStream(text))
        except CqlError as error:
            raise ValueError from error
        is_all = isinstance(found, syntax.Constant) and len(found.text) == len(text)
        if not (isinstance(found, syntax.Constant) and is_all and accepts(str(type_), found.kind)):
            raise ValueError
        return parse_scalar(str(type_), found.text)
