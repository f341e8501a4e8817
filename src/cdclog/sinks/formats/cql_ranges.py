"""Turns a range of rows, in storage order, into the WHERE clauses that select it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from cdclog.cql.schema.model import Column
from cdclog.cql.values.literals import any_value, identifier, literal
from cdclog.cql.values.sort_keys import AFTER, BEFORE, Key, RangeEnd, sort_key


def equalities(columns: Sequence[Column], values: Key) -> list[str]:
    return [
        f"{identifier(column.name)} = {literal(value, column.type)}"
        for column, value in zip(columns, values, strict=False)
    ]


def range_relations(key: Sequence[Column], start: RangeEnd, end: RangeEnd) -> Iterator[list[str]]:
    """The relations of each DELETE that it takes.

    Each compares one column. A tuple comparison means something else where ASC and DESC are mixed.
    """
    if not start.prefix and not end.prefix:
        # With no relation at all, the DELETE would take the static row too.
        middle = RangeEnd((any_value(key[0].type),), BEFORE)
        yield from range_relations(key, start, middle)
        yield from range_relations(key, middle, end)
        return
    shared = 0
    for column, first, last in zip(key, start.prefix, end.prefix, strict=False):
        if sort_key(first, column.type) != sort_key(last, column.type):
            break
        shared += 1

    def limit(bound: RangeEnd, depth: int, is_start: bool) -> list[str]:
        if depth == len(bound.prefix):
            return []
        column = key[depth]
        is_inclusive = depth == len(bound.prefix) - 1 and bound.side == (BEFORE if is_start else AFTER)
        operator = (">" if is_start != column.descending else "<") + "=" * is_inclusive
        return [f"{identifier(column.name)} {operator} {literal(bound.prefix[depth], column.type)}"]

    for depth in range(len(start.prefix) - 1, shared, -1):
        yield equalities(key, start.prefix[:depth]) + limit(start, depth, True)
    yield equalities(key, start.prefix[:shared]) + limit(start, shared, True) + limit(end, shared, False)
    for depth in range(shared + 1, len(end.prefix)):
        yield equalities(key, end.prefix[:depth]) + limit(end, depth, False)
