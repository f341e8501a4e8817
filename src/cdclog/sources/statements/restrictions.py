"""Works out which partitions, rows and ranges a WHERE clause addresses."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cdclog.cql.parser import syntax
from cdclog.cql.parser.lexer import CqlError
from cdclog.cql.schema.model import Column, Role, Table
from cdclog.cql.types import Native, Value
from cdclog.cql.values.evaluator import Evaluator
from cdclog.cql.values.sort_keys import AFTER, BEFORE, Key, RangeEnd, position, sort_key
from cdclog.cql.values.wire import serialize

MAX_ROWS_PER_STATEMENT = 100_000
MAX_KEY_BYTES = 65_535


class _Restriction(NamedTuple):
    columns: list[Column]
    operator: str
    options: list[Key]
    in_storage_order: bool
    at: int


@dataclass(frozen=True)
class Selection:
    partitions: list[Key]
    prefixes: list[Key]  # of the clustering key, fixed by = and IN
    depth: int  # the length of each prefix
    slices: list[_Restriction]  # comparisons on what follows the prefix
    uses_in: bool  # with other than one value, which is the same as =

    def ranges(self, key: Sequence[Column]) -> list[tuple[RangeEnd, RangeEnd]]:
        """The selected intervals of a partition, in storage order, none of them empty."""

        def place(bound: RangeEnd) -> bytes:
            return position(bound.prefix, key, bound.side)

        found = []
        for prefix in self.prefixes:
            intervals = [(RangeEnd(prefix, BEFORE), RangeEnd(prefix, AFTER))]
            for comparison in self.slices:
                pairs = itertools.product(intervals, _intervals(prefix, comparison))
                intervals = [(max(a[0], b[0], key=place), min(a[1], b[1], key=place)) for a, b in pairs]
            found += [(start, end) for start, end in intervals if place(start) < place(end)]
        return found


def _intervals(prefix: Key, comparison: _Restriction) -> list[tuple[RangeEnd, RangeEnd]]:
    """(a, b) > (1, 2) is a > 1, or a = 1 and b > 2. Each part is one interval, whatever the column order."""
    intervals = []
    (values,) = comparison.options
    for n, column in enumerate(comparison.columns):
        outer, inner = (*prefix, *values[:n]), (*prefix, *values[: n + 1])
        is_inclusive = comparison.operator.endswith("=") and n == len(values) - 1
        if comparison.operator.startswith(">") != (column.descending and not comparison.in_storage_order):
            intervals.append((RangeEnd(inner, BEFORE if is_inclusive else AFTER), RangeEnd(outer, AFTER)))
        else:
            intervals.append((RangeEnd(outer, BEFORE), RangeEnd(inner, AFTER if is_inclusive else BEFORE)))
    return intervals


def select(table: Table, where: list[syntax.Relation], evaluator: Evaluator, at: int) -> Selection:
    restrictions = [_restriction(table, relation, evaluator) for relation in where]
    restrictions.sort(key=lambda r: r.columns[0].id)
    version = table.current
    partitions, rest = _fixed(version.partition_key, restrictions)
    if len(partitions) < len(version.partition_key):
        missing = version.partition_key[len(partitions)]
        raise CqlError(f"the partition key column {missing.name} must be restricted with = or IN", at)
    prefixes, slices = _fixed(version.clustering_key, rest)
    depth = sum(len(restriction.columns) for restriction in prefixes)
    for number, comparison in enumerate(slices):
        column, operator = comparison.columns[0], comparison.operator[0]
        if column.role is Role.CLUSTERING and version.clustering_key.index(column) > depth:
            cause = f"cannot be restricted unless {version.clustering_key[depth].name} is, with = or IN"
            raise CqlError(f"{column.name} {cause}", comparison.at)
        is_repeated = any(other.operator[0] == operator for other in slices[:number])
        if is_repeated or operator not in "<>" or [column] != version.clustering_key[depth : depth + 1]:
            raise CqlError(f"{column.name} is restricted more than once", comparison.at)
        if comparison.in_storage_order != slices[0].in_storage_order:
            raise CqlError("either both bounds or neither must be a SCYLLA_CLUSTERING_BOUND", comparison.at)
    if math.prod(len(r.options) for r in (*partitions, *prefixes)) > MAX_ROWS_PER_STATEMENT:
        raise CqlError(f"the IN lists multiply out to more than {MAX_ROWS_PER_STATEMENT:,} rows", at)
    uses_in = any(len(relation.options) != 1 for relation in where)
    return Selection(_product(partitions), _product(prefixes), depth, slices, uses_in)


def _restriction(table: Table, relation: syntax.Relation, evaluator: Evaluator) -> _Restriction:
    columns, at = [table.column(name) for name in relation.columns], relation.columns[0].at
    if not columns[0].is_key:
        raise CqlError(f"{columns[0].name} is not in the primary key, so a write cannot restrict it", at)
    if relation.is_tuple:
        key = table.current.clustering_key
        if columns[0] not in key or columns != key[key.index(columns[0]) :][: len(columns)]:
            raise CqlError("a tuple must list clustering columns that follow each other, in key order", at)
    options = [
        tuple(
            key_value(evaluator.value(term, c.type), c, table, term.at)
            for term, c in zip(terms, columns, strict=True)
        )
        for terms in relation.options
    ]
    if len(options) > 1:
        by_order = {tuple(sort_key(v, c.type) for v, c in zip(o, columns, strict=True)): o for o in options}
        options = [by_order[key] for key in sorted(by_order)]
    return _Restriction(columns, relation.operator, options, relation.in_storage_order, at)


def key_value(value: Value, column: Column, table: Table, at: int) -> Value:
    """The value, if a key column can hold it."""
    if value is None:
        raise CqlError(
            f"the key column {column.name} cannot be null, nor an empty value that is logged as null", at
        )
    has_odd_length = isinstance(value, str | bytes) and not 0 < len(value) < 10_000
    if has_odd_length or not isinstance(column.type, Native):
        size = len(serialize(value, column.type))
        if size > MAX_KEY_BYTES:
            raise CqlError(
                f"the key column {column.name} has {size:,} bytes; the limit is {MAX_KEY_BYTES:,}", at
            )
        if size == 0 and table.current.partition_key == [column]:
            raise CqlError("a partition key cannot be empty", at)
    return value


def _fixed(
    key: list[Column], restrictions: list[_Restriction]
) -> tuple[list[_Restriction], list[_Restriction]]:
    """The = and IN restrictions that fix a prefix of the key, and all the others."""
    fixed, others, depth = [], [], 0
    for restriction in restrictions:
        if restriction.operator in ("=", "in") and depth < len(key) and restriction.columns[0] is key[depth]:
            fixed.append(restriction)
            depth += len(restriction.columns)
        else:
            others.append(restriction)
    return fixed, others


def _product(restrictions: list[_Restriction]) -> list[Key]:
    return [sum(parts, ()) for parts in itertools.product(*(r.options for r in restrictions))]
