"""The topology of docker-compose.yaml: Airflow on PostgreSQL, two Spark workers, a JDBC catalog and S3."""

import shutil
from contextlib import suppress

import psutil
import pytest

from cdclog.sources.splits import SPLIT_BYTES
from tests.support.installed import TABLE, cdclog, insert
from tests.support.live.compose import Stack
from tests.support.live.servers import HOST, family, kill, listening_addresses, wait_for

START = 1_700_000_000_000_000
# More text than the driver reads alone, so that the executors parse it and write to S3 themselves.
PADDING = "x" * (SPLIT_BYTES // 200)
FIRST = TABLE + "".join(insert(n % 50, f"{n} {PADDING}", START + 10 * n) for n in range(300))
LATE = insert(7, "late", START + 75)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("cluster")) as stack:
        (stack.folder / "landing" / "first.cql").write_text(FIRST)
        stack.up()
        yield stack


@pytest.fixture(scope="module")
def first_run(stack):
    """The scheduled run, during which a worker and its executor are killed in the middle of a task."""
    run = stack.airflow.run_with_input()
    kill(family(wait_for("a task on a worker", lambda: busy_worker(stack), pause=0.05)))
    assert stack.airflow.final_state(run) == "success", stack.task_logs()[-8000:]
    return run


def busy_worker(stack):
    """An executor starts Python only once it has a task."""
    for worker in stack.workers:
        with suppress(psutil.NoSuchProcess):
            if any("pyspark.daemon" in member.cmdline() for member in family(worker)):
                return worker
    return None


def on_cluster(stack, *arguments):
    return cdclog(stack.folder, *arguments, env=stack.environment("scheduler"))


def test_the_run_survives_a_killed_worker_without_a_retry(stack, first_run):
    assert stack.spark_status()["aliveworkers"] == 1
    assert "Lost executor" in stack.task_logs()
    assert {task["try_number"] for task in stack.airflow.tasks(first_run).values()} == {1}


def test_the_tables_are_in_postgresql_and_on_s3(stack, first_run):
    sql = "SELECT metadata_location FROM iceberg_tables WHERE table_name = 't_scylla_cdc_log'"
    assert stack.sql("catalog", "--command", sql).stdout.startswith("s3a://cdclog/warehouse/tables/")
    assert not list((stack.folder / "warehouse").rglob("*.parquet"))


def test_the_log_is_the_same_as_in_local_mode_after_a_late_write(stack, first_run, tmp_path):
    stack.airflow.pause("cdc_pipeline", True)
    (stack.folder / "late.cql").write_text(LATE)
    on_cluster(stack, "run", "late.cql")

    shutil.copy(stack.folder / "landing" / "first.cql", tmp_path)
    cdclog(tmp_path, "run", "first.cql", stack.folder / "late.cql")

    log = on_cluster(stack, "show", "--format", "jsonl").splitlines()
    assert len(log) == 301 + 251  # a delta for each write, and a pre-image for all but each key's first
    assert log == cdclog(tmp_path, "show", "--format", "jsonl").splitlines()


def test_a_copy_needs_a_catalog_of_its_own_and_then_goes_its_own_way(stack, first_run):
    before, env = on_cluster(stack, "show", "--format", "jsonl"), stack.environment("scheduler")
    shutil.copytree(stack.folder / "warehouse", stack.folder / "copy")
    cdclog(stack.folder, "relocate", "--warehouse", "copy", code=2, env=env)

    (stack.folder / "copy.toml").write_text('warehouse = "copy"\nstorage = "s3://cdclog/warehouse"')
    (stack.folder / "more.cql").write_text(insert(1000, "only in the copy"))
    assert "s3://cdclog/warehouse/copies/" in on_cluster(stack, "relocate", "--config", "copy.toml")
    assert on_cluster(stack, "show", "--format", "jsonl", "--config", "copy.toml") == before
    on_cluster(stack, "run", "more.cql", "--config", "copy.toml")
    assert "only in the copy" in on_cluster(stack, "state", "--config", "copy.toml")
    assert on_cluster(stack, "show", "--format", "jsonl") == before


def test_maintenance_starts_paused_and_keeps_the_log(stack, first_run):
    airflow, before = stack.airflow, on_cluster(stack, "show", "--format", "jsonl")
    assert airflow.call("GET", "/dags/cdc_maintenance")["is_paused"]

    airflow.pause("cdc_maintenance", False)
    run = wait_for("its schedule", lambda: airflow.runs("cdc_maintenance"))[0]

    assert airflow.final_state(run) == "success", stack.task_logs()[-8000:]
    assert "Maintaining ks.t" in stack.task_logs()
    assert on_cluster(stack, "show", "--format", "jsonl") == before


def test_no_secret_reaches_a_log_an_xcom_or_a_rendered_field(stack, first_run):
    tables = ("xcom", "rendered_task_instance_fields", "serialized_dag")
    stored = stack.sql("airflow", *(f"--command=TABLE {table}" for table in tables)).stdout
    exposed = stack.task_logs() + stored
    assert "spark-submit --master spark://" in exposed
    assert "cdclog_run" in stored
    environment = stack.environment("scheduler")
    for name in ("CATALOG_PASSWORD", "AWS_SECRET_ACCESS_KEY"):
        assert environment[name] not in exposed


def test_everything_listens_on_loopback(stack, first_run):
    hosts = {host for process in stack.processes.values() for host, _ in listening_addresses(process)}
    assert hosts == {HOST}
