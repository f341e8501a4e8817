"""A revert and an erasure that are killed at each commit, with the state in PostgreSQL."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.live.postgres.test_runs import both_drivers, require_log  # noqa: F401
from tests.support.killable import POINTS
from tests.support.scripts import log_rows
from tests.support.site import TABLE, put
from tests.support.traces import traces

KEY, VALUE = 1_900_876_543, 1_900_234_567


def kill(site, point, *words):
    done = subprocess.run(
        [sys.executable, "-m", "tests.support.killable", "SIGKILL", point, *map(str, words), *site.options],
        cwd=Path(__file__).parents[3],
        start_new_session=True,
        capture_output=True,
        text=True,
    )
    assert done.returncode == -signal.SIGKILL, f"{point}: {done.stderr}"


def test_a_revert_is_all_or_nothing(site):
    kept, wrong = [TABLE, put(10), put(30)], put(20)
    site.run(*kept)
    file = site.drop(wrong)
    site.run()
    for point in ["decided", *POINTS]:
        kill(site, point, "revert", "--file", file)
        left = kept if point == "published" else [*kept, wrong]
        assert site.rows("show", "t") == log_rows("".join(left))["a.t"], point
    assert site.command("revert", "--file", file)[0] == 0
    assert site.run().run is None
    require_log(site, *kept)


@pytest.mark.parametrize("point", ["log committed", "published"])
def test_expire_finishes_an_erasure_and_the_database_s_files_keep_no_trace(site, server, point):
    def found():
        database = site.state.rpartition("/")[2]
        server.sql(database, "CHECKPOINT")
        folders = site.landing.with_name("storage"), server.home / "data" / "base"
        return [traces(folder, str(KEY), str(VALUE)) for folder in folders]

    site.run(TABLE, put(10), put(20, f"v = {VALUE}", KEY))
    (bad := site.landing.with_name("bad.cql")).write_text(put(30, f"v = '{VALUE}'", KEY))
    assert site.command("run", bad)[0] == 2
    assert all(found())
    kill(site, point, "erase", "a.t", "--key", f"k={KEY}")
    assert site.command("status", "--check")[0] == 1
    assert site.command("expire")[0] == 0
    assert found() == [[], []]
    require_log(site, TABLE, put(10))
