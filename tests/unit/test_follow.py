"""`run --follow`, on a clock that moves only while it sleeps."""

import os
import signal
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import pytest

import cdclog
from cdclog import follow, times
from cdclog.api import open_warehouse
from cdclog.config import load_settings
from cdclog.errors import DivergedError, PlatformError
from cdclog.options import RunOptions
from cdclog.pipeline.ingest.stage import ingest
from cdclog.sources.scylla import client
from tests.support.fake_cluster import FakeCluster
from tests.support.live.servers import free_port
from tests.support.local_site import with_stand_ins, without_jvm
from tests.support.scripts import command
from tests.support.site import TABLE, put


class Timeline:
    def __init__(self):
        self.now, self.events = 0.0, []

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds
        while self.events and self.events[0][0] <= self.now:
            self.events.pop(0)[1]()

    def play(self, events, *words, end=None):
        """Follows the folder `landing`. Each event is a function, by the second at which it happens."""
        self.events = [*events.items(), (end or max(events, default=0) + 3, stop)]
        return command("run", "landing", "--follow", *words)


def stop():
    signal.raise_signal(signal.SIGTERM)


def drop(name, text):
    return lambda: Path("landing", name).write_text(text)


def values():
    log = cdclog.show("a.t").to_pylist()
    return [row["v"] for row in log if row["cdc$operation"]]


def statuses():
    return [run.status for run in cdclog.status().runs]


@pytest.fixture
def timeline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(follow, "time", found := Timeline())
    Path("landing").mkdir()
    drop("0.cql", TABLE + put(1))()
    with without_jvm(), with_stand_ins():
        yield found


def test_it_runs_for_each_arrival_and_stores_nothing_in_between(timeline):
    before = signal.getsignal(signal.SIGTERM)
    code, out, _ = timeline.play({10: drop("1.cql", put(2)), 20: drop("2.cql", put(3))})
    assert (code, values(), statuses()) == (0, [1, 2, 3], ["published"] * 3)
    assert (out.count(" published "), out.count("Report: ")) == (3, 3)
    assert not list(Path("warehouse/staging").glob("*"))
    assert signal.getsignal(signal.SIGTERM) == before


def test_the_state_store_keeps_the_results_of_recent_runs_only(timeline, monkeypatch):
    monkeypatch.setattr("cdclog.pipeline.cleanup.RUNS_WITH_RESULTS", 1)
    timeline.play({2: drop("1.cql", put(2)), 4: drop("2.cql", put(3))})
    with open_warehouse(None, None) as warehouse:
        assert [bool(warehouse.state.results.load(run, "*")) for run in (1, 2, 3)] == [False, True, True]


def test_it_looks_as_often_as_it_is_told(timeline):
    with mock.patch.object(follow, "run_pipeline", wraps=follow.run_pipeline) as poll:
        timeline.play({}, "--every", "500ms", end=4.75)
    assert poll.call_count == 10


def test_a_signal_lets_the_run_finish_and_a_second_does_not(timeline):
    with mock.patch("cdclog.pipeline.runner.preload", stop):
        assert (timeline.play({1: drop("1.cql", put(2))})[0], values()) == (0, [1])
    drop("1.cql", put(2))()
    with mock.patch("cdclog.pipeline.runner.preload", lambda: (stop(), stop())):
        assert (timeline.play({})[0], values()) == (130, [1])
    assert (timeline.play({})[0], values()) == (0, [1, 2])


def test_it_outlives_a_folder_that_is_gone_for_a_while(timeline):
    away, back = (lambda: Path("landing").rename("away")), (lambda: Path("away").rename("landing"))
    code, _, err = timeline.play({2: away, 200: back, 201: drop("1.cql", put(2))}, end=300)
    assert (code, values(), statuses()) == (0, [1, 2], ["published"] * 2)
    assert 5 < err.count("no such file or folder; trying again") < 12


def test_a_cluster_that_is_down_holds_up_no_file(timeline):
    Path("cdclog.toml").write_text("cluster.retries = 0")
    timeline.events = [(6, drop("1.cql", put(2))), (12, stop)]
    code, _, err = command("run", "landing", f"scylla://127.0.0.1:{free_port()}/a.t", "--follow")
    assert (code, values(), "trying again" in err) == (0, [1, 2], True)


def test_an_export_is_tried_until_it_works_and_then_only_after_a_run(timeline):
    Path("cdclog.toml").write_text("kafka.brokers = '127.0.0.1:1'")
    with mock.patch.object(
        follow, "export_to_topics", side_effect=[PlatformError("down"), None, None]
    ) as export:
        assert timeline.play({20: drop("1.cql", put(2))}, end=40)[0] == 0
    assert (export.call_count, values()) == (3, [1, 2])


def test_with_no_input_it_exports_for_expiry_as_often_as_it_is_told(timeline):
    Path("cdclog.toml").write_text(
        "expiry_interval = '4s'\n[kafka]\nbrokers = '127.0.0.1:1'\nttl_events = true"
    )
    with mock.patch.object(follow, "export_to_topics") as export:
        assert timeline.play({}, end=11)[0] == 0
    assert export.call_count == 3


def test_it_ends_when_spark_has(timeline):
    with (
        mock.patch.object(follow, "run_pipeline", side_effect=ConnectionRefusedError()),
        mock.patch("cdclog.py4j_bridge.has_stopped", lambda: True),
    ):
        code, _, err = timeline.play({})
    assert (code, "Spark has stopped" in err) == (3, True)


def test_it_ends_when_a_table_needs_repair(timeline):
    with mock.patch.object(follow, "run_pipeline", side_effect=DivergedError("run `cdclog repair`")) as poll:
        assert (timeline.play({}, end=60)[0], poll.call_count) == (3, 1)


@pytest.mark.parametrize(("failures", "fails"), [(2, False), (99, True)])
def test_a_set_time_ends_in_failure_only_if_the_outage_lasts(timeline, failures, fails):
    following = follow.Following.of(["landing"], None, RunOptions(), None, "1m")
    outcomes = [PlatformError("down")] * failures + [mock.DEFAULT] * 60
    with (
        mock.patch.object(follow, "run_pipeline", wraps=follow.run_pipeline, side_effect=outcomes),
        pytest.raises(PlatformError, match="down") if fails else nullcontext(),
    ):
        assert follow.follow(load_settings(None, None), following, print).run == 1


def test_it_outlives_a_file_that_is_renamed_under_it(timeline):
    def rotate(run):
        if Path("landing/0.cql").exists():
            Path("landing/0.cql").rename("landing/old.cql")
        return ingest(run)

    with mock.patch("cdclog.pipeline.runner.ingest", rotate):
        code, _, err = timeline.play({}, end=10)
    assert code == 0, err
    assert (values(), statuses()) == ([1], ["published", "failed"])


def test_half_a_header_is_waited_for(timeline):
    events = {2: drop("1.csv", "k,"), 4: drop("1.csv", "x"), 8: drop("1.csv", "k,v\n0,2\n")}
    assert (timeline.play(events, "--table", "a.t")[0], values()) == (0, [1, 2])


def test_bad_input_ends_it_unless_it_is_quarantined(timeline):
    code, _, err = timeline.play({2: drop("1.cql", put(2, "w = 1") + put(3))})
    assert (code, "1.cql:1" in err, values()) == (2, True, [1])
    assert (timeline.play({}, "--on-error", "quarantine")[0], values()) == (0, [1, 3])


def test_half_a_line_is_waited_for_with_one_warning(timeline):
    def age():
        os.utime("landing/1.csv", ns=(earlier := times.now() * 1000 - 60 * 10**9, earlier))

    events = {2: drop("1.csv", "k,v\n0,2\n0,3"), 8: drop("1.csv", "k,v\n0,2\n0,34\n0,5"), 12: age}
    code, _, err = timeline.play(events, "--table", "a.t")
    assert (code, values(), err.count("no line break yet")) == (0, [1, 2, 34, 5], 2)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent", "--follow"], "absent: no such file or folder"),
        (["landing", "--follow", "--schema", "typo.cql"], "typo.cql: no such file or folder"),
        (["landing", "--follow", "--every", "5"], "every must be a number and one of the units"),
        (["landing", "--follow", "--every", "0s"], "every must be more than 0"),
        (["landing", "--every", "5s"], "every is for follow"),
        (["landing", "--follow", "--snapshot"], "a snapshot is loaded once"),
        (["--schema", "landing/0.cql", "--follow"], "there is nothing to follow"),
    ],
)
def test_a_mistake_is_reported_at_once(timeline, words, message):
    code, _, err = command("run", *words)
    assert (code, message in err) == (2, True)


def test_a_cluster_s_schema_is_fetched_at_each_poll_and_takes_a_run_if_it_changed(timeline, monkeypatch):
    cluster = FakeCluster(version=None, options="cdc = true")
    monkeypatch.setattr(client, "open_session", cluster.open)

    def add_column():
        cluster.columns += ", w int"

    code, out, _ = timeline.play({7: add_column}, "--schema", "cassandra://127.0.0.1", end=17)
    assert (code, statuses(), len(cluster.requests)) == (0, ["published"] * 2, 4)
    assert "from 1 cluster schema" in out
