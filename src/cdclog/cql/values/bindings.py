"""The values for a statement's bind markers, as JSON nodes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from cdclog.cql.parser.lexer import CqlError, excerpt
from cdclog.errors import suggestion


@dataclass
class Bindings:
    """A list serves markers in their order, a repeated name once; an object serves them by name."""

    values: list[Any] | dict[str, Any]
    used: list[Any] = field(default_factory=list)
    _places: dict[object, int] = field(default_factory=dict)

    def take(self, name: str | None, at: int) -> Any:
        if isinstance(self.values, list):
            place = self._places.setdefault(name or at, len(self._places))
            if place >= len(self.values):
                raise CqlError(
                    f"this is bind marker {place + 1}, but there are {len(self.values)} values", at
                )
            self.used.append(self.values[place])
        elif name is None:
            raise CqlError("a ? takes its value from a list, but values is an object", at)
        else:
            keys = [key for key in self.values if key == name] or [
                key for key in self.values if key.lower() == name
            ]
            if len(keys) != 1:
                raise CqlError(
                    f"there is no value for {excerpt(':' + name)}{suggestion(name, self.values)}", at
                )
            self._places[keys[0]] = 0
            self.used.append(self.values[keys[0]])
        return self.used[-1]

    def check_all_used(self) -> None:
        if isinstance(self.values, list) and len(self._places) < len(self.values):
            raise CqlError(f"there are {len(self.values)} values, but {len(self._places)} bind markers")
        if isinstance(self.values, dict) and (
            spare := [key for key in self.values if key not in self._places]
        ):
            raise CqlError(f"no bind marker takes the value {excerpt(spare[0])}")
