"""Log rows for cases worked out from ScyllaDB's documented behaviour."""

import subprocess
import sys

import pyarrow as pa
import pytest

import cdclog
from cdclog.engine.cdc_log import materialize
from tests.support.local_site import LocalSite, without_jvm
from tests.support.model import random_scenario
from tests.support.scripts import START, log_rows, project, state_rows

ALL_IMAGES = "'preimage': 'full', 'postimage': true"


def table(columns, key="k, c", cdc="", more=""):
    options = f"cdc = {{'enabled': true{cdc and ', '}{cdc}}} {more}"
    return f"CREATE TABLE a.t ({columns}, PRIMARY KEY ({key})) WITH {options};"


def logged(cql, *columns, **options):
    return project(log_rows(cql, **options)["a.t"], *columns)


def test_the_log_has_scyllas_columns_in_scyllas_order():
    log = cdclog.simulate(table("k int, c int, v int, l list<text>"))["a.t"]
    assert log.column_names == [
        *("cdc$stream_id", "cdc$time", "cdc$batch_seq_no", "c", "cdc$deleted_elements_l", "cdc$deleted_l"),
        *("cdc$deleted_v", "cdc$end_of_batch", "cdc$operation", "cdc$ttl", "k", "l", "v"),
    ]
    assert log["l"].type == pa.map_(pa.string(), pa.string())


def test_case_comments_and_statements_that_are_not_writes():
    cql = """\ufeff-- a comment; with 'a quote
        create KEYSPACE If Not Exists Shop with replication = {'class': 'SimpleStrategy'}; Use SHOP;
        CONSISTENCY QUORUM
        CREATE TABLE "T" (Key int PRIMARY KEY, "Key" text, "a ""b"";" int, /* ; */ ttl int,)
            WITH comment = 'x;y' AND CDC = {'ENABLED': '1'};
        TRACING ON;
        SELECT * FROM "T" WHERE key = 1; // trailing
        CREATE INDEX ON "T" (ttl);
        begin unlogged batch;
            insert into "T" (KEY, "Key", "a ""b"";", ttl) values (1, 'APPLY BATCH;', 2, 3)
        apply /* now */ batch"""
    assert [(r["key"], r["Key"], r['a "b";'], r["ttl"]) for r in log_rows(cql)["shop.T"]] == [
        (1, "APPLY BATCH;", 2, 3)
    ]


@pytest.mark.parametrize(
    ("order", "where", "explicit"),
    [
        ("ASC, d ASC", "c < 3", [(5, None, None), (8, 3, None)]),
        ("DESC, d ASC", "c < 3", [(6, 3, None), (7, None, None)]),
        ("DESC, d ASC", "c > 1 AND c <= 5", [(5, 5, None), (8, 1, None)]),
        ("ASC, d ASC", "c IN (2, 1)", [(5, 1, None), (7, 1, None), (5, 2, None), (7, 2, None)]),
        ("ASC, d ASC", "c = 1 AND d > 5", [(6, 1, 5), (7, 1, None)]),
        ("ASC, d ASC", "c = 1 AND d >= 3 AND d <= 3", [(3, 1, 3)]),
        ("ASC, d ASC", "c > 3 AND c < 3", []),
        ("DESC, d DESC", "(c, d) > (1, 2)", [(5, None, None), (8, 1, 2)]),
        ("ASC, d DESC", "(c, d) < (5, 5)", [(5, None, None), (8, 5, None), (6, 5, 5), (7, 5, None)]),
    ],
)
def test_range_bounds(order, where, explicit):
    cql = table("k int, c int, d int", "k, c, d", more=f"AND CLUSTERING ORDER BY (c {order})")
    cql += f"DELETE FROM a.t WHERE k = 0 AND {where};"
    assert logged(cql, "op", "c", "d", open_bounds="explicit") == explicit
    assert logged(cql, "op", "c", "d") == [row for row in explicit if row[1] is not None]


def test_default_ttl_splits_like_using_ttl_and_zero_overrides_it():
    cql = (
        table("k int, c int, a int, b int", more="AND default_time_to_live = 9")
        + """
        INSERT INTO a.t (k, c, a, b) VALUES (0, 0, 1, null);
        INSERT INTO a.t (k, c, a, b) VALUES (0, 0, 1, null) USING TTL 0;"""
    )
    assert logged(cql, "op", "ttl", "a", "cdc$deleted_b", "cdc$end_of_batch") == [
        (2, 9, 1, None, None),
        (1, None, None, True, True),
        (2, None, 1, True, True),
    ]


def test_a_cell_is_gone_from_images_at_its_timestamp_plus_its_ttl():
    cql = (
        table("k int, c int, a int, b int", cdc=ALL_IMAGES)
        + """
        UPDATE a.t USING TIMESTAMP 1000000 AND TTL 1 SET a = 1 WHERE k = 0 AND c = 0;
        UPDATE a.t USING TIMESTAMP 1999999 SET b = null WHERE k = 0 AND c = 0;
        UPDATE a.t USING TIMESTAMP 2000000 SET b = 2 WHERE k = 0 AND c = 0;"""
    )
    assert logged(cql, "op", "a", "b")[2:] == [
        (0, 1, None),
        (1, None, None),
        (9, 1, None),
        (1, None, 2),
        (9, None, 2),
    ]


def test_keys_only_deltas_leave_the_images_whole():
    cql = (
        table("k int, v int", "k", f"'delta': 'keys', {ALL_IMAGES}")
        + """
        UPDATE a.t USING TTL 7 SET v = 1 WHERE k = 0; DELETE FROM a.t WHERE k = 0;"""
    )
    assert logged(cql, "op", "ttl", "k", "v") == [
        (1, 7, 0, None),
        (9, None, 0, 1),
        (0, None, 0, 1),
        (4, None, 0, None),
    ]


def test_json_sets_omitted_columns_to_null_unless_told_not_to():
    cql = (
        table('k int, "V" int, w int', "k")
        + """
        INSERT INTO a.t JSON '{"K": "1", "\\"V\\"": 2}';
        INSERT INTO a.t JSON '{"k": 1, "w": 3}' DEFAULT UNSET;"""
    )
    assert logged(cql, "V", "cdc$deleted_V", "w", "cdc$deleted_w") == [
        (2, None, None, True),
        (None, None, 3, None),
    ]


def test_a_repeated_write_is_logged_once_and_a_rival_gets_its_own_time():
    cql = (
        table("k int, a int, b int", "k")
        + """
        UPDATE a.t USING TIMESTAMP 5 SET a = 1, b = 2 WHERE k = 0;
        update a.t using timestamp 5 set b=2, a=1 where k in (0);
        UPDATE a.t USING TIMESTAMP 5 SET a = 2, b = 1 WHERE k = 0;"""
    )
    rows = logged(cql, "micros", "a", "cdc$time")
    assert sorted(row[:2] for row in rows) == [(5, 1), (5, 2)]
    assert rows[0][2] != rows[1][2]


def test_conditions_are_decided_in_timestamp_order():
    cql = (
        table("k int, v int", "k")
        + f"""
        INSERT INTO a.t (k, v) VALUES (0, 1) IF NOT EXISTS;
        UPDATE a.t SET v = 2 WHERE k = 0 IF v = 1;
        UPDATE a.t SET v = 3 WHERE k = 0 IF v IN (7, 8);
        UPDATE a.t USING TIMESTAMP {START} SET v = 7 WHERE k = 0;"""
    )
    assert logged(cql, "op", "v") == [(1, 7), (1, 3)]


def test_a_compact_table_has_no_row_marker():
    cql = (
        table("k int, c int, v int", more="AND COMPACT STORAGE")
        + """
        INSERT INTO a.t (k, c, v) VALUES (0, 0, 1); DELETE v FROM a.t WHERE k = 0 AND c = 0;"""
    )
    assert logged(cql, "op") == [(1,), (1,)]
    assert state_rows(cql, START)["a.t"] == []


def test_a_compact_table_of_keys_alone_logs_updates_and_keeps_its_rows(tmp_path):
    cql = (
        table("k int, c int", cdc=ALL_IMAGES, more="AND COMPACT STORAGE")
        + "INSERT INTO a.t (k, c) VALUES (0, 0);" * 2
        + "DELETE FROM a.t WHERE k = 0 AND c = 0; INSERT INTO a.t (k, c) VALUES (0, 1);"
    )
    assert logged(cql, "op") == [(op,) for op in (1, 9, 0, 1, 9, 0, 3, 1, 9)]
    assert state_rows(cql, START)["a.t"] == [{"k": 0, "c": 1}]
    with without_jvm():
        LocalSite(tmp_path / "warehouse").publish(cql)  # which fails if a rule is broken


def test_large_images_are_cut_into_batches_without_changing_the_log(monkeypatch):
    scripts = [random_scenario(seed, reorderable=True).cql for seed in range(10)]
    whole = list(map(log_rows, scripts))
    monkeypatch.setattr(materialize, "IMAGE_BYTES_PER_BATCH", 40)
    assert list(map(log_rows, scripts)) == whole
    assert max(len(log.to_batches()) for cql in scripts for log in cdclog.simulate(cql).values()) > 3


def test_simulate_loads_no_spark_airflow_or_great_expectations():
    program = f"""import sys, cdclog
assert len(cdclog.simulate({table("k int", "k") + "DELETE FROM a.t WHERE k = 1"!r})["a.t"]) == 1
assert not {{"pyspark", "py4j", "airflow", "great_expectations"}} & set(sys.modules)"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
