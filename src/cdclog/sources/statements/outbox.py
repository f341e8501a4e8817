"""JSON records that each hold one CQL statement or one batch, as an application's outbox writes them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from cdclog.cql.parser import syntax
from cdclog.cql.parser.lexer import CqlError, Token, excerpt, tokenize
from cdclog.cql.parser.statements import Statement, parse
from cdclog.cql.parser.token_stream import Bindings, TokenStream
from cdclog.sources.formats.json import load_object
from cdclog.sources.formats.json_positions import JsonPath, character_position, member_position
from cdclog.sources.statements import record_fields
from cdclog.sources.statements.percent_markers import Translation, translate
from cdclog.sources.statements.record_fields import Node

_BEGIN_BATCH, _APPLY_BATCH = tokenize("BEGIN BATCH")[:-1], tokenize("APPLY BATCH")


class Request(NamedTuple):
    """A parsed statement, with what `now()` and `uuid()` are derived from."""

    statement: Statement
    tokens: list[Token]
    values: list[Any]

    @classmethod
    def parse(cls, cursor: TokenStream) -> Request:
        is_write = isinstance(statement := parse(cursor), syntax.Write | syntax.Batch)
        return cls(statement, cursor.tokens, cursor.bound_values() if is_write else [])


@dataclass(frozen=True)
class _Entry:
    """One statement of a record."""

    path: JsonPath  # to its text
    node: Node
    translation: Translation
    start: int  # positions count through all of the record's statements, as if they were one text

    @classmethod
    def of(cls, text: str, path: JsonPath, node: Any, start: int) -> _Entry:
        cql_path = (*path, "cql") if isinstance(node, dict) else path
        node = node if isinstance(node, dict) else {"cql": node}
        _check_spelling(text, path, node, "cql", "values", "keyspace")
        cql, values = node.get("cql"), node.get("values")
        if type(cql) is not str:
            wanted = (
                "a batch's statement must be a string, or have"
                if path
                else "a record needs batch, a list, or"
            )
            raise _error_at(text, cql_path, f"{wanted} the field cql, a string")
        if not isinstance(values, list | dict | None):
            raise _error_at(text, (*path, "values"), "values must be a list or an object")
        _check_encodable(text, cql_path, cql)
        try:
            return cls(cql_path, node, translate(cql, values or []), start)
        except CqlError as error:
            raise CqlError(str(error), character_position(text, cql_path, error.at)) from None

    @property
    def end(self) -> int:
        return self.start + len(self.translation.cql) + 1

    def open(self) -> TokenStream:
        return TokenStream(self.translation.cql, Bindings(self.translation.values))

    def in_batch(self) -> Request:
        try:
            cursor = self.open()
        except CqlError as error:
            raise CqlError(str(error), self.start + error.at) from None
        cursor.tokens = [token._replace(at=self.start + token.at) for token in cursor.tokens]
        try:
            request = Request.parse(cursor)
        except CqlError as error:  # One about the statement as a whole is at 0.
            raise CqlError(str(error), error.at or self.start) from None
        if not isinstance(request.statement, syntax.Write):
            raise CqlError("a batch holds only INSERT, UPDATE and DELETE statements", cursor.tokens[0].at)
        return request

    def located(self, error: CqlError, text: str) -> CqlError:
        cause, at = str(error), self.translation.original_position(error.at - self.start)
        lacks_value = not self.node.get("values") and self.node["cql"].startswith(("?", ":", "%s", "%("), at)
        if lacks_value and (other := record_fields.like_values(self.node)):
            cause = f"this marker has no value: the field is called values, not {excerpt(other)}"
        elif lacks_value and self.node["cql"][at] == "%":
            cause = "this marker has no value: give the field values"
        return CqlError(cause, character_position(text, self.path, at))


@dataclass(frozen=True)
class StatementRecord:
    """Errors have their position in the record: those of `open` and `request`, once they are `located`."""

    text: str
    keyspace: str | None
    applied: bool | None  # the server's verdict
    node: Node
    _entries: list[_Entry]

    @classmethod
    def parse(cls, record: bytes) -> StatementRecord:
        node, text = load_object(record), record.decode()
        is_batch = node.get("cql") is None and isinstance(node.get("batch"), list)
        entries = _batch_entries(text, node) if is_batch else [_Entry.of(text, (), node, 0)]
        if (keyspace := node.get("keyspace")) is not None:
            if type(keyspace) is not str:
                raise _error_at(text, ["keyspace"], "keyspace must be a string")
            _check_encodable(text, ["keyspace"], keyspace)
        if len(verdicts := record_fields.verdicts(node)) > 1:
            raise _error_at(text, ["applied"], "applied and [applied] disagree")
        return cls(text, keyspace, next(iter(verdicts), None), node, entries)

    def timestamp_field(self, column: str | None) -> str | None:
        """`column`, or else `timestamp`, if it has a value."""
        name = column if column and self.node.get(column) is not None else "timestamp"
        if self.node.get(name) is not None:
            return name
        if column not in self.node:
            _check_spelling(self.text, (), self.node, "timestamp")
        return None

    def timestamp(self, column: str | None, date_order: str | None) -> int | None:
        if (name := self.timestamp_field(column)) is None:
            return None
        value = self.node[name]
        try:
            return record_fields.timestamp_micros(value, date_order)
        except ValueError as error:
            cause = f"{excerpt(str(value))} is not a write timestamp: {error}"
            raise _error_at(self.text, [name], cause) from None

    def open(self) -> TokenStream:
        """For a record that is no batch."""
        return self._entries[0].open()

    def request(self) -> Request:
        if self.node.get("cql") is not None:
            return Request.parse(self.open())
        requests = [entry.in_batch() for entry in self._entries]
        writes = [request.statement for request in requests if isinstance(request.statement, syntax.Write)]
        tokens = [*_BEGIN_BATCH, *(t for request in requests for t in request.tokens[:-1]), *_APPLY_BATCH]
        values = [value for request in requests for value in request.values]
        return Request(syntax.Batch(syntax.Using(), writes), tokens, values)

    @contextmanager
    def located(self) -> Iterator[None]:
        """Moves an error's position from the statement to the record."""
        try:
            yield
        except CqlError as error:
            entry = next(entry for entry in reversed(self._entries) if entry.start <= error.at)
            raise entry.located(error, self.text) from None

    def warnings(self, statement: Statement, column: str | None, has_timestamp: bool) -> Iterator[str]:
        """About fields that seem to be meant for us, and were not used."""
        if not isinstance(statement, syntax.Write | syntax.Batch):
            return
        node = self.node
        batch = (
            statement if isinstance(statement, syntax.Batch) else syntax.Batch(syntax.Using(), [statement])
        )
        is_timed = batch.using.timestamp or all(write.using.timestamp for write in batch.writes)
        if not is_timed and not has_timestamp:
            problem = "records with no timestamp are dated when their file is first seen"
            inner = (record_fields.like_timestamp(e.node) for e in self._entries if e.node is not node)
            if (other := record_fields.like_timestamp(node)) is not None:
                yield (
                    f"{problem}, and their field {excerpt(other)} was not used: "
                    f"if it is the write's timestamp, give --timestamp-column {excerpt(other)[1:-1]}"
                )
            elif other := next(filter(None, inner), None):
                yield (
                    f"{problem}, and the field {excerpt(other)} of a batch's statements was not used: "
                    "a timestamp goes beside the field batch, or in USING TIMESTAMP"
                )
            elif column:
                yield f"{problem}: --timestamp-column names {excerpt(column)}, which they lack"
        other = record_fields.like_verdict(node) if self.applied is None else None
        if other and (other in record_fields.VERDICT_FIELDS or any(w.is_conditional for w in batch.writes)):
            yield f"the field {excerpt(other)} was not used: a verdict is applied: true or false"
        if node.get("cql") is not None and isinstance(node.get("batch"), list) and node["batch"]:
            yield "the field batch was not used in records that also have cql"


def _batch_entries(text: str, record: Node) -> list[_Entry]:
    _check_spelling(text, (), record, "keyspace")
    if record.get("values"):
        raise _error_at(text, ["values"], "in a batch, each statement has its own values")
    entries: list[_Entry] = []
    for index, node in enumerate(record["batch"]):
        entries.append(entry := _Entry.of(text, ("batch", index), node, entries[-1].end if entries else 0))
        for name in ("timestamp", "keyspace", *record_fields.VERDICT_FIELDS):
            if entry.node.get(name) not in (None, record.get(name)):
                cause = f"{name} belongs to the whole batch: put it beside the field batch"
                raise _error_at(text, ("batch", index, name), cause)
    return entries


def _check_spelling(text: str, path: JsonPath, node: Node, *wanted: str) -> None:
    if found := record_fields.near_miss(node, wanted):
        key, cause = found
        raise _error_at(text, (*path, key), cause)


def _check_encodable(text: str, path: JsonPath, value: str) -> None:
    try:
        value.encode()
    except UnicodeEncodeError:
        raise _error_at(text, path, "an escape gives half of a surrogate pair") from None


def _error_at(text: str, path: JsonPath, cause: str) -> CqlError:
    return CqlError(cause, member_position(text, path))
