"""JSON records that each hold one CQL statement, as an application's outbox writes them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from cdclog.cql.parser.lexer import CqlError, excerpt
from cdclog.cql.parser.token_stream import Bindings, TokenStream
from cdclog.cql.values import timeuuids
from cdclog.errors import suggestion
from cdclog.sources.formats.json import load_object
from cdclog.sources.tabular.text_values import micros_of, without_point

_FIELDS = ("cql", "values", "timestamp", "keyspace")


@dataclass(frozen=True)
class StatementRecord:
    text: str
    cql: str
    values: list[Any] | dict[str, Any]
    timestamp: int | None
    keyspace: str | None

    @classmethod
    def parse(cls, record: bytes) -> StatementRecord:
        node, text = load_object(record), record.decode()

        def error_at(key: str, cause: str) -> CqlError:
            return CqlError(cause, max(0, text.find(json.dumps(key, ensure_ascii=False))))

        # An outbox has fields of its own, such as an id. Only a near miss could be one of ours.
        for key in node.keys() - _FIELDS:
            if hint := suggestion(key, set(_FIELDS) - node.keys(), cutoff=0.8):
                raise error_at(key, f"unknown field {excerpt(key)}{hint}")
        cql, values, timestamp, keyspace = map(node.get, _FIELDS)
        if type(cql) is not str:
            raise error_at("cql", "a record needs the field cql, a string")
        if not isinstance(values, list | dict | None):
            raise error_at("values", "values must be a list or an object")
        if keyspace is not None and type(keyspace) is not str:
            raise error_at("keyspace", "keyspace must be a string")
        try:
            f"{cql}{keyspace}".encode()
            micros = None if timestamp is None else _micros(without_point(str(timestamp)))
            return cls(text, cql, values or [], micros, keyspace)
        except UnicodeEncodeError:
            raise error_at("cql", "an escape gives half of a surrogate pair") from None
        except ValueError as error:
            cause = f"{excerpt(str(timestamp))} is not a write timestamp: {error}"
            raise error_at("timestamp", cause) from None

    def open(self) -> TokenStream:
        return TokenStream(self.cql, Bindings(self.values))

    @contextmanager
    def located(self) -> Iterator[None]:
        """Moves an error's position from the statement to the record."""
        try:
            yield
        except CqlError as error:
            opening = re.search(r'"cql"\s*:\s*"', self.text)
            inside = len(json.dumps(self.cql[: error.at], ensure_ascii=self.text.isascii())) - 2
            raise CqlError(str(error), opening.end() + inside if opening else 0) from None


def _micros(text: str) -> int:
    micros = int(text) if re.fullmatch(r"-?\d{1,30}", text, re.ASCII) else micros_of(text)
    if not timeuuids.MIN_MICROS <= micros <= timeuuids.MAX_MICROS:
        raise ValueError("it is outside the years 1582 to 5236, and must be in microseconds")
    return micros
