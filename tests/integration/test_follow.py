"""`run --follow` on real Spark, with checkpoints and compaction as if it had run for long."""

import gc
import signal
import subprocess
import threading

import psutil
import pytest
from pyspark import SparkContext

import cdclog
from cdclog import follow, times
from cdclog.pipeline import checkpoint
from tests.support.installed import clean_environment
from tests.support.scripts import START, log_rows
from tests.support.site import CDCLOG, TABLE, put

pytestmark = pytest.mark.spark

MINUTE = 60 * times.SECOND


def test_it_keeps_up_its_checkpoints_and_files_and_leaks_nothing(site, monkeypatch):
    monkeypatch.setattr(follow, "RUNS_PER_COMPACTION", 4)
    monkeypatch.setattr(checkpoint, "LEAST_REPLAYED", 10)
    (config := site.landing.with_name("cdclog.toml")).write_text("snapshot_retention = '1ms'")
    parts = [[put(START + run * MINUTE + n, f"v = {n}", n % 3) for n in range(30)] for run in range(13)]
    parts[6] += [put(START + 5 * MINUTE - 1, "v = 6")]  # late, but after the checkpoint
    parts[9] += [put(START - 1, "v = 9", key=1)]  # and before it
    held, idle_jobs = [], []

    def jobs():
        return max(SparkContext.getOrCreate().statusTracker().getJobIdsForGroup())

    def on_run(summary):
        gc.collect()
        held.append(psutil.Process().num_fds() + threading.active_count())
        if summary.run < len(parts):
            site.drop(*parts[summary.run])
        else:
            idle_jobs.append(jobs())
            threading.Timer(2, signal.raise_signal, [signal.SIGTERM]).start()

    site.drop(TABLE, *parts[0])
    last = cdclog.run(
        site.landing, follow=True, every="50ms", on_run=on_run, warehouse=site.warehouse, config=config
    )

    assert (last.run, cdclog.status(warehouse=site.warehouse).runs[0].run, [jobs()]) == (13, 13, idle_jobs)
    assert site.rows("show", "t") == log_rows(TABLE + "".join(s for part in parts for s in part))["a.t"]
    assert held[-1] <= held[4] + 3
    with site.open() as warehouse:
        [stored] = warehouse.state.published().tables.values()
    assert stored.checkpoint.until > START + 5 * MINUTE
    log = site.catalog().load_table("a.t_scylla_cdc_log")
    assert (len(list(log.scan().plan_files())), len(log.snapshots()) < 6) == (2, True)
    assert len(list(site.warehouse.glob("tables/a/*/data/run-*"))) < 6

    cdclog.repair(warehouse=site.warehouse)
    with site.open() as warehouse:
        assert [own.checkpoint for own in warehouse.state.published().tables.values()] == [None]


@pytest.mark.parametrize("target", ["cdclog", "java"])
def test_a_signal_stops_it_cleanly_and_the_loss_of_spark_does_not_pass_unnoticed(site, target):
    site.drop(TABLE, put(1))
    words = [*CDCLOG, "run", site.landing, "--follow", *site.options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(words, env=clean_environment(), **pipes) as process:
        try:
            assert process.stdout.readline().startswith("Run 1 published")
            family = psutil.Process(process.pid).children(recursive=True)
            if target == "java":
                next(member for member in family if member.name() == "java").kill()
                site.drop(put(2))
            else:
                process.send_signal(signal.SIGINT)
            err = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert (process.returncode, "Spark has stopped" in err) == ((3, True) if target == "java" else (0, False))
    # When the JVM is killed, PySpark's accumulator thread prints one.
    assert err.count("Traceback") == err.count("in accum_updates")
    assert all(member.status() == psutil.STATUS_ZOMBIE for member in psutil.wait_procs(family, timeout=20)[1])
