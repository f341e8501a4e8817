"""`show --source`. No JVM starts."""

import csv
import random
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import cdclog
from cdclog.query import row_sources
from tests.support import real_logs
from tests.support.local_site import with_stand_ins, without_jvm
from tests.support.scripts import START, command, parse_jsonl
from tests.support.site import TABLE, put


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with without_jvm(), with_stand_ins():
        yield


def run(files, **options):
    for name, lines in files.items():
        Path(name).write_text("\n".join(lines) + "\n")
    return cdclog.run(list(files), **options)


def sources(table="a.t", **options):
    rows = cdclog.show(table, source=True, **options).to_pylist()
    return [(row["cdc$run"], row["cdc$source"] and Path(row["cdc$source"]).name) for row in rows]


def edit_state(sql):
    with closing(sqlite3.connect("warehouse/cdclog.db")) as database, database:
        database.execute(sql)


def test_a_row_keeps_its_first_delivery_when_it_is_restated_or_delivered_again():
    run({"1.cql": [TABLE, put(10), "", put(30)]})
    summary = run({"2.cql": ["-- late", put(30), put(20)], "3.cql": [put(20), put(40)]})
    assert summary.tables["a.t"].restated_rows == 2
    # Each write but the first has a pre-image.
    assert sources() == [(1, "1.cql:2"), *[(2, "2.cql:3")] * 2, *[(1, "1.cql:4")] * 2, *[(2, "3.cql:2")] * 2]
    assert sources(since=30, until=40) == [(1, "1.cql:4")] * 2
    assert (sources(key={"k": 0}, limit=2), sources(key={"k": 1})) == ([(1, "1.cql:2"), (2, "2.cql:3")], [])


def test_every_kind_of_statement_has_a_source():
    statements = [
        "INSERT INTO a.t (k, c, l, s) VALUES (0, 0, [1, 2], 1);",
        "UPDATE a.t SET l[0] = 5 WHERE k = 0 AND c = 0;",
        "UPDATE a.t SET l = l - [2] WHERE k = 0 AND c = 0 IF s = 1;",
        "DELETE l FROM a.t WHERE k = 0 AND c = 0;",
        f"BEGIN BATCH DELETE FROM a.t USING TIMESTAMP {START} WHERE k = 0 AND c > 3;"
        " UPDATE a.t USING TTL 5 SET l = [7] WHERE k = 1 AND c = 1; APPLY BATCH;",
        "DELETE FROM a.t WHERE k IN (0, 1);",
    ]
    table = "CREATE TABLE a.t (k int, c int, s int STATIC, l list<int>, PRIMARY KEY (k, c));"
    run({"1.cql": [table, *statements], "2.csv": ["k,c,s", "5,5,5"]}, table="a.t", postimage=True)
    assert set(sources()) == {*((1, f"1.cql:{line}") for line in range(2, 8)), (1, "2.csv:2")}


@pytest.mark.parametrize("seed", range(3))
def test_the_join_holds_across_pages_and_spilled_runs(monkeypatch, seed):
    rng, first = random.Random(seed), {}
    run({"0.cql": [TABLE]}, preimage=False, postimage=True)
    for number in (2, 3, 4):
        files = {f"{number}{part}.cql": rng.choices(range(120), k=40) for part in "ab"}
        run({name: [put(1 + v % 3, f"v = {v}", v % 17) for v in own] for name, own in files.items()})
        for name, own in files.items():
            for line, v in enumerate(own, 1):
                first.setdefault(v, (number, f"{name}:{line}"))
    monkeypatch.setattr(row_sources, "_PAGE_ROWS", 7)
    monkeypatch.setattr(row_sources, "sorted_batches", partial(row_sources.sorted_batches, memory=500))

    log = cdclog.show("a.t")
    assert cdclog.show("a.t", source=True).drop_columns(["cdc$run", "cdc$source"]) == log
    # Each delta is followed by its post-image.
    assert sources() == [first[v] for v in log["v"].to_pylist()[::2] for _ in range(2)]


def test_a_real_log_s_batches_of_one_time_are_told_apart_by_their_streams():
    other = real_logs.line(0, 2, 1, "b").replace("0x4a", "0x5b").replace(",7,", ",8,")
    lines = [real_logs.HEADER, real_logs.line(0, 2, 1, "a"), other]
    run({"0.cql": [real_logs.TABLE], "log.csv": [line.strip() for line in lines]}, table="ks.t")
    assert sources("ks.t") == [(1, "log.csv:2"), (1, "log.csv:3")]
    assert sources("ks.t", key={"pk": 8}) == [(1, "log.csv:3")]


def test_every_format_has_the_two_columns():
    run({"1.cql": [TABLE, put(10)]})
    expected = {"v": 10, "cdc$run": 1, "cdc$source": f"{Path('1.cql').absolute()}:2"}
    show = partial(command, "show", "a.t", "--source", "--columns", "v")
    assert parse_jsonl(show("--format", "jsonl")[1]) == [expected]
    assert list(csv.reader(show("--format", "csv")[1].splitlines())) == [
        list(expected),
        list(map(str, expected.values())),
    ]
    assert (show("--output", "out.parquet")[0], pq.read_table("out.parquet").to_pylist()) == (0, [expected])
    assert f" 10 | 1       | {expected['cdc$source']}" in show()[1]
    assert cdclog.show("a.t", source=True, columns=["cdc$source", "v"], limit=0).column_names == [
        "cdc$source",
        "v",
        "cdc$run",
    ]
    code, _, err = command("show", "a.t", "--columns", "cdc$run")
    assert (code, "comes with --source" in err) == (2, True)


def test_a_run_that_recorded_no_input_borrows_no_other_s():
    for number in (1, 2, 3):
        run({f"{number}.cql": [TABLE if number == 1 else "", put(number)]}, preimage=False)
    edit_state("DELETE FROM inputs WHERE run != 2")
    assert sources() == [(1, None), (2, "2.cql:2"), (3, None)]
    assert sources(since=3) == [(3, None)]


def test_a_uri_s_password_is_masked():
    run({"1.cql": [TABLE, put(1)]})
    edit_state("UPDATE inputs SET location = 's3://ada:hunter2@bucket/1.cql'")
    assert cdclog.show("a.t", source=True)["cdc$source"].to_pylist() == ["s3://ada:***@bucket/1.cql:2"]
