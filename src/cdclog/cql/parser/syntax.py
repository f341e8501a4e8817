"""Syntax trees: terms and writes before they are checked against a schema. `at` is a position in the text."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cdclog.cql.parser.lexer import TokenKind


class Name(NamedTuple):
    text: str
    at: int


class QualifiedName(NamedTuple):
    keyspace: str | None
    name: str
    at: int


class TypeName(NamedTuple):
    name: QualifiedName
    parameters: tuple[TypeName | int, ...] = ()


class Constant(NamedTuple):
    kind: TokenKind
    text: str
    at: int


class Null(NamedTuple):
    at: int


class Bracketed(NamedTuple):
    """A list or vector `[...]`, a set `{...}` or a tuple `(...)`."""

    opener: str
    items: list[Term]
    at: int


class MapLiteral(NamedTuple):
    entries: list[tuple[Term, Term]]
    at: int


class FieldsLiteral(NamedTuple):
    fields: list[tuple[Name, Term]]
    at: int


class Call(NamedTuple):
    """Of a function, or of an operator, whose symbol is then its name."""

    function: str
    arguments: list[Term]
    at: int


class Hinted(NamedTuple):
    type: TypeName
    term: Term
    at: int


class Bound(NamedTuple):
    """A bind marker, with its value as a JSON node."""

    node: Any
    at: int


Term = Constant | Bound | Null | Bracketed | MapLiteral | FieldsLiteral | Call | Hinted


class Target(NamedTuple):
    """A column, or one element or field of it."""

    column: Name
    element: Term | None = None
    field: Name | None = None


class Assignment(NamedTuple):
    target: Target
    operator: str  # "=", "+", "-" or "prepend"
    value: Term


class Relation(NamedTuple):
    """One restriction. Each option has a term per column; only IN has other than one option."""

    columns: list[Name]
    operator: str
    options: list[list[Term]]
    is_tuple: bool = False
    in_storage_order: bool = False  # SCYLLA_CLUSTERING_BOUND, for which > means "after" under DESC too


class Condition(NamedTuple):
    target: Target
    operator: str
    operands: list[Term]


@dataclass
class Using:
    timestamp: Constant | None = None
    ttl: Constant | None = None


@dataclass(kw_only=True)
class _Write:
    table: QualifiedName
    using: Using
    conditions: list[Condition] = field(default_factory=list)
    must_exist: bool | None = None

    @property
    def is_conditional(self) -> bool:
        return bool(self.conditions) or self.must_exist is not None


@dataclass
class Insert(_Write):
    values: list[tuple[Name, Term]]


@dataclass
class InsertJson(_Write):
    document: Constant
    omitted_are_null: bool


@dataclass
class Update(_Write):
    assignments: list[Assignment]
    where: list[Relation]


@dataclass
class Delete(_Write):
    targets: list[Target]
    where: list[Relation]


Write = Insert | InsertJson | Update | Delete


@dataclass
class Batch:
    using: Using
    writes: list[Write]
    kind: str = "unlogged"  # or "logged" or "counter"


@dataclass
class Use:
    name: Name


class NotAWrite:
    """A read, a shell command, or a statement about something that the log does not depend on."""
