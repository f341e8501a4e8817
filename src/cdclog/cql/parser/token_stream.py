"""The parser's view of a statement: its tokens, and the values of its bind markers."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from cdclog.cql.parser.lexer import CqlError, Token, TokenKind, UnfinishedError, excerpt, tokenize
from cdclog.cql.parser.syntax import Bound, Constant, Name, QualifiedName
from cdclog.errors import suggestion

T = TypeVar("T")

MAX_DEPTH = 32

# Only the words that would make a statement ambiguous: the servers disagree about the rest.
_RESERVED = frozenset(
    {"and", "apply", "begin", "delete", "from", "if", "in", "insert", "into", "not", "null"}
    | {"primary", "select", "set", "update", "using", "where", "with"}
)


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


class TokenStream:
    def __init__(self, statement: str, bindings: Bindings | None = None) -> None:
        self._bindings = bindings
        self.tokens = tokenize(statement)
        self._index = 0
        self._depth = 0

    @property
    def token(self) -> Token:
        return self.tokens[self._index]

    def peek(self, ahead: int = 1) -> Token:
        return self.tokens[min(self._index + ahead, len(self.tokens) - 1)]

    def advance(self) -> Token:
        token = self.tokens[self._index]
        if token.kind is not TokenKind.END:
            self._index += 1
        return token

    def sees(self, text: str, ahead: int = 0) -> bool:
        """Whether the keyword or symbol comes next."""
        token = self.peek(ahead) if ahead else self.tokens[self._index]
        return token.text == text and token.kind in (TokenKind.WORD, TokenKind.SYMBOL)

    def accept(self, first: str, *rest: str) -> bool:
        """Consume the keywords or symbols if all of them come next."""
        if not self.sees(first) or (rest and not all(self.sees(t, n) for n, t in enumerate(rest, 1))):
            return False
        self._index += 1 + len(rest)
        return True

    def expect(self, *texts: str) -> None:
        for text in texts:
            if not self.accept(text):
                raise self.unexpected(text.upper() if text.isalpha() else repr(text))

    def take(self, kind: TokenKind) -> Token:
        if self.token.kind is not kind:
            raise self.unexpected(kind.value)
        return self.advance()

    def bound(self) -> Bound | None:
        """The value of a bind marker, if one comes next."""
        at = self.token.at
        if not (self.sees("?") or self.sees(":")):
            return None
        if self._bindings is None:
            raise CqlError("a bind marker has no value here: write the value itself", at)
        name = self.name().text if self.advance().text == ":" else None
        return Bound(self._bindings.take(name, at), at)

    def bound_values(self) -> list[Any]:
        """Once the statement is parsed."""
        if self._bindings is None:
            return []
        self._bindings.check_all_used()
        return self._bindings.used

    def constant(self, kind: TokenKind, if_null: str | None = None) -> Constant:
        """An integer or a string, written out or bound."""
        if not (bound := self.bound()):
            return Constant(*self.take(kind))
        pattern = r"-?[0-9]+" if kind is TokenKind.INTEGER else r"(?s).*"
        node = if_null if bound.node is None else bound.node
        if not isinstance(node, str) or not re.fullmatch(pattern, node):
            raise CqlError(f"this bind marker needs {kind.value}", bound.at)
        return Constant(kind, str(node), bound.at)

    def unexpected(self, wanted: str) -> CqlError:
        token = self.token
        if token.kind is TokenKind.END:
            return UnfinishedError(f"expected {wanted}, but the statement ends", token.at)
        return CqlError(f"expected {wanted}, found {excerpt(token.text)}", token.at)

    def sees_name(self) -> bool:
        kind, text, _ = self.token
        return (kind is TokenKind.QUOTED and text != "") or (kind is TokenKind.WORD and text not in _RESERVED)

    def name(self) -> Name:
        if not self.sees_name():
            raise self.unexpected("a name")
        _, text, at = self.advance()
        return Name(text, at)

    def qualified_name(self) -> QualifiedName:
        first = self.name()
        if self.accept("."):
            return QualifiedName(first.text, self.name().text, first.at)
        return QualifiedName(None, first.text, first.at)

    def separated(self, item: Callable[[TokenStream], T], by: str = ",") -> list[T]:
        items = [item(self)]
        while self.accept(by):
            items.append(item(self))
        return items

    def enclosed(self, opener: str, item: Callable[[TokenStream], T], closer: str) -> list[T]:
        """A bracketed, comma-separated list, which may be empty."""
        self.expect(opener)
        items = [] if self.sees(closer) else self.separated(item)
        self.expect(closer)
        return items

    def nested(self, rule: Callable[[TokenStream], T]) -> T:
        """Apply a recursive rule, within the limit on nesting."""
        if self._depth >= MAX_DEPTH:
            raise CqlError(f"nested more than {MAX_DEPTH} levels deep", self.token.at)
        self._depth += 1
        result = rule(self)
        self._depth -= 1
        return result
