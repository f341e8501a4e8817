"""Rows and statement records give the log of the CQL that they stand for."""

import gzip
import json
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

from cdclog import InputError
from cdclog.sources import splits
from cdclog.sources.formats import parquet
from tests.support.exports import parquet_of, records_jsonl
from tests.support.reading import in_time_order, read
from tests.support.scripts import START, log_rows, project

SCHEMA = """CREATE TYPE ks.u (a int, b text);
CREATE TABLE ks.t (pk int, ck int, s int STATIC, v text, n int, l list<int>, m map<text, int>, u u,
  PRIMARY KEY (pk, ck)) WITH cdc = {'enabled': true, 'preimage': 'full', 'postimage': true};
"""
AT = f"USING TIMESTAMP {START}"
ROW = "WHERE pk = 1 AND ck = 2"


def log_of(cql, schema=SCHEMA):
    return in_time_order(log_rows(schema + cql)["ks.t"])


def as_csv(*records):
    names = list(dict.fromkeys(name for record in records for name in record))

    def cell(value):
        text = value if isinstance(value, str) else json.dumps(value)
        return "" if value is None else '"' + text.replace('"', '""') + '"'

    return (
        "\n".join([",".join(names), *(",".join(cell(r.get(name)) for name in names) for r in records)]) + "\n"
    )


def as_parquet(*records):
    names = dict.fromkeys(name for record in records for name in record)
    types = {"m": pa.map_(pa.string(), pa.int64())}
    return parquet_of({name: pa.array([r.get(name) for r in records], types.get(name)) for name in names})


WRITERS = {"rows.jsonl": records_jsonl, "rows.csv": as_csv, "rows.parquet": as_parquet}


@pytest.mark.parametrize(
    ("row", "cql"),
    [
        ({"v": "a", "n": None}, f"INSERT INTO ks.t (pk, ck, v) VALUES (1, 2, 'a') {AT}"),
        ({"cdc$operation": "Update", "n": 3, "cdc$ttl": 60}, f"UPDATE ks.t {AT} AND TTL 60 SET n = 3 {ROW}"),
        ({"cdc$operation": 1, "cdc$deleted_v": True}, f"UPDATE ks.t {AT} SET v = null {ROW}"),
        ({"cdc$operation": "delete", "v": "old"}, f"DELETE FROM ks.t {AT} {ROW}"),
        ({"cdc$operation": "partition delete", "ck": None}, f"DELETE FROM ks.t {AT} WHERE pk = 1"),
        ({"cdc$operation": 6}, f"DELETE FROM ks.t {AT} WHERE pk = 1 AND ck > 2"),
        ({"s": 5, "v": "a"}, f"INSERT INTO ks.t (pk, ck, s, v) VALUES (1, 2, 5, 'a') {AT}"),
        ({"s": 5, "ck": None}, f"INSERT INTO ks.t (pk, s) VALUES (1, 5) {AT}"),
        (
            {"l": [3, 1], "m": {"b": 1, "a": 2}, "u": {"b": "x"}},
            f"INSERT INTO ks.t (pk, ck, l, m, u) VALUES (1, 2, [3, 1], {{'a': 2, 'b': 1}}, {{b: 'x'}}) {AT}",
        ),
        (
            {"cdc$operation": "update", "l": [3], "cdc$deleted_elements_m": ["z"]},
            f"UPDATE ks.t {AT} SET l = l + [3], m = m - {{'z'}} {ROW}",
        ),
        ({"cdc$operation": "update", "l": [3], "cdc$deleted_l": True}, f"UPDATE ks.t {AT} SET l = [3] {ROW}"),
    ],
    ids=lambda value: value[:60] if isinstance(value, str) else "",
)
@pytest.mark.parametrize("name", WRITERS)
def test_a_row_is_logged_as_its_statement_is(name, row, cql):
    content = WRITERS[name]({"pk": 1, "ck": 2, "cdc$writetime": START} | row)
    assert read(SCHEMA, {name: content}).log() == log_of(cql)


@pytest.mark.parametrize("name", WRITERS)
def test_two_bounds_make_one_range_across_splits(name, monkeypatch):
    monkeypatch.setattr(splits, "SPLIT_BYTES", 40)
    monkeypatch.setattr(parquet, "_BATCH_ROWS", 1)
    bounds = [{"pk": 1, "ck": ck, "cdc$writetime": START, "cdc$operation": op} for ck, op in ((2, 5), (9, 8))]
    expected = log_of(f"DELETE FROM ks.t {AT} WHERE pk = 1 AND ck >= 2 AND ck < 9")
    assert read(SCHEMA, {name: WRITERS[name](*bounds, *bounds)}).log() == expected


@pytest.mark.parametrize("name", WRITERS)
def test_a_timestamp_column_of_ones_own_and_null_as_delete(name):
    content = WRITERS[name](
        {"pk": 1, "ck": 2, "v": None, "n": 1, "changed": "2023-11-14T23:13:20.000001+01:00"}
    )
    reading = read(SCHEMA, {name: content}, timestamp_column="changed", null_deletes=True)
    cql = f"INSERT INTO ks.t (pk, ck, v, n) VALUES (1, 2, null, 1) USING TIMESTAMP {START + 1}"
    assert reading.log() == log_of(cql)


def test_a_row_of_a_compact_table_is_an_update_and_needs_a_value():
    schema = "CREATE TABLE ks.t (k int, c int, {}PRIMARY KEY (k, c)) WITH COMPACT STORAGE AND cdc = true;"
    assert project(read(schema.format(""), {"r.csv": "k,c\n1,2\n"}).log(), "op", "c") == [(1, 2)]
    with pytest.raises(InputError, match="must give a value"):
        read(schema.format("v int, "), {"r.csv": "k,c\n1,2\n"})


def test_rows_without_timestamps_keep_their_order():
    rows = read(SCHEMA, {"r.csv": "pk,ck,v\n1,2,c\n1,2,b\n1,2,a\n"}, postimage=False).log()
    assert project(rows, "op", "v") == [(2, "c"), (0, "c"), (2, "b"), (0, "b"), (2, "a")]


@pytest.mark.parametrize(
    ("type_", "cell", "expected"),
    [
        ("tinyint", pa.array([-128], pa.int64()), -128),
        ("bigint", pa.array([7.0]), 7),
        ("varint", pa.array([2**63], pa.uint64()), 2**63),
        ("decimal", pa.array([Decimal("1.50")]), Decimal("1.50")),
        ("double", pa.array([3]), 3),
        ("uuid", pa.array([UUID(int=10).bytes], pa.uuid()), str(UUID(int=10))),
        ("text", pa.array(["a"]).dictionary_encode(), "a"),
        ("text", pa.array([""], pa.large_string()), ""),
        ("timestamp", pa.array([datetime(2026, 3, 1, tzinfo=UTC)]), "2026-03-01 00:00:00.000Z"),
        ("date", pa.array([date(2026, 3, 1)]), "2026-03-01"),
        ("time", pa.array([3_600_000_001], pa.time64("us")), "01:00:00.000001000"),
        ("set<int>", pa.array([[3, -1, 3]]), [-1, 3]),
        ("vector<float, 2>", pa.array([[0.5, 1]], pa.list_(pa.float64(), 2)), [Decimal("0.5"), 1]),
        ("tuple<int, text>", pa.array([{"x": 1, "y": None}]), [1, None]),
    ],
)
def test_parquet_types(type_, cell, expected):
    schema = f"CREATE TABLE ks.t (k int PRIMARY KEY, v {type_});"
    assert read(schema, {"p": parquet_of({"k": [1], "v": cell})}).state() == [{"k": 1, "v": expected}]


def test_the_table_comes_from_the_record_or_the_path():
    schema = SCHEMA + SCHEMA.partition("\n")[2].replace("ks.t", "ks.t2")
    files = {"ks.t2/a.csv": "pk,ck\n1,1\n", "b.jsonl": records_jsonl({"cdc$table": "ks.t", "pk": 2, "ck": 2})}
    reading = read(schema, files)
    assert (project(reading.state("ks.t2"), "pk"), project(reading.state(), "pk")) == ([(1,)], [(2,)])
    with pytest.raises(InputError, match="which table is this for"):
        read(schema, {"c.csv": "pk,ck\n1,1\n"})


def test_the_rows_of_a_table_that_was_passed_over_go_to_no_other():
    schema = SCHEMA + "CREATE TABLE ks.geo (pk int PRIMARY KEY, ck 'PointType');"
    with pytest.raises(InputError, match=r"table ks\.geo was passed over"):
        read(schema, {"ks.geo/a.csv": "pk,ck\n1,1\n"})


@pytest.mark.parametrize("pack", [gzip.compress, lambda data: pa.compress(data, "zstd", asbytes=True)])
@pytest.mark.parametrize(
    "text",
    [
        f"pk,ck,cdc$writetime\n1,2,{START}\n",
        records_jsonl({"pk": 1, "ck": 2, "cdc$writetime": START}),
        f"INSERT INTO ks.t (pk, ck) VALUES (1, 2) {AT};",
    ],
)
def test_compressed_text_in_two_members(pack, text):
    content = pack(text[:9].encode()) + pack(text[9:].encode())
    assert read(SCHEMA, {"data": content}).log() == log_of(f"INSERT INTO ks.t (pk, ck) VALUES (1, 2) {AT}")
    assert "cut short" in read(SCHEMA, {"data": content[:-4]}).warnings[0]


@pytest.mark.parametrize(
    ("record", "cql"),
    [
        (
            {
                "cql": "INSERT INTO t (pk, ck, v) VALUES (?, ?, ?)",
                "values": [1, 2, "'; --?"],
                "keyspace": "ks",
            },
            f"INSERT INTO ks.t (pk, ck, v) VALUES (1, 2, '''; --?') {AT}",
        ),
        (
            {
                "cql": "UPDATE ks.t SET n = :k, m[:e] = 1, u = {a::k} WHERE pk = :k AND ck = 2;",
                "values": {"K": 1, "e": "x"},
            },
            f"UPDATE ks.t {AT} SET n = 1, m['x'] = 1, u = {{a: 1}} {ROW}",
        ),
        (
            {
                "cql": "UPDATE ks.t USING TTL ? AND TIMESTAMP ? SET l = l + ? WHERE pk = 1 AND ck IN ?",
                "values": [5, 9, [1], [2, 3]],
            },
            "UPDATE ks.t USING TTL 5 AND TIMESTAMP 9 SET l = l + [1] WHERE pk = 1 AND ck IN (2, 3)",
        ),
        (
            {"cql": "INSERT INTO ks.t JSON ? DEFAULT UNSET", "values": ['{"pk": 1, "ck": 2}'], "id": 77},
            f"INSERT INTO ks.t (pk, ck) VALUES (1, 2) {AT}",
        ),
        (
            {
                "cql": f"BEGIN BATCH UPDATE ks.t SET v = ? {ROW}; DELETE FROM ks.t WHERE pk = ?; APPLY BATCH",
                "values": [None, 1],
            },
            f"BEGIN BATCH {AT} UPDATE ks.t SET v = null {ROW}; DELETE FROM ks.t WHERE pk = 1; APPLY BATCH",
        ),
    ],
    ids=lambda value: value[:60] if isinstance(value, str) else "",
)
def test_a_statement_record_is_logged_as_its_statement_is(record, cql):
    assert read(SCHEMA, {"outbox": records_jsonl(record | {"timestamp": START})}).log() == log_of(cql)


def test_records_may_change_the_schema_and_have_conditions():
    insert = {"cql": "INSERT INTO t (pk, ck, w) VALUES (1, 2, ?) IF NOT EXISTS"}
    records = [{"cql": "USE ks"}, {"cql": "ALTER TABLE t ADD w int"}, {"cql": "SELECT * FROM t"}]
    records += [insert | {"values": [n], "timestamp": f"2026-01-0{n}T00:00:00Z"} for n in (2, 1)]
    reading = read(SCHEMA, {"outbox": records_jsonl(*records)})
    assert (project(reading.log(), "op", "w"), reading.ignored) == ([(2, 1), (9, 1)], {"are not writes": 1})


def test_bound_values_make_generated_ids_differ():
    schema = "CREATE TABLE ks.t (k uuid PRIMARY KEY, v int);"
    records = [
        {"cql": "INSERT INTO ks.t (k, v) VALUES (uuid(), ?)", "values": [n], "timestamp": 1} for n in (1, 2)
    ]
    assert len(read(schema, {"outbox": records_jsonl(*records)}).state()) == 2
