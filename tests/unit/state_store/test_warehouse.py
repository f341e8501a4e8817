"""A warehouse's identity and its revision. No JVM starts."""

import gzip
import shutil

import pytest
from filelock import FileLock

import cdclog
from cdclog import InputError, PlatformError
from cdclog.config import Settings
from cdclog.pipeline.ingest.stage import ingest
from cdclog.pipeline.plan import plan
from cdclog.pipeline.publish import publish
from cdclog.sources.split_planner import SplitPlanner
from cdclog.state_store.published import Published
from cdclog.warehouse import Warehouse
from tests.support.local_site import LocalSite, without_jvm
from tests.support.site import TABLE, put


def opened(root, storage=None):
    return Warehouse(Settings(warehouse=root, storage=storage and str(storage)), create=True)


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


def test_a_worker_that_lacks_the_storage_does_not_start_another(tmp_path):
    site = LocalSite(tmp_path / "w", storage=str(storage := tmp_path / "storage"))
    with without_jvm():
        site.publish(TABLE + put(10))
        storage.rename(tmp_path / "unmounted")
        with pytest.raises(InputError, match="has none of this warehouse's tables"):
            site.publish(put(20))
    assert not storage.exists()


def test_a_planner_that_was_overtaken_leaves_the_other_s_input_alone(tmp_path, monkeypatch):
    def overtaken(*arguments, real=SplitPlanner.run):
        monkeypatch.setattr(SplitPlanner, "run", real)
        other.state.publish(Published())
        rightful.append(plan(other, [str(tmp_path / "1.cql.gz")]))
        return real(*arguments)

    for n in (1, 2):
        (tmp_path / f"{n}.cql.gz").write_bytes(gzip.compress((TABLE + put(10) * n).encode()))
    names, rightful = iter(range(9)), []
    monkeypatch.setattr("cdclog.state_store.sqlite.FileLock", lambda path: FileLock(f"{path}{next(names)}"))
    monkeypatch.setattr(SplitPlanner, "run", overtaken)
    with opened(tmp_path / "w") as stale, opened(tmp_path / "w") as other:
        with pytest.raises(PlatformError, match="another process has changed"):
            plan(stale, [str(tmp_path / "2.cql.gz")])
        assert ingest(rightful[0]).tables[1].rows == 1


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
