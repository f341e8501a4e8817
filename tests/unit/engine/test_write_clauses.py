"""Conditions, increments and other clauses that only one server has, or that the two read differently."""

import pytest

import cdclog
from cdclog import InputError
from cdclog.cql.parser.statements import parse
from cdclog.cql.parser.token_stream import TokenStream
from cdclog.cql.values.evaluator import Evaluator
from cdclog.pipeline.simulate import read_script
from cdclog.sources.statements.binder import bind_mutations
from tests.support.local_site import LocalSite, without_jvm
from tests.support.scripts import START, in_bulk, log_rows, project, state_rows

SCHEMA = """CREATE TABLE a.t (k int, c int, s int STATIC, v int, t text, l list<int>, m map<int, int>,
    e set<int>, f frozen<list<text>>, at timestamp, PRIMARY KEY (k, c))
    WITH CLUSTERING ORDER BY (c DESC) AND cdc = {'enabled': true, 'preimage': true, 'postimage': true}; USE a;
"""
ROW = "WHERE k = 0 AND c = 0"


def after(cql, *columns):
    return project(state_rows(SCHEMA + cql, START)["a.t"], *columns)


def deltas(cql, *columns):
    rows = [row for row in log_rows(SCHEMA + cql)["a.t"] if row["cdc$operation"] not in (0, 9)]
    return project(rows, "cdc$operation", *columns)


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        *((f"t LIKE '{pattern}'", True) for pattern in ("a%", "%", "a_é%.", "%\\%%", "a%é%%", "\\a%")),
        *((f"t LIKE '{pattern}'", False) for pattern in ("", "a", "A%", "_", "a\\_%", "a.%", "%é", "%\\")),
        ("t LIKE null", False),
        ("f[0] LIKE 'x\\'", True),
        ("f[1] LIKE '%'", False),
        ("v NOT IN (2, 3)", True),
        ("v NOT IN (3 - 2)", False),
        ("v NOT IN ()", True),
        ("s NOT IN (1, null)", False),
        *((f"{part} = null", True) for part in ("l[-1]", "l[null]", "l[1]", "f[-1]", "m[null]", "e[2]")),
        ("l[-1] = 5", False),
        ("l[1 - 1] = 5", True),
        ("e[1] = 1", True),
    ],
)
def test_a_condition(condition, holds):
    cql = f"""UPDATE t SET v = 1, t = 'a\né%.', l = [5], m = {{1: 1}}, e = {{1}}, f = ['x\\'] {ROW};
        UPDATE t SET v = 2 {ROW} IF {condition};"""
    assert after(cql, "v") == [(2 if holds else 1,)]


def test_like_does_not_backtrack():
    cql = f"UPDATE t SET t = '{'a' * 500}' {ROW}; UPDATE t SET v = 1 {ROW} IF t LIKE '{'%a' * 50}%b';"
    assert after(cql, "v") == [(None,)]


@pytest.mark.parametrize(
    ("change", "row"),
    [
        ("v = v + 1", (6, "a")),
        ("v = v - 7", (-2, "a")),
        ("v = v -1", (4, "a")),
        ("v += 2 * 3, t = t + 'b'", (11, "ab")),
        ("v = v + 1, v = v + 2", (8, "a")),
        ("v = v + 2147483647", (-2147483644, "a")),
    ],
)
def test_a_conditional_write_adds_to_what_it_reads(change, row):
    cql = f"UPDATE t SET v = 5, t = 'a' {ROW}; UPDATE t SET {change} {ROW} IF v = 5;"
    assert after(cql, "v", "t") == [row]
    assert after(cql.replace("IF v = 5", "IF v = 4"), "v", "t") == [(5, "a")]


def test_adding_to_null_writes_nothing():
    cql = f"UPDATE t SET t = 'a' {ROW}; UPDATE t SET v = v + 1 {ROW} IF EXISTS;"
    assert deltas(cql, "v") == [(1, None)]


def test_an_amount_is_never_taken_for_the_value():
    cql = f"""UPDATE t SET t = 'a' {ROW}; UPDATE t SET v = v + 9 {ROW} IF EXISTS;
        UPDATE t SET v = 1 {ROW} IF v = null; UPDATE t SET v = v + 9 {ROW} IF v = 1;
        UPDATE t SET v = v - 1 {ROW} IF v = 10; UPDATE t SET v = v - 1 {ROW} IF v = 9;"""
    assert deltas(cql, "v") == [(1, value) for value in (None, 1, 10, 9, 8)]


def test_a_late_write_restates_the_increments_after_it(tmp_path):
    site = LocalSite(tmp_path / "warehouse")
    with without_jvm():
        site.publish(f"{SCHEMA} UPDATE t SET v = 5 {ROW};")
        site.publish(f"UPDATE a.t SET v = v + 1 {ROW} IF EXISTS;" * 2, START + 100)
        assert cdclog.state("a.t", warehouse=site.root)["v"].to_pylist() == [7]
        site.publish(f"UPDATE a.t USING TIMESTAMP {START + 50} SET v = 20 {ROW};", START + 200)
        log = cdclog.show("a.t", warehouse=site.root).to_pylist()
        assert [row["v"] for row in log if row["cdc$operation"] == 1] == [5, 20, 21, 22]


@pytest.mark.parametrize(
    "change",
    [
        "v = blobAsInt(0x)",
        "at = ''",
        """v = fromJson('""')""",
        "l = [blobAsInt(0x)]",
        "m = {1: blobAsInt(0x)}",
    ],
)
def test_an_empty_value_is_null_with_a_warning(change):
    cql = f"UPDATE t SET v = 1, at = 1, l = [1], m = {{1: 1}}, t = '' {ROW}; UPDATE t SET {change} {ROW};"
    assert after(cql, change.split()[0], "t") == [(None, "")]
    evaluator = Evaluator([], START)
    bind_mutations(
        parse(TokenStream(f"UPDATE t SET {change} {ROW}")), evaluator, read_script(SCHEMA, START).schema, "a"
    )
    assert ["logged as null" in note for note in evaluator.notes] == [True]


def test_a_static_increment_has_the_statements_ttl():
    cql = "UPDATE t SET s = 1 WHERE k = 0; UPDATE t USING TTL 9 SET s = s + 1 WHERE k = 0 IF s = 1;"
    assert deltas(cql, "s", "cdc$ttl") == [(1, 1, None), (1, 2, 9)]


@pytest.mark.parametrize(
    ("where", "logged"),
    [
        ("(k = 0) AND ((c = 1))", [(3, 1)]),
        ("k = 1 - 1 AND ((c) > (1))", [(8, 1)]),
        ("k = 0 AND (c) > SCYLLA_CLUSTERING_BOUND (1)", [(6, 1)]),
        (
            "k = 0 AND (c) >= SCYLLA_CLUSTERING_BOUND (5) AND (c) < SCYLLA_CLUSTERING_BOUND (1)",
            [(5, 5), (8, 1)],
        ),
    ],
)
def test_a_relation(where, logged):
    assert deltas(f"DELETE FROM t WHERE {where};", "c") == logged


@pytest.mark.parametrize(
    "statement",
    [
        "INSERT INTO t (k, c) VALUES (0, 0) USING TTL 5 <AND TIMEOUT 1s> <BYPASS LARGE_DATA_GUARDRAILS>;",
        f"UPDATE t USING <TTL 1 AND> TTL 5 <AND SERVICE LEVEL fast> SET v = 1 {ROW};",
        f"UPDATE t SET v = 1 {ROW} IF v = null <BYPASS LARGE_DATA_GUARDRAILS>;",
        f"DELETE FROM t <USING TIMEOUT PT1S> {ROW} <BYPASS LARGE_DATA_GUARDRAILS>;",
        f"BEGIN BATCH <USING TIMEOUT 5ms> DELETE FROM t {ROW} <BYPASS LARGE_DATA_GUARDRAILS>; APPLY BATCH;",
    ],
)
def test_a_clause_in_angle_brackets_changes_nothing(statement):
    parts = statement.replace(">", "<").split("<")
    assert log_rows(SCHEMA + "".join(parts)) == log_rows(SCHEMA + "".join(parts[::2]))


@pytest.mark.parametrize(("member", "static"), [("", 7), (', "s": 8', 8), (', "s": null', None)])
def test_insert_json_writes_only_the_static_columns_that_it_names(member, static):
    cql = f"""UPDATE t SET s = 7, t = 'a' {ROW}; INSERT INTO t JSON '{{"k": 0, "c": 0, "v": 1e3{member}}}';"""
    assert after(cql, "s", "v", "t") == [(static, 1000, None)]


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE t SET v = {n} -1",
        "UPDATE t SET v = {n}-1",
        "UPDATE t SET v = {n} - 1",
        "UPDATE t SET v = - {n}",
        "UPDATE t SET v = ({n})",
        "UPDATE t SET at = ''",
        "UPDATE t SET at = 'now'",
        "UPDATE t SET at = '2026-02-30'",
        "UPDATE t SET at = (bigint)'2026-02-03'",
        "UPDATE t SET m = {{1: {n}, 1: 0}}",
        "UPDATE t USING TTL 1 AND TTL {n} SET v = 1",
        "BEGIN COUNTER BATCH UPDATE t SET v = {n} WHERE k = 0 AND c = 0; APPLY BATCH; UPDATE t SET v = 1",
    ],
)
def test_the_vectorized_reader_agrees(statement):
    cql = SCHEMA + "\n".join(f"{statement.format(n=n)} WHERE (k = {n}) AND c = 0;" for n in range(5))
    outcomes = []
    for is_bulk in (False, True):
        with in_bulk(is_bulk):
            try:
                outcomes.append(log_rows(cql))
            except InputError as error:
                outcomes.append(str(error))
    assert outcomes[0] == outcomes[1]
