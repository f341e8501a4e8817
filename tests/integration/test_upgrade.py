"""Warehouses that the release of format 1 wrote open whole, and carry on."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import cdclog
from tests.support.feed_consumer import applied, brief, by_key
from tests.support.scripts import START, log_rows, project
from tests.support.site import TABLE, Site, put

pytestmark = pytest.mark.spark

RELEASE = "344b32d"
ODD = '"_last_updated_sequence_number"'
FILES = {
    "whole": {
        "1": [
            TABLE.replace("v int", f"v int, {ODD} int"),
            put(START, f"v = 1, {ODD} = 1"),
            put(START * 10, "v = 2"),
        ]
    },
    # Its writes are committed. Its log has the new column, and has lost a row on a branch.
    "publishing": {
        "1": [TABLE, put(10), put(30)],
        "2 cdc_log": ["ALTER TABLE a.t ADD w int;", put(20, "v = 2, w = 2")],
    },
    "cleared": {"1 cdc_log": [TABLE, put(10), put(30)]},
}


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    code, folder = tmp_path_factory.mktemp("release"), tmp_path_factory.mktemp("format-1")
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=Path(__file__).parents[2])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(code, filter="data")
    sites = {name: Site(folder / name) for name in FILES}
    for name, files in FILES.items():
        for stem, statements in files.items():
            (sites[name].landing / f"{stem}.cql").write_text("\n".join(statements) + "\n")
    writer = shutil.copy(Path(__file__).parents[1] / "support" / "format_1_writer.py", code)
    subprocess.run(
        [sys.executable, writer, folder], env=os.environ | {"PYTHONPATH": str(code / "src")}, check=True
    )
    return sites


def expected(name, *more, files=None):
    statements = [text for file in list(FILES[name].values())[:files] for text in file]
    return log_rows("".join([*statements, *more]))["a.t"]


def test_a_published_warehouse(sites):
    site = sites["whole"]
    assert site.rows("show", "t") == expected("whole")
    assert cdclog.status(warehouse=site.warehouse).tables[0].watermark == START
    copy = applied(site.rows("changes", "t", "--consumer", "copy"))
    assert (copy, site.rows("changes", "t", "--after", 1)) == (by_key(expected("whole")), [])
    assert "position 0 has expired" in site.command("changes", "t", "--after", 0)[2]
    assert site.run().run is None
    cdclog.expire(warehouse=site.warehouse)
    assert site.sort_order("cdclog_private.writes_1") == [("identity", "token")]

    summary = site.run(later := put(START + 1, "v = 3"), *FILES["whole"]["1"][1:]).tables["a.t"]
    assert (summary.logged, summary.duplicates) == (1, 2)
    assert site.rows("show", "t") == expected("whole", later)
    changes = site.rows("changes", "t", "--consumer", "copy")
    assert (
        applied(changes, copy.values())
        == applied(site.rows("changes", "t"))
        == by_key(expected("whole", later))
    )
    assert cdclog.log_dataframe("t", warehouse=site.warehouse).where(f"{ODD[1:-1]} = 1").count() == 1


def test_a_publication_is_finished_without_its_input(sites):
    site = sites["publishing"]
    assert site.rows("show", "t") == expected("publishing", files=1)
    (site.landing / "2 cdc_log.cql").unlink()
    assert site.run().run == 2
    assert site.rows("show", "t") == expected("publishing")
    assert brief(site.rows("changes", "t")) == [(2, "+")] * len(expected("publishing"))
    assert "position 1 has expired" in site.command("changes", "t", "--after", 1)[2]
    assert site.seen_by_other_engines() == sorted(project(expected("publishing"), "cdc$time", "seq", "v"))
    assert site.sort_order("a.t_scylla_cdc_log")[0] == ("day", "cdc$writetime")
    assert list(site.catalog().load_table("a.t_scylla_cdc_log").refs()) == ["main"]
    assert site.catalog().load_table("cdclog_private.writes_1").scan().count() == 3


def test_a_publication_whose_staging_was_cleared_is_made_again(sites):
    site = sites["cleared"]
    shutil.rmtree(site.warehouse / "staging")
    assert site.run().run == 2
    assert site.rows("show", "t") == expected("cleared")
    assert site.rows("state", "t") == [{"k": 0, "v": 30}]
