"""Orders a dump's statements so that they can be applied: ScyllaDB 5 lists user types by name."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import TypeVar

from cdclog.cql.parser.ddl_syntax import CreateType
from cdclog.cql.parser.syntax import TypeName

T = TypeVar("T")


def in_dependency_order(statements: Iterable[T]) -> list[T]:
    """Among adjacent CREATE TYPE statements, each moves behind those that it uses. No other moves."""
    ordered: list[T] = []
    for _, group in groupby(statements, lambda statement: isinstance(statement, CreateType)):
        waiting = list(group)
        while waiting:
            undefined = {s.name[:2] for s in waiting if isinstance(s, CreateType)}
            # In a cycle none is ready, and applying them reports the unknown type.
            ready = [s for s in waiting if undefined.isdisjoint(_used_types(s))] or waiting
            ordered += ready
            placed = set(map(id, ready))
            waiting = [s for s in waiting if id(s) not in placed]
    return ordered


def _used_types(statement: object) -> Iterator[tuple[str | None, str]]:
    if isinstance(statement, CreateType):
        for field in statement.fields:
            yield from ((statement.name.keyspace, name) for name in _names(field.type))


def _names(type_: TypeName) -> Iterator[str]:
    yield type_.name.name
    for parameter in type_.parameters:
        if isinstance(parameter, TypeName):
            yield from _names(parameter)
