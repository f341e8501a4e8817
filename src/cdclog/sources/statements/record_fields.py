"""Reads a statement record's verdict and timestamp, and recognises our fields under other names.

An outbox has fields of its own, such as an id. Those are ignored, unless they seem to be meant for us.
"""

import re
from collections.abc import Iterable
from typing import Any

from cdclog.cql.parser.lexer import excerpt
from cdclog.cql.values import timeuuids
from cdclog.errors import suggestion
from cdclog.sources.tabular.text_values import micros_of, without_point
from cdclog.sources.time_units import likely_unit

Node = dict[str, Any]

VERDICT_FIELDS = ("applied", "[applied]")
# Matches at least what `like_timestamp` takes for one by its value.
MAY_BE_INSTANT = r"^(\d{10,19}(\.\d+)?$|\d{4}-\d\d-\d\d[T ])"
_OWN_FIELDS = ("cql", "batch", "values", "keyspace", "timestamp", *VERDICT_FIELDS)
_VERDICTS = {"true": True, "1": True, "false": False, "0": False}
_VALUES_WORDS = {"params", "parameters", "args", "arguments", "bind", "binds", "bindings", "vars", "values"}
_TIME_WORDS = {"timestamp", "ts", "time", "writetime", "datetime", "micros", "millis"}


def verdicts(node: Node) -> set[bool]:
    """Whether the server applied the statement, by each field that says."""
    texts = (str(node[name]).lower() for name in VERDICT_FIELDS if name in node)
    return {_VERDICTS[text] for text in texts if text in _VERDICTS}


def timestamp_micros(value: Any, date_order: str | None) -> int:
    """Raises ValueError with the cause."""
    text = without_point(str(value))
    if not (number := re.fullmatch(r"(-?\d{1,30})(\.\d+)?", text, re.ASCII)):
        micros, unit = micros_of(text, date_order), None
    else:
        micros, unit = int(number[1]), likely_unit(int(number[1]))
    hint = f", but looks like {unit}" if unit else ""
    if number and number[2]:
        raise ValueError(f"it must be in whole microseconds{hint}")
    if not timeuuids.MIN_MICROS <= micros <= timeuuids.MAX_MICROS:
        raise ValueError(f"it is outside the years 1582 to 5236, and must be in microseconds{hint}")
    return micros


def near_miss(node: Node, wanted: Iterable[str]) -> tuple[str, str] | None:
    """A field that seems to misspell one that is wanted and absent, and what to say about it."""
    absent = [name for name in wanted if name not in node]
    for key in _others(node) if absent else ():
        # A name such as timestamp_us is no slip. It gets a warning, as any that looks like a timestamp.
        if not _words(key) > {"timestamp"} and (hint := suggestion(key, absent, cutoff=0.8)):
            return key, f"unknown field {excerpt(key)}{hint}"
    return None


def like_values(node: Node) -> str | None:
    named = (key for key in _others(node) if _VALUES_WORDS & _words(key))
    shaped = (key for key in _others(node) if isinstance(node[key], list | dict))
    return next(named, None) or next(shaped, None)


def like_verdict(node: Node) -> str | None:
    return next((key for key in node if "applied" in _words(key) and node[key] is not None), None)


def like_timestamp(node: Node) -> str | None:
    texts = {key: node[key] for key in _others(node) if isinstance(node[key], str)}  # numbers too
    named = (key for key, text in texts.items() if _TIME_WORDS & _words(key) and re.search(r"\d", text))
    return next(named, None) or next((key for key, text in texts.items() if _is_instant(text)), None)


def _is_instant(text: str) -> bool:
    if number := re.fullmatch(r"(\d{10,19})(?:\.\d+)?", text, re.ASCII):
        return likely_unit(int(number[1])) is not None
    return bool(re.match(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d", text))


def _others(node: Node) -> list[str]:
    return [key for key in node if key not in _OWN_FIELDS]


def _words(key: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", key)}
