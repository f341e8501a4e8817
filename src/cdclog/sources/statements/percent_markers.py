"""Turns the Python driver's `%s` and `%(name)s` markers into bind markers.

The driver runs `statement % values` before the server sees any CQL, and only if there are values. So its
markers count inside strings and comments too, and `%%` is a percent sign.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from cdclog.cql.parser.lexer import CqlError, excerpt
from cdclog.errors import suggestion

Values = list[Any] | dict[str, Any]

_MARKER = re.compile(r"%(?:\((?P<name>[^()]*)\))?s")
_PERCENT = re.compile(rf"%%|{_MARKER.pattern}|%")
_PARTS = re.compile(
    r"""(?P<comment> (?:--|//)[^\r\n]* | /\*.*?(?:\*/|\Z) )
      | (?P<quoted>  '[^']*'? | "[^"]*"? | \$\$.*?(?:\$\$|\Z) )
      | (?P<code>    (?: %\([^()]*\)s | [^'"$/-] )++ | . )""",
    re.VERBOSE | re.DOTALL,
)
_BIND_MARKER = re.compile(r"\?|:\s*(?:[a-z]|\Z)", re.IGNORECASE)
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@dataclass
class Translation:
    cql: str
    values: Values
    # For each replacement: where it starts and ends in `cql`, and where it did in the original.
    replaced: list[tuple[int, int, int, int]] = field(default_factory=list)

    def original_position(self, at: int) -> int:
        for start, end, original_start, original_end in reversed(self.replaced):
            if at >= start:
                return original_start if at < end else original_end + at - end
        return at


def translate(cql: str, values: Values) -> Translation:
    """A statement without values, or with bind markers of its own, stays as it is."""
    if not (values and _has_percent_markers(cql)):
        return Translation(cql, values)
    arguments, bound = _Arguments(values), list[Any]()
    pieces, replaced = [], []
    passed = length = 0
    for found, place in _percent_signs(cql):
        before = cql[passed : found.start()]
        if found[0] == "%%":
            text = "%"
        else:
            text = _stand_in(arguments.take(found), place, before, bound, found.start())
        pieces += [before, text]
        length += len(before) + len(text)
        replaced.append((length - len(text), length, *found.span()))
        passed = found.end()
    arguments.check_all_used()
    return Translation("".join(pieces) + cql[passed:], bound, replaced)


def _has_percent_markers(cql: str) -> bool:
    if not _MARKER.search(cql):
        return False
    code = [part for part in _PARTS.finditer(cql) if part.lastgroup == "code"]
    if not any(_MARKER.search(part[0].replace("%%", "")) for part in code):
        return not any(_BIND_MARKER.search(part[0]) for part in code)
    for part in code:
        if (at := cql.find("?", *part.span())) >= 0:
            raise CqlError("a statement cannot have both ? and %s markers", at)
    return True


def _percent_signs(cql: str) -> Iterator[tuple[re.Match[str], str | None]]:
    """Each with whether it is in "code", in a "comment" or "quoted"."""
    for part in _PARTS.finditer(cql):
        yield from ((found, part.lastgroup) for found in _PERCENT.finditer(cql, *part.span()))


def _stand_in(value: Any, place: str | None, before: str, bound: list[Any], at: int) -> str:
    """What replaces a marker. The values of any bind markers in it are added to `bound`."""
    if place == "comment":
        return "?"
    # A number is written out, as the driver does, since it may be part of a name, a string or a duration.
    if isinstance(value, str) and (type(value) is not str or (place == "quoted" and _UUID.fullmatch(value))):
        return value
    if place == "quoted":
        raise CqlError("the driver quotes a value itself, so only a number or a UUID can go in quotes", at)
    if isinstance(value, list) and re.search(r"\bvalues\s*\Z", before, re.IGNORECASE):  # a ValueSequence
        bound += value
        return f"({', '.join('?' * len(value))})"
    bound.append(value)
    return "?"


@dataclass
class _Arguments:
    """Serves markers as Python's `%` does."""

    values: Values
    _taken: int = 0

    def take(self, marker: re.Match[str]) -> Any:
        name, at = marker["name"], marker.start()
        if marker[0] == "%":
            raise CqlError("the driver's markers are %s and %(name)s: write a percent sign as %%", at)
        if isinstance(self.values, dict):
            if name is None:
                raise CqlError("a %s takes its value from a list, but values is an object", at)
            if name not in self.values:
                raise CqlError(f"there is no value for {excerpt(name)}{suggestion(name, self.values)}", at)
            return self.values[name]
        if name is not None:
            raise CqlError("a %(name)s takes its value from an object, but values is a list", at)
        self._taken += 1
        if self._taken > len(self.values):
            problem = f"this is marker {self._taken}, but there are {len(self.values)} values"
            raise CqlError(f"{problem}; a %s counts in a string or a comment too", at)
        return self.values[self._taken - 1]

    def check_all_used(self) -> None:
        if isinstance(self.values, list) and self._taken < len(self.values):
            raise CqlError(f"there are {len(self.values)} values, but {self._taken} markers")
