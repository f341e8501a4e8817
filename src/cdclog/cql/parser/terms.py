"""Grammar rules for values."""

import re

from cdclog.cql.parser import syntax
from cdclog.cql.parser.lexer import CqlError, TokenKind
from cdclog.cql.parser.token_stream import MAX_DEPTH, TokenStream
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
_SUM, _PRODUCT = 1, 2
_PRECEDENCE = dict.fromkeys("+-", _SUM) | dict.fromkeys("*/%", _PRODUCT)


def term(cursor: TokenStream) -> syntax.Term:
    return _operations(cursor, _simple_term(cursor), _SUM)


def sees_value_word(cursor: TokenStream) -> bool:
    """Whether the next word starts a value, where a name could stand too."""
    kind, text, _ = cursor.token
    is_call = cursor.sees("(", 1) or (cursor.sees(".", 1) and cursor.sees("(", 3))
    is_value = kind is TokenKind.WORD and (text == "null" or text in _VALUE_WORDS)
    return is_value or (is_call and kind in (TokenKind.WORD, TokenKind.QUOTED))


def _operations(cursor: TokenStream, left: syntax.Term, lowest: int) -> syntax.Term:
    """Precedence climbing, over the operators that bind at least as tightly as `lowest`."""
    while (precedence := _next_precedence(cursor)) >= lowest:
        _, symbol, at = cursor.advance()
        left = syntax.Call(symbol, [left, _operations(cursor, _simple_term(cursor), precedence + 1)], at)
        if _height(left) > MAX_DEPTH:
            raise CqlError(f"operations are nested more than {MAX_DEPTH} levels deep", at)
    return left


def _next_precedence(cursor: TokenStream) -> int:
    kind, text, _ = cursor.token
    if kind is not TokenKind.SYMBOL or text not in _PRECEDENCE:
        return 0
    # In `l = [1] + l`, the + belongs to the assignment.
    return 0 if text == "+" and _sees_column(cursor, 1) else _PRECEDENCE[text]


def _sees_column(cursor: TokenStream, ahead: int) -> bool:
    kind, text, _ = cursor.peek(ahead)
    is_value = text == "null" or text in _VALUE_WORDS or _ISO_DURATION.fullmatch(text)
    is_name = kind is TokenKind.QUOTED or (kind is TokenKind.WORD and not is_value)
    return is_name and not (cursor.sees("(", ahead + 1) or cursor.sees(".", ahead + 1))


def _height(node: syntax.Term) -> int:
    match node:
        case syntax.Call(arguments=parts) | syntax.Bracketed(items=parts):
            pass
        case syntax.MapLiteral():
            parts = [part for entry in node.entries for part in entry]
        case syntax.FieldsLiteral():
            parts = [part for _, part in node.fields]
        case syntax.Hinted():
            parts = [node.term]
        case _:
            return 0
    return 1 + max(map(_height, parts), default=0)


def _simple_term(cursor: TokenStream) -> syntax.Term:
    kind, text, at = cursor.token
    if kind in _CONSTANTS:
        cursor.advance()
        return syntax.Constant(kind, text, at)
    return cursor.nested(_compound_term)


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
    if sign:
        return syntax.Call(sign, [_simple_term(cursor)], at)
    if sees_value_word(cursor):
        return _call(cursor, at)
    if kind is TokenKind.QUOTED:
        raise CqlError("expected a value; text goes in single quotes, names in double quotes", at)
    raise cursor.unexpected("a value")


def _call(cursor: TokenStream, at: int) -> syntax.Call:
    if cursor.accept("cast", "("):
        argument = term(cursor)
        cursor.expect("as")
        target = cursor.name().text.replace("varchar", "text")
        cursor.expect(")")
        return syntax.Call(f"cast_as_{target}", [argument], at)
    keyspace, name, _ = cursor.qualified_name()
    function = name if keyspace in (None, "system") else f"{keyspace}.{name}"
    return syntax.Call(function, cursor.enclosed("(", term, ")"), at)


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
    is_word = cursor.token.kind in (TokenKind.WORD, TokenKind.QUOTED)
    if is_word and not sees_value_word(cursor) and not _ISO_DURATION.fullmatch(cursor.token.text):
        hint = type_name(cursor)
        cursor.expect(")")
        return syntax.Hinted(hint, _simple_term(cursor), at)
    items = cursor.separated(term)
    cursor.expect(")")
    return syntax.Bracketed("(", items, at)
