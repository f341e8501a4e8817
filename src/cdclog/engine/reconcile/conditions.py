"""LWT conditions and deferred edits: the read-before-write parts of a mutation, stored as JSON."""

import json
import operator
import re
from dataclasses import asdict, dataclass
from typing import Self

from cdclog.cql.types import CqlType, ListType, MapType, SetType, UserType, Value, slot
from cdclog.cql.values.sort_keys import sort_key

_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
NO_KEY = ""  # for a null subscript: no value's `comparable` is empty


def comparable(value: Value, type_: CqlType) -> str | None:
    """Text that sorts as the value does."""
    return None if value is None else sort_key(value, type_).hex()


def _is_like(text: str, pattern: str) -> bool:
    """% is any text and _ any character. A backslash escapes the next character, or at the end itself."""
    pieces = [""]
    for part in re.findall(r"\\?.", pattern, re.DOTALL):
        if part == "%":
            pieces.append("")
        else:
            pieces[-1] += "." if part == "_" else re.escape(part[-1])
    # Each piece between two % takes its first match for good, so that no pattern makes this backtrack.
    middle = "".join(f"(?>.*?{piece})" for piece in pieces[1:-1])
    end = f".*{pieces[-1]}" if len(pieces) > 1 else ""
    return re.fullmatch(pieces[0] + middle + end, text, re.DOTALL) is not None


@dataclass(frozen=True)
class _ReadBeforeWrite:
    def to_json(self) -> str:
        return json.dumps({name: value for name, value in asdict(self).items() if value is not None})

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(**json.loads(text))


@dataclass(frozen=True)
class DeferredEdit(_ReadBeforeWrite):
    """Adds `amount` to a number or a text. Or else sets or removes a list's element at `index`, or without
    one, removes every element equal to a given value. A list's values are in the row's own value column.
    """

    column: int
    index: int | None = None
    amount: str | None = None  # as `parse_scalar` reads it


@dataclass(frozen=True)
class LwtCondition(_ReadBeforeWrite):
    """One condition of an IF. Without a column, the operator is "exists" or "not exists"."""

    operator: str
    column: int | None = None
    operands: list[str | None] | None = None  # each as `comparable`, but LIKE's pattern as it is
    index: int | None = None  # of a list's element or a user type's field
    key: str | None = None  # of a map's entry or a set's element

    def holds_for(self, value: Value, type_: CqlType) -> bool:
        value, type_ = self._part(value, type_)
        operands = self.operands or []
        if self.operator.startswith("contains"):
            return operands[0] in self._members(value or [], type_)
        if self.operator == "like":
            return value is not None and operands[0] is not None and _is_like(value, operands[0])
        found = comparable(value, type_)
        if self.operator in _ORDERINGS:
            return found is not None and bool(_ORDERINGS[self.operator](found, operands[0] or ""))
        return (found in operands) != (self.operator in ("!=", "not in"))

    def _part(self, value: Value, type_: CqlType) -> tuple[Value, CqlType]:
        match type_:
            case ListType() if self.index is not None:
                return value[self.index] if 0 <= self.index < len(value or []) else None, type_.element
            case UserType() if self.index is not None:
                return (value or {}).get(slot(self.index)), type_.items[self.index]
            case MapType() if self.key is not None:
                matches = (e["value"] for e in value or [] if comparable(e["key"], type_.key) == self.key)
                return next(matches, None), type_.value
            case SetType() if self.key is not None:
                matches = (item for item in value or [] if comparable(item, type_.element) == self.key)
                return next(matches, None), type_.element
        return value, type_

    def _members(self, items: list[Value], type_: CqlType) -> list[str | None]:
        if isinstance(type_, ListType | SetType):
            return [comparable(item, type_.element) for item in items]
        assert isinstance(type_, MapType)
        if self.operator == "contains key":
            return [comparable(entry["key"], type_.key) for entry in items]
        return [comparable(entry["value"], type_.value) for entry in items]
