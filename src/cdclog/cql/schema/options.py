"""The options of a table that shape its log."""

import re
from dataclasses import replace
from typing import Any

from cdclog.cql.parser import ddl_syntax, syntax
from cdclog.cql.parser.lexer import CqlError, excerpt
from cdclog.cql.schema.model import MAX_TTL, CdcOptions, Version, Warn
from cdclog.errors import suggestion

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_FLAGS = _BOOLEANS | {"yes": True, "no": False}
_CDC_CHOICES: dict[str, dict[str, Any]] = {
    "enabled": _BOOLEANS,
    "preimage": {text: str(value).lower() for text, value in _BOOLEANS.items()} | {"full": "full"},
    "postimage": _BOOLEANS,
    "delta": {"full": "full", "keys": "keys"},
}
_CDC_KEYS = {*_CDC_CHOICES, "ttl"}
_SERVERS_CDC_KEYS = {"enable_requested", "tablet_merge_blocked"}  # its own bookkeeping


def with_options(
    version: Version, options: ddl_syntax.TableOptions, warn: Warn, altering: bool = False
) -> Version:
    for name, term in options.values.items():
        if name == "default_time_to_live":
            version = replace(version, default_ttl=_seconds(term, name, MAX_TTL))
        elif name == "cdc" and isinstance(term, syntax.Constant):
            version = switched(version, _flag(term))
        elif name == "cdc":
            cdc = _cdc_options(term, warn, altering)
            version = replace(version, cdc=cdc, stated_cdc=cdc)
        elif hint := suggestion(name, ["cdc"]) or (name.startswith("default_t") and "; is it misspelt?"):
            # The list of options is open-ended, but a slip in these two would change the log silently.
            raise CqlError(f"unknown table option {name}{hint}", term.at)
    return version


def has_cdc_flag(options: ddl_syntax.TableOptions | None) -> bool:
    """Whether they say `cdc = true` or `false`, as Cassandra and Amazon Keyspaces have it."""
    return options is not None and isinstance(options.values.get("cdc"), syntax.Constant)


def switched(version: Version, on: bool) -> Version:
    """As the flag does, which says nothing of the other cdc options."""
    stated = replace(version.stated_cdc or CdcOptions(), enabled=on)
    return replace(version, cdc=replace(version.cdc, enabled=on), stated_cdc=stated)


def _flag(term: syntax.Constant) -> bool:
    if (text := term.text.lower()) not in _FLAGS:
        raise CqlError("write the cdc option like {'enabled': true}", term.at)
    return _FLAGS[text]


def _text(term: syntax.Term) -> str:
    if not isinstance(term, syntax.Constant):
        raise CqlError("expected a constant", term.at)
    return term.text.lower()


def _seconds(term: syntax.Term, option: str, most: int) -> int:
    text = _text(term)
    if not re.fullmatch(r"[0-9]{1,10}", text) or int(text) > most:
        raise CqlError(f"{option} must be 0 to {most} seconds, not {excerpt(text)}", term.at)
    return int(text)


def _cdc_options(term: syntax.Term, warn: Warn, altering: bool) -> CdcOptions:
    match term:
        case syntax.Bracketed(opener="{", items=[]):
            return CdcOptions()
        case syntax.MapLiteral():
            entries = term.entries
        case _:
            raise CqlError("write the cdc option like {'enabled': true}", term.at)
    chosen: dict[str, Any] = {}
    # ScyllaDB keeps adding keys. DESCRIBE omits none, so only what resembles an omitted key is a slip.
    omitted = sorted(_CDC_KEYS - {_text(key) for key, _ in entries})
    for key, value in entries:
        name = _text(key)
        if name == "ttl":
            chosen[name] = _seconds(value, "the cdc option ttl", 2**31 - 1)
        elif choices := _CDC_CHOICES.get(name):
            if (text := _text(value)) not in choices:
                words = ", ".join(choice for choice in choices if choice.isalpha())
                raise CqlError(f"the cdc option {name} must be one of {words}, not {excerpt(text)}", value.at)
            chosen[name] = choices[text]
        elif name not in _SERVERS_CDC_KEYS:
            if hint := suggestion(name, omitted):
                raise CqlError(f"unknown cdc option {excerpt(name)}{hint}", key.at)
            warn(f"the cdc option {excerpt(name)} is unknown, and has no effect here")
    if altering and "enabled" not in chosen:
        raise CqlError("altering the cdc option needs 'enabled' too", term.at)
    return CdcOptions(**chosen)
