"""Applying the change feed gives the log, and a consumer misses none of it. No JVM starts."""

import io
import json
import os
import random
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import redirect_stdout
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cdclog
from cdclog import InputError, PlatformError, times
from cdclog.cli.main import execute
from cdclog.query import change_feed
from tests.support.feed_consumer import ADDED, applied, brief, by_key
from tests.support.local_site import LocalSite
from tests.support.manual import blocks
from tests.support.many_runs import Runs
from tests.support.model import replay, scenarios
from tests.support.scripts import START, command, parse_jsonl, seeded, time_suffixes
from tests.support.site import TABLE, put
from tests.unit.engine.test_model import assert_same_rows

EXAMPLES = int(os.environ.get("CDCLOG_TEST_EXAMPLES", "5"))

pytestmark = pytest.mark.usefixtures("no_jvm")


def feed(site, *words, table="a.t"):
    code, out, err = command("changes", table, "--format", "jsonl", "--warehouse", site.root, *words)
    assert code == 0, err
    return parse_jsonl(out)


def model_log(scenario, requests):
    scenario = replace(scenario, requests=tuple(requests))
    partitions = replay(scenario, time_suffixes(scenario.cql))["ks.t"]
    return by_key(row for partition in partitions for row in partition.log())


@seeded(EXAMPLES, shrinks=False)
@given(scenarios(reorderable=True), st.integers(0, 2**32))
def test_applying_the_feed_from_any_position_gives_the_model_s_log(scenario, seed):
    chance, table, runs = random.Random(seed), scenario.tables[0], Runs(scenario.ddl)
    # The model has no ALTER, so no write may reach a column that one adds.
    requests = [request for request in scenario.requests if "DEFAULT NULL" not in request.cql]
    requests += requests[:2]
    chance.shuffle(requests)
    alterations = (
        [] if table.compact else ["ALTER TABLE ks.t ADD extra list<int>;", "ALTER TABLE ks.t DROP extra;"]
    )
    delivered, expected = 0, {1: {}}  # Run 1 made the schema.
    while delivered < len(requests):
        own = requests[delivered : (delivered := delivered + chance.randint(1, 8))]
        altering = [alterations.pop(0)] if alterations and chance.random() < 0.5 else []
        runs.run([*altering, *(request.cql for request in own)])
        expected[len(expected) + 1] = model_log(scenario, requests[:delivered])
    dropped = None if table.compact or not table.columns else chance.choice(table.columns).name
    if dropped:
        runs.run([f"ALTER TABLE ks.t DROP {dropped};"])
    gone = {f"{prefix}{dropped}" for prefix in ("", "cdc$deleted_", "cdc$deleted_elements_")}

    changes = feed(runs.site, table="ks.t")
    assert brief(changes) == sorted(brief(changes), key=lambda change: (change[0], change[1] == "+"))
    assert applied(changes) == by_key(runs.log()["ks.t"])
    for position, log in expected.items():
        earlier = [change for change in changes if change["_commit_version"] <= position]
        assert feed(runs.site, "--after", position, table="ks.t") == changes[len(earlier) :]
        copy = sorted(applied(earlier).items())
        assert_same_rows(
            [{n: v for n, v in row.items() if "extra" not in n and n != "cdc$stream_id"} for _, row in copy],
            [{n: v for n, v in row.items() if n not in gone} for _, row in sorted(log.items())],
        )


@pytest.fixture
def site(tmp_path):
    """Two runs. The second's late write changes a pre-image of the first."""
    site = LocalSite(tmp_path / "warehouse")
    site.publish(TABLE + put(10) + put(30), START)
    site.publish(put(20), START + 60 * times.SECOND)
    return site


FIRST = [(1, "+", 1, 10), (1, "+", 0, 10), (1, "+", 1, 30)]
SECOND = [
    (2, "-", 0, 10),
    (2, "-", 1, 30),
    (2, "+", 0, 10),
    (2, "+", 1, 20),
    (2, "+", 0, 20),
    (2, "+", 1, 30),
]
THIRD = [(3, "+", 0, 30), (3, "+", 1, 40)]


def read(site, *words):
    return brief(feed(site, *words), "cdc$operation", "v")


def positions(site):
    [table] = cdclog.status(warehouse=site.root).tables
    return {consumer.name: consumer.position for consumer in table.consumers}


def expire_up_to(warehouse, run):
    warehouse.state.publish(replace(warehouse.state.published(), feed_since={"a.t": run}))


def test_a_run_s_deletes_come_before_its_inserts_and_each_has_its_run_s_time(site, tmp_path):
    assert (read(site), read(site, "--after", 1), read(site, "--after", 2)) == (FIRST + SECOND, SECOND, [])
    changes, log = cdclog.changes("t", warehouse=site.root), cdclog.show("t", warehouse=site.root)
    assert changes.drop_columns(list(ADDED)).schema == log.schema
    first = times.EPOCH + timedelta(microseconds=START)
    assert changes["_commit_timestamp"].to_pylist() == [first] * 3 + [first + timedelta(minutes=1)] * 6
    assert changes.schema.metadata[b"cdclog.position"] == b"2"
    command("changes", "a.t", "--output", tmp_path / "feed.parquet", "--warehouse", site.root)
    assert pq.read_table(tmp_path / "feed.parquet").equals(changes)


def test_a_base_column_with_one_of_the_feed_s_names_keeps_its_values(tmp_path):
    (site := LocalSite(tmp_path / "warehouse")).publish(
        """CREATE TABLE a.t ("_change_type" text PRIMARY KEY, "_commit_version" int)
        WITH cdc = {'enabled': true};
        INSERT INTO a.t ("_change_type", "_commit_version") VALUES ('mine', 7);"""
    )
    assert brief(feed(site), "cdc$_change_type", "cdc$_commit_version") == [(1, "+", "mine", 7)]


def test_a_run_that_is_published_during_a_read_is_left_whole_to_the_next(site, monkeypatch):
    with site.open() as warehouse, monkeypatch.context() as patch:
        patch.setattr(type(warehouse.state.runs), "last_published", lambda _: 1)
        assert read(site, "--consumer", "c") == FIRST
    assert read(site, "--consumer", "c") == SECOND


def test_files_that_expire_removes_during_a_read_fail_it(site, monkeypatch):
    def scan(ref, *rest, real=change_feed.scan):
        site.publish(put(40))
        Path(ref.metadata).unlink()
        return real(ref, *rest)

    monkeypatch.setattr(change_feed, "scan", scan)
    with pytest.raises(PlatformError, match="compacted while its changes were being read"):
        cdclog.changes("a.t", warehouse=site.root)


def test_the_command_acknowledges_what_it_has_written(site):
    assert (read(site, "--consumer", "c", "--no-ack"), positions(site)) == (FIRST + SECOND, {})
    assert (read(site, "--consumer", "c"), read(site, "--consumer", "c")) == (FIRST + SECOND, [])
    site.publish(put(40), START + 120 * times.SECOND)
    assert read(site, "--consumer", "other", "--after", 2) == THIRD
    status = command("status", "--warehouse", site.root)[1]
    assert [line.split("|")[1:] for line in status.splitlines() if "| 1 run" in line] == [
        [" c        ", " 2        ", " 1 run, since 2023-11-14T22:15:20Z"]
    ]
    [table] = json.loads(command("status", "--format", "json", "--warehouse", site.root)[1])["tables"]
    up_to_date = {"runs_behind": 0, "behind_since": None, "expired": False, "lag": 0}
    assert table["consumers"][1] == {"name": "other", "position": 3, **up_to_date}
    assert (read(site, "--consumer", "c", "--ack", 3), positions(site)) == ([], {"c": 3, "other": 3})


@pytest.mark.parametrize("failing", ["write", "flush"])
def test_output_that_is_closed_early_is_not_acknowledged(site, failing, tmp_path, capsys):
    def fail(*_):
        raise BrokenPipeError

    with (tmp_path / "out").open("w") as file:
        closed = type("Closed", (io.StringIO,), {failing: fail, "fileno": lambda _: file.fileno()})
        with redirect_stdout(closed()):
            execute(["changes", "a.t", "--consumer", "c", "--warehouse", str(site.root)])
    assert (positions(site), "c has acknowledged nothing" in capsys.readouterr().err) == ({}, True)


def test_in_python_only_an_acknowledgement_moves_a_consumer_and_never_back(site):
    def changes():
        return cdclog.changes("a.t", consumer="c", warehouse=site.root)

    earlier = changes()
    site.publish(put(40))
    later = changes()
    assert (len(earlier), len(later), positions(site)) == (9, 11, {})
    assert [cdclog.acknowledge(rows, warehouse=site.root) for rows in (later, earlier)] == [3, 3]
    assert (len(changes()), positions(site)) == (0, {"c": 3})

    with pytest.raises(InputError, match="returned for a consumer"):
        cdclog.acknowledge(cdclog.changes("a.t", warehouse=site.root), warehouse=site.root)
    (other := LocalSite(site.root.with_name("other"))).publish(TABLE)
    with pytest.raises(InputError, match="were not read from"):
        cdclog.acknowledge(later, warehouse=other.root)


def test_a_consumer_goes_back_only_when_it_is_reset(site):
    read(site, "--consumer", "c")
    for words, rows, after in [
        (["--after", 1], SECOND, {"c": 2}),
        (["--after", 1, "--reset"], SECOND, {"c": 1}),
        (["--reset"], FIRST + SECOND, {}),
    ]:
        assert (read(site, "--consumer", "c", "--no-ack", *words), positions(site)) == (rows, after)


def test_a_position_that_has_expired_is_an_error_that_names_the_way_out(site):
    read(site, "--consumer", "c", "--ack", 1)
    with site.open() as warehouse:
        expire_up_to(warehouse, 2)
    for words in (["--after", 1], ["--consumer", "c"], ["--consumer", "c", "--reset", "--after", 0]):
        code, out, err = command("changes", "a.t", "--warehouse", site.root, *words)
        assert (code, out, "has expired" in err, "--after 2" in err) == (2, "", True, True)
    assert "`cdclog changes a.t --consumer c --reset`" in err
    assert (positions(site), "expired" in command("status", "--warehouse", site.root)[1]) == ({"c": 1}, True)
    assert (read(site, "--consumer", "c", "--reset"), positions(site)) == (FIRST + SECOND, {"c": 2})


def test_a_first_acknowledgement_waits_for_an_expire_that_does_not_know_of_it(site):
    rows = cdclog.changes("a.t", consumer="new", warehouse=site.root)
    read(site, "--consumer", "known")
    site.publish(put(40))
    with ThreadPoolExecutor() as pool, site.open() as warehouse, warehouse.locked():
        first = pool.submit(cdclog.acknowledge, rows, warehouse=site.root)
        assert read(site, "--consumer", "known") == THIRD
        assert not wait([first], timeout=0.3).done
        expire_up_to(warehouse, 3)
    with pytest.raises(InputError, match="position 2 has expired"):
        first.result()
    assert positions(site) == {"known": 3}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["a.t", "--after", 4], "up to 3, the last published: not 4"),
        (["a.t", "--after", -1], "not -1"),
        (["a.t", "--consumer", "c", "--ack", 2**70], "up to 3"),
        (["a.t", "--ack", 1], "--ack needs --consumer"),
        (["a.t", "--reset"], "reset is for a consumer"),
        (["a.t", "--consumer", " "], "printable text"),
        (["a.t", "--consumer", "a\x1b"], "printable text"),
        (["a.off"], "has no log"),
        (["a.tt"], "did you mean a.t?"),
    ],
)
def test_bad_arguments_are_refused(site, words, cause):
    site.publish("CREATE TABLE a.off (k int PRIMARY KEY);")
    code, out, err = command("changes", *words, "--warehouse", site.root)
    assert (code, out, cause in err) == (2, "", True), err


def test_the_manual_s_consumer_gets_the_log_and_then_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    site, [example] = LocalSite(tmp_path / "demo-warehouse"), blocks("docs/changes.md", "python")
    for script in (TABLE + put(10) + put(30), put(20)):
        site.publish(script.replace("a.t", "shop.orders"))
    for values in ([10, 10, 20, 20, 30], []):
        exec(example, names := {})
        assert [row["v"] for row in names["copy"].values()] == values
