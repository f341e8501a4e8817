"""Schema statements act by their place in the input."""

import io

import pytest

from cdclog import InputError
from cdclog.cql.schema.model import Schema
from cdclog.sources.split_planner import SplitPlanner
from cdclog.sources.splits import Offset, SplitInput
from tests.support.scripts import START, log_rows, project, state_rows

TABLE = "USE a; CREATE TABLE t (k int PRIMARY KEY, v int) WITH cdc = {'enabled': true, 'preimage': 'full'};"
ON = "ALTER TABLE t WITH cdc = {'enabled': true, 'preimage': 'full'};"
OFF = "ALTER TABLE t WITH cdc = {'enabled': false};"


def put(value, using="", column="v"):
    return f"UPDATE t {using and f'USING TIMESTAMP {using}'} SET {column} = {value} WHERE k = 0;"


def logged(*statements, columns=("op", "v")):
    return project(log_rows(TABLE + "".join(statements))["a.t"], *columns)


def test_an_added_column_is_null_in_earlier_rows():
    rows = logged(put(1), put(2), "ALTER TABLE t ADD w int;", put(3), columns=("op", "cdc$deleted_w"))
    assert rows == [(1, None), (0, None), (1, None), (0, True), (1, None)]


def test_adding_a_column_leaves_a_repeated_write_a_duplicate():
    assert logged(put(1, 10), "ALTER TABLE t ADD (w int, x set<int>);", put(1, 10)) == [(1, 1)]


def test_a_dropped_column_takes_its_history_and_its_rows_with_it():
    changes = (put(1), put(2), "ALTER TABLE t DROP v; ALTER TABLE t ADD v text;", put("'x'"))
    assert logged(*changes) == [(1, None), (0, None), (1, None), (1, "x")]


def test_a_renamed_key_is_null_in_earlier_rows_but_keeps_its_state():
    changes = (put(1), "ALTER TABLE t RENAME k TO id; UPDATE t SET v = 2 WHERE id = 0;")
    assert logged(*changes, columns=("op", "id", "v")) == [(1, None, 1), (0, 0, 1), (1, 0, 2)]


def test_state_is_kept_while_cdc_is_off():
    assert logged(put(1), OFF, put(2), ON, put(3)) == [(1, 1), (0, 2), (1, 3)]


def test_schema_changes_reach_a_disabled_log_only_when_it_resumes():
    stopped = TABLE + put(1) + OFF + "ALTER TABLE t ADD w int;"
    assert "w" not in log_rows(stopped)["a.t"][0]
    assert "w" in log_rows(stopped + ON)["a.t"][0]


def test_omitted_options_return_to_their_defaults():
    assert logged(put(1), "ALTER TABLE t WITH cdc = {'enabled': true};", put(2)) == [(1, 1), (1, 2)]


def test_truncating_the_base_keeps_the_log_and_forgets_even_newer_state():
    changes = (put(1, 50), "TRUNCATE t;", put(2, 10), put(3, 60))
    assert logged(*changes) == [(1, 2), (1, 1), (0, 2), (1, 3)]
    assert state_rows(TABLE + put(1) + "TRUNCATE TABLE t;", START)["a.t"] == []


def test_truncating_the_log_keeps_the_state():
    assert logged(put(1), "TRUNCATE t_scylla_cdc_log;", put(2)) == [(0, 1), (1, 2)]
    assert logged(put(1), OFF, "TRUNCATE t_scylla_cdc_log;", put(2)) == []


def test_a_disabled_log_can_be_dropped():
    assert log_rows(TABLE + put(1) + OFF + "DROP TABLE t_scylla_cdc_log;") == {}


@pytest.mark.parametrize("drop", ["DROP TABLE t;", "DROP KEYSPACE a;"])
def test_a_table_created_again_starts_empty(drop):
    assert logged(put(1), drop, "DROP TABLE IF EXISTS t;", TABLE, put(2)) == [(1, 2)]


def test_a_type_gains_and_renames_fields_in_old_rows_too():
    changes = (
        "CREATE TYPE u (x int); ALTER TABLE t ADD u u;",
        put(1, column="u.x"),
        "ALTER TYPE u ADD y text; ALTER TYPE u RENAME x TO z;",
        put("'b'", column="u.y"),
    )
    old = {"z": 1, "y": None}
    assert logged(*changes, columns=("op", "u")) == [(1, old), (0, old), (1, {"z": None, "y": "b"})]


def test_if_clauses_make_a_change_harmless():
    changes = """CREATE TABLE IF NOT EXISTS t (other text PRIMARY KEY);
        ALTER TABLE IF EXISTS absent ADD x int;
        ALTER TABLE t ADD IF NOT EXISTS v text; ALTER TABLE t DROP IF EXISTS absent; DROP TYPE IF EXISTS u;
        DROP KEYSPACE IF EXISTS b; ALTER TABLE t_scylla_cdc_log WITH gc_grace_seconds = 0;"""
    assert logged(put(1), changes, put(2)) == [(1, 1), (0, 1), (1, 2)]


VECTORS = "USE a; CREATE TABLE t (k int PRIMARY KEY, v int, e vector<float, 2>, s text);"
INDEX = "CREATE CUSTOM INDEX ON t (e) USING 'vector_index' WITH OPTIONS = {'similarity_function': 'cosine'};"


def test_the_log_is_on_while_an_index_needs_it():
    text = "CREATE CUSTOM INDEX words ON a.t (s) USING 'fulltext_index';"
    steps = [put(1), INDEX, put(2), text, "DROP INDEX t_e_idx;", put(3), "DROP INDEX a.words;", put(4)]
    assert project(log_rows(VECTORS + "".join(steps))["a.t"], "v") == [(2,), (3,)]


@pytest.mark.parametrize("steps", [ON + INDEX, INDEX + ON])
def test_a_log_that_was_asked_for_outlives_the_index(steps):
    assert project(log_rows(VECTORS + steps + "DROP INDEX t_e_idx;" + put(1))["a.t"], "v") == [(1,)]


def test_other_indexes_give_no_log():
    others = "CREATE INDEX ON t (v); CREATE CUSTOM INDEX ON t (s) USING 'sai'; DROP INDEX t_v_idx;"
    assert log_rows(VECTORS + others + put(1)) == {}


def declared(schema, text):
    planner = SplitPlanner(schema, declared=Schema())
    planner.scan(SplitInput("schema.cql"), io.BytesIO(text.encode()), Offset(), START, is_final=True)
    planner.check()
    return planner.schema


def test_a_schema_file_may_repeat_history_and_add_to_it():
    history = TABLE + "CREATE TYPE u (x int); ALTER TYPE u ADD y int; ALTER TABLE t ADD w u;" + OFF + ON
    stored = declared(Schema(), history)
    assert declared(stored, TABLE) == stored
    assert declared(stored, "-- edited\n" + history) == stored
    assert not declared(stored, history + OFF).tables["a.t"].current.cdc.enabled
    assert "z" in declared(stored, history + "ALTER TABLE t ADD z int;").tables["a.t"].current.by_name


def test_a_schema_file_that_contradicts_the_stored_schema_is_refused_with_the_difference():
    with pytest.raises(InputError) as caught:
        declared(declared(Schema(), TABLE), TABLE.replace("v int", "v text").replace("'full'", "true"))
    assert "column v is text here, but int in the stored schema" in str(caught.value)
    assert "preimage is true here, but full in the stored schema" in str(caught.value)
