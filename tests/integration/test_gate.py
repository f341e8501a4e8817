"""Nothing unchecked is visible."""

import json
from pathlib import Path

import great_expectations as gx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.types import StringType

import cdclog
from cdclog import PlatformError, QualityError
from cdclog.iceberg.manifests import described
from cdclog.pipeline import check as check_stage
from cdclog.pipeline import check_job
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.emit import emit
from cdclog.pipeline.ingest.stage import ingest
from cdclog.pipeline.plan import plan
from cdclog.pipeline.publish import publish
from cdclog.quality.gx.suite_files import BUILT_IN
from cdclog.quality.results import RuleStatus, ValidationResult
from cdclog.query.replay import Replay
from tests.support.manual import blocks
from tests.support.scripts import project

pytestmark = pytest.mark.spark

TABLE = "CREATE TABLE a.t (k int PRIMARY KEY, v int) WITH cdc = {'enabled': true};"
WRITE = "UPDATE a.t USING TTL 500 SET v = 1 WHERE k = 0;"


def report_of(site, run):
    return (site.warehouse / "reports" / f"run-{run}.html").read_text(encoding="utf-8")


def example(language):
    return blocks("docs/quality.md", language)[0]


def test_a_failed_check_exits_1_publishes_nothing_and_loses_nothing(site, monkeypatch):
    real_check, checked = check_stage.check, []

    def spoil_then_check(run, generation):
        """As an engine with a fault would have written it."""
        emitted = run.emitted(generation)
        [file] = emitted.logs[1].rows
        with Path(file.location).open("rb") as stream:
            rows = pq.read_table(stream)
        ttl = rows.schema.get_field_index("cdc$ttl")
        with Path(file.location).open("wb") as stream:
            pq.write_table(rows.set_column(ttl, "cdc$ttl", pa.array([-1] * len(rows), pa.int64())), stream)
        emitted.logs[1].rows[0] = described(file.location)
        run.save(f"emit-{generation.id}", emitted)
        checked.append(run.id)
        return real_check(run, generation)

    with monkeypatch.context() as patch:
        patch.setattr(check_stage, "check", spoil_then_check)
        code, _, err = site.command("run", site.drop(TABLE, WRITE))
    assert code == 1
    assert "a.t: ttl.ttl_in_range: 1 violation in 1" in err
    assert "Run 1: failed its checks" in report_of(site, 1)
    assert site.rows("show") == []
    with site.open() as warehouse, pytest.raises(QualityError):
        publish(RunContext(warehouse, checked[0]))

    site.run()
    assert project(site.rows("show"), "v", "ttl") == [(1, 500)]
    assert "Run 2: published" in report_of(site, 2)
    assert cdclog.expire(warehouse=site.warehouse).abandoned_runs == checked
    assert not list((site.warehouse / "staging").glob("*"))
    assert not list((site.warehouse / "tables").glob("*/*-1-1-*"))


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


def test_tables_share_one_job_that_finds_what_the_driver_would(site, monkeypatch):
    other = [text.replace("a.t", "a.u") for text in (TABLE, WRITE)]
    site.drop(TABLE, *other, *(WRITE.replace("k = 0", f"k = {k}") for k in range(20)))
    cdclog.list_generations(warehouse=site.warehouse)
    with site.open() as warehouse:
        run = plan(warehouse, [str(site.landing)])
        [generation] = ingest(run).generations
        emit(run, generation)
        on_driver = check_stage.check(run, generation)

        monkeypatch.setattr("cdclog.execution.selection.DRIVER_COST", 0)
        monkeypatch.setattr(check_job, "task_count", lambda *_: 3)
        context = run.executors.spark.session.sparkContext
        context.setLocalProperty("spark.jobGroup.id", "one job")
        on_executors = check_stage.check(run, generation)
        context.setLocalProperty("spark.jobGroup.id", None)
    assert len(context.statusTracker().getJobIdsForGroup("one job")) == 1
    assert on_executors == on_driver
    assert next(o.checked for o in on_executors.outcomes if o.rule == "every_write_is_logged") == 21


def test_the_manuals_suite_blocks_and_warns_and_a_broken_check_blocks(site, tmp_path):
    config, file = tmp_path / "cdclog.toml", tmp_path / "suites" / "orders.json"
    config.write_text(example("toml"))
    file.parent.mkdir()
    suite = json.loads(example("json"))
    known_status, has_total = suite["expectations"]
    broken = {"type": "expect_column_values_to_not_be_null", "kwargs": {"column": "x"}, "severity": "info"}
    distinct = known_status | {"type": "expect_column_distinct_values_to_be_in_set", "severity": "warning"}
    site.drop(
        "CREATE TABLE shop.orders (customer text, order_no int, status text, total decimal, "
        "PRIMARY KEY (customer, order_no)) WITH cdc = {'enabled': true};",
        "INSERT INTO shop.orders (customer, order_no, status, total) VALUES ('ada', 1, 'paid', 9.50);",
        "INSERT INTO shop.orders (customer, order_no, status) VALUES ('bob', 2, '<script>lost</script>');",
    )

    file.write_text(json.dumps(suite | {"expectations": [known_status, has_total, broken]}))
    code, _, err = site.command("run", site.landing, "--config", config)
    assert code == 1
    assert "shop.orders: orders.known_status: 1 violation in 2" in err
    assert 'offending">&lt;script&gt;lost&lt;/script&gt;</td>' in report_of(site, 1)
    with site.open() as warehouse:
        status, total, error = RunContext(warehouse, 1).load(ValidationResult, "check-1").outcomes[-3:]
    assert [status.status, total.status, error.status] == [
        RuleStatus.FAILED,
        RuleStatus.WARNED,
        RuleStatus.ERRORED,
    ]
    assert "bob" in status.offences["shop.orders"].samples[0].rows[0]
    assert total.offences["shop.orders"].samples[0].rows == [["bob", "2"]]
    assert '"x"' in error.reason
    stored = site.warehouse / "runs" / "1" / "validations" / "1" / "user-orders.json"
    assert json.loads(stored.read_text())["statistics"]["unsuccessful_expectations"] == 3

    file.write_text(json.dumps(suite | {"expectations": [has_total, distinct]}))
    code, _, err = site.command("run", site.landing, "--config", config)
    assert code == 0
    assert "orders.insert_has_total" in err
    assert "Run 2: published, with warnings" in report_of(site, 2)
    assert 'offending">&lt;script&gt;lost&lt;/script&gt;</td>' in report_of(site, 2)


def test_a_later_run_is_blocked_if_its_history_fails_to_load(site, monkeypatch):
    site.run(TABLE.replace("true", "true, 'preimage': true"), WRITE)
    with monkeypatch.context() as patch:
        patch.setattr(Replay, "for_rows", lambda *_: [])
        code, _, err = site.command("run", site.drop(WRITE.replace("v = 1", "v = 2")))
    assert (code, "a.t: images.pre_image_continues_history: 1 violation in 1" in err) == (1, True)
    site.run()
    assert project(site.rows("show"), "op", "v") == [(1, 1), (0, 1), (1, 2)]


def test_suites_of_some_rows_and_one_without_its_table_reach_the_users_project(site, tmp_path):
    def add_suite(name, **meta):
        not_null = {"type": "expect_column_values_to_not_be_null", "kwargs": {"column": "v"}}
        dense = {"type": "expect_batch_seq_no_to_be_dense", "severity": "warning"}
        suite = {"name": name, "meta": {"table": "a.t"} | meta, "expectations": [not_null, dense]}
        (tmp_path / "suites" / f"{name}.json").write_text(json.dumps(suite))

    (tmp_path / "suites").mkdir()
    (config := tmp_path / "cdclog.toml").write_text(example("toml") + blocks("docs/quality.md", "toml")[1])
    context = gx.get_context(mode="file", project_root_dir=tmp_path)
    exec(blocks("docs/quality.md", "python")[1], {"context": context})
    add_suite("after", rows="post_images")
    add_suite("changes", rows="deltas")
    add_suite("slip", table="a.tt")
    site.drop(
        "CREATE TABLE a.t (k int PRIMARY KEY, v int, w int) WITH cdc = {'enabled': true, 'postimage': true};",
        WRITE,
        WRITE.replace("v = 1", "w = 1"),
    )
    code, _, err = site.command("run", site.landing, "--config", config)
    assert code == 1
    assert "changes.expect_column_values_to_not_be_null(v): 1 violation in 2" in err
    assert "after.expect_batch_seq_no_to_be_dense: 2 violations in 2" in err
    assert "after.expect_column" not in err
    assert "slip.json is for a.tt, which is no table with a log; did you mean a.t?" in err
    assert "your GX project" not in err
    pages = (tmp_path / "gx" / "uncommitted" / "data_docs").glob("*/validations/*")
    assert {page.name for page in pages} == {*BUILT_IN, "after", "changes", "slip"}


def test_a_log_that_another_engine_has_altered_is_not_written_to(site):
    site.run(TABLE, WRITE)
    with site.catalog().load_table("a.t_scylla_cdc_log").update_schema() as update:
        update.add_column("note", StringType())
    code, _, err = site.command("run", site.drop(WRITE))
    assert (code, "has been altered or dropped by something other than this warehouse" in err) == (3, True)
    assert cdclog.status(warehouse=site.warehouse).runs[0].status == "failed"
