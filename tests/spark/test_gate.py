"""Nothing unchecked is visible."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cdclog
from cdclog import PlatformError, QualityError
from cdclog.pipeline import check as check_stage
from cdclog.pipeline.emit import emit
from cdclog.pipeline.ingest import ingest
from cdclog.pipeline.plan import plan
from cdclog.pipeline.publish import publish
from cdclog.pipeline.run import Run
from tests.support import project

pytestmark = pytest.mark.spark

TABLE = "CREATE TABLE a.t (k int PRIMARY KEY, v int) WITH cdc = {'enabled': true};"
WRITE = "UPDATE a.t USING TTL 500 SET v = 1 WHERE k = 0;"


def test_a_failed_check_exits_1_publishes_nothing_and_loses_nothing(site, monkeypatch):
    real_check, checked = check_stage.check, []

    def spoil_then_check(run, generation):
        for file in (site.warehouse / "staging").glob("*/log/*/*/*.parquet"):
            rows = pq.read_table(file)
            ttl = rows.schema.get_field_index("cdc$ttl")
            pq.write_table(rows.set_column(ttl, "cdc$ttl", pa.array([-1] * len(rows), pa.int64())), file)
            file.with_name(f".{file.name}.crc").unlink()
        checked.append(run.id)
        return real_check(run, generation)

    with monkeypatch.context() as patch:
        patch.setattr(check_stage, "check", spoil_then_check)
        code, _, err = site.command("run", site.drop(TABLE, WRITE))
    assert code == 1
    assert "ttl" in err
    assert site.rows("show") == []
    with site.open() as warehouse, pytest.raises(QualityError):
        publish(Run(warehouse, checked[0]))

    site.run()
    assert project(site.rows("show"), "v", "ttl") == [(1, 500)]
    assert cdclog.expire(warehouse=site.warehouse).abandoned_runs == checked
    assert not list((site.warehouse / "staging").iterdir())


def test_a_staged_run_cannot_publish_unchecked_or_after_it_was_overtaken(site):
    site.drop(TABLE, WRITE)
    cdclog.list_generations(warehouse=site.warehouse)
    with site.open() as warehouse:
        slow = plan(warehouse, [str(site.landing)])
        [generation] = ingest(slow).generations
        emit(slow, generation)
        with pytest.raises(PlatformError, match="no result from its check"):
            publish(slow)
        check_stage.check(slow, generation)
        site.run()
        with pytest.raises(PlatformError, match="has changed since run 1 was planned"):
            publish(slow)
    assert project(site.rows("show"), "v") == [(1,)]
