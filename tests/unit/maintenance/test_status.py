"""Lag, waiting files and `status --check`, on a clock that the test moves. No JVM starts."""

import json
import os
import re
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
from prometheus_client.parser import text_string_to_metric_families

import cdclog
from cdclog import InputError, PlatformError, QualityError, times
from cdclog.api import open_warehouse
from cdclog.options import RunOptions
from cdclog.pipeline.plan import plan
from cdclog.state_store.source_offsets import SET_ASIDE, SeenFile
from tests.support.local_site import with_stand_ins, without_jvm
from tests.support.manual import ROOT
from tests.support.scripts import START, command
from tests.support.site import TABLE, put

MINUTE = 60 * times.SECOND
OTHER = TABLE.replace("a.t", "a.other")
BAD = "UPDATE a.t SET nope = 1 WHERE k = 0;"
TOPIC = "topic cdclog.a.t at 127.0.0.1:9"


class Clock:
    now = START

    def wait(self, minutes):
        self.now += int(minutes * MINUTE)


@pytest.fixture(autouse=True)
def clock(tmp_path, monkeypatch):
    """Run 1 has published the tables a.t and a.other at the start."""
    monkeypatch.chdir(tmp_path)
    found = Clock()
    monkeypatch.setattr(times, "now", lambda: found.now)
    with without_jvm(), with_stand_ins():
        assert run(drop("landing/0.cql", TABLE + OTHER + put(1)).parent) == 0
        yield found


def drop(name, text, modified=None):
    (file := Path(name).absolute()).parent.mkdir(exist_ok=True)
    file.write_text(text)
    os.utime(file, ns=(0, 1000 * (modified or times.now())))
    return file


def run(*inputs):
    return command("run", *(inputs or ["landing"]))[0]


def check(*words):
    code, out, err = command("status", "--check", *words)
    assert not err
    return code, out


def waiting():
    return [(Path(file.location).name, file.reason, file.run) for file in cdclog.status().waiting]


def lag():
    return cdclog.status().lag / MINUTE


def planned(warehouse, **more):
    return plan(warehouse, ["landing"], None, RunOptions(), **more)


def change_table(**changes):
    with open_warehouse(None, None) as warehouse:
        table = (published := warehouse.state.published()).schema.find("a.t")
        warehouse.state.publish(published.with_stored(table, replace(published.stored(table), **changes)))


def test_a_pipeline_that_has_stopped_lags_and_one_with_no_new_input_does_not(clock):
    clock.wait(15)
    assert check("--max-lag", "15m") == (0, "OK. Lag: 15 min 0 s.\n")
    clock.wait(1)
    code, out = check("--max-lag", "15m")
    assert (code, out.splitlines()[0]) == (1, "No run has looked for input for 16 min 0 s.")
    assert (check()[0], command("status", "--max-lag", "15m")[0]) == (0, 0)
    with pytest.raises(QualityError, match="No run has looked"):
        cdclog.status(check=True, max_lag="15m")

    with open_warehouse(None, None) as warehouse:
        plan(warehouse, [], None, RunOptions())
    assert lag() == 16
    assert (run(), lag(), check("--max-lag", "1s")[0]) == (0, 0, 0)


def test_each_table_has_its_own_last_publication(clock):
    clock.wait(5)
    drop("landing/1.cql", put(2))
    run()
    expected = [("a.other", 1, START), ("a.t", 2, START + 5 * MINUTE)]
    assert [(t.name, t.published_run, t.published_at) for t in cdclog.status().tables] == expected
    assert re.search(rf"a\.t .*\| 0\.0 s \| {times.to_text(START + 5 * MINUTE)}, run 2", command("status")[1])


def test_a_warehouse_of_an_earlier_format_goes_by_its_runs(clock):
    for number, text in enumerate((put(2), put(3).replace("a.t", "a.other"))):
        clock.wait(5)
        run(drop(f"landing/{number + 1}.cql", text))
    change_table(published_run=0)
    with closing(sqlite3.connect("warehouse/cdclog.db")) as database, database:
        database.execute("DELETE FROM last_poll")
    clock.wait(7)
    assert (lag(), cdclog.status().tables[1].published_run) == (7, 2)


def test_a_held_back_file_waits_and_lags_until_it_is_finished(clock):
    clock.wait(1)
    drop("landing/1.cql", f"{put(2)}\n{put(3)[:-1]}")
    for _ in range(3):
        assert run() == 0
        clock.wait(6)
    [file] = cdclog.status().waiting
    assert (file.reason, file.since, lag()) == ("unfinished", START + MINUTE, 18)
    assert file.detail.endswith("1.cql:2:1: the last statement does not end with ';'")
    assert (file.detail in command("status")[1], check()[0]) == (True, 0)
    code, out = check("--max-lag", "15m")
    assert (code, "1.cql has waited for 18 min 0 s: held back as unfinished" in out) == (1, True)

    drop("landing/1.cql", f"{put(2)}\n{put(3)}")
    assert (run(), waiting(), lag()) == (0, [], 0)


def test_a_file_that_is_always_caught_in_mid_statement_does_not_lag(clock):
    for count in range(2, 8):
        clock.wait(5)
        drop("landing/1.cql", "\n".join(map(put, range(2, count + 2)))[:-1])
        assert (run(), run(), waiting(), lag()) == (0, 0, [("1.cql", "unfinished", None)], 0)


def test_a_file_has_waited_since_it_arrived_and_no_longer(clock):
    clock.wait(10)
    run()
    clock.wait(60)
    drop("landing/moved in.cql", put(2), modified=START - 999 * MINUTE)
    drop("landing/written.cql", put(3), modified=START + 30 * MINUTE)
    with open_warehouse(None, None) as warehouse, warehouse.locked():
        planned(warehouse)
        assert [(f.since - START) / MINUTE for f in cdclog.status().waiting] == [10, 30]
        assert (lag(), waiting()[0], check()[0]) == (60, ("moved in.cql", "running", 2), 0)


@pytest.mark.parametrize("text", [BAD, "ALTER TABLE a.t DROP nope;", "\0\1\2"])
@pytest.mark.parametrize("mend", ["correct", "remove", "quarantine"])
def test_a_failure_counts_until_its_file_is_dealt_with(text, mend):
    bad = drop("landing/bad one.cql", text)
    assert run() == 2
    assert run(drop("elsewhere/good.cql", put(5))) == run("elsewhere") == 0
    code, out = check()
    assert (code, waiting()) == (1, [("bad one.cql", "failed", 2)])
    assert out.startswith(f"Run 2 failed, holding up 1 file: {bad}:1:")
    assert f"`cdclog revert --file '{bad}'`" in out

    if mend == "remove":
        bad.unlink()
    elif mend == "correct" or text.startswith("ALTER"):  # A schema statement is never quarantined.
        drop(bad, put(2))
    assert run("landing", *(["--on-error", "quarantine"] if mend == "quarantine" else [])) == 0
    assert (check()[0], waiting()) == (0, [])


def test_an_idle_poll_ends_the_failure_of_a_file_that_is_gone():
    bad = drop("landing/bad.cql", BAD)
    assert (run(), run(), check()[1].count("failed")) == (2, 2, 1)
    bad.unlink()
    assert (check()[0], run(), check()[0]) == (1, 0, 0)


def test_a_retry_hides_no_failure_while_it_is_under_way():
    drop("landing/bad.cql", BAD)
    assert (run(), run(drop("elsewhere/good.cql", put(5)))) == (2, 0)
    with open_warehouse(None, None) as warehouse, warehouse.locked():
        planned(warehouse)
        assert (check()[0], waiting()) == (1, [("bad.cql", "failed", 2)])


def test_setting_a_file_aside_ends_its_run_s_failure_and_no_other():
    bad, _ = drop("landing/bad.cql", BAD), drop("landing/good.cql", put(2))
    other = drop("elsewhere/worse.cql", BAD * 2)
    assert (run(), run(other)) == (2, 2)
    with open_warehouse(None, None) as warehouse:
        state, stat = warehouse.state, bad.stat()
        state.offsets.record_files([SeenFile(str(bad), stat.st_size, stat.st_mtime_ns, SET_ASIDE, "")])
        state.backlog.set_aside([str(bad)])
        state.runs.finish(state.runs.begin(holds_lock=True), '{"run": 4, "input": {}}', has_rejects=False)
    assert waiting() == [("worse.cql", "failed", 3), ("good.cql", "queued", None)]
    assert [problem.cause[:12] for problem in cdclog.status().problems] == ["Run 3 failed"]
    other.unlink()
    assert (run(), waiting(), check()[0]) == (0, [], 0)


def test_a_failure_without_files_counts_until_something_goes_well():
    assert run("landing", "--schema", drop("schema.cql", "CREATE TABLE;")) == 2
    code, out = check()
    assert (code, "revert" in out, waiting()) == (1, False, [])
    assert (run(), check()[0]) == (0, 0)


def test_a_killed_run_fails_the_check_at_once():
    drop("landing/1.cql", put(2))
    with mock.patch("cdclog.pipeline.runner.ingest", side_effect=KeyboardInterrupt):
        run()
    code, out = check()
    assert (code, out.splitlines()[0]) == (1, "Run 2 failed, holding up 1 file: killed")
    assert (run(), check()[0]) == (0, 0)


def test_a_run_between_its_tasks_is_given_an_hour(clock):
    drop("landing/1.cql", put(2))
    with open_warehouse(None, None) as warehouse:
        planned(warehouse)
    clock.wait(59)
    assert (check()[0], waiting()) == (0, [("1.cql", "running", 2)])
    clock.wait(2)
    assert check()[1].startswith("Run 2 failed, holding up 1 file: no sign of life for 1 h")


@pytest.mark.parametrize(("error", "cause"), [(KeyboardInterrupt, "killed"), (PlatformError("down"), "down")])
def test_a_run_that_stops_while_publishing_fails_the_check_until_it_is_finished(error, cause):
    def commit(*_):
        assert check()[0] == 0
        raise error

    drop("landing/1.cql", put(2))
    with mock.patch("cdclog.pipeline.commit.Commit.apply", commit):
        run()
    assert check() == (1, f"Run 2 stopped while publishing: {cause}\n  `cdclog run` finishes it.\n")
    assert (run(), check()[0]) == (0, 0)


def test_only_so_many_files_are_recorded_and_shown():
    for number in range(130):
        drop(f"landing/{number + 1}.cql", BAD.replace("0", str(number)))
    assert run() == 2
    out = command("status")[1]
    assert (len(waiting()), out.count("which failed"), "and at least 80 more" in out) == (100, 20, True)


def test_a_follower_s_idle_polls_seldom_write(clock):
    drop("landing/1.cql", put(2)[:-1])
    writes = 0
    with open_warehouse(None, None) as warehouse:
        for _ in range(60):
            before = Path("warehouse/cdclog.db").read_bytes()
            clock.now += times.SECOND
            planned(warehouse, is_polling=True)
            writes += Path("warehouse/cdclog.db").read_bytes() != before
    assert (writes, cdclog.status().last_poll) == (1 + 6, clock.now)


def export():
    """As if to the topic, whose offset is like a folder's."""
    cdclog.export("a.t", to="debezium", output="out")
    offset = json.loads(Path("out/_progress.json").read_text()) | {"destination": TOPIC}
    with open_warehouse(None, None) as warehouse:
        warehouse.state.sink_offsets.save("0a1b", json.dumps(offset))


@pytest.mark.parametrize("change", [put(3), "TRUNCATE a.t;"])
def test_a_topic_is_behind_from_the_first_change_that_it_lacks(clock, change):
    export()
    drop("landing/1.cql", put(2).replace("a.t", "a.other") + "ALTER TABLE a.t ADD w int;")
    assert (run(), check()[0]) == (0, 0)
    clock.wait(600)
    drop("landing/2.cql", change)
    run()
    clock.wait(0.1)
    code, out = check()
    assert (code, out.splitlines()[0]) == (1, f"The {TOPIC} is 6.0 s behind a.t.")
    assert "`cdclog expire --forget-sink 0a1b`" in out
    assert check("--max-lag", "15m")[0] == 0
    clock.wait(15)
    assert (run(), [problem.kind for problem in cdclog.status(max_lag="15m").problems]) == (0, ["topic"])
    export()
    assert check()[0] == 0


def test_a_topic_that_was_never_sent_anything_is_behind(clock):
    Path("cdclog.toml").write_text("[kafka]\nbrokers = '127.0.0.1:9'")
    clock.wait(2)
    assert [(t.table, t.id, t.lag) for t in cdclog.status().topics] == [
        ("a.other", None, 0),
        ("a.t", None, 2 * MINUTE),
    ]
    assert check()[1].startswith(f"The {TOPIC} is 2 min 0 s behind")
    export()
    assert (check()[0], len(cdclog.status().topics)) == (0, 2)


def test_a_damaged_offset_is_a_problem_and_hides_nothing_else():
    Path("cdclog.toml").write_text("[kafka]\nbrokers = '127.0.0.1:9'")
    with open_warehouse(None, None) as warehouse:
        warehouse.state.sink_offsets.save("0a", "{}")
    status = cdclog.status()
    assert (len(status.tables), [p.cause for p in status.problems]) == (2, ["The sink offset 0a is damaged."])


def test_a_consumer_fails_the_check_past_the_limit_or_once_it_has_expired(clock):
    cdclog.acknowledge(cdclog.changes("a.t", consumer="the lake"))
    drop("landing/1.cql", put(2).replace("a.t", "a.other") + put(1))
    run()
    clock.wait(600)
    assert (run(), check("--max-lag", "15m")[0]) == (0, 0)
    drop("landing/2.cql", put(3))
    run()
    clock.wait(16)
    assert (run(), check()[0]) == (0, 0)
    assert check("--max-lag", "15m")[1].startswith("The consumer 'the lake' is 16 min 0 s behind a.t.")

    drop("landing/3.cql", f"DROP TABLE a.t; {TABLE} {put(4)}")
    run()
    code, out = check()
    assert (code, "`cdclog changes a.t --consumer 'the lake' --reset`" in out) == (1, True)


@pytest.mark.parametrize("left", [{"needs_purge": True}, {"erased_run": 1}])
def test_an_unfinished_erasure_fails_the_check(left):
    change_table(**left)
    code, out = check()
    assert (code, "erasure from a.t" in out, "`cdclog expire`" in out) == (1, True, True)
    change_table(needs_purge=False)
    with open_warehouse(None, None) as warehouse:
        warehouse.state.publish(replace(warehouse.state.published(), redacted_run=1))
    assert check()[0] == 0


def test_prometheus_gets_the_same_figures(clock):
    cdclog.acknowledge(cdclog.changes("a.t", consumer=(odd := 'é"} 1 \\n')))
    export()
    clock.wait(1)
    run(drop("landing/1.cql", put(START, "v = 2")))
    clock.wait(1)
    run(drop("landing/2.cql", BAD))
    clock.wait(1)
    code, out, _ = command("status", "--format", "prometheus", "--max-lag", "90s")
    families = list(text_string_to_metric_families(out))
    found = {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}
    expected = {
        ("cdclog_lag_seconds",): 60,
        ("cdclog_last_poll_timestamp_seconds",): START / 10**6 + 120,
        ("cdclog_table_lag_seconds", "a.t"): 60,
        ("cdclog_table_last_publication_timestamp_seconds", "a.t"): START / 10**6 + 60,
        ("cdclog_table_watermark_timestamp_seconds", "a.t"): START / 10**6,
        ("cdclog_table_log_rows", "a.t"): 3,
        ("cdclog_waiting_files", "failed"): 1,
        ("cdclog_waiting_files", "unfinished"): 0,
        ("cdclog_topic_lag_seconds", "0a1b", "a.t", TOPIC): 120,
        ("cdclog_consumer_lag_seconds", "a.t", odd): 120,
        ("cdclog_consumer_expired", "a.t", odd): 0,
        **{("cdclog_problems", kind): 1 for kind in ("run", "topic", "consumer")},
        **{("cdclog_problems", kind): 0 for kind in ("lag", "erasure")},
    }
    assert (code, {key: found[key] for key in expected}) == (0, expected)
    assert ("cdclog_table_watermark_timestamp_seconds", "a.other") not in found
    manual = (ROOT / "docs/monitoring.md").read_text(encoding="utf-8")
    assert all(family.type == "gauge" and f"`{family.name}`" in manual for family in families)

    code, out = check("--format", "json")
    assert (code, json.loads(out)["waiting"][0]["reason"]) == (1, "failed")


def test_a_limit_needs_its_unit():
    with pytest.raises(InputError, match="max_lag must be a number and one of the units"):
        cdclog.status(max_lag=15)
