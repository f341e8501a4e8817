"""The DAGs as Airflow loads them."""

import json
import runpy
import subprocess
import sys
from dataclasses import asdict, replace

import pytest

from cdclog.airflow import erase_dag, follow_dag, maintenance_dag, pipeline_dag, revert_dag
from cdclog.errors import InputError
from cdclog.options import RunOptions
from cdclog.paths import bundled
from tests.support.installed import clean_environment

pytestmark = pytest.mark.usefixtures("configure")

FIVE_LINES = """\
from cdclog.airflow import maintenance_dag, pipeline_dag

orders = pipeline_dag("orders_cdc", config="orders.toml", schedule="@hourly", tags=["shop"])
maintenance = maintenance_dag("orders_maintenance", config="orders.toml")
"""


def test_nothing_is_published_before_it_is_checked():
    assert {task.task_id: task.upstream_task_ids for task in pipeline_dag().tasks} == {
        "recover": set(),
        "plan": {"recover"},
        "ingest": {"plan"},
        "generations": {"plan", "ingest"},
        "generation.emit": {"generations"},
        "generation.check": {"generations", "generation.emit"},
        "publish": {"plan", "generation.check"},
        "report": {"generation.check", "publish"},
    }


def test_with_brokers_the_export_follows_publication_even_if_that_was_skipped(configure):
    configure(
        "[kafka]\nbrokers = '127.0.0.1:1'\nclient.sasl.jaas.config = '${NOT_SET_WHERE_DAGS_ARE_PARSED}'"
    )
    export = pipeline_dag().get_task("export")
    assert (export.upstream_task_ids, export.trigger_rule) == ({"publish"}, "none_failed")


def test_the_report_cannot_turn_a_failed_run_green():
    report = pipeline_dag().get_task("report")
    assert report.is_teardown
    assert not report.on_failure_fail_dagrun


@pytest.mark.parametrize("factory", [pipeline_dag, maintenance_dag, follow_dag, revert_dag, erase_dag])
def test_every_field_of_the_form_is_typed_described_and_optional(factory):
    params = factory().params
    for name in params:
        field = params.get_param(name)
        assert field.schema["type"] and field.schema["title"] and field.description, name
    assert params.validate().keys() == set(params)


def test_the_continuous_dag_starts_paused_and_needs_inputs(configure):
    assert follow_dag().schedule is None
    configure("inputs = ['landing']")
    dag = follow_dag()
    assert (dag.schedule, dag.max_active_runs, dag.is_paused_upon_creation) == ("@continuous", 1, True)
    assert set(dag.params) == set(pipeline_dag().params) - {"snapshot"} | {"every", "restart_after"}


def test_the_form_has_every_option_of_a_run_and_shows_the_settings(configure):
    configure("preimage = 'full'\nnull_deletes = true")
    options = asdict(RunOptions(preimage="full")) | {"null_deletes": "true"}
    assert pipeline_dag().params.dump() == {"inputs": [], "schema": None, **options}


@pytest.mark.parametrize("name", ["postimage", "header", "null_deletes"])
def test_a_boolean_that_may_be_left_open_is_a_list_of_three_and_also_takes_a_boolean(name):
    from cdclog.airflow.params import chosen_options

    params, configured = pipeline_dag().params, RunOptions(**{name: True})
    assert (params[name], params.get_param(name).schema["enum"]) == (None, [None, "true", "false"])
    for given, meant in [(False, False), ("false", False), (True, True), ("true", True), (None, True)]:
        params.update({name: given})
        assert getattr(chosen_options(configured, params.validate()), name) is meant


def test_a_field_wins_over_its_setting_unless_it_is_empty():
    from cdclog.airflow.params import chosen_options

    configured = RunOptions(table="ks.t", preimage="full", postimage=True)
    filled = {"table": "", "preimage": None, "postimage": False, "on_error": "quarantine"}
    assert chosen_options(configured, filled) == replace(configured, postimage=False, on_error="quarantine")


@pytest.mark.parametrize(
    "conf",
    [
        {"postimage": "yes"},
        {"header": 1},
        {"inputs": "landing"},
        {"inputs": [1]},
        {"preimage": "yes"},
        {"snapshot": "no"},
    ],
    ids=json.dumps,
)
def test_the_form_refuses_a_wrong_value(conf):
    from airflow.sdk.exceptions import ParamValidationError

    with pytest.raises(ParamValidationError):
        pipeline_dag().params.update(conf)


@pytest.mark.parametrize(
    ("text", "schedule"),
    [
        ("", None),
        ("inputs = ['landing']", "*/5 * * * *"),
        ("inputs = ['landing']\nairflow.schedule = '@hourly'", "@hourly"),
        ("inputs = ['landing']\nairflow.schedule = 'manual'", None),
    ],
)
def test_a_landing_folder_brings_a_schedule(configure, text, schedule):
    configure(text)
    dag = pipeline_dag()
    assert (dag.schedule, dag.catchup, dag.max_active_runs) == (schedule, False, 1)


def test_a_wrong_schedule_names_its_setting(configure):
    configure("airflow.schedule = 'hourly'")
    with pytest.raises(InputError, match=r"airflow\.schedule must be a cron expression"):
        pipeline_dag()


@pytest.mark.parametrize(("name", "value"), [("max_active_runs", 2), ("fail_fast", True)])
def test_unsafe_dag_arguments_are_refused(name, value):
    with pytest.raises(InputError, match=name):
        pipeline_dag(**{name: value})


def test_maintenance_starts_paused():
    dag = maintenance_dag()
    assert (dag.is_paused_upon_creation, dag.schedule, dag.task_ids) == (True, "@daily", ["expire"])


def test_a_team_adds_its_own_pipeline_in_five_lines(tmp_path):
    (tmp_path / "orders.toml").write_text("warehouse = 'orders'\nairflow.connection = 'our_spark'")
    (tmp_path / "orders.py").write_text(FIVE_LINES)

    found = runpy.run_path("orders.py")

    orders = found["orders"]
    assert (orders.dag_id, orders.schedule, orders.tags) == ("orders_cdc", "@hourly", {"cdclog", "shop"})
    for task in (orders.get_task("ingest"), found["maintenance"].get_task("expire")):
        assert (task.warehouse, task.conn_id) == (str(tmp_path / "orders"), "our_spark")


@pytest.mark.parametrize(
    ("text", "folder"), [("", "{}/warehouse/reports"), ("storage = 's3://b/cdc/'", "s3://b/cdc/reports")]
)
def test_the_plan_task_names_the_reports_folder_whatever_the_dags_params(configure, tmp_path, text, folder):
    configure(text)
    plan = pipeline_dag(params={"cdclog_reports": "elsewhere"}).get_task("plan")
    assert plan.params["cdclog_reports"] == folder.format(tmp_path)


def test_default_args_and_params_are_merged_with_ours(configure):
    configure("airflow.retries = 5")
    dag = pipeline_dag(default_args={"owner": "shop"}, params={"team": "shop"})
    assert {(task.owner, task.retries) for task in dag.tasks} == {("shop", 5)}
    assert set(dag.params) == {"team", *pipeline_dag().params}


def test_loading_the_dag_files_imports_no_engine_and_touches_no_storage(configure, tmp_path):
    configure("inputs = ['landing']\ncatalog.password = '${SET_ONLY_ON_WORKERS}'")
    files = [*bundled("dags").glob("*.py"), *bundled("plugins").glob("*.py")]
    script = "import runpy, sys; [runpy.run_path(file) for file in sys.argv[1:]]; print(*sys.modules)"
    environment = clean_environment() | {"AIRFLOW_HOME": str(tmp_path / "airflow")}

    modules = subprocess.check_output([sys.executable, "-c", script, *files], env=environment, text=True)

    loaded = set(modules.split())
    assert {"cdclog.airflow.dags", "cdclog.airflow.plugin.reports"} <= loaded
    assert not loaded & {
        "pyspark",
        "great_expectations",
        "pyiceberg",
        "cdclog.pipeline",
        "cdclog.state_store",
    }
    assert {path.name for path in tmp_path.iterdir()} <= {"airflow", "cdclog.toml"}
