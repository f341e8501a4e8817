"""Real processes, killed and raced."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

import cdclog
from tests.support.killable import POINTS
from tests.support.scripts import log_rows, project
from tests.support.site import CDCLOG, TABLE, put

pytestmark = pytest.mark.spark


def test_a_run_killed_at_each_commit_loses_and_doubles_nothing(site):
    first, second = [TABLE, put(10), put(30)], [put(20), put(40)]
    before, after = log_rows("".join(first))["a.t"], log_rows("".join(first + second))["a.t"]
    site.run(*first)
    site.drop(*second)

    has_log = False
    for point in POINTS:
        words = ["run", site.landing, "--warehouse", site.warehouse]
        killed = subprocess.run(
            [sys.executable, "-m", "tests.support.killable", "SIGKILL", point, *words],
            cwd=Path(__file__).parents[2],
            start_new_session=True,
            capture_output=True,
            text=True,
            check=False,
        )
        assert killed.returncode == -signal.SIGKILL, f"{point}: {killed.stderr}"
        has_log |= point == "log committed"
        assert site.rows("show", "t") == (after if point == "published" else before), point
        assert site.seen_by_other_engines() == sorted(
            project(after if has_log else before, "cdc$time", "seq", "v")
        )

    assert site.run().run is None
    assert site.rows("state", "t") == [{"k": 0, "v": 40}]
    assert site.catalog().load_table("cdclog_private.writes_1").scan().count() == 4
    assert [run.status for run in cdclog.status(warehouse=site.warehouse).runs] == [
        "published",
        "published",
    ]


def test_of_two_runs_at_once_one_waits(site):
    shared = site.drop(TABLE, "UPDATE a.t SET v = 1 WHERE k = 0;")
    runs = [
        subprocess.Popen(
            [*CDCLOG, "run", shared, site.drop(put(at)), "--warehouse", site.warehouse],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for at in (10, 20)
    ]
    messages = [run.communicate()[1] for run in runs]
    assert [run.returncode for run in runs] == [0, 0], messages
    assert sum("Waiting for another cdclog process" in message for message in messages) == 1
    assert all(line.startswith("[") for message in messages for line in message.splitlines()), "Spark's noise"
    assert project(site.rows("show"), "op", "v") == [(1, 10), (0, 10), (1, 20), (0, 20), (1, 1)]


def test_jars_that_cannot_be_fetched_give_one_line(site, tmp_path):
    (tmp_path / "ivy.xml").write_text(
        '<ivysettings><settings defaultResolver="empty"/><resolvers><filesystem name="empty">'
        f'<artifact pattern="{tmp_path}/[artifact].[ext]"/></filesystem></resolvers></ivysettings>'
    )
    (tmp_path / "cdclog.toml").write_text(
        f'[spark.conf]\nspark.jars.ivySettings = "{tmp_path}/ivy.xml"\nspark.jars.ivy = "{tmp_path}/ivy"\n'
    )
    words = ["run", site.drop(TABLE, put(1)), "--warehouse", site.warehouse]
    done = subprocess.run([*CDCLOG, *words], cwd=tmp_path, capture_output=True, text=True, check=False)
    [complaint] = [line for line in done.stderr.splitlines() if not line.startswith("[")]
    assert done.returncode == 3
    assert complaint.startswith("cdclog: Spark could not fetch its jars")
