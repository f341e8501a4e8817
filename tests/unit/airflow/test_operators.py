"""The tasks, one at a time. Airflow's real hook calls a stand-in for spark-submit, so no JVM starts."""

import json
import os
import shlex
import sys
import traceback
from pathlib import Path
from unittest.mock import Mock

import pytest

import cdclog
from cdclog.airflow import follow_dag, maintenance_dag, pipeline_dag
from cdclog.api import open_warehouse
from cdclog.execution import selection, spark_launch
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.emit import emit
from cdclog.quality.results import ValidationResult
from cdclog.sources.scylla import client
from cdclog.warehouse import Warehouse
from tests.support.fake_cluster import FakeCluster
from tests.support.installed import TABLE, insert
from tests.support.live.servers import free_port
from tests.support.local_site import without_jvm

RUN_THE_APPLICATION = f'while [ "${{1##*.}}" != py ]; do shift; done; exec {sys.executable} "$@"'
RECORD_A_FAILED_CHECK = """
from cdclog.api import open_warehouse
from cdclog.errors import QualityError
with open_warehouse(None, None) as warehouse:
    warehouse.state.runs.fail(1, QualityError("a rule is broken"))
raise SystemExit(1)
"""
GOOD_INPUT = TABLE + insert(1, "a")
GENERATION = {"run": 1, "id": 1, "label": "the first"}


@pytest.fixture(autouse=True)
def spark_submit(configure, tmp_path, monkeypatch):
    """Sets what spark-submit does, after it has written its arguments to the file `command-line`."""
    monkeypatch.setattr(spark_launch, "check_java", lambda: None)
    monkeypatch.setenv("AIRFLOW_CONN_SPARK_DEFAULT", '{"conn_type": "spark", "host": "local[1]"}')
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    program = tmp_path / "spark-submit"

    def does(script):
        program.write_text(f'#!/bin/sh\necho "$@" > command-line\n{script}\n')
        program.chmod(0o700)

    does("exit 0")
    return does


@pytest.fixture
def all_on_spark(monkeypatch):
    monkeypatch.setattr(selection, "DRIVER_COST", -1)


@pytest.fixture
def errors(airflow_imported):
    from airflow.sdk import exceptions

    return exceptions


class DagRun:
    """Hands a task what Airflow would: the form's values, and the XComs of earlier tasks."""

    def __init__(self, **conf):
        self.dag, xcoms = pipeline_dag(), {}
        instance = Mock(xcom_push=xcoms.__setitem__, xcom_pull=lambda task_ids, key: xcoms.get(key))
        self.context = {"params": self.dag.params.dump() | conf, "ti": instance, "run_id": "by-hand"}

    def execute(self, task_id, **rendered):
        task = self.dag.get_task(task_id)
        for name, value in rendered.items():
            setattr(task, name, value)
        return task.execute(self.context)


def planned(cql=GOOD_INPUT):
    Path("writes.cql").write_text(cql)
    run = DagRun(inputs=["writes.cql"])
    assert run.execute("plan") == 1
    return run


def test_with_nothing_new_the_tasks_skip_and_submit_nothing(errors):
    Path("landing").mkdir()
    run = DagRun(inputs=["landing"])
    for task_id in ("recover", "plan", "report"):
        with pytest.raises(errors.AirflowSkipException):
            run.execute(task_id)
    assert not Path("command-line").exists()


@pytest.mark.parametrize("task_id", ["plan", "ingest", "generations", "generation.emit", "publish", "expire"])
def test_a_worker_without_the_warehouse_does_not_start_one(errors, task_id):
    run = DagRun(inputs=["landing"])
    run.context["dag_run"] = Mock(dag_id=run.dag.dag_id)
    run.context["ti"].get_dr_count = lambda dag_id, states: int(states == ["success"])
    with pytest.raises(errors.AirflowSkipException):
        run.execute("recover")
    run.dag = maintenance_dag() if task_id == "expire" else run.dag
    with pytest.raises(cdclog.PlatformError, match="this worker has no warehouse"):
        run.execute(task_id, generation=GENERATION)
    assert not Path("warehouse").exists()


@pytest.mark.parametrize(
    ("inputs", "text", "why"),
    [
        ([], None, "was given no input"),
        (["landing"], None, "found no input"),
        (["landing"], "INSERT INTO ks.t (pk) VALUES (1)", r"held input back.*\n.*a\.cql:1:\d+: .*;"),
    ],
)
def test_a_plan_that_begins_no_run_says_why(errors, inputs, text, why):
    Path("landing").mkdir()
    if text:
        Path("landing/a.cql").write_text(text)
    run = DagRun(inputs=inputs)
    with pytest.raises(errors.AirflowSkipException, match=why) as raised:
        run.execute("plan")
    assert run.context["ti"].xcom_pull("plan", "cdclog_no_run") == str(raised.value)


def test_a_plan_that_has_consumed_its_files_finds_nothing_new(errors):
    run = planned("CREATE KEYSPACE ks WITH replication = {'class': 'SimpleStrategy'};")
    for task_id in ("ingest", "publish"):
        run.context["outlet_events"] = {}
        run.execute(task_id, run=1)
    with pytest.raises(errors.AirflowSkipException, match=r"found nothing new\.\nFiles already consumed: 1"):
        run.execute("plan")


def test_a_run_records_its_dag_run_even_if_its_input_is_missing(errors):
    with pytest.raises(errors.AirflowFailException):
        DagRun(inputs=["absent.cql"], postimage="true").execute("plan")
    lineage = cdclog.status().runs[0].lineage
    assert (lineage.dag_run.url, lineage.options) == ("/dags/cdc_pipeline/runs/by-hand", {"postimage": True})


def test_the_runs_of_the_follow_dag_record_it(spark_submit, monkeypatch):
    from cdclog import follow, spark_entrypoint

    def begin_a_run(settings, *_):
        with Warehouse(settings) as warehouse, warehouse.locked():
            warehouse.state.runs.begin(holds_lock=True)

    spark_submit('printf "%s\\n" "$@" > arguments')
    run = DagRun(inputs=["landing"], restart_after="1h")
    run.dag = follow_dag()
    run.execute("follow")
    arguments = Path("arguments").read_text().splitlines()
    monkeypatch.setattr(sys, "argv", arguments[arguments.index("--warehouse") - 1 :])
    monkeypatch.setattr(follow, "follow", begin_a_run)
    monkeypatch.delenv("PYSPARK_GATEWAY_PORT", raising=False)
    spark_entrypoint.follow_main()

    dag_run = cdclog.status().runs[0].lineage.dag_run
    assert dag_run.log_url("generation.emit", 0) == "/cdclog/dags/cdc_follow/runs/by-hand/logs/follow"


def test_a_missing_input_is_not_retried_and_leaves_a_report(errors):
    run = DagRun(inputs=["absent.cql"])
    with pytest.raises(errors.AirflowFailException, match=r"absent\.cql: no such file"):
        run.execute("plan")
    assert "absent.cql" in Path(run.execute("report")).read_text()


def test_a_small_run_starts_a_jvm_only_to_emit_and_to_publish():
    run = planned()
    run.execute("ingest", run=1)
    with open_warehouse(None, None) as warehouse, without_jvm():
        emit(context := RunContext(warehouse, 1), context.generation(1))
    run.execute("generation.check", generation=GENERATION)
    assert not Path("command-line").exists()
    with open_warehouse(None, None) as warehouse:
        assert RunContext(warehouse, 1).load(ValidationResult, "check-1").passed
    run.execute("generation.emit", generation=GENERATION)
    assert "emit.py" in Path("command-line").read_text()
    assert cdclog.status().runs[0].status == "running"


def test_maintenance_with_nothing_to_do_starts_no_jvm():
    cdclog.list_generations()
    maintenance_dag().get_task("expire").execute({"params": {}})
    assert not Path("command-line").exists()


@pytest.mark.parametrize("driver_cost", [-1, 10**6])
def test_a_bad_statement_is_not_retried_and_leaves_a_report(errors, spark_submit, monkeypatch, driver_cost):
    monkeypatch.setattr(selection, "DRIVER_COST", driver_cost)
    spark_submit(RUN_THE_APPLICATION)
    run = planned(TABLE + "INSERT INTO ks.t (pk, w) VALUES (1, 'a');\n")
    with pytest.raises(errors.AirflowFailException, match=r"writes\.cql:2"):
        run.execute("ingest", run=1)
    assert "writes.cql:2" in Path(run.execute("report")).read_text()


def test_a_failure_that_the_application_recorded_is_not_retried(errors, spark_submit, all_on_spark):
    spark_submit(shlex.join([sys.executable, "-c", RECORD_A_FAILED_CHECK]))
    with pytest.raises(errors.AirflowFailException, match="a rule is broken"):
        planned().execute("ingest", run=1)


def test_a_crash_of_spark_is_retried_though_it_exits_like_a_failed_check(errors, spark_submit, all_on_spark):
    spark_submit("exit 1")
    with pytest.raises(errors.AirflowException) as raised:
        planned().execute("ingest", run=1)
    assert not isinstance(raised.value, errors.AirflowFailException)


def test_the_report_closes_a_run_whose_task_was_killed():
    planned().execute("report")
    assert [run.status for run in cdclog.status().runs] == ["failed"]


def test_a_run_that_was_overtaken_is_not_retried(errors):
    run = planned()
    cdclog.add_generation(nodes=1)
    with pytest.raises(errors.AirflowFailException, match="clear the task plan"):
        run.execute("ingest", run=1)
    assert not Path("command-line").exists()


def test_a_missing_connection_does_not_mean_yarn(errors, configure, all_on_spark):
    configure("airflow.connection = 'absent'")
    with pytest.raises(errors.AirflowFailException, match="no connection absent"):
        planned().execute("ingest", run=1)


def test_the_deploy_mode_is_the_connection_s(configure, monkeypatch, all_on_spark):
    def submitted(**extra):
        connection = {"conn_type": "spark", "host": "yarn", "extra": extra}
        monkeypatch.setenv("AIRFLOW_CONN_SPARK_DEFAULT", json.dumps(connection))
        DagRun().execute("ingest", run=1)
        return Path("command-line").read_text()

    configure("spark.conf.spark.files = 'more.txt'")
    planned()
    config, own_python = Path("cdclog.toml").absolute(), f"spark.pyspark.driver.python={sys.executable}"
    line = submitted()
    assert ("--deploy-mode" in line, own_python in line, f"--config {config} " in line) == (False, True, True)
    line = submitted(**{"deploy-mode": "cluster"})
    for words in ("--deploy-mode cluster ", f"--files more.txt,{config} ", "--config cdclog.toml "):
        assert words in line
    assert sys.executable not in line


def test_a_copy_inside_the_original_s_storage_says_what_to_set(errors, configure, tmp_path):
    configure("storage = 'storage'")
    run = planned()
    with open_warehouse(None, None) as warehouse:
        warehouse.bind(warehouse.identity.id, copy := f"{tmp_path}/storage/copies/1")
    with pytest.raises(errors.AirflowFailException, match=f"set storage to {copy}, and run"):
        run.execute("report")


def test_the_password_of_the_state_store_is_masked_even_if_it_does_not_answer(configure):
    from airflow.sdk.log import redact

    configure(f"state = 'postgresql://me:hidden%40state@127.0.0.1:{free_port()}/db'")
    with pytest.raises(cdclog.PlatformError, match="the database db failed") as raised:
        DagRun().execute("recover")
    assert "hidden" not in "".join(traceback.format_exception(raised.value))
    assert redact("hidden%40state hidden@state") == "*** ***"


def test_secrets_stay_off_the_command_line_and_are_masked(configure, all_on_spark):
    from airflow.sdk.log import redact

    configure("""
        catalog.uri = 'jdbc:postgresql://127.0.0.1/catalog?password=hidden-in-uri'
        catalog.jdbc.password = 'hidden-in-catalog'
        spark.conf.spark.hadoop.fs.s3a.secret.key = 'hidden-in-conf'
        spark.conf.spark.driver.memory = '3g'
        kafka.client.sasl.jaas.config = 'Module required username="me" password="hidden in jaas";'
        kafka.client.ssl.key.password = 'hidden-in-kafka'
    """)

    planned().execute("ingest", run=1)

    command_line = Path("command-line").read_text()
    assert "spark.driver.memory=3g" in command_line
    assert "hidden" not in command_line
    assert redact("hidden-in-uri hidden-in-catalog hidden-in-conf") == "*** *** ***"
    assert redact("hidden in jaas, hidden-in-kafka") == "***, ***"


def test_a_secret_that_must_be_on_the_command_line_is_refused(errors, configure, all_on_spark):
    configure("spark.conf.spark.driver.extraJavaOptions = '-Dstore.password=hidden'")
    with pytest.raises(errors.AirflowFailException, match=r"extraJavaOptions holds a credential") as raised:
        planned().execute("ingest", run=1)
    assert "hidden" not in str(raised.value)
    assert not Path("command-line").exists()


def test_a_cluster_s_connection_reaches_spark_through_the_environment_alone(
    configure, spark_submit, monkeypatch
):
    from airflow.sdk.log import redact

    cluster = FakeCluster()
    monkeypatch.setattr(client, "open_session", cluster.open)
    # For YARN, the provider puts the operator's own variables on the command line.
    monkeypatch.setenv("AIRFLOW_CONN_SPARK_DEFAULT", '{"conn_type": "spark", "host": "yarn"}')
    monkeypatch.setenv("AIRFLOW_CONN_SCYLLA", "generic://me:covert-in-connection@127.0.0.1:19042?tasks=3")
    configure("airflow.cluster_connection = 'scylla'")
    spark_submit("env > environment")

    run = DagRun(inputs=["scylla:///ks.t"])
    run.execute("ingest", run=run.execute("plan"))

    given = {line for line in Path("environment").read_text().splitlines() if "CDCLOG_CLUSTER_" in line}
    expected = ["HOSTS=127.0.0.1", "PORT=19042", "USERNAME=me", "PASSWORD=covert-in-connection", "TASKS=3"]
    assert given == {f"CDCLOG_CLUSTER_{setting}" for setting in expected}
    assert "covert" not in Path("command-line").read_text()
    assert "CDCLOG_CLUSTER_PASSWORD" not in os.environ
    assert redact("covert-in-connection") == "***"


def test_the_form_cannot_send_the_password_to_another_server(errors, configure, monkeypatch):
    monkeypatch.setattr(client, "open_session", opened := Mock())
    configure("cluster.username = 'me'\ncluster.password = 'not-for-them'")
    with pytest.raises(errors.AirflowFailException, match="cannot name the hosts"):
        DagRun(inputs=["scylla://127.0.0.1:19042/ks.t"]).execute("plan")
    with pytest.raises(errors.AirflowFailException, match="cannot name the hosts"):
        DagRun(schema="cassandra://127.0.0.1:19042").execute("plan")
    opened.assert_not_called()


def test_a_missing_cluster_connection_is_not_retried(errors, configure):
    configure("airflow.cluster_connection = 'absent'")
    with pytest.raises(errors.AirflowFailException, match="no connection absent"):
        DagRun(inputs=["scylla:///ks.t"]).execute("plan")
