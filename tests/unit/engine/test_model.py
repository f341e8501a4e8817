"""The engine against the reference model on random scripts, and the model against known ScyllaDB output."""

import os
from collections import defaultdict
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from cdclog import InputError
from tests.support import scripts
from tests.support.model import SECOND, START, IndexOutOfRange, Scenario, replay, runnable, scenarios
from tests.support.model.datatypes import ListOf, MapOf, Scalar
from tests.support.model.schema import Column, Table, token
from tests.support.model.statements import Action, Edit, Relation, Request, Statement
from tests.support.model.values import integer, parse_json, text

seeded = settings(
    max_examples=int(os.environ.get("CDCLOG_TEST_EXAMPLES", "40")),
    derandomize=True,
    deadline=None,
    # A smaller seed is not a smaller script, so `check` does the shrinking.
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)


def comparable(value):
    """JSON in a form where == also sees key order, a decimal's scale, -0.0, and that true is not 1."""
    match value:
        case bool() | str() | None:
            return value
        case int() | Decimal():
            return Decimal(value).as_tuple()
        case list():
            return tuple(map(comparable, value))
    return ("object", *((comparable_key(key), comparable(item)) for key, item in value.items()))


def comparable_key(key):
    """A map key may be JSON itself, in which spacing and the form of exponents are free."""
    if key in ("NaN", "Infinity", "-Infinity"):
        return key
    try:
        return comparable(parse_json(key))
    except ValueError:
        return key


def assert_same_rows(actual, expected):
    for number, (found, wanted) in enumerate(zip(actual, expected, strict=False)):
        assert found.keys() == wanted.keys()
        wrong = {
            name: {"engine": found[name], "model": wanted[name]}
            for name in wanted
            if comparable(found[name]) != comparable(wanted[name])
        }
        assert not wrong, f"row {number} should be {wanted}"
    assert actual[len(expected) :] == expected[len(actual) :]


def by_partition(table, rows):
    partitions = defaultdict(list)
    for row in rows:
        partitions[comparable([row[column.name] for column in table.partition_key])].append(row)
    return partitions


def assert_log_matches(scenario, open_bounds="omitted", chunk_rows=None):
    model = replay(scenario, scripts.time_suffixes(scenario.cql))
    logs = scripts.log_rows(scenario.cql, open_bounds=open_bounds, chunk_rows=chunk_rows)
    for table in scenario.tables:
        actual = by_partition(table, logs.get(table.name, []))
        expected = by_partition(table, [row for part in model[table.name] for row in part.log(open_bounds)])
        for key in [*expected, *(key for key in actual if key not in expected)]:
            streams = {row.pop("cdc$stream_id") for row in actual[key]}
            assert len(streams) <= 1
            assert_same_rows(actual[key], expected[key])


def assert_table_matches(scenario, now, chunk_rows=None):
    model = replay(scenario, scripts.time_suffixes(scenario.cql))
    state = scripts.state_rows(scenario.cql, now, chunk_rows=chunk_rows)
    for name, partitions in model.items():
        assert_same_rows(state.get(name, []), [row for part in partitions for row in part.rows(now)])


def check(assertion, scenario, **options):
    """Run an assertion. If it fails, drop every request that the failure does not need, and report that."""

    def failure(candidate):
        try:
            assertion(runnable(candidate, scripts.time_suffixes), **options)
        except Exception as error:
            return error
        return None

    if (error := failure(scenario)) is None:
        return
    for line in reversed(scenario.lines):
        if isinstance(smaller := failure(scenario.without(line)), type(error)):
            scenario, error = scenario.without(line), smaller
    error.add_note(f"Shortest failing script:\n{scenario.cql}")
    raise error


@seeded
@given(scenarios())
def test_log_matches_the_model(scenario):
    check(assert_log_matches, scenario)


@seeded
@given(scenarios())
def test_log_matches_the_model_in_tiny_chunks_with_explicit_bounds(scenario):
    check(assert_log_matches, scenario, open_bounds="explicit", chunk_rows=3)


@seeded
@given(scenarios())
def test_log_matches_the_model_when_read_in_bulk(scenario):
    with scripts.in_bulk():
        check(assert_log_matches, scenario)


@seeded
@given(scenarios(), st.integers(0, 4), st.integers(0, 30), st.sampled_from([None, 3]))
def test_table_matches_the_model(scenario, seconds, microseconds, chunk_rows):
    check(assert_table_matches, scenario, now=START + seconds * SECOND + microseconds, chunk_rows=chunk_rows)


@seeded
@given(scenarios())
def test_a_list_index_out_of_range_is_refused(scenario):
    try:
        replay(scenario, scripts.time_suffixes(scenario.cql))
    except IndexOutOfRange:
        with pytest.raises(InputError):
            scripts.log_rows(scenario.cql)


@seeded
@given(scenarios())
def test_a_repeated_request_has_the_same_time(scenario):
    """The converse, that different writes have different times, is asserted in every replay."""
    lines = scenario.lines
    seen = defaultdict(set)
    for (table, line, partition), suffix in scripts.time_suffixes(scenario.cql).items():
        assert len(suffix) == 8
        assert suffix[0] >> 6 == 0b10, "a UUID's variant bits"
        if lines[line].is_timestamped:
            seen[table, partition, lines[line].cql].add(suffix)
    assert all(len(suffixes) == 1 for suffixes in seen.values())


# The rest pins the model itself, so that it cannot drift along with the engine.

INT = Scalar("int")
PK, C1, A, B = (Column(name, INT) for name in ("pk", "c1", "a", "b"))
M = Column("m", MapOf(INT, INT), multicell=True)
L = Column("l", ListOf(INT), multicell=True)
TABLE = Table("ks.t", (PK,), (C1,), (A, B, M, L))
ONE_ENTRY = M.type.of_elements({integer(4): integer(40)})


def where(columns, operator, *numbers):
    return Relation(columns, operator, (tuple(map(integer, numbers)),), as_tuple=len(columns) > 1)


def statement(verb, clustering, *edits, table=TABLE, **options):
    """`clustering` is a list of relations, or the value of c1."""
    relations = [where((C1,), "=", clustering)] if isinstance(clustering, int) else clustering
    return Statement(verb, table, (where((PK,), "=", 0),), tuple(relations), edits, **options)


def assign(column, value):
    return Edit(Action.ASSIGN, column, integer(value) if isinstance(value, int) else value)


def modelled(*batches):
    requests = tuple(Request(tuple(batch), "BATCH") for batch in batches)
    scenario = Scenario((batches[0][0].table,), requests)
    suffixes = {("ks.t", line, token([integer(0)])): bytes([0x80, line, *[0] * 6]) for line in scenario.lines}
    [partition] = replay(scenario, suffixes)["ks.t"]
    return partition


def logged(names, *batches):
    rows = modelled(*batches).log(open_bounds="explicit")
    return [tuple(row[name] for name in ["cdc$operation", *names]) for row in rows]


def test_model_clock_is_the_one_that_the_engine_is_given():
    assert START == scripts.START


def test_model_tokens():
    assert token([integer(-1)]) == 7297452126230313552
    assert token([text("é"), integer(-1, size=8)]) == 5169613662799995550


def test_model_splits_an_insert_with_a_ttl():
    insert = statement("INSERT", 0, assign(A, 7), assign(B, None), assign(M, ONE_ENTRY), ttl=60)
    assert logged(["cdc$ttl", "a", "cdc$deleted_b", "cdc$deleted_m", "m"], [insert]) == [
        (2, 60, 7, None, None, None),
        (1, None, None, True, True, None),
        (1, 60, None, None, None, {"4": 40}),
    ]


def test_model_keeps_clustering_order_only_in_a_simple_write():
    update = statement("UPDATE", 5, assign(A, 7))
    assert logged(["c1"], [update, statement("INSERT", 6, assign(A, 7))]) == [(1, 5), (2, 6)]
    assert logged(["c1"], [update, statement("INSERT", 6, assign(M, ONE_ENTRY))]) == [(2, 6), (1, 5)]
    assert logged(["c1"], [update, statement("DELETE", 4)]) == [(3, 4), (1, 5)]
    assert logged(["c1"], [update, statement("DELETE", 4), statement("DELETE", 6)]) == [
        (1, 5),
        (3, 4),
        (3, 6),
    ]


def test_model_logs_a_deleted_collection_one_microsecond_later():
    delete = statement("DELETE", 0, Edit(Action.DELETE, A), Edit(Action.DELETE, M))
    assert logged(["cdc$batch_seq_no", "cdc$deleted_a", "cdc$deleted_m"], [delete]) == [
        (1, 0, True, None),
        (1, 0, None, True),
    ]


def test_model_lets_a_newer_range_split_an_older_one():
    older = statement("DELETE", [where((C1,), ">=", 10), where((C1,), "<=", 90)], timestamp=START)
    newer = statement("DELETE", [where((C1,), ">=", 30), where((C1,), "<=", 50)], timestamp=START + 1)
    assert logged(["c1"], [older, newer]) == [(5, 10), (8, 30), (6, 50), (7, 90), (5, 30), (7, 50)]


def test_model_splits_a_tuple_comparison_over_mixed_orders():
    columns = (C1, Column("c2", INT, descending=True))
    delete = statement("DELETE", [where(columns, "<", 3, 8)], table=Table("ks.t", (PK,), columns, ()))
    assert logged(["c1", "c2"], [delete]) == [(5, None, None), (8, 3, None), (6, 3, 8), (7, 3, None)]


@pytest.mark.parametrize(
    ("action", "starts"),
    [
        (Action.ADD, ["c72c7c3e-2fda-11eb-8080", "c72c7c3e-2fda-11eb-8081"]),
        (Action.PREPEND, ["6e3503c9-bcf6-11d2-bf7e", "6e3503c9-bcf6-11d2-bf7f"]),
    ],
)
def test_model_list_keys(action, starts):
    edit = Edit(action, L, L.type.of([integer(7), integer(8)]))
    [(_, elements)] = logged(["l"], [statement("UPDATE", 0, edit, timestamp=1606390225588947)])
    assert [key[:23] for key in elements] == starts


def test_model_images_a_row_that_is_written_and_deleted_together():
    table = Table("ks.t", (PK,), (C1,), (A, B), preimage="true", postimage=True)
    first = [statement("UPDATE", 0, assign(A, 7), table=table)]
    second = [statement("UPDATE", 0, assign(A, 8), table=table), statement("DELETE", 0, table=table)]
    assert logged(["a", "cdc$deleted_b"], first, second) == [
        (1, 7, None),
        (9, 7, None),
        (0, 7, True),
        (1, 8, None),
        (3, None, None),
    ]


def test_model_breaks_a_tie_by_unsigned_bytes():
    writes = [[statement("UPDATE", 0, assign(A, number), timestamp=START)] for number in (-5, 5)]
    assert [row["a"] for row in modelled(*writes).rows(now=START)] == [-5]
