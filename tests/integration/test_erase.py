"""After an erasure, no stored file has a trace of the partition, even if it was killed on the way."""

import gzip
import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import cdclog
from cdclog.execution.selection import Executors
from cdclog.pipeline.checkpoint import write_checkpoint
from tests.support.traces import traces

pytestmark = pytest.mark.spark

# As the least and the greatest values, they are in the files' statistics too.
KEY, ROW, VALUE, ELEMENT, CONDITION = PLANTED = (
    "zz-erased-key",
    "aa-erased-row",
    "zz-erased-value",
    "zz-erased-tag",
    "zz-erased-if",
)
KEPT = "mm-other-reject"
TABLE = """CREATE TABLE a.t (k text, c text, s text STATIC, v text, n int, tags set<text>, PRIMARY KEY (k, c))
    WITH cdc = {'enabled': true, 'preimage': 'full', 'postimage': true, 'ttl': 0};"""
SUITE = {
    "name": "own",
    "meta": {"table": "a.t"},
    "expectations": [
        {
            "type": "expect_column_values_to_be_in_set",
            "kwargs": {"column": "v", "value_set": ["plain"]},
            "severity": "warning",
        }
    ],
}


def put(at, change, k=KEY, c=ROW, condition=""):
    return f"UPDATE a.t USING TIMESTAMP {at} SET {change} WHERE k = '{k}' AND c = '{c}'{condition};"


def fill(site):
    """Puts the planted values into everything that can hold one."""
    (suites := site.landing.with_name("suites")).mkdir()
    (suites / "own.json").write_text(json.dumps(SUITE))
    site.config = site.landing.with_name("cdclog.toml")
    tables = "on_error = 'quarantine'\n[tables.'*']\ncurrent = true\nhistory = true\n"
    site.config.write_text(f"suites = 'suites'\n{tables}")
    site.run(
        TABLE,
        put(20, f"v = '{VALUE}', s = '{VALUE}', tags = {{'{ELEMENT}'}}"),
        put(20, "v = 'plain'", "other", "row"),
        f"UPDATE a.t SET n = 1 WHERE k = '{KEY}' AND c = '{ROW}' IF v != '{CONDITION}';",
        put(21, f"n = '{VALUE}'"),
        put(21, f"n = '{KEPT}'", "other", "row"),
        "UPDATE a.t SET WHERE;",
    )
    site.config.write_text(tables)
    late = site.drop(put(10, f"v = '{VALUE}'"), put(10, "n = 2", "other", "row"))
    site.drop(put(30, "n = 3", "other", "row"))
    site.run()
    cdclog.revert(file=late, warehouse=site.warehouse, config=site.config)
    with site.open() as warehouse, warehouse.locked():
        table = warehouse.state.published().schema.find("a.t")
        write_checkpoint(Executors(warehouse), table, warehouse.state.runs.last_published(), 25)
    (failing := site.landing.with_name("failing.cql.gz")).write_bytes(
        gzip.compress((put(40, f"v = '{VALUE}'") + put(41, f"n = '{VALUE}'")).encode())
    )
    assert site.command("run", failing, "--on-error", "fail")[0] == 2


def test_no_stored_file_has_a_trace_of_an_erased_partition(site):
    fill(site)
    found = traces(site.warehouse, *PLANTED)
    for place in (
        *("tables/a/t-", "tables/a/t_cdc_history", "tables/a/t_scylla_cdc_log", "checkpoints/", "cdclog.db"),
        *(f"tables/cdclog_private/{name}" for name in ("writes", "retracted", "reverted")),
        *("rejects/1/", "reports/run-1", "reports/run-4", "runs/1/"),
    ):
        assert any(own.startswith(place) for own in found), place
    assert any(".avro (records)" in own for own in found)

    def others():
        history = site.catalog().load_table("a.t_cdc_history").scan().to_arrow().to_pylist()
        rows = (
            sorted(history, key=lambda row: row["_valid_from"]),
            site.rows("show", "t"),
            site.rows("state", "t"),
        )
        return [[row for row in own if row["k"] == "other"] for own in rows]

    before, words = others(), ["erase", "a.t", "--key", f"k={KEY}"]
    code, preview, _ = site.command(*words, "--dry-run")
    assert code == 0 and "Would remove 2 writes of a.t." in preview
    assert traces(site.warehouse, *PLANTED) == found

    killed = subprocess.run(
        [sys.executable, "-m", "tests.support.killable", "SIGKILL", "purging", *words, *site.options],
        cwd=Path(__file__).parents[2],
        start_new_session=True,
        capture_output=True,
        text=True,
        check=False,
    )
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert {row["k"] for row in site.rows("show", "t")} == {"other"}
    code, verdict, _ = site.command("status", "--check")
    assert code == 1 and "An erasure from a.t has not finished" in verdict

    assert site.command(*words)[0] == 0
    assert traces(site.warehouse, *PLANTED) == []
    assert others() == before and all(before)
    assert [KEPT in reject["text"] for reject in site.rows("rejects", "list")] == [True, False]
    assert "An erasure" not in site.command("status", "--check")[1]
    for page in (preview, (site.warehouse / "reports" / "run-5.html").read_text()):
        assert "1 reject whose key does not parse" in page and "0.cql" in page and "1.cql" in page

    site.run("-- again", put(20, f"v = '{VALUE}'"), put(5, "n = 0", "other", "row"))
    assert traces(site.warehouse, *PLANTED) == []
