"""Parses one statement of any kind."""

from cdclog.cql.parser import ddl, ddl_syntax, dml, syntax
from cdclog.cql.parser.lexer import CqlError, TokenKind, excerpt
from cdclog.cql.parser.token_stream import TokenStream
from cdclog.errors import suggestion

WRITE_VERBS = ("insert", "update", "delete", "begin")
# cqlsh ends these at the end of the line, with or without a semicolon.
SHELL_COMMANDS = (
    *("capture", "clear", "cls", "consistency", "desc", "describe", "elapsed", "exit", "expand"),
    *("help", "history", "login", "paging", "quit", "serial", "show", "source", "tracing"),
)
_PERMISSION_VERBS = ("grant", "revoke", "list", "restrict", "unrestrict")
_OTHER_VERBS = (*_PERMISSION_VERBS, "select", "attach", "detach", "copy")
_OTHER_OPENINGS = ("comment on", "security label", "add identity")
_SCHEMA_VERBS = ("create", "alter", "drop")
_FOREIGN_OPENINGS = {
    "prune materialized": "a materialized view",
    **{f"{verb} search": "a search index" for verb in (*_SCHEMA_VERBS, "reload", "rebuild", "commit")},
}
_STOPPERS = (*WRITE_VERBS, *_SCHEMA_VERBS, "truncate", "use")
VERBS = (*_STOPPERS, *SHELL_COMMANDS, *_OTHER_VERBS, *_OTHER_OPENINGS, *_FOREIGN_OPENINGS)
_OBJECTS = {
    "table": "table",
    "columnfamily": "table",
    "type": "type",
    "keyspace": "keyspace",
    "schema": "keyspace",
}
_OTHER_OBJECTS = (
    *("index", "custom", "materialized", "function", "aggregate", "or", "trigger"),
    *("role", "user", "service", "service_level", "identity"),
)

Statement = syntax.Write | syntax.Batch | ddl_syntax.SchemaChange | syntax.Use | syntax.NotAWrite


def parse(cursor: TokenStream) -> Statement:
    statement = _statement(cursor)
    cursor.accept(";")
    if cursor.token.kind is not TokenKind.END:
        raise cursor.unexpected("';'")
    return statement


def _statement(cursor: TokenStream) -> Statement:
    if cursor.token.kind is not TokenKind.WORD:
        raise cursor.unexpected("a CQL statement")
    _, verb, at = cursor.token
    if verb in WRITE_VERBS:
        return dml.batch(cursor) if verb == "begin" else dml.write(cursor)
    cursor.advance()
    if subject := _FOREIGN_OPENINGS.get(opening := f"{verb} {cursor.token.text}"):
        _skip(cursor, (*WRITE_VERBS, "create", "alter", "truncate", "use"))  # ALTER has a DROP of its own.
        return ddl_syntax.Foreign(subject)
    if verb in _SCHEMA_VERBS:
        return _schema_statement(cursor, verb)
    if verb == "use":
        return syntax.Use(cursor.name())
    if verb == "truncate":
        return ddl.truncate(cursor)
    if verb == "source":
        raise CqlError("SOURCE is not followed: give that file as an input of its own", at)
    if verb == "copy" and any(token[:2] == (TokenKind.WORD, "from") for token in cursor.tokens):
        raise CqlError("COPY FROM writes rows that are not in this script, so they cannot be logged", at)
    if verb in SHELL_COMMANDS:
        return _skip(cursor, stoppers=())
    if verb in _OTHER_VERBS or opening in _OTHER_OPENINGS:
        return _skip(cursor, WRITE_VERBS if verb in _PERMISSION_VERBS else _STOPPERS)
    known = (*_STOPPERS, "select")
    raise CqlError(f"{excerpt(verb)} starts no CQL statement{suggestion(verb, map(str.upper, known))}", at)


def _schema_statement(cursor: TokenStream, verb: str) -> Statement:
    kind, word, _ = cursor.token
    if kind is not TokenKind.WORD or (word not in _OBJECTS and word not in _OTHER_OBJECTS):
        raise cursor.unexpected("TABLE, TYPE or KEYSPACE")
    cursor.advance()
    match verb, _OBJECTS.get(word):
        case "create", "table":
            return ddl.create_table(cursor)
        case "create", "type":
            return ddl.create_type(cursor)
        case "create", "keyspace":
            return ddl.create_keyspace(cursor)
        case "alter", ("table" | "type") as what:
            return ddl.alter(cursor, what)
        case "drop", str(what):
            return ddl.drop(cursor, what)
        case "drop", None if word == "index":
            return ddl.drop_index(cursor)
        case "create", None if word in ("custom", "index") and ddl.sees_log_index(cursor):
            return ddl.create_log_index(cursor)
    return _skip(cursor, _STOPPERS)


def _skip(cursor: TokenStream, stoppers: tuple[str, ...]) -> syntax.NotAWrite:
    """Pass over a statement, but not over the next one, which a missing semicolon would join to it."""
    while cursor.token.kind is not TokenKind.END:
        kind, text, at = cursor.advance()
        is_operand = cursor.sees("on") or cursor.sees(",")  # as DSE's permission UPDATE is
        if kind is TokenKind.WORD and text in stoppers and not is_operand:
            raise CqlError(f"expected ';' before {text.upper()}", at)
    return syntax.NotAWrite()
