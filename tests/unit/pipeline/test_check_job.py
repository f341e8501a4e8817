"""The check's job misses nothing that lies between files, tables or runs."""

import pytest

from cdclog import PlatformError
from cdclog.options import RunOptions
from cdclog.pipeline.check import rule_metrics, staged_tables
from cdclog.pipeline.ingest.stage import ingest
from cdclog.pipeline.plan import plan
from cdclog.pipeline.runner import run_stages
from cdclog.pipeline.stage_results import EmitResult
from tests.support.local_site import LocalSite, violations_in, with_stand_ins, without_jvm
from tests.support.planted_faults import CQL, valid
from tests.support.real_logs import HEADER, TABLE, line


def violations(staged, *log_files):
    counts = staged.metrics(log_files=log_files).counts
    return {rule: count.violations for rule, count in counts.items() if count.violations}


def test_two_tasks_may_not_share_a_stream():
    log = valid().log
    found = violations(valid(), log[:8], log[8:])
    assert found["stored_in_order"] == 1


def test_a_lost_file_is_noticed():
    assert violations(valid()) == {"every_write_is_logged": 6, "rows_add_up": 14}


def test_a_table_that_emit_left_out_is_noticed(tmp_path):
    with without_jvm(), LocalSite(tmp_path / "warehouse").planned(CQL) as run:
        [generation] = ingest(run).generations
        nothing = EmitResult({}, [])
        staged = staged_tables(run, generation, run.ingested(), nothing)
        assert "every_write_is_logged" in violations_in(rule_metrics(run, staged, nothing))


@pytest.mark.parametrize("key", range(2, 6))
def test_a_real_logs_row_may_not_take_the_key_of_another_partitions(tmp_path, key):
    def run_of(key):
        (file := tmp_path / f"{key}.csv").write_text(HEADER + line(1, 1, 0, "a").replace(",7,", f",{key},"))
        with site.open() as warehouse:
            run_stages(plan(warehouse, [str(file)], None, RunOptions(table="ks.t")))

    with without_jvm(), with_stand_ins():
        (site := LocalSite(tmp_path / "warehouse")).publish(TABLE)
        run_of(1)
        with pytest.raises(PlatformError, match="key_not_published"):
            run_of(key)
