"""Whether the IF clause of a statement holds."""

import operator

from tests.support.model.changes import STATIC
from tests.support.model.datatypes import Udt

_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def applies(statement, snapshot):
    if statement.if_exists is not None:
        return snapshot.exists(_addressed_row(statement)) == statement.if_exists
    return all(_holds(term, _addressed_row(statement), snapshot) for term in statement.conditions)


def _addressed_row(statement):
    if statement.table.clustering_key and not statement.clustering:
        return STATIC
    return tuple(value for relation in statement.clustering for value in relation.operands[0])


def is_like(text, pattern):
    if pattern[:1] == "%":
        return any(is_like(text[n:], pattern[1:]) for n in range(len(text) + 1))
    if not (text and pattern):
        return text == pattern
    if pattern[0] == "\\" and pattern[1:]:
        return text[0] == pattern[1] and is_like(text[1:], pattern[2:])
    return pattern[0] in ("_", text[0]) and is_like(text[1:], pattern[1:])


def _holds(condition, row, snapshot):
    column, operands = condition.column, condition.operands
    found = snapshot.value(STATIC if column.static else row, column)
    if condition.key is not None:
        found = None if found is None else dict(found.elements).get(condition.key)
    elif column.multicell and not isinstance(column.type, Udt):
        # A non-frozen collection without elements is null.
        operands = [value if value is not None and value.elements else None for value in operands]
    match condition.operator:
        case "=" | "IN":
            return found in operands
        case "!=" | "NOT IN":
            return found not in operands
        case "LIKE":
            return found is not None and is_like(found.raw.decode(), operands[0].raw.decode())
    return found is not None and _ORDERINGS[condition.operator](found.order, operands[0].order)
