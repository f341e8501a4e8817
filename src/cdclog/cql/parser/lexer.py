"""Splits one statement into tokens that know their position."""

import re
from enum import Enum
from typing import NamedTuple

from cdclog.errors import InputError


class CqlError(InputError):
    """An error in a statement. `at` counts characters from the statement's start."""

    def __init__(self, cause: str, at: int = 0) -> None:
        super().__init__(cause)
        self.at = at

    def place(self, statement: str, line: int, column: int) -> tuple[int, int]:
        """The error's line and column, given those of the statement."""
        before = statement[: self.at]
        if breaks := before.count("\n"):
            return line + breaks, len(before) - before.rindex("\n")
        return line, column + len(before)


class UnfinishedError(CqlError):
    """The text ends too soon, and more of it might make it valid."""


class TokenKind(Enum):
    WORD = "a word"
    QUOTED = "a quoted name"
    STRING = "a string"
    INTEGER = "an integer"
    FLOAT = "a number"
    BLOB = "a blob"
    UUID = "a UUID"
    DURATION = "a duration"
    BOOLEAN = "a boolean"
    SYMBOL = "a symbol"
    END = "the end of the statement"


class Token(NamedTuple):
    kind: TokenKind
    text: str  # words in lower case, strings and quoted names without their quotes
    at: int


_TOKEN = re.compile(
    r"""
    (?: \s++ | (?:--|//)[^\r\n]*+ | /\*.*?\*/ )*+
    (?: (?P<UUID>     [0-9a-f]{8} (?:-[0-9a-f]{4}){3} -[0-9a-f]{12} \b )
      | (?P<DURATION> -?(?:\d++(?:y|mo|w|d|h|ms|m|s|us|\u00b5s|ns))++\b | -?p\d{4}-\d\d-\d\dt\d\d:\d\d:\d\d )
      | (?P<WORD>     [a-z]\w*+ )
      | (?P<BLOB>     0x[0-9a-f]*+\b )
      | (?P<INTEGER>  -?\d++(?![.\w]) )
      | (?P<FLOAT>    -?\d++(?:\.\d*+)?(?:e[+-]?\d++)?(?![.\w]) )
      | (?P<STRING>   '(?:[^']++|'')*+' | \$\$.*?\$\$ )
      | (?P<QUOTED>   "(?:[^"]++|"")*+" )
      | (?P<OPEN>     ['"] | \$\$ | /\* )
      | (?P<SYMBOL>   [<>!+-]= | [-+*/%=<>(){}\[\],.:;?] )
      | (?P<END>      \Z )
      | (?P<STRAY>    \w++ | . )
    )""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL | re.ASCII,
)
_KINDS = dict(TokenKind.__members__)
_OPENED = {"'": "string", "$$": "string", '"': "quoted name", "/*": "comment"}


def tokenize(statement: str) -> list[Token]:
    tokens = []
    for found in _TOKEN.finditer(statement):
        name = found.lastgroup or "END"
        text, at = found[name], found.start(name)
        if name == "WORD":
            text = text.lower()
        elif name in ("STRING", "QUOTED"):
            text = text[2:-2] if text[0] == "$" else text[1:-1].replace(text[0] * 2, text[0])
        elif name == "OPEN":
            raise UnfinishedError(f"this {_OPENED[text]} is never closed", at)
        elif name == "STRAY":
            raise CqlError(f"unexpected {excerpt(text)}{_stray_hint(text)}", at)
        tokens.append(Token(_KINDS[name], text, at))
        if name == "END":
            break
    return tokens


def _stray_hint(text: str) -> str:
    if text in "\u2018\u2019\u201c\u201d":
        return ": CQL needs straight quotes"
    if text == "#":
        return ": it starts no comment in CQL, so write -- or //"
    return ": CQL needs an ordinary space" if text.isspace() else ""


def excerpt(text: str) -> str:
    """Users' text made short and printable, for a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")
