"""Finds places in the text of valid JSON, for error messages."""

import json
import re
from collections.abc import Sequence
from itertools import count, islice

JsonPath = Sequence[str | int]  # keys and indexes

_decode = json.JSONDecoder(parse_int=str).raw_decode
_SEPARATORS = re.compile(r"[\s,:]*")
_CHARACTER = re.compile(r"\\ud[89ab]..\\ud[c-f]..|\\u....|\\.|.", re.IGNORECASE)


def member_position(text: str, path: JsonPath) -> int:
    """Where the key or the item at the end of the path starts. If it is missing, where its parent does."""
    return _find(text, path)[0]


def character_position(text: str, path: JsonPath, index: int) -> int:
    """Where a character of the string at the end of the path is written."""
    start = _find(text, path)[1] + 1
    return start + sum(len(found[0]) for found in islice(_CHARACTER.finditer(text, start), index))


def _find(text: str, path: JsonPath) -> tuple[int, int]:
    """The positions of a member and of its value."""
    found = (_next(text, 0),) * 2
    for step in path:
        at = found[1] + 1
        for index in count():
            start = at = _next(text, at)
            if text[at] in "]}":
                return found
            key, at = _decode(text, at) if isinstance(step, str) else (index, at)
            if key == step:
                found = start, _next(text, at)
                break
            at = _decode(text, _next(text, at))[1]
    return found


def _next(text: str, at: int) -> int:
    found = _SEPARATORS.match(text, at)
    return found.end() if found else at
