"""The outline of rejected CQL: which tokens belong to which write and column.

The grammar keeps no extents, and gives nothing for a statement that it refuses. This goes as far as it can.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from cdclog.cql.parser import syntax
from cdclog.cql.parser.lexer import CqlError, Token, TokenKind, tokenize
from cdclog.cql.parser.statements import parse
from cdclog.cql.parser.token_stream import Bindings, TokenStream
from cdclog.sources.statements.percent_markers import Values

_VERBS = ("insert", "update", "delete")
_CLAUSES = ("set", "where", "if", "using", "from", "bypass", ";")
_NAMES = (TokenKind.WORD, TokenKind.QUOTED)
_COMMENTS = re.compile(r"""('[^']*'|"[^"]*"|\$\$.*?\$\$)|(?:--|//)[^\r\n]*|/\*.*?\*/""", re.DOTALL)

Edits = dict[range, tuple[str, list[Any]]]  # what replaces some tokens, and the values of its markers


class Part(NamedTuple):
    """An inserted value, an assignment, a restriction, a condition or a column that is deleted."""

    clause: str  # "values", "set", "where", "if" or "delete"
    column: str
    tokens: range


@dataclass
class Write:
    tokens: range
    table: str = ""  # with its keyspace, if that is known
    parts: list[Part] = field(default_factory=list)
    document: range | None = None  # of INSERT JSON


class Outline:
    def __init__(self, cql: str, values: Values, keyspace: str | None) -> None:
        self.cql, self._keyspace, self.is_valid = cql, keyspace, _is_write(cql, values)
        try:
            self._tokens, self.is_whole = tokenize(cql), True
        except CqlError as error:
            self._tokens, self.is_whole = _tokens_before(cql, error.at), False
        self._markers = self._bind(Bindings(values))
        last = len(self._tokens) - 1
        ends = [n for n in range(last) if self._word(n) in (*_VERBS, "apply")]
        spans = (range(*pair) for pair in pairwise([*ends, last]))
        self.writes = [self._write(span) for span in spans if self._word(span.start) in _VERBS]

    def text(self, span: range, edits: Edits | None = None) -> tuple[str, list[Any]]:
        """Without comments, and with every marker as `?`. Also returns the markers' values."""
        changes = {own.start: (own, *new) for own, new in (self._markers | (edits or {})).items()}
        pieces, values, at = [], list[Any](), span.start
        while at < span.stop:
            own, text, bound = changes.get(at) or (range(at, at + 1), self._source(at).rstrip(), [])
            last = self._source(own.stop - 1)
            pieces.append(text + last[len(last.rstrip()) :] if text else "")
            values, at = values + bound, own.stop
        return "".join(pieces), values

    def edited(self, edits: Edits) -> tuple[str, list[Any]]:
        return self.text(range(len(self._tokens) - 1), edits)

    def string(self, span: range) -> str | None:
        """The text that these tokens are, or are bound to."""
        if span in self._markers:
            return value if isinstance(value := self._markers[span][1][0], str) else None
        return token.text if (token := self._tokens[span.start]).kind is TokenKind.STRING else None

    def _source(self, n: int) -> str:
        text = self.cql[self._tokens[n].at : self._tokens[n + 1].at]
        return _COMMENTS.sub(lambda found: found[1] or " ", text)

    def _word(self, n: int) -> str:
        token = self._tokens[min(n, len(self._tokens) - 1)]
        return token.text if token.kind in (TokenKind.WORD, TokenKind.SYMBOL) else ""

    def _bind(self, bindings: Bindings) -> Edits:
        found, brackets = Edits(), [""]
        for n, token in enumerate(self._tokens[:-1]):
            if (word := self._word(n)) in ("(", "[", "{"):
                brackets.append(word)
            elif word in (")", "]", "}") and len(brackets) > 1:
                brackets.pop()
            follows_key = brackets[-1] == "{" and self._word(n - 1) not in tuple("{,:+-*/%")
            if word == "?" or (word == ":" and not follows_key and self._tokens[n + 1].kind in _NAMES):
                name = self._tokens[n + 1].text if word == ":" else None
                try:
                    found[range(n, n + (2 if name else 1))] = "?", [bindings.take(name, token.at)]
                except CqlError:
                    continue
        return found

    def _divided(self, span: range, *separators: str) -> Iterator[range]:
        """At the separators outside brackets, up to a bracket that was not opened. Each starts a piece."""
        depth, start = 0, span.start
        for n in span:
            depth += ((word := self._word(n)) in ("(", "[", "{")) - (word in (")", "]", "}"))
            if depth < 0:
                yield range(start, n)
                return
            if not depth and word in separators:
                yield range(start, n)
                start = n
        yield range(start, span.stop)

    def _items(self, span: range, separator: str) -> list[range]:
        first, *others = self._divided(span, separator)
        return [first, *(other[1:] for other in others)]

    def _write(self, span: range) -> Write:
        write, clauses = Write(span), list(self._divided(span, *_CLAUSES))
        if (verb := self._word(span.start)) == "insert":
            if self._word(span.start + 1) == "into":
                self._insert(write, self._table(write, span[2:]))
        elif verb == "update":
            self._table(write, span[1:])
        for clause in clauses:
            if (word := self._word(clause.start)) == "from":
                self._table(write, clause[1:])
            elif word in ("set", "where", "if", "delete"):
                for item in self._items(clause[1:], "," if word in ("set", "delete") else "and"):
                    write.parts += [Part(word, self._tokens[n].text, item) for n in self._columns(item)]
        return write

    def _columns(self, item: range) -> list[int]:
        """The first name or, in a relation of tuples, each."""
        if len(item) < 2 and self._word(item.start) == "exists":
            return []
        names = next(self._divided(item[1:])) if self._word(item.start) == "(" else item[:1]
        return [n for n in names if self._tokens[n].kind in _NAMES and self._word(n) != "not"]

    def _table(self, write: Write, span: range) -> range:
        """Returns what follows its name."""
        names = span[:3:2] if self._word(span.start + 1) == "." else span[:1]
        if names and all(self._tokens[n].kind in _NAMES for n in names):
            parts = [self._keyspace, *(self._tokens[n].text for n in names)][-2:]
            write.table = ".".join(filter(None, parts))
        return span[2 * len(names) - 1 :]

    def _insert(self, write: Write, rest: range) -> None:
        if self._word(rest.start) == "json":
            write.document = rest[1 : 3 if self._word(rest.start + 1) == ":" else 2] or None
        elif self._word(rest.start) == "(":
            names = self._items(rest[1:], ",")
            after = range(names[-1].stop + 1, rest.stop)
            if (self._word(after.start), self._word(after.start + 1)) == ("values", "("):
                for name, value in zip(names, self._items(after[2:], ","), strict=False):
                    write.parts += [Part("values", self._tokens[name.start].text, value)] if name else []


def _tokens_before(cql: str, error: int) -> list[Token]:
    """A word that the error cuts short may not be a token either."""
    while True:
        try:
            return tokenize(cql[:error])
        except CqlError as earlier:
            error = earlier.at


def _is_write(cql: str, values: Values) -> bool:
    try:
        statement = parse(cursor := TokenStream(cql, Bindings(values)))
        cursor.bound_values()
    except CqlError:
        return False
    return isinstance(statement, syntax.Write | syntax.Batch)
