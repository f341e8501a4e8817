"""The grammar rule for type names."""

from cdclog.cql.parser import syntax
from cdclog.cql.parser.lexer import TokenKind
from cdclog.cql.parser.token_stream import TokenStream


def type_name(cursor: TokenStream) -> syntax.TypeName:
    at = cursor.token.at
    name = syntax.QualifiedName(None, "set", at) if cursor.accept("set") else cursor.qualified_name()
    if not cursor.sees("<"):
        return syntax.TypeName(name)
    return syntax.TypeName(name, tuple(cursor.enclosed("<", _type_parameter, ">")))


def _type_parameter(cursor: TokenStream) -> syntax.TypeName | int:
    if cursor.token.kind is TokenKind.INTEGER and len(cursor.token.text) < 10:
        return int(cursor.advance().text)
    return cursor.nested(type_name)
