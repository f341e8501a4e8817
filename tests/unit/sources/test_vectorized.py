"""The vectorized reader gives the mutations, and the errors, that the parser gives."""

import os
from random import Random

import pytest

from cdclog.cql.parser.splitter import spans
from cdclog.sources.statements.vectorized.scanner import ScannedText
from tests.support.both_readers import fallbacks, read
from tests.support.fuzz import mangled
from tests.support.model import random_scenario

EXAMPLES = int(os.environ.get("CDCLOG_TEST_EXAMPLES", "60"))
SCHEMA = b"""CREATE TYPE ks.u (a int, b text);
CREATE TABLE ks.t (k text, c int, i tinyint, f float, s text, a ascii, at timestamp, day date, b boolean,
  x blob, id timeuuid, d duration, tags set<int>, m map<decimal, text>, l list<int>, u u, st int STATIC,
  PRIMARY KEY (k, c)) WITH cdc = {'enabled': true} AND default_time_to_live = 9;
"""


def test_random_scripts():
    scripts = [random_scenario(seed).cql.encode() for seed in range(EXAMPLES)]
    assert sum(map(fallbacks, scripts)) < 0.75 * sum(read(text, False)[1] for text in scripts)


def test_mangled_scripts():
    for seed in range(EXAMPLES):
        rng, lines = Random(seed), random_scenario(seed).cql.encode().splitlines(keepends=True)
        writes = (b"INSERT", b"UPDATE", b"DELETE", b"BEGIN")
        damaged = [
            mangled(line, rng) if line.startswith(writes) and rng.random() < 0.3 else line for line in lines
        ]
        fallbacks(b"".join(damaged))


@pytest.mark.parametrize(
    "statement",
    [
        "INSERT INTO ks.t (k, c, s, st) VALUES ('a;b', -1, 'it''s -- \"é\"', 2) USING TTL 5 AND TIMESTAMP 7;",
        "update ks.t set s = '', a = '''', b = TRUE, x = 0xAb, d = 1h30m, f = 1e3 where k = '?' and c = 0;",
        "UPDATE ks.t SET at = 5, day = '2026-03-01' WHERE k='k' AND c=0;",
        "UPDATE ks.t SET id = a0000000-0000-1000-8000-00000000000b WHERE k='k' AND c=0;",
        "-- it's\nUPDATE ks.t /* 'a; 5 */ SET \"s\" = 'x', i = null WHERE k = 'k' AND c = 0 // 1;\n;;",
        "UPDATE ks.t SET tags = {3, 1}, m = m + {2.5: 'b', 1: 'a'}, u.b = null, u.a = 1 WHERE k='k' AND c=0;",
        "DELETE tags, m[1.0] FROM ks.t WHERE k = 'k' AND c IN (1);",
        "UPDATE ks.t USING TTL 1 SET s = $$it's$$, f = -Infinity WHERE k = 'k' AND c = 0;",
        "DELETE FROM ks.t WHERE k = 'k' AND c > 1;",
        "DELETE FROM ks.t WHERE k = 'k' AND c < 1 AND c >= -1;",
        "begin unlogged batch; DELETE FROM ks.t USING TIMESTAMP 1 WHERE k = 'k'; apply batch ;",
        "BEGIN BATCH USING TIMESTAMP 8 UPDATE ks.t SET l = l + [1, 2] WHERE k = 'k' AND c = 0;\n"
        "  INSERT INTO ks.t (k, c, l) VALUES ('j', 1, [3]);\n  DELETE FROM ks.t WHERE k = 'i';\nAPPLY BATCH;",
    ],
)
def test_usual_statements_need_no_parser(statement):
    assert fallbacks(SCHEMA + statement.encode() * 2) == 0


@pytest.mark.parametrize(
    ("template", "valid", "others"),
    [
        ("i = {}", "1", ["128", "1.0", "'1'", "1-1", "true", "1e+1", "0x01", "5--\n", "?"]),
        ("s = {}", "'a'", ["1", "true", "'\udcff'", "?"]),
        ("a = {}", "'a'", ["'é'", "1"]),
        ("f = {}", "1.5", ["1e39", "'1.5'", "1.2.3"]),
        ("at = {}", "'2026-03-01 10:00:00Z'", ["2026-03-01", "'2026-02-30 10:00:00Z'", "1.5", "'3/14/2026'"]),
        ("day = {}", "5", ["2026-03-01", "' 5'"]),
        ("b = {}", "true", ["'true'", "1"]),
        ("x = {}", "0x00", ["0x0", "'0x00'", "12"]),
        ("id = {}", "00000000-0000-1000-8000-000000000000", ["00000000-0000-4000-8000-000000000000"]),
        ("tags = {{1, {}}}", "2", ["1", "null"]),
        ("m = {{1.0: 'a', {}: 'b'}}", "2", ["1.00"]),
    ],
)
def test_odd_values_fall_back_to_the_parser(template, valid, others):
    lines = [
        f"UPDATE ks.t SET {template.format(value)} WHERE k = 'k' AND c = 0;\n" for value in (valid, *others)
    ]
    assert fallbacks(SCHEMA + "".join(lines).encode(errors="surrogateescape")) == len(others)


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE ks.t SET i = 1 WHERE k = '' AND c = 0;",
        f"UPDATE ks.t SET i = 1 WHERE k = '{'k' * 70_000}' AND c = 0;",
        "UPDATE ks.t USING TTL -1 SET i = 1 WHERE k = 'k' AND c = 0;",
        "UPDATE ks.t USING TTL '1' SET i = 1 WHERE k = 'k' AND c = 0;",
        "UPDATE ks.t USING TIMESTAMP 1700000000000000000 SET i = 1 WHERE k = 'k' AND c = 0;",
        "UPDATE ks.t USING TIMEOUT 5 SET i = 1 WHERE k = 'k' AND c = 0;",
        "UPDATE ks.t SET id = now() WHERE k = 'k' AND c = 0;",
        "UPDATE ks.t SET l[0] = 1 WHERE k = 'k' AND c = 0;",
        "UPDATE ks.t SET l = [1] + l WHERE k = 'k' AND c = 0;",
        "UPDATE ks.t SET i = 1 WHERE k = 'k' AND c IN (1, 1);",
        "DELETE FROM ks.t WHERE k = 'k' AND c >= 1 AND c <= 1;",
        "DELETE FROM ks.t WHERE k = 'k' AND c > 2 AND c < 1;",
        "UPDATE ks.t SET u = {a: 1, a: 'x'} WHERE k = 'k' AND c = 0;",
        "BEGIN BATCH; APPLY BATCH;",
        "BEGIN BATCH USING TTL 1 DELETE FROM ks.t WHERE k = 'k'; APPLY BATCH;",
        "BEGIN BATCH USING TIMESTAMP 1 DELETE FROM ks.t WHERE k = 'k';"
        " DELETE FROM ks.t USING TIMESTAMP 2 WHERE k = 'j'; APPLY BATCH;",
        "BEGIN BATCH DELETE FROM ks.t WHERE k='k'; BEGIN BATCH DELETE FROM ks.t WHERE k='k'; APPLY BATCH;",
    ],
    ids=lambda statement: statement[:70],
)
def test_odd_statements_fall_back_to_the_parser(statement):
    assert fallbacks(SCHEMA + statement.encode() * 2) == 2


@pytest.mark.parametrize("order", ["ASC", "DESC"])
@pytest.mark.parametrize(
    ("type_", "low", "high"),
    [
        ("int", "-2", "1"),
        ("text", "'a'", "'ab'"),
        ("decimal", "9.5", "10"),
        ("boolean", "false", "true"),
        ("timeuuid", "ffffffff-0000-1000-8000-000000000000", "00000000-0001-1000-8000-000000000000"),
    ],
)
def test_only_a_range_with_its_bounds_in_order_needs_no_parser(type_, low, high, order):
    script = f"""CREATE TABLE ks.t (k int, a int, c {type_}, z int, PRIMARY KEY (k, a, c, z))
      WITH CLUSTERING ORDER BY (a ASC, c {order}, z ASC);"""
    deletes = "".join(
        f"DELETE FROM ks.t WHERE k = 1 AND a = 2 AND c {above} {{0}} AND c {below} {{1}};"
        for above in (">", ">=")
        for below in ("<", "<=")
    )
    assert fallbacks((script + deletes.format(low, high)).encode()) == 0
    assert fallbacks((script + deletes.format(high, low) + deletes.format(low, low)).encode()) == 8


def test_scanning_finds_the_statements_that_the_definition_does():
    words = [
        b"UPDATE a;",
        b"delete ",
        b"BEGIN BATCH ",
        b"APPLY BATCH",
        b"APPLY BATCH;",
        b"begin batch UPDATE a; apply batch;",
        b"HELP",
        b"SELECT 1",
        b" " * 20,
        b"updated",
    ]
    words += [
        b";",
        b";",
        b"\n",
        b"'",
        b"'a;'",
        b'"',
        b"$$",
        b"$",
        b"--",
        b"-",
        b"//",
        b"/*",
        b"*/",
        b"\xef\xbb\xbf",
    ]
    rng = Random(0)
    for _ in range(50 * EXAMPLES):
        scan = ScannedText(text := b"".join(rng.choices(words, k=rng.randrange(25))))
        assert list(zip(scan.begins, scan.ends, scan.is_write, strict=True)) == list(spans(text)), text
