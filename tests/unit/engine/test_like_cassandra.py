"""What the comparison with Cassandra has found. Each expectation is Cassandra's answer."""

import pytest

from cdclog import InputError
from tests.support.scripts import START, project, state_rows

SCHEMA = """CREATE TYPE a.u (x int);
CREATE TABLE a.t (k int, c int, s list<int> STATIC, v int, u u, PRIMARY KEY (k, c)); USE a;
"""
ROW = "WHERE k = 0 AND c = 0"


def after(cql, *columns):
    return project(state_rows(SCHEMA + cql, START)["a.t"], *columns)


@pytest.mark.parametrize("change", ["s = s + [1, 2]", "s = [1, 2] + s", "s = [1, 2]"])
def test_a_static_list_grows_once_for_each_row_of_an_in(change):
    cql = f"UPDATE t SET {change}, v = 0 WHERE k = 0 AND c IN (0, 1, 1);"
    assert after(cql, "s") == [([1, 2, 1, 2],)] * 2


@pytest.mark.parametrize(
    ("condition", "holds"),
    [("u = {x: null}", False), ("u != {x: null}", True), ("u < {x: null}", False), ("s = []", True)],
)
def test_a_user_type_of_nulls_is_not_null(condition, holds):
    assert after(f"UPDATE t SET v = 1 {ROW} IF {condition};", "v") == [(1,)] * holds


def test_a_conditional_write_takes_an_in_of_one_value():
    assert after("UPDATE t SET v = 1 WHERE k IN (0) AND c IN (0) IF v = null;", "v") == [(1,)]


def test_a_conditional_batch_overrides_the_timestamps_of_its_plain_statements():
    cql = f"""UPDATE t SET v = 1 {ROW};
        BEGIN BATCH UPDATE t SET u.x = 1 {ROW} IF v = 1;
        UPDATE t USING TIMESTAMP 5 SET v = 2 {ROW}; APPLY BATCH;"""
    assert after(cql, "v") == [(2,)]


@pytest.mark.parametrize(
    ("type_", "term", "value"),
    [
        ("varint", "(int)1", 1),
        ("varint", "toUnixTimestamp((date)'1969-12-31')", -86400000),
        ("blob", "toTimestamp((date)'2026-03-01')", "0x0000019ca6b1dc00"),
        ("time", "blobAsBigint(bigintAsBlob(5))", "00:00:00.000000005"),
        ("date", "blobAsInt(0x80000000)", "1970-01-01"),
    ],
)
def test_a_result_may_go_into_a_type_that_reads_its_bytes(type_, term, value):
    assert after(f"ALTER TABLE t ADD w {type_}; UPDATE t SET w = {term} {ROW};", "w") == [(value,)]


@pytest.mark.parametrize(
    ("cql", "cause"),
    [
        (f"UPDATE t SET s = [1] {ROW} IF EXISTS;", "only static columns"),
        (f"DELETE s FROM t {ROW} IF EXISTS;", "only static columns"),
        ("DELETE FROM t WHERE k = 0 IF s = [1];", "c must be given"),
        ("DELETE FROM t WHERE k = 0 AND c > 0 IF s = [1];", "c must be given"),
        ("DELETE FROM t WHERE (k) = (0);", "must list clustering columns"),
        ("DELETE FROM t WHERE (k) IN ((0));", "must list clustering columns"),
        ("DELETE FROM t WHERE k IN (0, 0) AND c = 0 IF EXISTS;", "cannot use IN"),
        (f"UPDATE t SET v = intAsBlob(null) {ROW};", "gives a blob"),
        ("CREATE TYPE outer (inner u);", "must be written frozen"),
        ("CREATE TABLE n (k int PRIMARY KEY, n counter) WITH default_time_to_live = 5;", "do not expire"),
    ],
)
def test_refused(cql, cause):
    with pytest.raises(InputError, match=cause):
        after(cql)
