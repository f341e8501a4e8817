"""Real Spark and Iceberg give the rows that the engine gives in memory, which the model vouches for."""

import random
import re

import pytest

import cdclog
from cdclog import times
from cdclog.sources import splits
from tests.support.model import random_scenario
from tests.support.scripts import START, log_rows, micros, project, state_rows

pytestmark = pytest.mark.spark

AWKWARD = """USE odd;
CREATE TYPE "U" ("a.b" timestamp, "A" date, a map<double, text>);
CREATE TABLE "T" ("k`1" varint, "K.2" decimal, "it's ${x} {y}" "U", v int, "V" map<frozen<"U">, duration>,
  PRIMARY KEY ("k`1", "K.2")) WITH cdc = {'enabled': true, 'preimage': 'full', 'postimage': true};
"""
EXTREME = (
    'UPDATE "T" USING TIMESTAMP {} SET "it\'s ${{x}} {{y}}" = {{"a.b": -9223372036854775808, "A": 0, '
    "a: {{NaN: 'n', 0.0: 'p', -0.0: 'm'}}}}, \"V\" += {{{{\"A\": 4294967295}}: 1mo}}, v = 1 "
    'WHERE "k`1" = 123456789012345678901234567890123456789012 AND "K.2" = 1.10;'
)


def without_streams(rows):
    """Only the default generation is simulated, so compare in an order that streams do not affect."""
    rows = [{k: v for k, v in row.items() if k not in ("cdc$stream_id", "cdc$table")} for row in rows]
    return sorted(rows, key=lambda row: (row["cdc$time"], row["cdc$batch_seq_no"]))


def test_shuffled_and_repeated_runs_give_the_log_of_one(site, monkeypatch):
    # Small splits, so that parsing runs on Spark's workers.
    monkeypatch.setattr(splits, "SPLIT_BYTES", 8000)
    ddl, statements = "", []
    for seed in (3, 11, 17):
        scenario = random_scenario(seed, reorderable=True)
        ddl += re.sub(r"\bks\.", f"ks{seed}.", scenario.ddl)
        statements += [re.sub(r"\bks\.", f"ks{seed}.", request.cql) for request in scenario.requests]
    cdclog.add_generation(START + 10, nodes=2, vnodes=2, shards=2, warehouse=site.warehouse)
    cdclog.add_generation(START * 2, nodes=5, warehouse=site.warehouse)

    deliveries = random.Random(0).sample(statements, len(statements))
    half = len(deliveries) // 2
    site.run(ddl, *deliveries[:half])
    second = site.run(*deliveries[half - 3 :]).tables.values()

    assert all(
        sum(getattr(table, count) for table in second) for count in ("late", "duplicates", "restated_rows")
    )
    cql = ddl + "\n".join(statements)
    for name, expected in log_rows(cql).items():
        published = site.rows("show", name)
        assert without_streams(published) == without_streams(expected)
        is_second = [micros(row) >= START + 10 for row in published]
        assert is_second == sorted(is_second)
    for name, expected in state_rows(cql, times.now()).items():
        assert site.rows("state", name) == expected
    assert not list((site.warehouse / "staging").glob("*"))
    assert site.run().run is None


def test_awkward_names_and_extreme_values_survive_a_restatement(site):
    site.run(AWKWARD, EXTREME.format(-12219292800000000), EXTREME.format(30))
    assert site.run("USE odd;", EXTREME.format(20)).tables["odd.T"].restated_rows == 3
    cql = AWKWARD + "".join(map(EXTREME.format, (-12219292800000000, 20, 30)))
    assert site.rows("show", "odd.T") == log_rows(cql)["odd.T"]
    assert site.rows("state", "odd.T") == state_rows(cql, times.now())["odd.T"]
    assert cdclog.show("odd.T", warehouse=site.warehouse).schema == cdclog.simulate(cql)["odd.T"].schema

    key = ("--key", "k`1=123456789012345678901234567890123456789012", "--key", "K.2=1.1")
    found = site.rows(
        "show",
        "odd.T",
        *key,
        "--since",
        20,
        "--until",
        30,
        "--columns",
        "cdc$time,cdc$operation",
        "--limit",
        2,
    )
    assert project(found, "micros", "op") == [(20, 0), (20, 1)]
    assert site.rows("show", "odd.T", "--key", "k`1=5") == site.rows("show", "--stream", "00" * 16) == []
    assert site.command("expire")[0] == 0
    assert site.rows("show", "odd.T") == log_rows(cql)["odd.T"]


def test_schema_changes_between_runs_give_the_log_of_one_run(site):
    def put(table, at, change, key="k"):
        return f"UPDATE {table} USING TIMESTAMP {at} SET {change} WHERE {key} = 0;"

    cdc = "WITH cdc = {'enabled': true, 'preimage': 'full'};"
    runs = [
        f"""USE a; CREATE TYPE u (x int, y text);
        CREATE TABLE t (k int PRIMARY KEY, v int, w int, u u, m map<int, frozen<u>>, s set<frozen<u>>) {cdc}
        CREATE TABLE cut (k int PRIMARY KEY, v int) {cdc} CREATE TABLE again (k int PRIMARY KEY, v int) {cdc}
        CREATE TABLE quiet (k int PRIMARY KEY, v int);
        {put("t", 10, "v = 1, w = 1, u.x = 1, m[1] = {y: 'a'}, s = {{x: 1}}")} {put("t", 30, "v = 3")}
        {put("cut", 10, "v = 1")} {put("again", 10, "v = 1")} {put("quiet", 10, "v = 1")}""",
        f"""USE a; ALTER TABLE t DROP w; ALTER TABLE t ADD (w text, extra list<int>);
        ALTER TABLE t RENAME k TO id;
        ALTER TYPE u ADD z list<int>; ALTER TYPE u RENAME x TO spare AND y TO x AND spare TO y;
        {put("t", 20, "w = 'late', u.z = [2], s += {{z: []}}", "id")}
        TRUNCATE cut_scylla_cdc_log; {put("cut", 20, "v = 2")} TRUNCATE cut; {put("cut", 5, "v = 3")}
        DROP TABLE again; CREATE TABLE again (k text PRIMARY KEY) {cdc}
        ALTER TABLE quiet {cdc} {put("quiet", 20, "v = 2")}""",
    ]
    for cql in runs:
        site.run(cql)
    for name, expected in log_rows("".join(runs)).items():
        assert site.rows("show", name) == expected
    for name, expected in state_rows("".join(runs), times.now()).items():
        assert site.rows("state", name) == expected
    assert project(site.rows("show", "a.cut"), "op", "v") == [(1, 3), (0, 1), (1, 2)]


def test_a_list_index_out_of_range_stops_the_run_by_name(site):
    file = site.drop(
        "CREATE TABLE a.t (k int PRIMARY KEY, l list<int>);", "UPDATE a.t SET l[0] = 1 WHERE k = 0;"
    )
    code, _, err = site.command("run", file)
    assert code == 2
    assert f"{file}:2:1: list index 0 is out of range" in err
    assert cdclog.status(warehouse=site.warehouse).tables == []
