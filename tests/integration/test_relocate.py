"""Moved, copied and restored warehouses."""

import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path
from unittest import mock

import pytest

import cdclog
from cdclog.iceberg.table import IcebergTable
from tests.support.scripts import command, log_rows, project
from tests.support.site import TABLE, Site, contents, put

pytestmark = pytest.mark.spark

MANUAL = Path(__file__).parents[2] / "docs" / "recovery.md"


def logged(*times):
    return log_rows("".join([TABLE, *map(put, times)]))["a.t"]


def test_a_copy_cannot_touch_the_storage_of_its_original(site, tmp_path, monkeypatch):
    (config := tmp_path / "cdclog.toml").write_text('storage = "shared #1"')
    monkeypatch.setenv("CDCLOG_CONFIG", str(config))
    site.run(TABLE, put(10))
    copy = Site(tmp_path / "copy")
    shutil.copytree(site.warehouse, copy.warehouse)
    site.run(put(20))
    before = contents(tmp_path / "shared #1" / "tables")

    code, _, err = copy.command("run", copy.drop(put(30)))
    assert (code, "`cdclog relocate`" in err) == (2, True)
    # Format 1 left no mark, and a copy that is migrated first takes its own folder for the original's.
    marker = (tmp_path / "shared #1" / "cdclog-warehouse.json").rename(tmp_path / "marker")
    assert "/copies/" in cdclog.relocate(warehouse=copy.warehouse).storage
    marker.rename(tmp_path / "shared #1" / "cdclog-warehouse.json")
    copy.run()
    assert contents(tmp_path / "shared #1" / "tables") == before
    assert (site.rows("show", "t"), copy.rows("show", "t")) == (logged(10, 20), logged(10, 30))

    moved = Site(tmp_path / "moved")
    site.warehouse.rename(moved.warehouse)
    assert cdclog.relocate(warehouse=moved.warehouse).storage == str(tmp_path / "shared #1")
    assert moved.rows("show", "t") == logged(10, 20)
    code, _, err = site.command("run", site.landing)
    assert (code, f"belongs to the warehouse {moved.warehouse}" in err) == (2, True)
    assert not site.warehouse.exists()

    # A copy of the moved one, after which the storage loses a file of the log.
    shutil.copytree(moved.warehouse, site.warehouse)
    next((tmp_path / "shared #1" / "tables" / "a").rglob("rows-*")).unlink()
    assert "/copies/" in cdclog.relocate(warehouse=site.warehouse).storage
    assert site.rows("show", "t") == logged(10, 20)


def test_the_manuals_backup_and_a_move_that_is_killed(site, tmp_path):
    site.run(TABLE, put(10), put(30), TABLE.replace("a.t", "a.dropped"))
    site.drop(put(20), "DROP TABLE a.dropped;", "UPDATE a.t SET x = 1 WHERE k = 0;")
    cdclog.run(site.landing, on_error="quarantine", warehouse=site.warehouse)

    backup, restore = re.findall(r"```sh\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)[:2]
    path = {"PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])}
    subprocess.run(["sh", "-ec", backup], cwd=site.warehouse.parent, check=True)
    original = contents(site.warehouse)
    subprocess.run(["sh", "-ec", restore], cwd=site.warehouse.parent, env=os.environ | path, check=True)
    restored = site.warehouse.with_name("restored")
    assert cdclog.run(site.landing, warehouse=restored).run is None
    cdclog.run(site.drop(put(25)), warehouse=restored)
    cdclog.expire(warehouse=restored)
    assert contents(site.warehouse) == original

    moved = Site(tmp_path / "moved")
    site.warehouse.rename(moved.warehouse)
    site.warehouse.symlink_to(moved.warehouse)
    assert site.rows("show", "t") == moved.rows("show", "t") == logged(10, 20, 30)
    site.warehouse.unlink()
    assert cdclog.show("t", warehouse=restored).num_rows == len(logged(10, 20, 25, 30))
    assert "`cdclog relocate`" in moved.command("show")[2]

    real = IcebergTable.unregister
    for calls in (1, 3, 6):
        steps = [*[real] * calls, mock.Mock(side_effect=KeyboardInterrupt)]
        with mock.patch.object(IcebergTable, "unregister", lambda table, steps=steps: steps.pop(0)(table)):
            assert command("relocate", "--warehouse", moved.warehouse)[0] == 130
    assert cdclog.relocate(warehouse=moved.warehouse).changed
    assert not cdclog.relocate(warehouse=moved.warehouse).changed
    assert moved.rows("show", "t") == logged(10, 20, 30)
    assert moved.seen_by_other_engines() == sorted(project(logged(10, 20, 30), "cdc$time", "seq", "v"))
    [rejecting] = cdclog.status(warehouse=moved.warehouse).runs_with_rejects
    assert list(Path(rejecting.summary.rejects_folder).iterdir())
