"""Ordinary accidents end with the right log, or with an error that names the way to it."""

import errno
import os
import shutil
from unittest import mock

import pytest

import cdclog
from cdclog import times
from cdclog.iceberg.table import IcebergTable
from cdclog.state_store.source_offsets import SourceOffsets
from tests.support import campaign, exports
from tests.support.reading import in_time_order
from tests.support.real_logs import plain_log
from tests.support.scripts import START, log_rows, micros, project
from tests.support.site import TABLE, put

pytestmark = pytest.mark.spark

DAY = 86_400 * times.SECOND


def run_until_the_disk_fills(site, *statements):
    """The writes are committed, and the log is not."""
    real = IcebergTable.commit

    def commit(table, *arguments):
        if "cdc_log" in table.name:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(table, *arguments)

    with mock.patch.object(IcebergTable, "commit", commit):
        code, _, err = site.command("run", site.drop(*statements))
    assert (code, "the disk is full" in err) == (3, True)


def test_a_run_whose_files_are_lost_after_its_decision_is_made_again_from_its_input(site):
    run_until_the_disk_fills(site, TABLE, put(10), put(30))
    shutil.rmtree(site.warehouse / "staging", ignore_errors=True)
    assert site.run().run == 1

    statements = ["ALTER TABLE a.t ADD w int;", put(20, "v = 2, w = 2")]
    run_until_the_disk_fills(site, *statements)
    [file] = site.warehouse.glob("tables/a/*/data/run-2-*/rows-*")
    file.write_bytes(file.read_bytes().replace(b"PAR1", b"PAR2", 1))
    code, _, err = site.command("run", site.drop(put(40)))

    assert (code, "has changed since it was written" in err) == (0, True), err
    expected = log_rows("".join([TABLE, put(10), put(30), *statements, put(40)]))["a.t"]
    assert site.rows("show", "t") == expected
    assert site.seen_by_other_engines() == sorted(project(expected, "cdc$time", "seq", "v"))
    assert site.catalog().load_table("cdclog_private.writes_1").scan().count() == 4
    snapshots = site.catalog().load_table("a.t_scylla_cdc_log").snapshots()
    assert [snapshot.summary["cdclog.run"] for snapshot in snapshots] == ["1", "3", "4"]


def test_what_is_published_is_on_the_disk_before_its_input_is_consumed(site):
    flushed, real = set(), SourceOffsets.record_files

    def record_files(*arguments):
        files = [*site.warehouse.glob("tables/**/*"), *site.warehouse.glob("rejects/**/*")]
        assert [file for file in files if file.stat().st_ino not in flushed] == []
        real(*arguments)

    with (
        mock.patch("os.fsync", lambda descriptor: flushed.add(os.fstat(descriptor).st_ino)),
        mock.patch.object(SourceOffsets, "record_files", autospec=True, side_effect=record_files) as consume,
    ):
        site.run(TABLE, put(10))
        summary = cdclog.run(
            site.drop(put(20), "UPDATE a.t;"), on_error="quarantine", warehouse=site.warehouse
        )
    assert (consume.call_count, summary.rejected) == (2, 1)


def test_what_icebergs_own_tools_do_is_refused_and_then_repaired(site):
    reserved = ["_deleted", "_file", "_pos", "_metadata", "_last_updated_sequence_number"]
    columns = ", ".join(f'"{name}" int' for name in reserved)
    other = [
        f"""CREATE TABLE a.u ("_partition" int PRIMARY KEY, {columns})
        WITH cdc = {{'enabled': true, 'postimage': true}};""",
        *(
            f'UPDATE a.u USING TIMESTAMP {at} SET "{name}" = {at} WHERE "_partition" = 0;'
            for at, name in enumerate(reserved)
        ),
    ]
    site.run(TABLE, put(10), *other[:2], *other[3:])
    site.run(put(30), other[2])
    log = site.catalog().load_table("a.t_scylla_cdc_log")
    log.manage_snapshots().rollback_to_snapshot(log.snapshots()[0].snapshot_id).commit()

    site.drop(put(20))
    for words in (["run", site.landing], ["expire"]):
        code, _, err = site.command(*words)
        assert (code, "rolled back" in err, "`cdclog repair`" in err) == (3, True, True), err
    assert "1 other table did not fail" in err
    assert len(site.catalog().load_table("a.u_scylla_cdc_log").scan().plan_files()) == 1

    shutil.rmtree(next(site.warehouse.glob("tables/a/u_*")))
    repaired = cdclog.repair(warehouse=site.warehouse)
    assert (repaired.restored, repaired.rebuilt) == (["`a`.`t_scylla_cdc_log`"], ["`a`.`u_scylla_cdc_log`"])
    site.run()
    for name, expected in log_rows("".join([TABLE, put(10), put(20), put(30), *other])).items():
        assert site.rows("show", name) == expected
    frame = cdclog.log_dataframe("a.u", key={"_partition": 0}, warehouse=site.warehouse)
    assert sorted(row["_deleted"] for row in frame.collect() if row["cdc$operation"] == 9) == [0] * 5
    assert "cdc$_deleted" in site.catalog().load_table("a.u_scylla_cdc_log").schema().column_names


def test_a_log_export_that_comes_again_is_logged_once(site, monkeypatch):
    writes = [put(START + n, f"v = {n}", key=n) for n in range(4)]
    columns, rows = plain_log(TABLE.replace("a.t", "ks.t") + "".join(writes).replace("a.t", "ks.t"))
    rows.sort(key=micros)

    def export(*keys):
        file = site.landing / f"{len(list(site.landing.iterdir()))}.jsonl"
        file.write_bytes(exports.select_json(columns, [rows[key] for key in keys]))
        return file

    def logged():
        return project(in_time_order(site.rows("show", "t")), "k")

    site.drop(TABLE)
    export(0, 1)
    site.drop("TRUNCATE a.t;")
    export(1, 2)
    assert site.run().tables["a.t"].duplicates == 1
    export(2, 1, 0)
    assert site.run().tables["a.t"].duplicates == 3
    assert (logged(), site.rows("state", "t")) == ([(0,), (1,), (2,)], [{"k": 2, "v": 2}])

    real_now = times.now
    monkeypatch.setattr(times, "now", lambda: real_now() + 2 * DAY)
    cdclog.expire(warehouse=site.warehouse)
    export(3, 0, 2)
    summary = site.run()
    assert (summary.tables["a.t"].duplicates, summary.tables["a.t"].logged) == (2, 1)
    assert summary.warnings[-1].endswith("cannot be told from repeats, so they count as duplicates: 2")
    assert (logged(), sorted(project(site.rows("state", "t"), "k"))) == ([(3,)], [(2,), (3,)])


def test_implausible_timestamps_are_named_and_hold_nothing_up(site, tmp_path):
    statements = [TABLE, put(START, "v = 1"), put(START * 10, "v = 2"), put(START // 1000, "v = 3", key=1)]
    file = site.drop(*statements)
    ahead, behind = site.run().warnings
    assert ahead.startswith(f"{file}:3: this write to a.t is dated 2508-")
    assert behind.startswith(f"{file}:4: this write to a.t is dated 1970-01-20")
    assert cdclog.status(warehouse=site.warehouse).tables[0].watermark == START

    code, _, err = site.command("generations", "add", "--nodes", 4, "--start", START)
    assert (code, f"({file}:2)" in err) == (2, True), err
    new = cdclog.add_generation(nodes=4, warehouse=site.warehouse)
    with site.open() as warehouse:
        streams = {f"0x{id_.hex()}" for id_ in warehouse.state.streams(new).sorted_ids.to_pylist()}
    assert [row["cdc$stream_id"] in streams for row in in_time_order(site.rows("show", "t"))] == [0, 0, 1, 1]

    (config := tmp_path / "cdclog.toml").write_text('max_future = "1h"')
    batch = f"BEGIN BATCH {put(START + 2, key=2)} {put(times.now() + DAY, 'v = 5', key=3)} APPLY BATCH;"
    file = site.drop(later := put(START + 1, "v = 4"), batch.replace(f"v = {START + 2}", "v = 5"))
    code, _, err = site.command("run", file, "--config", config)
    assert (code, f"{file}:2:1: this write to a.t is dated" in err, "max_future" in err) == (2, True, True)
    summary = cdclog.run(file, on_error="quarantine", warehouse=site.warehouse, config=config)
    assert (summary.rejected, summary.tables["a.t"].late, summary.warnings) == (1, 0, [])
    cells = ("cdc$time", "op", "k", "v")
    expected = log_rows("".join([*statements, later]))["a.t"]
    assert project(in_time_order(site.rows("show", "t")), *cells) == project(in_time_order(expected), *cells)


def test_files_without_timestamps_and_a_script_that_comes_again(site):
    on, off = "UPDATE a.t SET v = 1 WHERE k = 0;", "UPDATE a.t SET v = 0 WHERE k = 0;"
    script = [put(10, key=1), "TRUNCATE a.t;", put(20, key=2)]
    for statements in ([TABLE], script, [on], [off], [on, put(30, key=3)], ["-- again", *script]):
        site.drop(*statements)
    site.run()
    assert sorted(project(site.rows("state", "t"), "k", "v")) == [(0, 1), (2, 20), (3, 30)]
    deltas = [row for row in site.rows("show", "t") if row["cdc$operation"] == 1]
    assert sorted(project(deltas, "k", "v")) == [(0, 0), (0, 1), (0, 1), (1, 10), (2, 20), (3, 30)]


def test_a_few_faults_of_the_campaign(tmp_path):
    assert set(campaign.play(tmp_path, seed=0, faults=len(campaign.KINDS))) > set(campaign.KINDS)
