"""Literals in, SELECT JSON out, and the order between values."""

import io
import uuid
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cdclog.cql.types import Native
from cdclog.cql.values import sort_keys, wire
from cdclog.engine import log_schema
from cdclog.engine.columnar import encoding
from cdclog.engine.mutation_schema import plain_type
from cdclog.pipeline import simulate
from cdclog.query.output import ResultSet, write_jsonl
from tests.support.scripts import START, log_rows, project, seeded, state_rows

TYPES = 'CREATE TYPE a.point (x int, "Label" text);'
HUGE = "9" * 5000


def logged_json(type_, literal):
    cql = f"""{TYPES} CREATE TABLE a.b (k int PRIMARY KEY, v {type_}) WITH cdc = {{'enabled': true}};
        UPDATE a.b USING TIMESTAMP 1772352000120456 SET v = {literal} WHERE k = 0;"""
    script = simulate.read_script(cql, START)
    columns = {"v": log_schema.log_columns(script.schema.tables["a.b"])["v"]}
    batches = [log_schema.plain_batch(batch, columns) for batch in simulate.logs(script)["a.b"].to_batches()]
    write_jsonl(ResultSet("", columns, batches), out := io.StringIO(), with_name=False)
    return out.getvalue().removeprefix('{"v": ').removesuffix("}\n")


SPELLINGS = [
    ("tinyint", "-128", "-128"),
    ("bigint", "9223372036854775807", "9223372036854775807"),
    ("varint", f"-{HUGE}", f"-{HUGE}"),
    ("varint", "007", "7"),
    ("decimal", "1.500", "1.500"),
    ("decimal", f"{HUGE}.25", f"{HUGE}.25"),
    ("decimal", "12e400", "1.2E+401"),
    ("float", "0.1", "0.1"),
    ("double", "-1.5E-300", "-1.5e-300"),
    ("boolean", "TRUE", "true"),
    ("text", "'it''s; -- no comment'", '"it\'s; -- no comment"'),
    ("varchar", "$$a 'b'; /* c$$", "\"a 'b'; /* c\""),
    ("text", "''", '""'),
    ("text", "'\x1b[31m\u2028'", '"\\u001b[31m\\u2028"'),
    ("blob", "0xCAfe", '"0xcafe"'),
    ("blob", "0x", '"0x"'),
    ("inet", "'2001:0DB8:0:0:0:0:0:1'", '"2001:db8::1"'),
    ("uuid", "123E4567-E89B-42D3-A456-426614174000", '"123e4567-e89b-42d3-a456-426614174000"'),
    ("timestamp", "'2026-03-01T10:00:00.12+02:00'", '"2026-03-01 08:00:00.120Z"'),
    ("timestamp", "'2026-03-01'", '"2026-03-01 00:00:00.000Z"'),
    ("timestamp", "-1", '"1969-12-31 23:59:59.999Z"'),
    ("timestamp", "9223372036854775807", '"292278994-08-17 07:12:55.807Z"'),
    ("date", "2147483648", '"1970-01-01"'),
    ("date", "'-5877641-06-23'", '"-5877641-06-23"'),
    ("time", "'08:12:54.123'", '"08:12:54.123000000"'),
    ("duration", "14mo2w90m1ns", '"1y2mo14d1h30m1ns"'),
    ("duration", "-P1Y2DT3S", '"-1y2d3s"'),
    ("duration", "P0001-02-03T04:05:06", '"1y2mo3d4h5m6s"'),
    ("vector<float, 2>", "[1, 2.5]", "[1.0, 2.5]"),
    ("tuple<int, text, list<int>>", "(1, null, [2])", "[1, null, [2]]"),
    ("frozen<point>", "{\"Label\": 'p'}", '{"x": null, "Label": "p"}'),
    ("frozen<set<int>>", "{3, -1, 3}", "[-1, 3]"),
    ("frozen<list<int>>", "[]", "[]"),
    ("frozen<map<date, set<text>>>", "{'2026-01-02': {'b', 'a'}}", '{"2026-01-02": ["a", "b"]}'),
    ("map<frozen<list<int>>, timestamp>", "{[1, 2]: 0}", '{"[1, 2]": "1970-01-01 00:00:00.000Z"}'),
]
FUNCTIONS = [
    ("double", "NaN", "null"),
    ("bigint", "(bigint) 5", "5"),
    ("timestamp", "toTimestamp(now())", '"2026-03-01 08:00:00.120Z"'),
    ("timestamp", "current_timestamp()", '"2026-03-01 08:00:00.120Z"'),
    ("date", "toDate(system.now())", '"2026-03-01"'),
    ("time", "currentTime()", '"08:00:00.120000000"'),
    ("bigint", "toUnixTimestamp(b223c55e-6d07-11ea-7654-24e4fb3f20b9)", "1584969040910"),
    ("timeuuid", "minTimeuuid(0)", '"13814000-1dd2-11b2-8080-808080808080"'),
    ("timeuuid", "maxTimeuuid(0)", '"1381670f-1dd2-11b2-7f7f-7f7f7f7f7f7f"'),
    ("blob", "intAsBlob(-2)", '"0xfffffffe"'),
    ("text", "blobAsText(0x6869)", '"hi"'),
    ("decimal", "blobAsDecimal(decimalAsBlob(-1.25))", "-1.25"),
    ("frozen<set<int>>", "fromJson('[2, 1]')", "[1, 2]"),
]


@pytest.mark.parametrize(("type_", "literal", "expected"), SPELLINGS + FUNCTIONS, ids=lambda text: text[:24])
def test_a_value_is_logged_without_loss(type_, literal, expected):
    assert logged_json(type_, literal) == expected


@pytest.mark.parametrize(
    ("type_", "json"), [(t, json) for t, _, json in SPELLINGS], ids=lambda text: text[:24]
)
def test_json_reads_what_it_writes(type_, json):
    assert logged_json(type_, "fromJson('{}')".format(json.replace("'", "''"))) == json


def test_generated_values_are_distinct_and_repeat_on_a_retry():
    cql = """CREATE TABLE a.b (k uuid PRIMARY KEY, t timeuuid, u uuid) WITH cdc = {'enabled': true};
        INSERT INTO a.b (k, t, u) VALUES (uuid(), now(), uuid());
        INSERT INTO a.b (k, t, u) VALUES (uuid(), now(), uuid());"""
    rows = log_rows(cql)["a.b"]
    assert rows == log_rows(cql)["a.b"]
    generated = [[uuid.UUID(text) for text in row] for row in project(rows, "k", "t", "u")]
    assert len({value for row in generated for value in row}) == 6
    assert [[value.version for value in row] for row in generated] == [[4, 1, 4]] * 2


@pytest.mark.parametrize(
    ("type_", "ascending"),
    [
        ("varint", [f"-{HUGE}", "-100", "-99", "0", "9", "10", HUGE]),
        ("decimal", ["-1e30", "-1.55", "-1.5", "-1e-30", "0", "0.09", "0.1", "1e30"]),
        ("double", ["-Infinity", "-1", "-0.0", "0.0", "1e-300", "Infinity", "NaN"]),
        ("text", ["''", "'B'", "'a'", "'a\0'", "'ab'", "'\uffee'", "'\U0001f600'"]),
        ("inet", ["'::1'", "'9.0.0.0'", "'10.0.0.0'", "'ff00::'"]),
        ("date", ["'1969-12-31'", "'1970-01-01'"]),
        (
            "timeuuid",
            [
                "ffffffff-0000-1000-8000-000000000000",
                "00000000-0001-1000-8080-000000000000",
                "00000000-0001-1000-8000-000000000000",
                "00000000-0001-1000-7f00-000000000000",
            ],
        ),
        (
            "uuid",
            [
                "ffffffff-0000-1000-7f00-000000000000",
                "ffffffff-0000-1000-8000-000000000000",
                "00000000-0001-1000-8000-000000000000",
                "00000000-0000-4000-8000-000000000000",
            ],
        ),
        ("tuple<int, text>", ["(null, 'z')", "(-1, null)", "(-1, '')", "(0, 'a')"]),
        ("frozen<list<int>>", ["[]", "[-1]", "[-1, 0]", "[0]"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("order", ["ASC", "DESC"])
def test_rows_are_in_cql_order(type_, ascending, order):
    cql = f"""CREATE TABLE a.b (k int, c {type_}, n int, PRIMARY KEY (k, c))
        WITH CLUSTERING ORDER BY (c {order});"""
    for n in sorted(range(len(ascending)), key=lambda n: n * 5 % 3):
        cql += f"INSERT INTO a.b (k, c, n) VALUES (0, {ascending[n]}, {n});"
    found = [row["n"] for row in state_rows(cql, START)["a.b"]]
    assert found == sorted(range(len(ascending)), reverse=order == "DESC")


def signed(bits):
    return st.integers(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


VALUES = {
    "tinyint": signed(8),
    "smallint": signed(16),
    "int": signed(32),
    "date": signed(32),
    "timestamp": signed(64),
    "boolean": st.booleans(),
    "float": st.floats(width=32, allow_nan=False),
    "double": st.floats(allow_nan=False),
    "text": st.text(),
    "blob": st.binary(),
    "uuid": st.uuids(version=1).map(str) | st.uuids().map(str),
    "timeuuid": st.uuids(version=1).map(str),
    "decimal": st.decimals(allow_nan=False, allow_infinity=False).map(str),
}


@pytest.mark.parametrize("name", VALUES)
@seeded(30)
@given(st.data())
def test_columns_encode_as_single_values_do(name, data):
    type_, values = Native(name), data.draw(st.lists(VALUES[name], min_size=2))
    column, values = pa.array(values, plain_type(type_)).slice(1), values[1:]
    assert encoding.serialized(column, type_).to_pylist() == [wire.serialize(v, type_) for v in values]
    assert encoding.sort_keys(column, type_).to_pylist() == [sort_keys.sort_key(v, type_) for v in values]


@seeded(200)
@given(st.lists(VALUES["decimal"]))
def test_decimals_sort_by_value(texts):
    by_key = sorted(texts, key=lambda text: sort_keys.sort_key(text, Native("decimal")))
    assert list(map(Decimal, by_key)) == sorted(map(Decimal, texts))


@seeded(200)
@given(
    st.lists(
        signed(64)
        | st.sampled_from([2**63 - 1, -(2**63), 9223372036854775, 9223372036854776, -9223372036854776])
    )
)
def test_every_timestamp_survives_icebergs_type(millis):
    columns = {"v": Native("timestamp")}
    stored = log_schema.public_batch(pa.record_batch({"v": pa.array(millis, pa.int64())}), columns)
    assert log_schema.plain_batch(stored, columns)["v"].to_pylist() == millis
    for given_millis, stored_micros in zip(millis, stored["v"].cast(pa.int64()).to_pylist(), strict=True):
        assert abs(given_millis) * 1000 >= 2**63 or stored_micros == given_millis * 1000
