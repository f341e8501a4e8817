"""Runs on real Spark, with the state store and the catalog in PostgreSQL."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import psutil
import pytest

import cdclog
from cdclog import times
from cdclog.iceberg.table import IcebergTable
from cdclog.maintenance.compaction import Compaction
from cdclog.maintenance.table import TableMaintenance
from cdclog.pipeline.commit import Commit
from cdclog.state_store.runs import Runs
from tests.support import campaign
from tests.support.live.servers import command_lines, running, wait_for
from tests.support.scripts import log_rows, project
from tests.support.site import TABLE, Site, contents, put


@pytest.fixture(scope="module", autouse=True)
def both_drivers(tmp_path_factory, server):
    """One JVM serves every test of this process, whichever database it is for."""
    site = Site(tmp_path_factory.mktemp("first"))
    jars = {"spark.conf.spark.jars.packages": "org.xerial:sqlite-jdbc:3.54.1.0"}
    site.configure(server.url(server.new_database()), **jars)
    site.run(TABLE, put(1))


def require_log(site, *statements):
    expected = log_rows("".join(statements))["a.t"]
    assert site.rows("show", "t") == expected
    assert site.seen_by_other_engines() == sorted(project(expected, "cdc$time", "seq", "v"))
    writes = site.catalog().load_table("cdclog_private.writes_1").scan().count()
    assert writes == sum(text.startswith("UPDATE") for text in statements)


@contextmanager
def paused_at(site, point):
    command = [sys.executable, "-m", "tests.support.killable", "SIGSTOP", point, "run", site.landing]
    log = site.landing.with_name("paused.log")
    with running(
        [*command, *site.options], log, cwd=Path(__file__).parents[3], start_new_session=True
    ) as process:

        def is_paused():
            assert process.poll() is None, log.read_text()
            return psutil.Process(process.pid).status() == psutil.STATUS_STOPPED

        wait_for(f"the pause at {point}", is_paused, pause=0.2)
        yield process, log


@pytest.mark.parametrize("point", ["decided", "writes committed", "inside the last transaction"])
def test_a_publisher_that_is_paused_past_its_lease_and_resumed(server, site, point):
    site.run(TABLE, put(10), put(30))
    site.drop(put(20), "UPDATE a.t USING TIMESTAMP 40 SET v = 4 WHERE k = 1;")
    statements = [
        TABLE,
        put(10),
        put(30),
        put(20),
        "UPDATE a.t USING TIMESTAMP 40 SET v = 4 WHERE k = 1;",
        put(15),
    ]
    with paused_at(site, point) as (process, log):
        shown = "\n".join(command_lines(process))
        assert "SparkSubmit" in shown
        assert server.password not in shown
        assert site.run(put(15)).run == 3
        require_log(site, *statements)
        os.killpg(process.pid, signal.SIGCONT)
        assert process.wait(300) == 3, log.read_text()
    assert re.match("cdclog: .*(another has taken over|the state store in)", log.read_text().splitlines()[-1])
    require_log(site, *statements)

    site.run(put(50))
    assert site.command("expire")[0] == 0
    require_log(site, *statements, put(50))
    assert [run.status for run in cdclog.status(config=site.config).runs] == ["published"] * 4
    assert [path.name for path in site.warehouse.iterdir()] == ["logs"]
    holding = [
        file
        for file in site.landing.parent.rglob("*")
        if file.is_file() and server.password.encode() in file.read_bytes()
    ]
    assert holding == [site.config]


@pytest.mark.parametrize(
    ("owner", "step", "in_transaction"),
    [(Runs, "begin", True), (Runs, "decide", False), (Commit, "apply", False), (Runs, "finish", True)],
)
def test_the_server_crashes_and_comes_back_in_a_run(server, site, owner, step, in_transaction):
    def then_crash(*arguments, **keywords):
        result = real(*arguments, **keywords)
        if not crashes:
            crashes.append(server.stop())
            server.start()
        return result

    crashes, real = [], getattr(owner, step)
    site.run(TABLE, put(10), put(30))
    site.drop(put(20))
    with mock.patch.object(owner, step, then_crash):
        code, _, err = site.command("run", site.landing)
    assert (len(crashes), code, "the state store in" in err) == (
        1,
        3 if in_transaction else 0,
        in_transaction,
    ), err
    site.run()
    require_log(site, TABLE, put(10), put(30), put(20))


def test_an_expire_that_was_taken_over_leaves_the_next_run_s_writes_alone(server, site):
    def then_lose_the_lease(*arguments, real=TableMaintenance._delete):
        real(*arguments)
        if not later_runs:
            server.sql(site.state.rpartition("/")[2], "DELETE FROM cdclog.leases")
            later_runs.append(site.run(put(20, key=1)))

    later_runs = []
    site.run(TABLE.replace("true}", "true, 'ttl': 1}"), put(10))
    time.sleep(1)
    with mock.patch.object(TableMaintenance, "_delete", then_lose_the_lease):
        code, _, err = site.command("expire")
    assert (code, "another has taken over" in err) == (3, True), err
    require_log(site, TABLE, put(10), put(20, key=1))
    assert site.command("expire")[0] == 0
    assert sorted(project(site.rows("state", "t"), "k", "v")) == [(0, 10), (1, 20)]


def test_a_rollback_that_was_taken_over_does_not_undo_the_next_run(server, site):
    def after_losing_the_lease(*arguments, real=IcebergTable.restore):
        if not later_runs:
            server.sql(site.state.rpartition("/")[2], "DELETE FROM cdclog.leases")
            later_runs.append(site.run(put(20)))
        return real(*arguments)

    later_runs = []
    site.run(TABLE, put(10))
    with mock.patch.object(Compaction, "run", side_effect=OSError):
        assert site.command("expire")[0] == 3
    with mock.patch.object(IcebergTable, "restore", after_losing_the_lease):
        code, _, err = site.command("expire")
    assert (code, "another has taken over" in err) == (3, True), err
    require_log(site, TABLE, put(10), put(20))


def test_expire_does_not_publish_a_snapshot_that_another_process_has_slipped_in(site):
    def after_a_stale_overwrite(compaction, executor, real=Compaction.run):
        if "writes" in (table := compaction.iceberg).name:
            table.spark.sql(f"DELETE FROM {table.name}")
        return real(compaction, executor)

    site.run(TABLE, put(10))
    with mock.patch.object(Compaction, "run", after_a_stale_overwrite):
        code, _, err = site.command("expire")
    assert (code, "rolled back or written to" in err) == (3, True), err
    site.run(put(20))
    require_log(site, TABLE, put(10), put(20))


def test_calls_leave_no_connection_open_and_their_dataframes_still_work(server, site):
    site.run(TABLE, put(10), put(30))
    assert site.command("expire")[0] == 0
    frames = [read("a.t", config=site.config) for read in (cdclog.log_dataframe, cdclog.state_dataframe)]

    sessions = f"SELECT 1 FROM pg_stat_activity WHERE datname = '{site.state.rpartition('/')[2]}'"
    wait_for("their end", lambda: not server.sql("postgres", sessions), seconds=10, pause=0.1)
    assert [frame.count() for frame in frames] == [3, 1]
    assert frames[0].sparkSession.table("cdclog.a.t_scylla_cdc_log").count() == 3


def test_a_warehouse_moves_into_the_database_and_goes_on(tmp_path, new_state):
    site, statements = Site(tmp_path), [TABLE, put(10), put(30)]
    site.run(
        *statements,
        "CREATE TABLE a.gone (k int PRIMARY KEY) WITH cdc = true; DELETE FROM a.gone WHERE k = 0;",
    )
    site.run("DROP TABLE a.gone;")
    site.drop(put(20))
    with mock.patch.object(Runs, "finish", side_effect=OSError), pytest.raises(cdclog.PlatformError):
        site.run()
    now = times.now()

    def status():
        with mock.patch("cdclog.times.now", lambda: now):  # The lags follow the clock.
            return site.command("status", "--format", "json")

    before, tables = status(), contents(site.warehouse / "tables")

    site.configure(new_state())
    for words in (["status"], ["run", site.landing]):
        code, _, err = site.command(*words)
        assert (code, "`cdclog relocate` moves it" in err) == (2, True)
    with mock.patch.object(Path, "replace", side_effect=KeyboardInterrupt):  # once the rows are copied
        assert site.command("relocate")[0] == 130
    assert "`cdclog relocate`" in site.command("status")[2]
    assert cdclog.status(warehouse=site.warehouse).runs
    assert cdclog.relocate(config=site.config).changed
    assert (status(), contents(site.warehouse / "tables")) == (before, tables)
    assert not cdclog.relocate(config=site.config).changed

    with pytest.raises(cdclog.InputError, match="set state to its database"):
        cdclog.run(site.landing, warehouse=site.warehouse)
    old = shutil.copy(site.warehouse / "cdclog.db.moved", site.warehouse / "cdclog.db")
    with pytest.raises(cdclog.InputError, match="belongs to the warehouse postgresql://"):
        cdclog.run(site.landing, warehouse=site.warehouse)
    old.unlink()
    assert site.run(put(40)).run == 4
    assert cdclog.expire(config=site.config).dropped_tables == 2
    require_log(site, *statements, put(20), put(40))
    assert site.run(put(30)).tables["a.t"].duplicates == 1

    (other := Site(tmp_path / "other")).run(TABLE)
    other.configure(site.state)
    code, _, err = other.command("relocate")
    assert (code, "already holds a warehouse" in err) == (2, True)


def test_state_and_storage_move_at_once_and_the_folder_can_go(tmp_path, new_state):
    site = Site(tmp_path)
    site.run(TABLE, put(10), put(30))
    site.configure(new_state(), storage="storage")
    assert site.command("relocate")[0] == 0
    site.warehouse.rename(tmp_path / "gone")
    site.run(put(20))
    require_log(site, TABLE, put(10), put(30), put(20))
    assert {page.name for page in (tmp_path / "storage" / "reports").iterdir()} == {
        "index.html",
        "run-1.html",
        "run-2.html",
    }


def test_storage_that_format_1_left_unmarked_stays_where_it_is(tmp_path, new_state):
    site = Site(tmp_path)
    (config := tmp_path / "local.toml").write_text("storage = 'storage'")
    cdclog.run(site.drop(TABLE, put(10)), config=config)
    (tmp_path / "storage" / "cdclog-warehouse.json").unlink()
    site.configure(new_state(), storage="storage")
    assert cdclog.relocate(config=site.config).storage == str(tmp_path / "storage")
    site.run(put(20))
    require_log(site, TABLE, put(10), put(20))

    site.configure(site.state)
    code, _, err = site.command("run", site.landing)
    assert (code, "give another warehouse a database of its own" in err) == (2, True)


def test_a_restored_dump_is_refused_until_it_is_relocated_and_repaired(server, site):
    site.run(TABLE, put(10))
    dump = subprocess.check_output(["pg_dump", "--schema", "cdclog", "--no-owner", site.state])
    site.run(put(30))
    original, restored = site.state, server.url(server.new_database())
    subprocess.run(["psql", "--quiet", restored], input=dump, check=True, capture_output=True)

    site.configure(restored, storage="storage")
    code, _, err = site.command("run", site.landing)
    assert (code, "`cdclog relocate`" in err) == (2, True)
    assert [site.command(verb)[0] for verb in ("relocate", "repair")] == [0, 0]
    site.run(put(20))
    require_log(site, TABLE, put(10), put(30), put(20))
    site.configure(original, storage="storage")
    code, _, err = site.command("run", site.landing)
    assert (code, "belongs to the warehouse postgresql://" in err) == (2, True)


def test_the_fault_campaign(tmp_path, server):
    assert set(campaign.play(tmp_path, seed=1, faults=25, server=server)) > set(campaign.KINDS)
