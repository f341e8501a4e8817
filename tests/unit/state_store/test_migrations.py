"""Older state stores, made by hand. No JVM starts."""

import json
import sqlite3
from contextlib import closing, contextmanager

import pytest
from sqlalchemy import create_engine, select

import cdclog
from cdclog import serde, times
from cdclog.config import Settings
from cdclog.iceberg.refs import SnapshotRef
from cdclog.pipeline.simulate import read_script
from cdclog.state_store.migrations import MIGRATIONS
from cdclog.state_store.published import PendingRows, Provenance, Published, TableState
from cdclog.state_store.store import FORMAT_VERSION
from cdclog.state_store.tables import stage_results
from cdclog.warehouse import Warehouse

FORMAT_1 = (
    "CREATE TABLE head (revision INTEGER NOT NULL, location TEXT NOT NULL, published TEXT NOT NULL)",
    """CREATE TABLE generations (
            id INTEGER PRIMARY KEY AUTOINCREMENT, start INTEGER NOT NULL, table_name TEXT,
            origin TEXT NOT NULL, range_ends BLOB NOT NULL, shard_counts BLOB NOT NULL, ids BLOB NOT NULL,
            ignore_msb INTEGER NOT NULL)""",
    """CREATE TABLE runs (
            id INTEGER PRIMARY KEY AUTOINCREMENT, status TEXT NOT NULL, revision INTEGER NOT NULL,
            holds_lock INTEGER NOT NULL, started INTEGER NOT NULL, updated INTEGER NOT NULL,
            exit_code INTEGER, error TEXT, summary TEXT)""",
    "CREATE INDEX runs_by_status ON runs (status, updated)",
    """CREATE TABLE prefixes (
            digest TEXT NOT NULL, scope TEXT NOT NULL, head TEXT NOT NULL, length INTEGER NOT NULL,
            consumed INTEGER NOT NULL, prefix TEXT NOT NULL, PRIMARY KEY (digest, scope))""",
    "CREATE INDEX prefixes_by_head ON prefixes (head, length)",
    """CREATE TABLE files (
            location TEXT PRIMARY KEY, size INTEGER NOT NULL, modified INTEGER NOT NULL,
            scope TEXT NOT NULL)""",
    "CREATE TABLE progress (table_id INTEGER PRIMARY KEY, progress TEXT NOT NULL)",
)
ADD_RUN = (
    "INSERT INTO runs (status, revision, holds_lock, started, updated, summary) VALUES (?, 0, 0, 0, ?, ?)"
)


@contextmanager
def older(settings, version):
    """Yields a function that runs SQL on a new state store of that format."""
    settings.warehouse.mkdir(exist_ok=True)
    with create_engine(f"sqlite:///{settings.warehouse}/cdclog.db").begin() as database:
        for statement in (*FORMAT_1, f"PRAGMA user_version = {version}"):
            database.exec_driver_sql(statement)
        database.exec_driver_sql(
            "INSERT INTO head VALUES (0, ?, ?)", (settings.storage_location, '{"tables": {}}')
        )
        for step in range(2, version + 1):
            MIGRATIONS[step](database, settings)
        yield lambda sql, *values: database.exec_driver_sql(sql, values)


def connected(folder):
    return closing(sqlite3.connect(folder / "cdclog.db"))


def test_a_migrated_state_store_has_the_tables_of_a_new_one(tmp_path):
    def layout(folder):
        cdclog.list_generations(warehouse=folder)
        columns = """SELECT t.name, c.cid, c.name, c.pk, c."notnull" OR c.pk
            FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.name NOT LIKE 'sqlite%'"""
        indexes = "SELECT name, sql FROM sqlite_master WHERE type = 'index' AND sql NOT NULL"
        with connected(folder) as database:
            return {*database.execute(columns), *database.execute(indexes)}

    with older(Settings(warehouse=tmp_path / "old"), 1):
        pass
    assert layout(tmp_path / "old") == layout(tmp_path / "new")


def test_a_migration_that_is_interrupted_leaves_the_old_format(tmp_path, monkeypatch):
    def dump():
        with connected(tmp_path) as database:
            return database.execute("PRAGMA user_version").fetchone()[0], list(database.iterdump())

    def interrupted(*arguments, real=MIGRATIONS[FORMAT_VERSION]):
        real(*arguments)
        raise KeyboardInterrupt

    with older(settings := Settings(warehouse=tmp_path), 1):
        (tmp_path / "exports").mkdir()
        (offset := tmp_path / "exports" / "0a.json").write_text("{}")
    before = dump()
    with monkeypatch.context() as patch:
        patch.setitem(MIGRATIONS, FORMAT_VERSION, interrupted)
        with pytest.raises(KeyboardInterrupt):
            Warehouse(settings)
    assert (dump(), offset.exists()) == (before, True)
    assert cdclog.status(warehouse=tmp_path).tables == []
    assert dump()[0] == FORMAT_VERSION


def test_every_field_of_a_table_of_format_2_is_migrated(tmp_path):
    ref = {"identifier": "w", "metadata": "m", "rows": 1, "schema": "", "last_column_id": 2, "snapshot": 3}
    stored = {"writes": ref, "log": None, "horizon": 4, "folded_run": 5, "folded_epoch": 6}
    stored |= {"needs_upkeep": True, "in_upkeep": True, "waiting": {"folder": "f", "groups": 7, "oldest": 8}}
    with older(settings := Settings(warehouse=tmp_path), 2) as sql:
        sql("UPDATE head SET published = ?", json.dumps({"tables": {1: stored}}))
        for status in ("running", "publishing"):
            sql(ADD_RUN, status, times.now(), None)
    with Warehouse(settings) as warehouse:
        assert not warehouse.state.runs.in_flight()
        assert warehouse.state.runs.unfinished().revision == warehouse.state.revision
        assert warehouse.state.published().tables[1] == TableState(
            {"writes": SnapshotRef(**ref)},
            compaction_watermark=4,
            compacted_run=5,
            compacted_epoch=6,
            needs_maintenance=True,
            in_maintenance=True,
            pending=PendingRows("f", 7, 8),
        )


def test_a_checkpoint_of_format_5_is_dropped_as_nothing_verified_it(tmp_path):
    checkpoint = {"run": 1, "epoch": 0, "until": 5, "folder": "f", "compacted": {}, "recent": {}, "rows": 9}
    provenance = {"from_log": True, "from_others": True, "snapshot_until": 3}
    stored = {"watermark": 7, "future": [8, 9], "provenance": provenance, "checkpoint": checkpoint}
    with older(settings := Settings(warehouse=tmp_path), 5) as sql:
        sql("UPDATE head SET published = ?", json.dumps({"tables": {1: stored}}))
    with Warehouse(settings) as warehouse:
        assert warehouse.state.published().tables[1] == TableState(
            watermark=7, provenance=Provenance(True, 3)
        )


def test_the_feed_of_a_log_of_format_6_starts_at_the_last_published_run(tmp_path):
    schema = read_script(
        "CREATE TABLE a.logged (p int PRIMARY KEY); CREATE TABLE a.off (p int PRIMARY KEY)", 0
    ).schema
    before = Published(schema, {1: TableState({"log": SnapshotRef("l", "m", 1, "", 2)}), 2: TableState()})
    with older(settings := Settings(warehouse=tmp_path), 6) as sql:
        sql("UPDATE head SET published = ?", serde.dumps(before).decode())
        for status in ("published", "published", "running"):
            sql(ADD_RUN, status, times.now(), None)
    with Warehouse(settings) as warehouse:
        published = warehouse.state.published()
        assert (published.feed_since, warehouse.state.runs.in_flight()) == ({"a.logged": 2}, [])
        assert [stored.unversioned_run for stored in published.tables.values()] == [2, 0]


def test_the_files_of_format_3_go_into_the_state_store_and_the_storage(tmp_path):
    folder, storage = tmp_path / "w", tmp_path / "storage"
    small = {"runs/2/plan.json": '"é"', "runs/2/emit-1.json": "[2]", "exports/0a.json": "[3]"}
    large = {
        "reports/run-1.html": "a page",
        "runs/1/validations/1/shape.json": "[4]",
        "runs/2.bak/plan.json": "{}",
    }
    with older(settings := Settings(warehouse=folder, storage=str(storage)), 3) as sql:
        for rejected in (1, 0):
            sql(ADD_RUN, "published", 0, json.dumps({"rejected": rejected}))
    for name, text in (small | large).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")

    with Warehouse(settings) as warehouse:
        state = warehouse.state
        assert (state.results.load(2, "plan"), state.results.load(2, "emit-1")) == (['"é"'], ["[2]"])
        assert state.sink_offsets.all() == {"0a": "[3]"}
        assert [run.id for run in state.runs.with_rejects()] == [1]
        assert len(state._db.rows(select(stage_results))) == 2
    assert {str(f.relative_to(storage)): f.read_text() for f in storage.rglob("*") if f.is_file()} == large
    assert not any((folder / name).exists() for name in small)
