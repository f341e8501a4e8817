"""Operations, casts and functions in a value. Each result is Cassandra's, unless ScyllaDB is named."""

from decimal import Decimal

import pytest

from tests.support.scripts import START, state_rows


def written(type_, term):
    cql = f"""CREATE TYPE a.u (x int, y text); CREATE TABLE a.t (k int PRIMARY KEY, v {type_});
        INSERT INTO a.t (k, v) VALUES (1, {term}) USING TIMESTAMP {START};"""
    [row] = state_rows(cql, START)["a.t"]
    return row["v"]


@pytest.mark.parametrize(
    ("type_", "term", "value"),
    [
        ("int", "1 + 2 * 3 - 8 / 2 % 3", 6),
        ("int", "(1 + 2) * -(3)", -9),
        ("int", "10 - 3 - 2", 5),
        ("int", "-7 / 2", -3),
        ("int", "-7 % 2", -1),
        ("int", "1 + null", None),
        ("int", "2147483647 + 1", -2147483648),
        ("tinyint", "127 + 1", -128),
        ("bigint", "2147483647 + 1", 2147483648),
        ("double", "1 / 2", 0.5),
        ("double", "1 + 2 + 3", 6),
        ("decimal", "1 / 3", Decimal("0." + "3" * 32)),
        ("decimal", "1.10 + 2.20", Decimal("3.30")),
        ("varint", f"{10**30} * {10**30}", 10**60),
        ("blob", "1 + 2", "0x00000003"),
        ("text", "'a' + 'é'", "aé"),
        ("timestamp", "'2020-01-31' + 1mo", "2020-02-29 00:00:00.000Z"),
        ("timestamp", "toTimestamp(now()) + 2d - 1h", "2023-11-16 21:13:20.000Z"),
        ("timestamp", "floor((timestamp)'2026-03-31 10:20', 1h)", "2026-03-31 10:00:00.000Z"),
        ("date", "current_date() - 1w", "2023-11-07"),
        ("int", "CAST(1.9 AS int)", 1),
        ("tinyint", "CAST(300 AS tinyint)", 44),
        ("text", "CAST(1e10 AS text)", "1.0E10"),
        ("text", "CAST((timestamp)0 AS text)", "1970-01-01T00:00:00.000Z"),
        ("double", "round(-2.5) + abs(-1.5)", -0.5),
        ("int", "collection_sum({1, 2, 2})", 3),
        ("int", "collection_max((list<int>)[1, 3, 2])", 3),
        ("frozen<set<int>>", "map_keys({2: 'a', 1: 'b'})", [1, 2]),
        ("text", "mask_inner('hello', 1, 1)", "h***o"),
        ("text", "to_json({1: 'a'})", '{"1": "a"}'),
        ("bigint", "token(1)", -4069959284402364209),
        ("duration", "blob_as_duration(0x020406)", "1mo2d3ns"),
        ("list<int>", "[1 + 1, 2 * 2]", [2, 4]),
        ("timestamp", "'NOW'", "2023-11-14 22:13:20.000Z"),
        ("timestamp", "'2026-02-28 24:00'", "2026-03-01 00:00:00.000Z"),
        ("timestamp", "'2026-02-30'", "2026-02-28 00:00:00.000Z"),
        ("varint", "(int)3000000000", 3000000000),
    ],
)
def test_a_value(type_, term, value):
    assert written(type_, term) == value


@pytest.mark.parametrize(
    ("type_", "term", "value"),
    [
        ("blob", "(int)1", "0x00000001"),
        ("blob", "(text)'a'", "0x61"),
        ("list<blob>", "[(smallint)-1]", ["0xffff"]),
        ("u", "(1, 'a')", {"x": 1, "y": "a"}),
        ("list<frozen<u>>", "[(1)]", [{"x": 1, "y": None}]),
        ("map<int, int>", "{1: 10, 2: 0, 1: 20}", {"1": 10, "2": 0}),
        ("frozen<map<int, int>>", """fromJson('{"1": 10, "01": 20, "1": 30}')""", {"1": 10}),
        ("list<bigint>", "fromJson('[1e3, 1.0, -2.50E1]')", [1000, 1, -25]),
        ("timestamp", "fromJson('1e3')", "1970-01-01 00:00:01.000Z"),
    ],
)
def test_a_value_on_scylla(type_, term, value):
    assert written(type_, term) == value


def test_an_inner_operation_takes_the_type_of_the_column():
    assert written("bigint", "2147483647 + 1 + 1") == 2147483649
    assert written("int", "100 * 100 + 100 * 100") == 20000
