"""A column's value as its cells, in Python data."""

from cdclog.cql.types import CqlType, MapType, SetType, UserType, Value, is_multi_cell, logged_type, slot
from cdclog.cql.values.wire import serialize

Cell = tuple[Value, Value]  # its element's key or its field's number, if it has one, and its value


def cells_of(value: Value, type_: CqlType) -> list[Cell]:
    """Takes a value as it is logged."""
    if value is None or not is_multi_cell(type_):
        return [] if value is None else [(None, value)]
    if isinstance(type_, UserType):
        return [(n, value[slot(n)]) for n in range(len(type_.items)) if value.get(slot(n)) is not None]
    return [(item, item) if isinstance(type_, SetType) else (item["key"], item["value"]) for item in value]


def value_of(cells: list[Cell], type_: CqlType) -> Value:
    if not cells or not is_multi_cell(type_):
        return cells[0][1] if cells else None
    if isinstance(type_, UserType):
        return {slot(n): value for n, value in cells}
    return [value if isinstance(type_, SetType) else {"key": key, "value": value} for key, value in cells]


def precedence(cell: Cell, ttl: int, type_: CqlType) -> tuple[bool, int, bytes]:
    """Of two versions with one timestamp, the greater wins. A dead one has no value."""
    key, value = cell
    if value is None:
        return True, 0, b""
    inner = logged_type(type_)
    if is_multi_cell(type_) and isinstance(inner, MapType | UserType):
        inner = inner.value if isinstance(inner, MapType) else inner.items[key]
    elif is_multi_cell(type_):
        return False, ttl, b""
    return False, ttl, serialize(value, inner)
