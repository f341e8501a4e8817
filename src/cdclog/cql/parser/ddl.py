"""Grammar rules for statements about keyspaces, types and tables."""

from collections.abc import Callable
from itertools import pairwise
from typing import TypeVar

from cdclog.cql.parser import ddl_syntax, syntax
from cdclog.cql.parser.lexer import CqlError, TokenKind
from cdclog.cql.parser.terms import sees_value_word, term
from cdclog.cql.parser.token_stream import TokenStream
from cdclog.cql.parser.type_names import type_name

T = TypeVar("T")

_LOG_INDEX_CLASSES = ("vector_index", "fulltext_index")
_COPIED = (("indexes",), ("comments",), ("security", "labels"))


def create_keyspace(cursor: TokenStream) -> ddl_syntax.CreateKeyspace:
    cursor.accept("if", "not", "exists")
    name = cursor.name()
    _options(cursor)
    return ddl_syntax.CreateKeyspace(name)


def create_type(cursor: TokenStream) -> ddl_syntax.CreateType:
    if_absent = cursor.accept("if", "not", "exists")
    name = cursor.qualified_name()
    cursor.expect("(")
    fields = [_field(cursor)]
    while cursor.accept(",") and not cursor.sees(")"):
        fields.append(_field(cursor))
    cursor.expect(")")
    return ddl_syntax.CreateType(name, fields, if_absent)


def create_table(cursor: TokenStream) -> ddl_syntax.CreateTable | ddl_syntax.CopyTable:
    if_absent = cursor.accept("if", "not", "exists")
    name = cursor.qualified_name()
    if cursor.accept("like"):
        return ddl_syntax.CopyTable(name, cursor.qualified_name(), _options(cursor, _COPIED), if_absent)
    columns: list[ddl_syntax.ColumnDefinition] = []
    keys: list[tuple[list[syntax.Name], list[syntax.Name]]] = []
    cursor.expect("(")
    while not cursor.sees(")"):
        if cursor.accept("primary"):
            keys.append(_primary_key(cursor))
        elif cursor.token[:2] == (TokenKind.QUOTED, ""):
            # DESCRIBE shows the hidden column of a compact table that has only key columns.
            cursor.advance()
            type_name(cursor)
        else:
            columns.append(_column(cursor))
            if cursor.accept("primary", "key"):
                keys.append(([columns[-1].name], []))
                _annotations(cursor)
        if not cursor.accept(","):
            break
    cursor.expect(")")
    if len(keys) != 1:
        raise CqlError(f"a table needs exactly one PRIMARY KEY, and this has {len(keys)}", name.at)
    return ddl_syntax.CreateTable(name, columns, *keys[0], _options(cursor), if_absent)


def sees_log_index(cursor: TokenStream) -> bool:
    return any(
        word[:2] == (TokenKind.WORD, "using") and class_.text.lower() in _LOG_INDEX_CLASSES
        for word, class_ in pairwise(cursor.tokens)
    )


def create_log_index(cursor: TokenStream) -> ddl_syntax.CreateLogIndex:
    cursor.accept("index")  # after CUSTOM
    if_absent = cursor.accept("if", "not", "exists")
    index = None if cursor.sees("on") else cursor.qualified_name().name
    cursor.expect("on")
    table = cursor.qualified_name()
    cursor.expect("(")
    if cursor.sees("("):  # A local index starts with the partition key.
        cursor.enclosed("(", TokenStream.name, ")")
        cursor.expect(",")
    column, *_ = cursor.separated(TokenStream.name)
    cursor.expect(")", "using")
    cursor.take(TokenKind.STRING)
    _options(cursor)
    return ddl_syntax.CreateLogIndex(table, index, column, if_absent)


def drop_index(cursor: TokenStream) -> ddl_syntax.DropIndex:
    cursor.accept("if", "exists")
    return ddl_syntax.DropIndex(cursor.qualified_name())


def alter(cursor: TokenStream, what: str) -> ddl_syntax.Alter:
    if_exists = cursor.accept("if", "exists")
    statement = ddl_syntax.Alter(what, cursor.qualified_name(), if_exists)
    is_table = what == "table"
    if cursor.accept("add"):
        statement.lenient = cursor.accept("if", "not", "exists")
        statement.add = _listed(cursor, _column if is_table else _field)
    elif cursor.accept("rename"):
        statement.lenient = cursor.accept("if", "exists")
        statement.rename = cursor.separated(_renaming, by="and")
    elif cursor.accept("alter"):
        _alter_column(cursor, statement)
    elif not is_table:
        raise cursor.unexpected("ADD, ALTER or RENAME")
    elif cursor.accept("drop", "compact", "storage"):
        statement.drops_compact = True
    elif cursor.accept("drop"):
        statement.lenient = cursor.accept("if", "exists")
        statement.drop = _listed(cursor, TokenStream.name)
        if cursor.accept("using", "timestamp"):
            statement.dropped_at = _timestamp(cursor)
    elif cursor.accept("ttl"):
        statement.expires_by = None if cursor.accept("null") else cursor.name()
    elif cursor.sees("with"):
        statement.options = _options(cursor)
    else:
        raise cursor.unexpected("ADD, ALTER, DROP, RENAME, TTL or WITH")
    return statement


def _listed(cursor: TokenStream, item: Callable[[TokenStream], T]) -> list[T]:
    bracketed = cursor.accept("(")
    items = cursor.separated(item)
    if bracketed:
        cursor.expect(")")
    return items


def _timestamp(cursor: TokenStream) -> int:
    _, text, at = cursor.take(TokenKind.INTEGER)
    if len(text) > 20 or not -(2**63) <= int(text) < 2**63:
        raise CqlError("a timestamp must fit a bigint", at)
    return int(text)


def _alter_column(cursor: TokenStream, statement: ddl_syntax.Alter) -> None:
    statement.lenient = cursor.accept("if", "exists")
    name = cursor.name()
    if statement.what == "table" and (
        cursor.accept("drop", "masked") or cursor.accept("drop", "check") or _annotations(cursor)
    ):
        statement.annotated = name
    else:
        cursor.expect("type")
        statement.retype = [ddl_syntax.ColumnDefinition(name, type_name(cursor))]


def drop(cursor: TokenStream, what: str) -> ddl_syntax.Drop:
    if_exists = cursor.accept("if", "exists")
    return ddl_syntax.Drop(what, cursor.qualified_name(), if_exists)


def truncate(cursor: TokenStream) -> ddl_syntax.Truncate:
    _ = cursor.accept("table") or cursor.accept("columnfamily")
    name = cursor.qualified_name()
    if cursor.accept("using", "timeout"):
        cursor.take(TokenKind.DURATION)
    return ddl_syntax.Truncate(name)


def _field(cursor: TokenStream) -> ddl_syntax.ColumnDefinition:
    return ddl_syntax.ColumnDefinition(cursor.name(), type_name(cursor))


def _column(cursor: TokenStream) -> ddl_syntax.ColumnDefinition:
    name, type_, expires_row = cursor.name(), type_name(cursor), cursor.accept("ttl")
    definition = ddl_syntax.ColumnDefinition(
        name, type_, cursor.accept("static"), expires_row or cursor.accept("ttl")
    )
    _annotations(cursor)
    return definition


def _annotations(cursor: TokenStream) -> bool:
    """Says whether there are any of Cassandra's masks and constraints, which change nothing in a log."""
    start = cursor.token
    if cursor.accept("masked", "with") and not cursor.accept("default"):
        cursor.qualified_name()
        cursor.enclosed("(", term, ")")
    if cursor.accept("check") or cursor.sees("not"):
        cursor.separated(_constraint, by="and")
    return cursor.token is not start


def _constraint(cursor: TokenStream) -> None:
    if cursor.accept("not", "null"):
        return
    cursor.name()
    if cursor.sees("("):
        cursor.enclosed("(", term, ")")
    if any(cursor.accept(operator) for operator in ("=", "!=", "<", "<=", ">", ">=")):
        term(cursor)


def _renaming(cursor: TokenStream) -> tuple[syntax.Name, syntax.Name]:
    old = cursor.name()
    cursor.expect("to")
    return old, cursor.name()


def _primary_key(cursor: TokenStream) -> tuple[list[syntax.Name], list[syntax.Name]]:
    cursor.expect("key", "(")
    if cursor.accept("("):
        partition_key = cursor.separated(TokenStream.name)
        cursor.expect(")")
    else:
        partition_key = [cursor.name()]
    clustering_key = cursor.separated(TokenStream.name) if cursor.accept(",") else []
    cursor.expect(")")
    return partition_key, clustering_key


def _options(cursor: TokenStream, flags: tuple[tuple[str, ...], ...] = ()) -> ddl_syntax.TableOptions:
    """`flags` are further options, of no concern to the log, that take no value."""
    options = ddl_syntax.TableOptions()
    more = cursor.accept("with")
    while more:
        if cursor.accept("clustering"):
            cursor.expect("order", "by")
            options.clustering_order = cursor.enclosed("(", _ordering, ")")
        elif cursor.accept("compact"):
            cursor.expect("storage")
            options.compact = True
        elif cursor.accept("vertex", "label") or cursor.accept("edge", "label"):  # DSE Graph
            while cursor.sees_name() or any(map(cursor.sees, ("from", "(", ",", ")"))):
                cursor.advance()
        elif not any(cursor.accept(*flag) for flag in flags):
            name = cursor.name()
            if name.text in options.values:
                raise CqlError(f"the option {name.text} is given twice", name.at)
            cursor.expect("=")
            options.values[name.text] = _option_value(cursor)
        more = cursor.accept("and")
    return options


def _option_value(cursor: TokenStream) -> syntax.Term:
    at = cursor.token.at
    if cursor.sees("{") and cursor.peek().kind is TokenKind.QUOTED:  # ScyllaDB 5 prints some maps as JSON.
        return syntax.MapLiteral(cursor.enclosed("{", _json_entry, "}"), at)
    if cursor.sees_name() and cursor.token.kind is TokenKind.WORD and not sees_value_word(cursor):
        return syntax.Constant(TokenKind.STRING, cursor.name().text, at)
    return term(cursor)


def _json_entry(cursor: TokenStream) -> tuple[syntax.Term, syntax.Term]:
    key = _json_value(cursor)
    cursor.expect(":")
    return key, _json_value(cursor)


def _json_value(cursor: TokenStream) -> syntax.Term:
    if cursor.token.kind is not TokenKind.QUOTED:
        return term(cursor)
    _, text, at = cursor.advance()
    return syntax.Constant(TokenKind.STRING, text, at)


def _ordering(cursor: TokenStream) -> tuple[syntax.Name, bool]:
    name = cursor.name()
    return name, not cursor.accept("asc") and cursor.accept("desc")
