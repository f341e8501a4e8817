"""Grammar rules for values."""

import re

from cdclog.cql.parser import syntax
from cdclog.cql.parser.lexer import CqlError, TokenKind
from cdclog.cql.parser.token_stream import TokenStream
from cdclog.cql.parser.type_names import type_name

_NUMBERS = (TokenKind.INTEGER, TokenKind.FLOAT)
_CONSTANTS = (*_NUMBERS, TokenKind.STRING, TokenKind.UUID, TokenKind.BLOB, TokenKind.DURATION)
_ISO_DURATION = re.compile(r"p(?=.)(\d+w|(\d+y)?(\d+m)?(\d+d)?(t(?=.)(\d+h)?(\d+m)?(\d+s)?)?)")
_VALUE_WORDS = {
    "true": TokenKind.BOOLEAN,
    "false": TokenKind.BOOLEAN,
    "nan": TokenKind.FLOAT,
    "infinity": TokenKind.FLOAT,
}


def term(cursor: TokenStream) -> syntax.Term:
    kind, text, at = cursor.token
    if kind in _CONSTANTS:
        cursor.advance()
        return syntax.Constant(kind, text, at)
    return cursor.nested(_compound_term)


def sees_value_word(cursor: TokenStream) -> bool:
    """Whether the next word starts a value, where a name could stand too."""
    kind, text, _ = cursor.token
    is_call = cursor.sees("(", 1) or (cursor.sees(".", 1) and cursor.sees("(", 3))
    return kind is TokenKind.WORD and (is_call or text == "null" or text in _VALUE_WORDS)


def _compound_term(cursor: TokenStream) -> syntax.Term:
    at = cursor.token.at
    if cursor.accept("null"):
        return syntax.Null(at)
    if cursor.sees("["):
        return syntax.Bracketed("[", cursor.enclosed("[", term, "]"), at)
    if cursor.accept("{"):
        return _braced(cursor, at)
    if cursor.accept("("):
        return _parenthesised(cursor, at)
    if bound := cursor.bound():
        return bound
    sign = "-" if cursor.accept("-") else ""
    kind, text, _ = cursor.token
    if kind is TokenKind.WORD and (text in _VALUE_WORDS or _ISO_DURATION.fullmatch(text)):
        cursor.advance()
        return syntax.Constant(_VALUE_WORDS.get(text, TokenKind.DURATION), sign + text, at)
    if not sign and sees_value_word(cursor):
        cursor.accept("system", ".")
        return syntax.Call(cursor.name().text, cursor.enclosed("(", term, ")"), at)
    if kind is TokenKind.QUOTED:
        raise CqlError("expected a value; text goes in single quotes, names in double quotes", at)
    raise cursor.unexpected("a value")


def _braced(cursor: TokenStream, at: int) -> syntax.Term:
    if cursor.accept("}"):
        return syntax.Bracketed("{", [], at)
    result: syntax.Term
    if cursor.sees_name() and not sees_value_word(cursor) and cursor.sees(":", 1):
        result = syntax.FieldsLiteral(cursor.separated(_field), at)
    else:
        first = term(cursor)
        if cursor.accept(":"):
            entry = (first, term(cursor))
            result = syntax.MapLiteral([entry, *(cursor.separated(_entry) if cursor.accept(",") else [])], at)
        else:
            result = syntax.Bracketed(
                "{", [first, *(cursor.separated(term) if cursor.accept(",") else [])], at
            )
    cursor.expect("}")
    return result


def _field(cursor: TokenStream) -> tuple[syntax.Name, syntax.Term]:
    name = cursor.name()
    cursor.expect(":")
    return name, term(cursor)


def _entry(cursor: TokenStream) -> tuple[syntax.Term, syntax.Term]:
    key = term(cursor)
    cursor.expect(":")
    return key, term(cursor)


def _parenthesised(cursor: TokenStream, at: int) -> syntax.Term:
    is_word = cursor.token.kind is TokenKind.WORD
    if is_word and not sees_value_word(cursor) and not _ISO_DURATION.fullmatch(cursor.token.text):
        hint = type_name(cursor)
        cursor.expect(")")
        return syntax.Hinted(hint, term(cursor), at)
    items = cursor.separated(term)
    cursor.expect(")")
    return syntax.Bracketed("(", items, at)
