"""Retention counts from publication, and never changes what comes later."""

import os

import pyarrow.compute as pc
import pytest

import cdclog
from cdclog import times
from cdclog.engine.select import compact
from cdclog.maintenance import retention
from tests.support.scripts import log_rows, micros, project

pytestmark = pytest.mark.spark

HOUR = 3600 * times.SECOND
IMAGES = "'enabled': true, 'preimage': 'full', 'postimage': true"
SCHEMA = f"""USE a;
CREATE TABLE t (k int, c int, v int, s set<int>, PRIMARY KEY (k, c)) WITH cdc = {{{IMAGES}, 'ttl': 3600}};
CREATE TABLE kept (k int PRIMARY KEY, v int) WITH cdc = {{{IMAGES}, 'ttl': 0}};
CREATE TABLE doomed (k int PRIMARY KEY, v int) WITH cdc = {{{IMAGES}}};"""


def put(key, at, change, row=0):
    return f"UPDATE a.t USING TIMESTAMP {at} SET {change} WHERE k = {key} AND c = {row};"


def files(site, folder):
    return sorted((site.warehouse / "tables").glob(f"{folder}/**/*.parquet"))


def test_expiry(site, monkeypatch):
    real_now = times.now

    def let_pass(hours):
        monkeypatch.setattr(times, "now", lambda: real_now() + int(hours * HOUR))

    far_future = real_now() + 1000 * HOUR
    old = [
        *(put(0, 10, "v = 1, s = {1, 2}"), put(0, 20, "s -= {1}"), put(0, 21, "v = 9", row=1)),
        "DELETE FROM a.t USING TIMESTAMP 22 WHERE k = 0 AND c > 0;",
        *(put(1, 10, "v = 1"), put(1, 50, "v = 5"), put(2, far_future, "v = 7")),
        "UPDATE a.kept USING TIMESTAMP 10 SET v = 1 WHERE k = 0; DELETE FROM a.doomed WHERE k = 0;",
    ]
    recent = [put(1, 30, "v = 3"), "DROP TABLE a.doomed;"]
    site.run(SCHEMA, *old)
    let_pass(0.75)
    site.run(*recent)
    let_pass(1.5)
    log, state, stored = site.rows("show", "t"), site.rows("state"), files(site, "*")

    planned = cdclog.expire(dry_run=True, warehouse=site.warehouse)
    assert (site.rows("show", "t"), files(site, "*")) == (log, stored)
    done = cdclog.expire(warehouse=site.warehouse)

    # Partition 1's old write at 50 stays, as a recent write precedes it; so does the one dated in the future.
    remaining = [row for row in log if row["k"] != 0 and micros(row) > 10]
    assert site.rows("show", "t") == remaining
    assert planned.tables["a.t"].expired_rows == done.tables["a.t"].expired_rows == len(log) - len(remaining)
    assert done.tables["a.t"].compacted_files > 1
    assert done.tables["a.t"].removed_snapshots > 0
    assert len(site.rows("show", "kept")) == 2
    assert site.rows("state") == state
    assert not files(site, "a/doomed*")

    for words in (("state", "t", "--as-of", 21), ("export", "t", "--since", 22)):
        code, out, err = site.command(*words)
        assert (code, out) == (2, "")
        assert "has expired up to 1970-01-01T00:00:00.000022Z" in err
    assert sorted(project(site.rows("state", "t", "--as-of", 30), "k", "v")) == [(0, 1), (1, 3)]

    too_late = site.drop(put(3, 5, "v = 0"), put(0, 22, "v = 2"))
    code, _, err = site.command("run", site.landing)
    assert code == 2
    assert f"{too_late}:2:1: this write to a.t at 1970-01-01T00:00:00.000022Z is too late" in err
    assert f"{too_late}:1:" not in err

    later = [put(0, 23, "s += {3}"), put(0, 24, "v = 4", row=1), put(1, 11, "v = 2"), put(3, 5, "v = 0")]
    site.drop(*later[:-1])
    assert cdclog.run(site.landing, on_error="quarantine", warehouse=site.warehouse).rejected == 1
    expected = log_rows(SCHEMA + "".join([*old, *recent, *later]))["a.t"]
    assert site.rows("show", "t") == [
        row for row in expected if micros(row) > {0: 22, 1: 10}.get(row["k"], 0)
    ]

    let_pass(3)
    # Old enough for Iceberg to remove them, should it misread their paths and take them for orphans.
    (orphan := files(site, "a/t_*")[0].with_name("orphan.parquet")).parent.mkdir(parents=True, exist_ok=True)
    orphan.touch()
    for file in (site.warehouse / "tables").rglob("*"):
        os.utime(file, (1, 1))
    cdclog.expire(warehouse=site.warehouse)
    assert project(site.rows("show", "t"), "k") == [(2,), (2,)]
    assert not orphan.exists()
    assert sorted(project(site.rows("state", "t"), "k", "c", "v", "s")) == [
        (0, 0, 1, [2, 3]),
        (0, 1, 4, None),
        (1, 0, 5, None),
        (2, 0, 7, None),
        (3, 0, 0, None),
    ]


def test_increments_go_on_from_what_has_expired(site, monkeypatch):
    increment, later = "UPDATE a.t SET v = v + 10 WHERE k = 0 AND c = 0 IF EXISTS;", times.now() + 2 * HOUR
    site.run(SCHEMA, put(0, 10, "v = 1"), increment, increment)
    monkeypatch.setattr(times, "now", lambda: later)
    cdclog.expire(warehouse=site.warehouse)
    assert site.rows("show", "t") == []
    site.run(increment.replace("10", "100"))
    assert project(site.rows("show", "t"), "cdc$operation", "v") == [(0, 21), (1, 121), (9, 121)]


def test_history_is_not_replaced_by_rows_that_differ_from_it(site, monkeypatch):
    later = times.now() + 2 * HOUR
    # The TTL runs out before the other partition's write, but a late write to its own would still see it.
    site.run(SCHEMA, put(0, "10 AND TTL 5", "v = 1"), put(1, 100 * times.SECOND, "s = {2}"))
    before = site.rows("show", "t"), site.rows("state", "t")
    monkeypatch.setattr(times, "now", lambda: later)
    monkeypatch.setattr(
        retention, "compact", lambda *given: (rows.filter(pc.field("ttl") == 0) for rows in compact(*given))
    )
    with pytest.raises(cdclog.PlatformError, match=r"compacted form of a\.t does not agree with the history"):
        cdclog.expire(warehouse=site.warehouse)
    assert (site.rows("show", "t"), site.rows("state", "t")) == before
