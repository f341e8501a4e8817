"""Export, time travel and a key's history, on a warehouse with two generations."""

from pathlib import Path

import pyarrow.parquet as pq
import pytest

import cdclog
from cdclog import times
from cdclog.query import arrow
from tests.support.manual import blocks
from tests.support.scripts import START, command, project, state_rows

pytestmark = pytest.mark.spark

NOON, MINUTE = 1772452800000000, 60 * times.SECOND
PAGE = "docs/replay.md"
KEYS = range(40)
OTHERS = [
    """CREATE TABLE ks.wide (k int, c int, s int STATIC, l list<int>, PRIMARY KEY (k, c))
        WITH CLUSTERING ORDER BY (c DESC) AND cdc = {'enabled': true, 'ttl': 0};
    CREATE TABLE ks.keys (k int PRIMARY KEY, v int) WITH cdc = {'enabled': true, 'delta': 'keys'};""",
    *(
        f"UPDATE ks.wide USING TIMESTAMP {NOON + c * 2 * MINUTE} SET s = {c}, l = [{k}] "
        f"WHERE k = {k} AND c = {c};"
        for k in KEYS
        for c in (0, 1)
    ),
]


def test_replay_and_time_travel(site, monkeypatch):
    monkeypatch.chdir(site.warehouse.parent)
    cdclog.add_generation(NOON + MINUTE, nodes=2, vnodes=4, shards=2)
    site.run(*blocks(PAGE, "sql"), *OTHERS)
    check_the_manual()
    check_time_travel()
    check_a_key_s_history(site, monkeypatch)
    check_export(monkeypatch)


def check_the_manual():
    for block in blocks(PAGE, "console"):
        line, printed = block.split("\n", 1)
        if line.startswith("$ cdclog"):
            assert command(*line.replace("'", "").split()[2:])[:2] == (0, printed)
    [example] = blocks(PAGE, "python")
    said = []
    exec(example, {"print": lambda *values: said.extend(map(str, values))})
    assert said == example.rpartition("# ")[2].split()


def check_time_travel():
    # The value that expired still hides the one that it overwrote, and the row's marker outlives both.
    values = [cdclog.state("ks.t", as_of=NOON + n * MINUTE)["v"].to_pylist() for n in (-1, 0, 1, 6, 60)]
    assert values == [[], ["new"], ["held"], [None], []]

    assert command("state", "ks.wide", "--as-of", NOON, "--writetime", "--output", "then.parquet")[0] == 0
    expected = [
        {"k": k, "c": 0, "s": 0, "writetime(s)": NOON, "l": [k], "writetime(l)": [NOON]} for k in KEYS
    ]
    assert sorted(pq.read_table("then.parquet").to_pylist(), key=lambda row: row["k"]) == expected
    frame = cdclog.state_dataframe("ks.wide", as_of=NOON, writetime=True)
    assert [row.asDict() for row in frame.orderBy("k").collect()] == expected


def check_a_key_s_history(site, monkeypatch):
    scan, streams = arrow.scan, set()

    def watched(*arguments):
        for batch in scan(*arguments):
            streams.update(f"0x{id_.hex()}" for id_ in batch["cdc$stream_id"].to_pylist())
            yield batch

    with monkeypatch.context() as patch:
        patch.setattr(arrow, "scan", watched)
        history = site.rows("show", "ks.wide", "--key", "k=7")
    assert project(history, "k", "s", "c") == [(7, 0, None), (7, None, 0), (7, 1, None), (7, None, 1)]
    assert streams == {row["cdc$stream_id"] for row in history}
    assert len(streams) == 2


def check_export(monkeypatch):
    def rebuilt(folder):
        script = "".join(file.read_text() for file in sorted(Path(folder).iterdir()))
        return sorted(project(state_rows(script, START)["ks.wide"], "k", "c", "s", "l"))

    monkeypatch.setattr("cdclog.execution.selection.DRIVER_COST", 0)
    monkeypatch.setattr("cdclog.execution.spark.task_count", lambda spark, rows: 3)
    assert command("export", "ks.wide", "--output", "whole")[0] == 0
    assert sum("UPDATE" in file.read_text() for file in Path("whole").iterdir()) == 3
    assert rebuilt("whole") == [(k, c, 1, [k]) for k in KEYS for c in (0, 1)]
    assert command("export", "ks.wide", "--until", NOON + MINUTE, "--output", "early")[0] == 0
    assert rebuilt("early") == [(k, 0, 0, [k]) for k in KEYS]

    for words, cause in (
        (("ks.wide", "--output", "whole"), "new or empty"),
        (("ks.keys",), "'delta': 'keys'"),
    ):
        code, out, err = command("export", *words)
        assert (code, out) == (2, "")
        assert cause in err
