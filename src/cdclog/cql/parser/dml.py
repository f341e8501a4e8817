"""Grammar rules for INSERT, UPDATE, DELETE and BATCH."""

from cdclog.cql.parser import syntax
from cdclog.cql.parser.lexer import CqlError, TokenKind
from cdclog.cql.parser.terms import sees_value_word, term
from cdclog.cql.parser.token_stream import TokenStream

_COMPARISONS = ("=", "<", "<=", ">", ">=")


def batch(cursor: TokenStream) -> syntax.Batch:
    cursor.expect("begin")
    kind = cursor.advance().text if cursor.sees("unlogged") or cursor.sees("counter") else "logged"
    cursor.expect("batch")
    using = _using(cursor)
    cursor.accept(";")
    writes = []
    while not cursor.accept("apply"):
        writes.append(write(cursor))
        cursor.accept(";")
    cursor.expect("batch")
    _bypass(cursor)
    return syntax.Batch(using, writes, kind)


def write(cursor: TokenStream) -> syntax.Write:
    for verb, rule in (("insert", _insert), ("update", _update), ("delete", _delete)):
        if cursor.accept(verb):
            statement = rule(cursor)
            _bypass(cursor)
            return statement
    raise cursor.unexpected("INSERT, UPDATE, DELETE or APPLY BATCH")


def _bypass(cursor: TokenStream) -> None:
    if cursor.accept("bypass"):
        cursor.expect("large_data_guardrails")


def _insert(cursor: TokenStream) -> syntax.Write:
    cursor.expect("into")
    table = cursor.qualified_name()
    statement: syntax.Write
    if cursor.accept("json"):
        document = cursor.constant(TokenKind.STRING)
        omitted_are_null = not cursor.accept("default", "unset")
        if omitted_are_null:
            cursor.accept("default", "null")
        statement = syntax.InsertJson(document, omitted_are_null, table=table, using=syntax.Using())
    else:
        names = cursor.enclosed("(", TokenStream.name, ")")
        cursor.expect("values")
        at = cursor.token.at
        values = cursor.enclosed("(", term, ")")
        if len(names) != len(values):
            raise CqlError(f"{len(names)} columns are named, but {len(values)} values are given", at)
        statement = syntax.Insert(list(zip(names, values, strict=True)), table=table, using=syntax.Using())
    if cursor.accept("if"):
        cursor.expect("not", "exists")
        statement.must_exist = False
    statement.using = _using(cursor)
    return statement


def _update(cursor: TokenStream) -> syntax.Write:
    table = cursor.qualified_name()
    using = _using(cursor)
    cursor.expect("set")
    assignments = cursor.separated(_assignment)
    return _with_conditions(cursor, syntax.Update(assignments, _where(cursor), table=table, using=using))


def _delete(cursor: TokenStream) -> syntax.Write:
    targets = [] if cursor.sees("from") else cursor.separated(_target)
    cursor.expect("from")
    table = cursor.qualified_name()
    using = _using(cursor)
    if using.ttl:
        raise CqlError("DELETE takes no TTL", using.ttl.at)
    return _with_conditions(cursor, syntax.Delete(targets, _where(cursor), table=table, using=using))


def _using(cursor: TokenStream) -> syntax.Using:
    """Of a repeated option, the last counts. A timeout or a service level does not change what is written."""
    using = syntax.Using()
    more = cursor.accept("using")
    while more:
        if cursor.accept("timestamp"):
            using.timestamp = cursor.constant(TokenKind.INTEGER)
        elif cursor.accept("ttl"):
            using.ttl = cursor.constant(TokenKind.INTEGER, if_null="0")
        elif cursor.accept("timeout"):
            _timeout(cursor)
        elif cursor.accept("service", "level") or cursor.accept("service_level"):
            _ = cursor.name() if cursor.sees_name() else cursor.take(TokenKind.STRING)
        else:
            raise cursor.unexpected("TIMESTAMP, TTL, TIMEOUT or SERVICE LEVEL")
        more = cursor.accept("and")
    return using


def _timeout(cursor: TokenStream) -> None:
    match term(cursor):
        case syntax.Bound() | syntax.Constant(kind=TokenKind.DURATION):
            pass
        case other:
            raise CqlError("a timeout must be a duration, such as 500ms", other.at)


def _target(cursor: TokenStream) -> syntax.Target:
    column = cursor.name()
    if cursor.accept("["):
        element = term(cursor)
        cursor.expect("]")
        return syntax.Target(column, element=element)
    return syntax.Target(column, field=cursor.name() if cursor.accept(".") else None)


def _assignment(cursor: TokenStream) -> syntax.Assignment:
    target = _target(cursor)
    if target.element is not None or target.field is not None:
        cursor.expect("=")
        return syntax.Assignment(target, "=", term(cursor))
    if cursor.sees("+=") or cursor.sees("-="):
        return syntax.Assignment(target, cursor.advance().text[0], term(cursor))
    cursor.expect("=")
    if cursor.sees_name() and not sees_value_word(cursor):
        if cursor.sees("+", 1) or cursor.sees("-", 1):
            _same_column(cursor, target)
            return syntax.Assignment(target, cursor.advance().text, term(cursor))
        if cursor.peek().kind is TokenKind.INTEGER and cursor.peek().text[0] == "-":  # c = c -1
            _same_column(cursor, target)
            return syntax.Assignment(target, "+", term(cursor))
    value = term(cursor)
    if cursor.accept("+"):
        _same_column(cursor, target)
        return syntax.Assignment(target, "prepend", value)
    return syntax.Assignment(target, "=", value)


def _same_column(cursor: TokenStream, target: syntax.Target) -> None:
    name = cursor.name()
    if name.text != target.column.text:
        raise CqlError(
            f"{target.column.text} can be computed only from itself, not from {name.text}", name.at
        )


def _where(cursor: TokenStream) -> list[syntax.Relation]:
    cursor.expect("where")
    return cursor.separated(_relation, by="and")


def _relation(cursor: TokenStream) -> syntax.Relation:
    if cursor.sees("(") and not (cursor.sees(",", 2) or cursor.sees(")", 2)):
        cursor.advance()
        relation = cursor.nested(_relation)
        cursor.expect(")")
        return relation
    if cursor.sees("token") and cursor.sees("(", 1):
        raise CqlError("a write cannot restrict by token()", cursor.token.at)
    is_tuple = cursor.sees("(")
    columns = cursor.enclosed("(", TokenStream.name, ")") if is_tuple else [cursor.name()]

    def option(cursor: TokenStream) -> list[syntax.Term]:
        at = cursor.token.at
        return checked(_terms(cursor) if is_tuple else [term(cursor)], at)

    def checked(terms: list[syntax.Term], at: int) -> list[syntax.Term]:
        if len(terms) != len(columns):
            raise CqlError(f"expected {len(columns)} values, found {len(terms)}", at)
        return terms

    if cursor.accept("in"):
        if bound := cursor.bound():
            options = (_items(item) if is_tuple else [item] for item in _items(bound))
            return syntax.Relation(columns, "in", [checked(list(t), bound.at) for t in options], is_tuple)
        return syntax.Relation(columns, "in", cursor.enclosed("(", option, ")"), is_tuple)
    operator = _operator(cursor, _COMPARISONS)
    in_storage_order = is_tuple and cursor.accept("scylla_clustering_bound")
    return syntax.Relation(columns, operator, [option(cursor)], is_tuple, in_storage_order)


def _items(bound: syntax.Bound) -> list[syntax.Bound]:
    if not isinstance(bound.node, list):
        raise CqlError("this bind marker needs a list", bound.at)
    return [syntax.Bound(item, bound.at) for item in bound.node]


def _terms(cursor: TokenStream) -> list[syntax.Term]:
    """In parentheses, or bound as one list."""
    return list(_items(bound)) if (bound := cursor.bound()) else cursor.enclosed("(", term, ")")


def _operator(cursor: TokenStream, allowed: tuple[str, ...]) -> str:
    if any(map(cursor.sees, allowed)):
        return cursor.advance().text
    raise cursor.unexpected(f"{', '.join(allowed).upper()} or IN")


def _with_conditions(cursor: TokenStream, statement: syntax.Write) -> syntax.Write:
    if cursor.accept("if", "exists"):
        statement.must_exist = True
    elif cursor.accept("if"):
        statement.conditions = cursor.separated(_condition, by="and")
    return statement


def _condition(cursor: TokenStream) -> syntax.Condition:
    target = _target(cursor)
    if cursor.accept("in"):
        return syntax.Condition(target, "in", _terms(cursor))
    if cursor.accept("not", "in"):
        return syntax.Condition(target, "not in", _terms(cursor))
    if cursor.accept("contains"):
        return syntax.Condition(
            target, "contains key" if cursor.accept("key") else "contains", [term(cursor)]
        )
    return syntax.Condition(target, _operator(cursor, (*_COMPARISONS, "!=", "like")), [term(cursor)])
