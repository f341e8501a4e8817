"""Prepares a query string once, into mutations that hold the numbers of its literals in place of values."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache
from typing import Any

from cdclog.cql.parser import syntax
from cdclog.cql.parser.lexer import CqlError
from cdclog.cql.parser.statements import parse
from cdclog.cql.parser.token_stream import TokenStream
from cdclog.cql.schema.model import Schema, Table
from cdclog.cql.types import CqlType, MapType, Native, SetType, Value
from cdclog.cql.values.bindings import Bindings
from cdclog.cql.values.evaluator import Evaluator
from cdclog.cql.values.scalars import parse_scalar
from cdclog.sources.statements.assignments import Action, Edit, Fields, ListKeys
from cdclog.sources.statements.binder import bind_mutations

NONE = -1

_A_UUID = "00000000-0000-1000-8000-000000000000"
_DUMMIES = {"blob": "0x00", "boolean": "true", "duration": "1s", "inet": "::"}
_DUMMIES |= {"uuid": _A_UUID, "timeuuid": _A_UUID}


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
    writes = parsed.writes if isinstance(parsed, syntax.Batch) else [parsed]
    if len(writes) != 1 or not _is_uniform(write := writes[0]):
        raise _DependsOnValuesError

    list_keys = _NumberedKeys()
    using = (parsed.using.timestamp if opens else None, write.using.timestamp, write.using.ttl)
    markers = {token.at for token in cursor.tokens if token.text == "?"}
    if any(given and given.at not in markers for given in using):
        raise _DependsOnValuesError
    numbers = [int(given.text) if given else NONE for given in using]
    parsed.using.timestamp = write.using.timestamp = write.using.ttl = None
    bound = bind_mutations(parsed, _Tracer(cursor.tokens, 0), schema, keyspace, list_keys=list_keys)

    unused = set(range(literals)) - set(numbers)  # These would never be converted, and so never checked.
    rows = [_numbered(row, unused) for _, row in bound]
    if unused or not rows or any("deferred" in row for row in rows):
        raise _DependsOnValuesError
    return PreparedStatement(
        opens, False, numbers[0], numbers[1], numbers[2], list_keys.used, bound[0][0], rows
    )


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
    def value(self, term: syntax.Term, type_: CqlType) -> Value:
        match term, type_:
            case syntax.Bound(), Native():
                dummy = parse_scalar(type_.name, _DUMMIES.get(type_.name, "1"))
                base: type = type(dummy)
                placeholder = _placeholder_class(base)(dummy)
                placeholder.literal = int(term.node)
                return placeholder
            case syntax.Bound() | syntax.Constant() | syntax.Call(), _:
                raise _DependsOnValuesError
            # Elements are put in order once their values are known.
            case syntax.Bracketed(opener="{"), SetType():
                return [self.element(item, type_.element) for item in term.items]
            case syntax.MapLiteral(), MapType():
                return [
                    {"key": self.element(key, type_.key), "value": self.element(item, type_.value)}
                    for key, item in term.entries
                ]
        return super().value(term, type_)


class _NumberedKeys(ListKeys):
    def keyed(self, edit: Edit, timestamp: int) -> list[Value]:
        if edit.action in (Action.PREPEND, Action.ADD_KEYED):
            raise _DependsOnValuesError
        first, self.used = self.used, self.used + len(edit.value)
        return [{"key": number, "value": item} for number, item in enumerate(edit.value, first)]
