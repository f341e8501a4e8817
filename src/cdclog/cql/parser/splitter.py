"""Finds where the statements of a script begin and end, without parsing them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from cdclog.cql.parser.lexer import CqlError
from cdclog.cql.parser.statements import SHELL_COMMANDS, WRITE_VERBS
from cdclog.cql.parser.token_stream import TokenStream
from cdclog.decoding import BOM, BadByteError, record_text

_COMMENT = rb"(?:--|//)[^\r\n]*+|/\*.*?\*/"
_OPAQUE = rb"""'[^']*+'|"[^"]*+"|\$\$.*?\$\$|""" + _COMMENT
_BODY = rb"""(?:[^;'"$/-]++|%b|\$(?!\$)|/(?![*/])|-(?!-))*+;""" % _OPAQUE
# A byte order mark can stand between statements, where files were joined.
_GAP = rb"(?:[\s;]++|%b|%b)*+" % (BOM, _COMMENT)
_COMMAND = (
    rb"(?:%b)\b(?:[^;\r\n/-]++|/(?![*/])|-(?!-))*+(?:;|(?=[\r\n/-]))" % "|".join(SHELL_COMMANDS).encode()
)
_WRITE_VERB = rb"(?:%b)\b" % "|".join(WRITE_VERBS).encode()

_FLAGS = re.DOTALL | re.IGNORECASE
_STATEMENT = re.compile(rb"%b(%b|(?:(begin\b)|(%b))?%b)" % (_GAP, _COMMAND, _WRITE_VERB, _BODY), _FLAGS)
_NEXT_PIECE = re.compile(_BODY, _FLAGS)
_LEADING_GAP = re.compile(_GAP, _FLAGS)
_ANY_OPAQUE = re.compile(_OPAQUE, _FLAGS)
_AROUND_OPAQUE = re.compile(b"(%b)" % _OPAQUE, _FLAGS)
OPAQUE_OR_UNCLOSED = re.compile(_OPAQUE + rb"""|(?:['"]|\$\$|/\*).*""", _FLAGS)
_BATCH_END = re.compile(rb"\bapply\s+batch\b", _FLAGS)


def spans(script: bytes, start: int = 0) -> Iterator[tuple[int, int, bool]]:
    """The start and end of each complete statement, and whether it is a write. A batch is one statement."""
    while found := _STATEMENT.match(script, start):
        first, start = found.span(1)
        if found[2]:
            piece = found[1]
            while not _closes_batch(piece):
                if not (following := _NEXT_PIECE.match(script, start)):
                    return
                piece, start = following[0], following.end()
        yield first, start, bool(found[2] or found[3])


def _closes_batch(piece: bytes) -> bool:
    return b"apply" in piece.lower() and _BATCH_END.search(_ANY_OPAQUE.sub(b" ", piece)) is not None


def canonical(statement: bytes) -> bytes:
    """The same whatever the statement's comments, spacing and case."""
    parts = _AROUND_OPAQUE.split(statement)
    parts[::2] = [code.lower().translate(None, b" \t\r\n") for code in parts[::2]]
    parts[1::2] = [opaque if opaque[0] in b"'\"$" else b"" for opaque in parts[1::2]]
    return b"".join(parts)


def skip_gap(script: bytes, start: int) -> int:
    """The first position from `start` that is neither white space nor a comment."""
    found = _LEADING_GAP.match(script, start)
    return found.end() if found else start


@dataclass
class Place:
    """A position in a script, which moves forward over its bytes."""

    line: int = 1
    column: int = 1

    def advance(self, passed: bytes) -> None:
        if breaks := passed.count(b"\n"):
            self.line += breaks
            self.column = 1
            passed = passed[passed.rindex(b"\n") + 1 :]
        self.column += len(passed.removeprefix(BOM).decode(errors="replace"))

    def describe(self, source: str, statement: bytes, error: CqlError) -> str:
        """The message for an error in the statement that starts here."""
        line, column = error.place(statement.decode(errors="replace"), self.line, self.column)
        return f"{source}:{line}:{column}: {error}"


def open_statement(statement: bytes) -> TokenStream:
    try:
        return TokenStream(record_text(statement))
    except BadByteError as error:
        raise CqlError(str(error), error.at) from None
