"""Requests that the workloads leave out, as Cassandra is no judge of them. docs/log.md lists each."""

from collections import defaultdict

from tests.support.live.oracle import clauses
from tests.support.model.datatypes import ListOf, MapOf, Scalar, SetOf
from tests.support.model.statements import Action

READS_THE_LIST = (Action.PUT_AT, Action.REMOVE_VALUES)
_BYTEWISE = ("ascii", "text", "blob", "inet", "date", "time")


def list_edits(statement):
    return [e for e in statement.edits if e.column.multicell and isinstance(e.column.type, ListOf)]


def _is_conditional(statement):
    return bool(statement.conditions) or statement.if_exists is not None


def holds(datatype, name):
    return datatype.name == name or any(holds(child, name) for child in datatype.children)


def addresses_a_list_key(request):
    return any(edit.action is Action.PUT for s in request.statements for edit in list_edits(s))


def reads_a_list_that_it_has_edited(request):
    for edits in map(list_edits, request.statements):
        for n, edit in enumerate(edits):
            if edit.action in READS_THE_LIST and any(other.column == edit.column for other in edits[:n]):
                return True
    return False


def mixes_conditions_on_a_row(request):
    kinds = defaultdict(set)
    for statement in filter(_is_conditional, request.statements):
        kinds[statement.clustering].add(statement.if_exists)
        if any(condition.column.static for condition in statement.conditions):
            kinds[()].add(None)
    return any(len(own) > 1 for own in kinds.values())


def deletes_and_writes_on_a_condition(request):
    def is_dated_early(s):
        is_whole = (edit.action is Action.DELETE and edit.column.multicell for edit in s.edits)
        depth = sum(len(relation.columns) for relation in s.clustering if not relation.is_slice)
        is_one_row = 0 < depth == len(s.table.clustering_key)
        return s.verb == "DELETE" and (any(is_whole) if s.edits else not is_one_row)

    statements = request.statements
    return (
        any(map(_is_conditional, statements))
        and any(map(is_dated_early, statements))
        and any(s.verb != "DELETE" for s in statements)
    )


def has_a_decimal_in_json(request):
    documents = (s.given for s in request.statements if s.json_default)
    return any(holds(column.type, "decimal") for given in documents for column, _ in given)


def trips_on_a_hidden_column(request):
    """Cassandra gives a compact table without clustering columns one that it hides."""
    return any(
        s.table.compact
        and not s.table.clustering_key
        and (s.json_default or (s.verb == "DELETE" and not s.edits and _is_conditional(s)))
        for s in request.statements
    )


def compares_a_map_value_as_a_key(request):
    """Cassandra compares a map's value by the key's type, which is right only by luck."""
    return any(
        isinstance(datatype := condition.column.type, MapOf)
        and condition.key is not None
        and datatype.key != datatype.item
        and (condition.operator[0] in "<>" or datatype.key.name not in _BYTEWISE)
        for statement in request.statements
        for condition in statement.conditions
    )


def omits_a_static_in_json(request):
    return any(
        s.json_default == "NULL" and not {column for column, _ in s.given} >= set(s.table.statics)
        for s in request.statements
    )


def is_only_for_scylla(request):
    tests = (test.operator for statement in request.statements for test in statement.conditions)
    edits = (edit.action for statement in request.statements for edit in statement.edits)
    return not {"LIKE", "NOT IN"}.isdisjoint(tests) or Action.DECREMENT in edits


_TESTS = [
    omits_a_static_in_json,
    is_only_for_scylla,
    compares_a_map_value_as_a_key,
    addresses_a_list_key,
    reads_a_list_that_it_has_edited,
    mixes_conditions_on_a_row,
    deletes_and_writes_on_a_condition,
    has_a_decimal_in_json,
    trips_on_a_hidden_column,
]


def of_request(request):
    return any(test(request) for test in _TESTS)


def _is_checked_late(statement):
    """Cassandra makes some checks only once it has something to write."""
    has_odd_ttl = statement.ttl is not None and statement.ttl not in range(1000)
    slices = sum(relation.is_slice for relation in statement.partition + statement.clustering)
    return (_is_conditional(statement) and has_odd_ttl) or (statement.edits and slices > 1)


def _adds_null_on_a_condition(statement):
    """Which Cassandra refuses only if the condition holds."""
    added = (edit for edit in statement.edits if edit.action is Action.ADD and edit.value is None)
    return _is_conditional(statement) and any(isinstance(edit.column.type, Scalar) for edit in added)


def _has_a_null_bound_beside_another(statement):
    """Which Cassandra may fail to check."""
    slices = [relation for relation in statement.partition + statement.clustering if relation.is_slice]
    return len(slices) > 1 and any(None in values for relation in slices for values in relation.operands)


def _prepends_early(statement):
    return statement.timestamp == -1 and any(edit.action is Action.PREPEND for edit in statement.edits)


def _subtracts_on_a_condition(statement):
    taken = (edit.column.type for edit in statement.edits if edit.action is Action.REMOVE_KEYS)
    return _is_conditional(statement) and any(isinstance(datatype, Scalar) for datatype in taken)


def _has_an_odd_subscript(statement):
    """A negative index, or an element of a set."""
    subscripts = ((test.column.type, test.key) for test in statement.conditions if test.key is not None)
    return any(
        isinstance(own, SetOf) or (isinstance(own, ListOf) and key.cql[0] == "-") for own, key in subscripts
    )


def _has_a_short_compact_key(statement):
    named = {column for term in statement.partition + statement.clustering for column in term.columns}
    return statement.table.compact and statement.edits and not named >= set(statement.table.clustering_key)


def _has_in_beside_a_condition(request):
    plain = [s for s in request.statements if not _is_conditional(s)]
    has_in = any(relation.operator == "IN" for statement in plain for relation in statement.clustering)
    return has_in and len(plain) < len(request.statements)


def of_mistake(request):
    tests = (
        _is_checked_late,
        _adds_null_on_a_condition,
        _has_a_null_bound_beside_another,
        _prepends_early,
        _subtracts_on_a_condition,
        _has_an_odd_subscript,
        _has_a_short_compact_key,
    )
    return (
        of_request(request)
        or _has_in_beside_a_condition(request)
        or any(test(statement) for test in tests for statement in request.statements)
    )


def of_term(difference):
    """Cassandra finds some sums for a bigint column ambiguous, as they might be a counter's."""
    return difference.startswith("only Cassandra refuses: Ambiguous")


OF_CLAUSES = set(clauses.NOT_FOR_CASSANDRA)
_EPOCH_EVE = "toDate((timestamp)-1)"
OF_CONSTANTS = {
    "tinyint": {"0x", "0xAB", "0Xab", "0x00000001"},
    "decimal": {"1e400"},
    "float": {"""fromJson('"1d"')"""},
    "double": {"""fromJson('"1d"')"""},
    "blob": {
        _EPOCH_EVE,
        "blobAsBoolean(0x02)",
        "(int)1",
        "(bigint)1",
        "(timestamp)1",
        "(date)1",
        "(text)'a'",
    },
    "inet": {"'::ffff:10.0.0.1'"},
    "date": {"''", "4294967295", "'+10000-01-01'", _EPOCH_EVE, "fromJson('1')", "'2026-3-1'"},
    "time": {"''", "to_unix_timestamp((date)'1969-12-31')", "fromJson('1')"},
    "timestamp": {
        *("9223372036854775807", "'+10000-01-01'", "fromJson('1')", "'2026-3-1'"),
        *("''", "'2026-03-01 08:30:05 PST'"),
    },
    "duration": {"0s", "'1d'"},
}
for _name in ("smallint", "int", "bigint", "varint", "decimal", "timestamp"):
    OF_CONSTANTS.setdefault(_name, set()).add("fromJson('1e3')")
OF_DEFINITIONS = {
    "TABLE (k int PRIMARY KEY, v lists)",
    "TABLE (k int PRIMARY KEY, v set<frozen<spans>>)",
    "TYPE (f set<frozen<spans>>)",
    "TABLE (k vector<duration,2> PRIMARY KEY)",
    "TABLE (k int, c vector<duration,2>, PRIMARY KEY (k, c))",
}
