"""The grammar rule for type names."""

from cdclog.cql.parser import syntax
from cdclog.cql.parser.lexer import TokenKind
from cdclog.cql.parser.token_stream import TokenStream

_MARSHAL_PACKAGE = "org.apache.cassandra.db.marshal."
_MARSHAL_CLASSES = {
    "AsciiType": "ascii",
    "BooleanType": "boolean",
    "ByteType": "tinyint",
    "BytesType": "blob",
    "CounterColumnType": "counter",
    "DateType": "timestamp",
    "DecimalType": "decimal",
    "DoubleType": "double",
    "DurationType": "duration",
    "EmptyType": "empty",
    "FloatType": "float",
    "InetAddressType": "inet",
    "Int32Type": "int",
    "IntegerType": "varint",
    "LongType": "bigint",
    "ShortType": "smallint",
    "SimpleDateType": "date",
    "TimeType": "time",
    "TimeUUIDType": "timeuuid",
    "TimestampType": "timestamp",
    "UTF8Type": "text",
    "UUIDType": "uuid",
}


class CustomType(syntax.TypeName):
    """A Java class in quotes."""


def type_name(cursor: TokenStream) -> syntax.TypeName:
    kind, text, at = cursor.token
    if kind is TokenKind.STRING:
        cursor.advance()
        native = _MARSHAL_CLASSES.get(text.removeprefix(_MARSHAL_PACKAGE))
        name = syntax.QualifiedName(None, native or text, at)
        return syntax.TypeName(name) if native else CustomType(name)
    name = syntax.QualifiedName(None, "set", at) if cursor.accept("set") else cursor.qualified_name()
    if not cursor.sees("<"):
        return syntax.TypeName(name)
    return syntax.TypeName(name, tuple(cursor.enclosed("<", _type_parameter, ">")))


def _type_parameter(cursor: TokenStream) -> syntax.TypeName | int:
    if cursor.token.kind is TokenKind.INTEGER and len(cursor.token.text) < 10:
        return int(cursor.advance().text)
    return cursor.nested(type_name)
