"""Prepares a query once: the parser binds it with placeholders, which leaves rows of literals' numbers."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import pyarrow as pa

from cdclog.cql import types
from cdclog.cql.parser import syntax
from cdclog.cql.parser.lexer import CqlError, TokenKind
from cdclog.cql.parser.token_stream import Bindings, TokenStream
from cdclog.cql.schema.model import Schema, Table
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
)
from cdclog.cql.values.evaluator import Evaluator
from cdclog.cql.values.scalars import parse_scalar
from cdclog.engine.mutation_schema import list_of
from cdclog.sources.statements.assignments import Action, Edit, Fields, ListKeys
from cdclog.sources.statements.binder import bind_mutations
from cdclog.sources.statements.outbox import Request, StatementRecord
from cdclog.sources.statements.record_fields import VERDICT_FIELDS
from cdclog.sources.statements.vectorized.fragments import Spelling
from cdclog.sources.statements.vectorized.record_scanner import MARKER

NONE = -1
# The constants that queries hold themselves are numbered from here, in the order of a `Constants`.
FIRST_CONSTANT = 2**30
Constants = dict[tuple[str, Spelling], int]
RANGE_COLUMN = "range column"  # in the first row of a range with two bounds: the id of their column

# A placeholder is all digits, so that it can stand for a TTL, or be written into a statement by a %s.
_PREFIX = "90817263"
_PLACEHOLDER = re.compile(_PREFIX + r"(\d{8})")
_MAY_SPELL_PREFIX = re.compile(_PREFIX.encode() + rb"|\\u003\d")

_UUIDS = ("00000000-0000-1000-8000-000000000000", "00000001-0000-1000-8000-000000000000")
# Two valid values, in their order.
_DUMMIES = {"blob": ("0x00", "0x01"), "boolean": ("false", "true"), "duration": ("1s", "2s")}
_DUMMIES |= {"inet": ("::", "::1"), "uuid": _UUIDS, "timeuuid": _UUIDS}


@dataclass(frozen=True)
class PreparedStatement:
    """A write, or the start or end of a batch. A row's `time` counts from its timestamp."""

    opens_batch: bool = False
    closes_batch: bool = False
    # Numbers of literals.
    record_timestamp: int = NONE
    batch_timestamp: int = NONE
    timestamp: int = NONE
    ttl: int = NONE
    list_keys: int = 0  # how many it generates; an element's key is its number among them
    table: Table | None = None
    rows: list[Fields] = field(default_factory=list)


class _DependsOnValuesError(Exception):
    """Two statements with this query could give different rows, errors or warnings."""


@dataclass
class Preparer:
    """Its methods take a query and its count of literals, and give nothing if it cannot be prepared."""

    schema: Schema
    keyspace: str | None
    timestamp_column: str | None
    constants: Constants = field(default_factory=dict)

    def fragment(self, query: bytes, literals: int) -> list[PreparedStatement]:
        words = query.lower().removesuffix(b";").split()
        if words == [b"apply", b"batch"]:
            return [PreparedStatement(closes_batch=True)]
        opens, placeholders = words[:1] == [b"begin"], list(map(_placeholder, range(literals)))
        try:
            _require(not _MAY_SPELL_PREFIX.search(query))
            text = query.decode() + (" apply batch" if opens else "")
            request = Request.parse(TokenStream(text, Bindings(placeholders)))
            _require(isinstance(request.statement, syntax.Batch) == opens)
            parts = self._parts(request, self.keyspace, [])
        except (CqlError, UnicodeDecodeError, _DependsOnValuesError):
            return []
        return parts[:-1] if opens else parts

    def record(self, query: bytes, literals: int) -> list[PreparedStatement]:
        first, *pieces = query.split(MARKER)
        text = first + b"".join(_placeholder(n).encode() + piece for n, piece in enumerate(pieces))
        try:
            _require(len(pieces) == literals and not _MAY_SPELL_PREFIX.search(query))
            return self._record(StatementRecord.parse(text))
        except (CqlError, _DependsOnValuesError):
            return []

    def _record(self, record: StatementRecord) -> list[PreparedStatement]:
        verdicts = [record.node.get(name) for name in VERDICT_FIELDS]
        _require(record.applied is not False and not _numbers_in(verdicts))
        request, name = record.request(), record.timestamp_field(self.timestamp_column)
        _require(not any(record.warnings(request.statement, self.timestamp_column, name is not None)))
        # A key that is not converted could repeat another unnoticed.
        keys = re.findall(rf'"{_PLACEHOLDER.pattern}"\s*:', record.text)
        parts = self._parts(request, record.keyspace or self.keyspace, list(map(int, keys)))
        timestamp = NONE if name is None else _number_of(record.node[name])
        return [replace(part, record_timestamp=timestamp) for part in parts]

    def _parts(self, request: Request, keyspace: str | None, keys: list[int]) -> list[PreparedStatement]:
        tracer = _Tracer(request.tokens, 0, constants=self.constants)
        match request.statement:
            case syntax.Batch(using, writes, kind) if kind != "counter" and not using.ttl:
                opener = PreparedStatement(opens_batch=True, batch_timestamp=tracer.option(using.timestamp))
                parts = [opener, *(self._write(write, tracer, keyspace) for write in writes)]
                parts.append(PreparedStatement(closes_batch=True))
            case syntax.Insert() | syntax.Update() | syntax.Delete() as write:
                parts = [self._write(write, tracer, keyspace)]
            case _:
                raise _DependsOnValuesError
        # A value that the parser or the binder dropped would never be converted, and so never checked.
        given = _numbers_in([request.values, [token.text for token in request.tokens]])
        _require(not tracer.dummies and (Counter(given) | Counter(keys)) <= tracer.uses)
        return parts

    def _write(self, write: syntax.Write, tracer: "_Tracer", keyspace: str | None) -> PreparedStatement:
        _require(not write.is_conditional and not isinstance(write, syntax.InsertJson))
        where = write.where if isinstance(write, syntax.Update | syntax.Delete) else []
        _require(all(len(relation.options) == 1 for relation in where))  # An IN list may repeat a value.
        # Two bounds are prepared as if in order, with the upper one first here. The reader checks each use.
        bounds = sorted((r for r in where if r.operator[0] in "<>"), key=lambda r: r.operator)
        is_range = len(bounds) > 1
        _require(not (is_range and any(bound.is_tuple for bound in bounds)))
        tracer.upper_bound = bounds[0].options[0][0].at if is_range else NONE

        timestamp, ttl = tracer.option(write.using.timestamp), tracer.option(write.using.ttl)
        write.using, list_keys = syntax.Using(), _NumberedKeys()
        bound = bind_mutations(write, tracer, self.schema, keyspace, list_keys=list_keys)
        rows = [tracer.numbered(row) for _, row in bound]
        _require(bool(rows) and not any("deferred" in row for row in rows))
        table = bound[0][0]
        if is_range:
            _require(len(rows) == 2)
            rows[0][RANGE_COLUMN] = table.column(bounds[0].columns[0]).id
        return PreparedStatement(
            timestamp=timestamp, ttl=ttl, list_keys=list_keys.used, table=table, rows=rows
        )


def _require(holds: bool) -> None:
    if not holds:
        raise _DependsOnValuesError


def _placeholder(number: int) -> str:
    return f"{_PREFIX}{number:08}"


def _number_of(node: Any) -> int:
    if not (isinstance(node, str) and (found := _PLACEHOLDER.fullmatch(node))):
        raise _DependsOnValuesError
    return int(found[1])


def _numbers_in(nodes: list[Any]) -> list[int]:
    return list(map(int, _PLACEHOLDER.findall(str(nodes))))


class _Dummy:
    """Mixed into a valid value, which stands in for a literal."""

    literal: int


@cache
def _dummy_class(base: type) -> Any:
    return type("Dummy", (_Dummy, int if base is bool else base), {})


@dataclass
class _Tracer(Evaluator):
    constants: Constants = field(default_factory=dict)
    uses: Counter[int] = field(default_factory=Counter)  # by literal
    dummies: dict[int, Value] = field(default_factory=dict)  # those that are in no row yet, by identity
    upper_bound: int = NONE  # the position of the term that has to exceed the others

    def option(self, given: syntax.Constant | None) -> int:
        """The number of a timestamp or a TTL."""
        return NONE if given is None else self._number(given)

    def numbered(self, value: Any) -> Any:
        """With its literal's number for each dummy."""
        if isinstance(value, _Dummy):
            self.dummies.pop(id(value), None)
            return value.literal
        if isinstance(value, dict):
            return {name: self.numbered(item) for name, item in value.items()}
        return list(map(self.numbered, value)) if isinstance(value, list) else value

    def _number(self, term: syntax.Constant | syntax.Bound) -> int:
        if isinstance(term, syntax.Bound):
            number = _number_of(term.node)
        elif _PREFIX in term.text:
            _require(term.kind is TokenKind.INTEGER)
            number = _number_of(term.text)
        else:
            key = term.text, Spelling.QUOTED if term.kind is TokenKind.STRING else Spelling.BARE
            number = FIRST_CONSTANT + self.constants.setdefault(key, len(self.constants))
        self.uses[number] += 1
        return number

    def _dummy(self, term: syntax.Constant | syntax.Bound, type_: Native) -> Value:
        value = parse_scalar(type_.name, _DUMMIES.get(type_.name, ("1", "2"))[term.at == self.upper_bound])
        base: type = type(value)
        dummy = _dummy_class(base)(value)
        dummy.literal, self.dummies[id(dummy)] = self._number(term), dummy
        return dummy

    def _evaluate(self, term: syntax.Term, type_: CqlType) -> Value:
        match term, type_:
            case syntax.Bound(node=None), _:
                return None
            case syntax.Bound() | syntax.Constant(), Native():
                return self._dummy(term, type_)
            case syntax.Bound(), _:
                return self._evaluate(_as_literal(term, type_), type_)
            case syntax.Constant() | syntax.Call() | syntax.Hinted(), _:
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


def _as_literal(term: syntax.Bound, type_: CqlType) -> syntax.Term:
    """The collection literal that means what a bound array or object does, with its items bound."""
    node, at = term
    bound = partial(syntax.Bound, at=at)
    match type_, node:
        case ListType() | VectorType() | SetType() | TupleType(), list():
            opener = {"set": "{", "tuple": "("}.get(type_.kind, "[")
            return syntax.Bracketed(opener, list(map(bound, node)), at)
        case MapType(), dict():
            return syntax.MapLiteral([(bound(key), bound(item)) for key, item in node.items()], at)
        case UserType(), dict() if node.keys() <= set(type_.names):
            return syntax.FieldsLiteral(
                [(syntax.Name(name, at), bound(item)) for name, item in node.items()], at
            )
    raise _DependsOnValuesError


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
