"""Bytes that the driver's own code has written are read as the CQL literals that they stand for."""

from datetime import date
from decimal import Decimal
from uuid import UUID

import pytest
from cassandra import cqltypes, util

from cdclog.pipeline import simulate
from cdclog.sources import wire_values
from cdclog.sources.tabular import casts
from cdclog.sources.tabular.text_values import ValueParser

ID = "78faf400-1616-11f1-9f75-cbf43e3deff7"
CASES = [
    ("tinyint", "ByteType", -128, "-128"),
    ("boolean", "BooleanType", False, "false"),
    ("float", "FloatType", float("-inf"), "-Infinity"),
    ("timestamp", "TimestampType", 2**62, str(2**62)),
    ("date", "SimpleDateType", date(1969, 12, 31), "'1969-12-31'"),
    ("time", "TimeType", util.Time(3_600_000_000_001), "'01:00:00.000000001'"),
    ("decimal", "DecimalType", Decimal("-34.90"), "-34.90"),
    ("varint", "IntegerType", -(10**30), str(-(10**30))),
    ("inet", "InetAddressType", "::1", "'::1'"),
    ("timeuuid", "TimeUUIDType", UUID(ID), ID),
    ("duration", "DurationType", util.Duration(-14, -3, -(2**62)), f"-14mo3d{2**62}ns"),
    ("frozen<list<text>>", "ListType(UTF8Type)", ["b", ""], "['b', '']"),
    ("frozen<set<timestamp>>", "SetType(TimestampType)", [-1, 2**62], f"{{-1, {2**62}}}"),
    (
        "frozen<map<uuid, date>>",
        "MapType(UUIDType,SimpleDateType)",
        {UUID(ID): date(1, 1, 1)},
        f"{{{ID}: '0001-01-01'}}",
    ),
    ("tuple<int, blob, int>", "TupleType(Int32Type,BytesType,Int32Type)", (None, b"", 1), "(null, 0x, 1)"),
    ("frozen<u>", "TupleType(Int32Type)", (1,), '{"A": 1}'),
    ("frozen<u>", "TupleType(Int32Type,UTF8Type,Int32Type)", (1, "b", 3), "{\"A\": 1, b: 'b'}"),
    ("vector<float, 2>", "VectorType(FloatType,2)", [1.5, -2], "[1.5, -2]"),
    ("vector<text, 2>", "VectorType(UTF8Type,2)", ["a" * 200, "b"], f"['{'a' * 200}', 'b']"),
]


def written(type_, literal):
    cql = f"""CREATE TYPE ks.u ("A" int, b text); CREATE TABLE ks.t (pk int PRIMARY KEY, v {type_});
              INSERT INTO ks.t (pk, v) VALUES (1, {literal});"""
    script = simulate.read_script(cql, 0)
    return script.schema.tables["ks.t"].current.by_name["v"].type, script.writes["ks.t"][
        "value_1"
    ].to_pylist()


@pytest.mark.parametrize(("name", "driver_type", "value", "literal"), CASES, ids=[case[0] for case in CASES])
def test_a_value(name, driver_type, value, literal):
    type_, expected = written(name, literal)
    found = wire_values.column([cqltypes.lookup_casstype(driver_type).serialize(value, 4), None], type_)
    converted = casts.convert(found.values, type_, ValueParser())
    assert (found.errors, converted.errors, converted.values.to_pylist()) == ({}, {}, [*expected, None])


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("int", b"", "an empty value is no int"),
        ("uuid", b"\1", "0x01 is no uuid"),
        ("duration", b"\xff", "0xff is no duration"),
        (
            "frozen<list<int>>",
            bytes.fromhex("000000010000000401"),
            "0x000000010000000401 is no frozen<list<int>>",
        ),
    ],
)
def test_bytes_that_are_no_value(name, data, message):
    assert wire_values.column([None, data], written(name, "null")[0]).errors == {1: message}
