"""The rules read Parquet files as they read rows in memory, however the files are cut."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cdclog.iceberg.manifests import described
from cdclog.pipeline import check_job
from cdclog.pipeline.check_job import StagedTable, evaluate_rules
from tests.support.model import random_scenario
from tests.support.planted_faults import valid
from tests.support.staging import stage


def violations(folder, staged, files):
    for name, rows in files.items():
        pq.write_table(rows, folder / name, row_group_size=3)
    pq.write_table(pa.Table.from_batches([staged.writes]), folder / "writes")
    log = [described(str(folder / name)) for name in files]
    target = StagedTable(staged.subject, log, [described(str(folder / "writes"))], len(staged.writes))
    [found] = evaluate_rules(lambda: pytest.fail("so little needs no Spark"), [target])
    counts = found.concluded(staged.account, str).counts
    return {rule: count.violations for rule, count in counts.items() if count.violations}


@pytest.mark.parametrize("seed", range(5))
def test_a_valid_log_passes_with_its_receipts_in_many_buckets(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(check_job, "RECEIPTS_PER_BUCKET", 7)
    staged = stage(random_scenario(seed).cql)["ks.t"]
    assert violations(tmp_path, staged, {"part-00000-id-c000": staged.log}) == {}


def test_two_tasks_may_not_share_a_stream(tmp_path):
    log = valid().log
    found = violations(tmp_path, valid(), {"part-00000-id-c000": log[:8], "part-00001-id-c000": log[8:]})
    assert found["stored_in_order"] == 1


def test_a_lost_file_is_noticed(tmp_path):
    assert violations(tmp_path, valid(), {}) == {"every_write_is_logged": 6, "rows_add_up": 14}
