"""Checks a lightweight transaction's IF conditions, and binds them for the engine to evaluate."""

from cdclog.cql.parser import syntax
from cdclog.cql.parser.lexer import CqlError
from cdclog.cql.schema.model import Column, Table
from cdclog.cql.types import (
    DURATION,
    INT,
    CqlType,
    ListType,
    MapType,
    SetType,
    UserType,
    is_multi_cell,
    parts,
)
from cdclog.cql.values.evaluator import Evaluator, field_index
from cdclog.engine.reconcile.conditions import NO_KEY, LwtCondition, comparable


def bind_condition(
    table: Table, condition: syntax.Condition, evaluator: Evaluator
) -> tuple[Column, LwtCondition]:
    target, operator, terms = condition
    column, at = table.column(target.column), target.column.at
    if column.is_key:
        raise CqlError(f"{column.name} is in the primary key, so it belongs in WHERE, not in IF", at)
    type_, index, key = column.type, None, None
    match type_, target.element, target.field:
        case _, None, None:
            pass
        case UserType(), _, syntax.Name() as name:
            index = field_index(name, type_)
            type_ = type_.items[index]
        case ListType(), element, _ if element is not None:
            index, type_ = evaluator.value(element, INT), type_.element
            index = -1 if index is None else index
        case MapType(key=key_type, value=item) | SetType(element=item as key_type), element, _ if (
            element is not None
        ):
            key, type_ = comparable(evaluator.value(element, key_type), key_type) or NO_KEY, item
        case _:
            raise CqlError(f"{column.name} is a {type_}, which has no such part to test", at)
    if operator.startswith("contains"):
        type_ = _member_type(type_, operator, at)
    if operator == "like" and str(type_) not in ("text", "ascii"):
        raise CqlError(f"LIKE applies to text, not to a {type_}", at)

    values = [evaluator.value(term, type_) for term in terms]
    if operator == "like":
        return column, LwtCondition(operator, column.id, values, index, key)
    # An empty collection stands for null. A user type's value does not, even if all its fields are null.
    if is_multi_cell(type_) and not isinstance(type_, UserType):
        values = [value or None for value in values]
    if operator not in ("=", "!=", "in", "not in") and values[0] is None:
        raise CqlError(f"{operator.upper()} cannot compare with null", at)
    if operator[0] in "<>" and DURATION in parts(type_):
        raise CqlError("durations have no order", at)
    operands = [comparable(value, type_) for value in values]
    return column, LwtCondition(operator, column.id, operands, index, key)


def _member_type(type_: CqlType, operator: str, at: int) -> CqlType:
    if isinstance(type_, MapType):
        return type_.key if operator == "contains key" else type_.value
    if isinstance(type_, ListType | SetType) and operator == "contains":
        return type_.element
    raise CqlError(f"{operator.upper()} does not apply to a {type_}", at)
