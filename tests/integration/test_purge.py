"""What a table no longer shows leaves its files, and all else stays as it was."""

import gzip
import shutil
from dataclasses import replace

import pytest

import cdclog
from cdclog.execution.selection import Executors
from cdclog.maintenance import purge
from cdclog.pipeline.checkpoint import write_checkpoint
from tests.support import real_logs
from tests.support.scripts import log_rows, project
from tests.support.traces import traces

pytestmark = pytest.mark.spark

CDC = "cdc = {'enabled': true, 'preimage': 'full', 'postimage': true, 'ttl': 0}"


def configure(site, *lines):
    site.config = site.landing.with_name("cdclog.toml")
    site.config.write_text("\n".join(lines) + "\n")


def expire(site, **options):
    return cdclog.expire(warehouse=site.warehouse, config=site.config, **options)


def checkpoint(site):
    with site.open() as warehouse, warehouse.locked():
        table = warehouse.state.published().schema.find("a.t")
        write_checkpoint(Executors(warehouse), table, warehouse.state.runs.last_published(), 10**6)


def test_deleted_rows_leave_the_files(site, monkeypatch):
    def put(key, at):
        return f"UPDATE a.t USING TIMESTAMP {at} SET v = {at} WHERE k = '{key}';"

    def shown():
        current = site.catalog().load_table("a.t").scan().to_arrow().sort_by("k").to_pylist()
        return current, *(site.rows(verb, "t") for verb in ("show", "changes", "state"))

    def rows_of_the_current_table():
        return [place for place in traces(site.warehouse, "zz-deleted") if place.startswith("tables/a/t-")]

    configure(site, '[tables."*"]', "current = true")
    site.run(f"CREATE TABLE a.t (k text PRIMARY KEY, v int) WITH {CDC};", put("a", 20), put("zz-deleted", 20))
    site.run(put("a", 10), "DELETE FROM a.t USING TIMESTAMP 30 WHERE k = 'zz-deleted';")
    checkpoint(site)
    file = next((site.warehouse / "tables/a").glob("t-*/data/run-1-*/*.parquet"))
    shutil.copy(file, file.with_name("attempt.parquet"))
    with site.open() as warehouse, warehouse.locked():
        table = (published := warehouse.state.published()).schema.find("t")
        stored = replace(published.stored(table), needs_purge=True, needs_maintenance=False)
        warehouse.state.publish(published.with_stored(table, stored))
    before, found = shown(), rows_of_the_current_table()
    for part in ("attempt.parquet (rows)", ".parquet (statistics)", ".avro (records)"):
        assert any(part in place for place in found)

    for step in ("_record_outputs", "_remove_unreferenced"):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(purge._Purge, step, interrupt)
            expire(site)
        assert shown() == before
    expire(site)

    assert rows_of_the_current_table() == []
    assert shown() == before
    assert not list((site.warehouse / "checkpoints").iterdir())
    assert len(site.catalog().load_table("a.t").snapshots()) == 1
    with site.open() as warehouse:
        assert not warehouse.state.published().stored(table).needs_purge


def interrupt(*_, **__):
    raise KeyboardInterrupt


def test_dropped_excluded_and_ignored_values_leave_the_files(site, monkeypatch):
    def put(key, at, change):
        return f"UPDATE a.t USING TIMESTAMP {at} SET {change} WHERE k = {key};"

    def script(card):
        """Without `card`, its writes are as if they had never named that column."""
        also = ", card = 'zz-excluded'" if card else ""
        return [
            f"CREATE TABLE a.t (k int PRIMARY KEY, v int, card text, note text, tags set<text>) WITH {CDC};",
            put(0, 20, f"v = 1, note = 'zz-dropped'{also}"),
            # Whether these two rows exist before their next writes depends on the dropped elements.
            *(put(key, 20, "tags += {'zz-element'}") for key in (1, 2)),
            *(put(1, 30, "tags -= {'zz-element'}"), put(2, 30, "tags -= {'zz-other'}")),
            *(put(key, 40, f"v = 4{also}") for key in (1, 2)),
            *([put(0, 50, "card = 'zz-excluded'"), put(3, 50, "card = 'zz-excluded'")] if card else []),
        ]

    def rows(log):
        return sorted(project(log, "k", "micros", "seq", "op", "v", "card"))

    planted = ("zz-dropped", "zz-element", "zz-other", "zz-excluded", "zz-ignored", "zz-pending")
    configure(site, '[tables."a.t"]', "current = true", "history = true")
    site.run(
        *script(card=True),
        real_logs.TABLE,
        f"CREATE TABLE a.secrets (k text PRIMARY KEY) WITH {CDC};",
        "INSERT INTO a.secrets (k) VALUES ('zz-ignored');",
    )
    (dump := site.landing / "ks.t").mkdir()
    (dump / "1.csv").write_text(real_logs.HEADER + real_logs.line(1, 1, 1, "zz-pending", last=""))
    second = [put(0, 10, "v = 0"), "ALTER TABLE a.t DROP (note, tags);"]
    site.run(*second)
    checkpoint(site)
    found = traces(site.warehouse, *planted)
    assert all(any(value in place for place in found) for value in planted)
    for folder in ("checkpoints/", "waiting/", "tables/cdclog_private/retracted", "tables/a/t_cdc_history"):
        assert any(place.startswith(folder) for place in found)

    configure(
        site,
        *('[tables."a.t"]', 'exclude = ["card"]', '[tables."ks.t"]', 'exclude = ["v"]'),
        *('[tables."a.secrets"]', "ignore = true"),
    )
    expire(site, dry_run=True)
    assert traces(site.warehouse, *planted) == found
    expire(site)
    assert traces(site.warehouse, *planted) == []
    assert site.rows("show", "secrets") == site.rows("state", "secrets") == []
    current, history = (
        site.catalog().load_table(name).scan().to_arrow() for name in ("a.t", "a.t_cdc_history")
    )
    assert sorted(project(current.to_pylist(), "k", "v", "card")) == [
        (0, 1, None),
        (1, 4, None),
        (2, 4, None),
    ]
    assert sorted(project(history.to_pylist(), "k", "v")) == [(0, 0), (0, 1), (1, 4), (2, 4)]

    # Late writes restate the rows that the placeholders decide, and the checks pass.
    late = [f"DELETE FROM a.t USING TIMESTAMP 5 WHERE k = {key};" for key in (0, 1, 2)]
    text = put(0, 60, "v = 6, card = 'zz-excluded'") + "INSERT INTO a.secrets (k) VALUES ('zz-ignored');"
    (site.landing / "more.cql.gz").write_bytes(gzip.compress(text.encode()))
    (dump / "2.csv").write_text(real_logs.HEADER + real_logs.line(1, 1, 2, "zz-pending", seq=1))
    assert site.run(*late).tables["a.t"].restated_rows
    expected = log_rows("".join([*script(card=False), *second, *late, put(0, 60, "v = 6")]))["a.t"]
    assert rows(site.rows("show", "a.t")) == rows(expected)
    assert project(site.rows("show", "ks.t"), "ck", "v") == [(1, None), (2, None)]
    assert traces(site.warehouse, *planted) == []

    monkeypatch.setattr(purge, "purge", interrupt)
    expire(site)
