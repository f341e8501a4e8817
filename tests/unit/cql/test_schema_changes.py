"""Schema statements act by their place in the input."""

import pytest

from cdclog import InputError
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


def test_the_cdc_flag_switches_the_log_and_leaves_its_options():
    off, on = "ALTER TABLE t WITH cdc = false;", "ALTER TABLE t WITH cdc = TRUE;"
    assert logged(on, put(1), off, put(2), on, put(3)) == [(1, 1), (0, 2), (1, 3)]


@pytest.mark.parametrize("flag", ["true", "'true'", "True AND comment = 'x'"])
def test_a_table_created_with_the_cdc_flag_has_a_log(flag):
    table = f"USE a; CREATE TABLE t (k int PRIMARY KEY, v int) WITH cdc = {flag};"
    assert project(log_rows(table + put(1))["a.t"], "op", "v") == [(1, 1)]


def test_the_cdc_flag_on_a_counter_table_is_no_fault(caplog):
    assert logged("CREATE TABLE n (k int PRIMARY KEY, n counter) WITH cdc = true;", put(1)) == [(1, 1)]
    assert "table a.n gets no log" in caplog.text


@pytest.mark.parametrize(
    "statement",
    [
        "PRUNE MATERIALIZED VIEW a.by_v WHERE token(v) > 0",
        "CREATE SEARCH INDEX IF NOT EXISTS ON t WITH COLUMNS v {docValues: true}",
        "ALTER SEARCH INDEX SCHEMA ON t SET field[@name='v']@docValues = 'true'",
        "ALTER SEARCH INDEX SCHEMA ON t DROP field v",
        "RELOAD SEARCH INDEX ON t; REBUILD SEARCH INDEX ON t; COMMIT SEARCH INDEX ON t",
        "DROP SEARCH INDEX ON t",
        "GRANT UPDATE, SELECT ON t TO app; RESTRICT DROP ON t TO app; UNRESTRICT ROWS ON t",
        "COMMENT ON COLUMN t.v IS 'x'; SECURITY LABEL ON TABLE t IS NULL",
        "ADD IDENTITY 'x' TO ROLE 'app'; DROP IDENTITY 'x'",
        "ALTER TABLE t ALTER v MASKED WITH mask_replace(0); ALTER TABLE t ALTER v DROP MASKED",
        "ALTER TABLE t ALTER IF EXISTS absent MASKED WITH DEFAULT",
        "ALTER TABLE t ALTER v CHECK v > 0 AND NOT NULL; ALTER TABLE t ALTER v DROP CHECK",
        "CREATE TABLE x (k int PRIMARY KEY, s text NOT NULL, j text CHECK JSON() AND LENGTH() < 9)",
        "ALTER TABLE t TTL v; ALTER TABLE t TTL NULL; ALTER TABLE t ADD ends timestamp TTL",
        "CREATE TABLE x (k int PRIMARY KEY) WITH VERTEX LABEL x AND read_repair = none",
        "CREATE TABLE x (k int, c int, PRIMARY KEY (k, c)) WITH EDGE LABEL e FROM x(k) TO x((c))",
        "CREATE TABLE x (k int PRIMARY KEY) WITH COMPACT STORAGE; ALTER TABLE x DROP COMPACT STORAGE",
        "TRUNCATE system_traces.events; ALTER TABLE other.t ADD w int; DROP KEYSPACE other",
        "CREATE TABLE x (k int PRIMARY KEY, p 'Point'); ALTER TABLE x ADD w int; TRUNCATE x; DROP TABLE x",
        "CREATE TYPE p (p 'PointType'); CREATE TABLE x (k int PRIMARY KEY, p list<frozen<p>>); DROP TYPE p",
        "ALTER TABLE t ADD p 'PointType'; ALTER TABLE t DROP p; ALTER TABLE t ADD p int",
        "CREATE TABLE x (\"cdc$own\" int PRIMARY KEY) WITH cdc = {'enabled': true}",
        'CREATE KEYSPACE "alternator_a-b" WITH x = 1; CREATE TABLE "alternator_a-b".t (k int PRIMARY KEY)',
    ],
)
def test_statements_that_leave_the_log_as_it_is(statement):
    assert logged(put(1), f"{statement};", put(2)) == [(1, 1), (0, 1), (1, 2)]


@pytest.mark.parametrize(
    ("statements", "cause"),
    [
        ("ALTER TABLE t ALTER v TYPE bigint", "int and bigint are not compatible"),
        ("ALTER TABLE t ADD s set<int>; ALTER TABLE t ALTER s TYPE set<varint>", "not compatible"),
        ("ALTER TABLE t ADD s list<int>; ALTER TABLE t ALTER s TYPE blob", "not compatible"),
        ("CREATE TYPE u (x int); ALTER TYPE u ALTER x TYPE blob", "not compatible"),
        (
            "CREATE TABLE x (k int, c int, PRIMARY KEY (k, c)); ALTER TABLE x ALTER c TYPE blob",
            "not compatible",
        ),
        ("ALTER TABLE t TTL k", "regular column"),
        ("ALTER TABLE t TTL absent", "has no column"),
        ("ALTER TABLE t ADD s text TTL", "timestamp, bigint or int"),
        ("CREATE TABLE x (k int PRIMARY KEY, a int TTL, b int TTL)", "only one TTL column"),
        ("ALTER TABLE t ALTER absent DROP MASKED", "has no column"),
        ("ALTER TABLE t DROP COMPACT STORAGE", "has no COMPACT STORAGE"),
        ("CREATE TABLE x LIKE absent", "unknown table"),
        ("CREATE TABLE shop.x (k int PRIMARY KEY); ALTER TABLE shopp.x ADD v int", "did you mean shop.x"),
        ("PRUNE MATERIALIZED VIEW v INSERT INTO t (k) VALUES (1)", "expected ';' before INSERT"),
        (f"{INDEX.replace('(e)', '(v)')} ALTER TABLE t WITH cdc = false", "t_v_idx needs the log"),
        ("ALTER TABLE t ADD p 'PointType'; UPDATE t SET p = 'x' WHERE k = 0", "passed over.*PointType"),
        ("CREATE TABLE x (k 'PointType' PRIMARY KEY); DELETE FROM x WHERE k = 1", "passed over.*PointType"),
    ],
)
def test_refusals(statements, cause):
    with pytest.raises(InputError, match=cause):
        logged(f"{statements};")


def test_a_copied_table_has_the_definition_and_no_rows():
    copy = "CREATE TABLE b.t LIKE t WITH INDEXES AND default_time_to_live = 9; USE b;"
    rows = log_rows(TABLE + put(1) + copy + put(2) + put(3))["b.t"]
    assert project(rows, "op", "v", "ttl") == [(1, 2, 9), (0, 2, None), (1, 3, 9)]


def test_marshal_classes_are_native_types():
    column = "ALTER TABLE t ADD (s 'org.apache.cassandra.db.marshal.UTF8Type', l list<'LongType'>);"
    writes = "UPDATE t SET s = 'x', l = [4294967296] WHERE k = 0;"
    assert project(state_rows(TABLE + column + writes, START)["a.t"], "s", "l") == [("x", [2**32])]
