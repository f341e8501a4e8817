"""A warehouse's identity, its revision and its migrations. No JVM starts."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from filelock import FileLock

import cdclog
from cdclog import InputError, PlatformError, times
from cdclog.config import Settings
from cdclog.iceberg.refs import SnapshotRef
from cdclog.pipeline.ingest.stage import ingest
from cdclog.pipeline.plan import plan
from cdclog.pipeline.publish import publish
from cdclog.state_store import migrations, store
from cdclog.state_store.published import PendingRows, Published, TableState
from cdclog.state_store.store import FORMAT_VERSION
from cdclog.warehouse import Warehouse


def opened(root, storage=None):
    return Warehouse(Settings(warehouse=root, storage=storage and str(storage)), create=True)


def test_a_writer_that_was_overtaken_fails_even_without_the_lock(tmp_path, monkeypatch):
    names = iter(range(9))
    monkeypatch.setattr("cdclog.warehouse.FileLock", lambda path: FileLock(f"{path}{next(names)}"))
    with opened(tmp_path) as first, opened(tmp_path) as second, first.locked():
        run = first.state.runs.begin(holds_lock=False)
        with second.locked():
            second.state.publish(Published(clock=2))
        with pytest.raises(PlatformError, match="another process has changed"):
            first.state.publish(Published(clock=1))
        with second.locked(), pytest.raises(PlatformError, match="changed since run 1 was planned"):
            second.state.runs.decide(run)
        assert first.state.published().clock == 2


def test_a_staged_file_that_is_lost_stops_the_run_for_good_and_consumes_nothing(tmp_path):
    (file := tmp_path / "in.cql").write_text(
        "CREATE TABLE a.t (k int PRIMARY KEY); DELETE FROM a.t WHERE k = 0;"
    )
    with opened(tmp_path / "w") as own:
        run = plan(own, [str(file)])
        ingested = ingest(run)
        next(own.root.rglob("*.parquet")).unlink()
        with pytest.raises(PlatformError, match=r"is missing\. Nothing is lost"), run.stage("emit"):
            run.verify(ingested.files)
        with pytest.raises(PlatformError, match="cannot publish"):
            publish(run)
        assert plan(own, [str(file)]).plan.splits == run.plan.splits


def test_failing_runs_do_not_pile_up_files(tmp_path):
    (file := tmp_path / "in.cql").write_text(
        "CREATE TABLE a.t (k int PRIMARY KEY); DELETE FROM a.t WHERE k = 0; x;"
    )
    for _ in range(5):
        with pytest.raises(InputError):
            cdclog.run(file, warehouse=tmp_path / "w")
    assert len(list((tmp_path / "w").rglob("*.parquet"))) == 2
    assert cdclog.expire(warehouse=tmp_path / "w").abandoned_runs == [4, 5]
    assert not list((tmp_path / "w").rglob("*.parquet"))


def test_storage_has_one_warehouse(tmp_path):
    with (
        opened(tmp_path / "one", tmp_path / "storage") as one,
        opened(tmp_path / "two", tmp_path / "storage") as two,
    ):
        one.require_storage()
        with pytest.raises(InputError, match=r"belongs to the warehouse .*one"), two.locked():
            pass
    with pytest.raises(InputError, match=r"belongs to the warehouse .*one"):
        opened(tmp_path / "three", tmp_path / "storage")
    assert not (tmp_path / "three").exists()


def test_relocate_leaves_the_tables_of_another_warehouse_alone(tmp_path):
    (theirs := tmp_path / "other" / "tables" / "a" / "t").mkdir(parents=True)
    (config := tmp_path / "cdclog.toml").write_text('storage = "other"')
    cdclog.list_generations(warehouse=tmp_path / "w")
    with pytest.raises(InputError, match="belongs to another warehouse"):
        cdclog.relocate(warehouse=tmp_path / "w", config=config)
    assert theirs.exists()


def test_a_copy_of_an_empty_warehouse_just_gets_its_own_identity(tmp_path):
    with opened(tmp_path / "one") as one:
        shutil.copytree(one.root, tmp_path / "two")
        with opened(tmp_path / "two") as two:
            assert (two.identity.id != one.identity.id, two.storage) == (True, str(tmp_path / "two"))


def test_a_migration_that_is_interrupted_leaves_the_old_format(tmp_path, monkeypatch):
    def dump():
        with closing(sqlite3.connect(tmp_path / "cdclog.db")) as database:
            return database.execute("PRAGMA user_version").fetchone()[0], list(database.iterdump())

    def interrupt(*_):
        raise KeyboardInterrupt

    with closing(sqlite3.connect(tmp_path / "cdclog.db")) as database, database:
        migrations.MIGRATIONS[0](database, Settings(warehouse=tmp_path))
        database.execute("PRAGMA user_version = 1")
    before = dump()
    with monkeypatch.context() as patch:
        patch.setattr(store, "MIGRATIONS", (*migrations.MIGRATIONS, interrupt))
        with pytest.raises(KeyboardInterrupt):
            opened(tmp_path)
    assert dump() == before
    assert cdclog.status(warehouse=tmp_path).tables == []
    assert dump()[0] == FORMAT_VERSION


def test_every_field_of_a_table_of_format_2_is_migrated(tmp_path):
    ref = {"identifier": "w", "metadata": "m", "rows": 1, "schema": "", "last_column_id": 2, "snapshot": 3}
    stored = {"writes": ref, "log": None, "horizon": 4, "folded_run": 5, "folded_epoch": 6}
    stored |= {"needs_upkeep": True, "in_upkeep": True, "waiting": {"folder": "f", "groups": 7, "oldest": 8}}
    with closing(sqlite3.connect(tmp_path / "cdclog.db")) as database, database:
        for migration in migrations.MIGRATIONS[:2]:
            migration(database, Settings(warehouse=tmp_path))
        database.execute("UPDATE head SET published = ?", (json.dumps({"tables": {1: stored}}),))
        database.execute("PRAGMA user_version = 2")
        for status in ("running", "publishing"):
            database.execute(
                "INSERT INTO runs (status, revision, holds_lock, started, updated) VALUES (?, 0, 0, 0, ?)",
                (status, times.now()),
            )
    with opened(tmp_path) as warehouse:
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
