"""Builds the DAGs. Nothing here opens the warehouse or imports the engine."""

from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.sdk import DAG, TriggerRule, task_group
from croniter import croniter

from cdclog.airflow.links import PLAN_TASK, REPORTS_PARAM, TAG
from cdclog.airflow.operators.python import GenerationsOperator, PlanOperator, ReportOperator
from cdclog.airflow.operators.removal import RemovalOperator
from cdclog.airflow.operators.spark import (
    ExpireOperator,
    ExportOperator,
    FollowOperator,
    GenerationOperator,
    PublishOperator,
    RecoverOperator,
    StageOperator,
)
from cdclog.airflow.params import dry_run_form, follow_form, form, removal_form
from cdclog.config import Settings
from cdclog.errors import InputError

MANUAL = "manual"
LANDING_SCHEDULE = "*/5 * * * *"

_PIPELINE_DOC = """\
Reads what is new in the inputs, computes its CDC log, checks it, and publishes it to Iceberg.

| Task | Does |
|---|---|
| `recover` | Finishes a run that died while publishing. Usually skipped. |
| `plan` | Finds the new input. With none, the rest is skipped and Spark never starts. |
| `ingest` | Parses the input and stages its writes. |
| `generations` | Lists the stream generations whose log changes. |
| `generation.emit` | Stages one generation's log rows, and with the last the current and history tables. |
| `generation.check` | Validates them with the quality suites. |
| `publish` | Commits every table, and emits an asset event for each log that changed. |
| `export` | With `kafka.brokers` set, sends each topic the change events that it lacks. |
| `report` | Writes the page under the **CDC report** tab, however the run ended. |

Any task can be cleared. After fixing an input file, clear `plan` with its downstream, or trigger a new run.
"""
_FOLLOW_DOC = """\
Runs `cdclog run --follow`: one warm Spark application, which publishes new input within seconds. \
It takes the place of the pipeline DAG, so **pause that one first**.
"""
_MAINTENANCE_DOC = """\
Runs `cdclog expire`: **deletes log rows that are older than their table's `retention`**, which is its CDC
`ttl` unless cdclog.toml sets it. It compacts small files, and removes old snapshots, dropped tables and
failed runs' files. It waits for a run that is under way.
"""


_REMOVAL_DOCS = {
    "revert": (
        "Takes back the writes of a run or of a file",
        "Runs `cdclog revert`. Give a run or a file. A file that was never published is only set aside.",
    ),
    "erase": (
        "Removes a partition from everything that is stored",
        "Runs `cdclog erase`, **which cannot be undone**. Airflow keeps the key among the DAG run's "
        "parameters: delete the DAG run afterwards. The report lists what else it cannot reach.",
    ),
}


def pipeline(dag_id: str, settings: Settings, arguments: dict[str, Any]) -> DAG:
    defaults = {
        "description": "CQL writes in, a checked CDC log out",
        "doc_md": _PIPELINE_DOC,
        "schedule": _schedule(
            "airflow.schedule", settings.airflow_schedule or (LANDING_SCHEDULE if settings.inputs else MANUAL)
        ),
        "params": form(settings.options),
    }
    paths = _paths(settings)
    spark = {**paths, "conn_id": settings.airflow_connection}

    with _dag(dag_id, settings, defaults, arguments) as dag:
        recover = RecoverOperator(task_id="recover", **spark)
        plan = PlanOperator(
            task_id=PLAN_TASK,
            trigger_rule=TriggerRule.NONE_FAILED,
            params={REPORTS_PARAM: f"{settings.storage_location}/reports"},
            **paths,
        )
        run = plan.output
        ingest = StageOperator(task_id="ingest", app="ingest", run=run, **spark)
        generations = GenerationsOperator(task_id="generations", run=run, **paths)

        @task_group(group_id="generation", tooltip="Once for each stream generation, in any order")
        def emit_and_check(generation: Any) -> GenerationOperator:
            emit = GenerationOperator(task_id="emit", app="emit", generation=generation, **spark)
            check = GenerationOperator(task_id="check", app="check", generation=generation, **spark)
            emit >> check
            return check

        checks = emit_and_check.expand(generation=generations.output)
        # A run that only changes the schema has no generations, so its checks are skipped.
        publish = PublishOperator(
            task_id="publish", run=run, trigger_rule=TriggerRule.NONE_FAILED_MIN_ONE_SUCCESS, **spark
        )
        # A teardown runs after a failure too, and its success does not turn the DAG run green.
        report = ReportOperator(task_id="report", **paths).as_teardown()

        recover >> plan >> ingest >> generations
        checks >> publish >> report
        # One failed check fails `publish` at once, but the report must wait for the other generations.
        checks >> report
        if settings.kafka_brokers is not None:
            publish >> ExportOperator(
                task_id="export", app="export", trigger_rule=TriggerRule.NONE_FAILED, **spark
            )
    return dag


def follow(dag_id: str, settings: Settings, arguments: dict[str, Any]) -> DAG:
    defaults = {
        "description": "CQL writes in, a checked CDC log out, continuously",
        "doc_md": _FOLLOW_DOC,
        "schedule": "@continuous" if settings.inputs else None,
        "is_paused_upon_creation": True,
        "params": follow_form(settings.options),
    }
    with _dag(dag_id, settings, defaults, arguments) as dag:
        FollowOperator(
            task_id="follow", app="follow", conn_id=settings.airflow_connection, **_paths(settings)
        )
    return dag


def maintenance(dag_id: str, settings: Settings, arguments: dict[str, Any]) -> DAG:
    defaults = {
        "description": "Retention and compaction of the CDC logs",
        "doc_md": _MAINTENANCE_DOC,
        "schedule": _schedule("airflow.maintenance_schedule", settings.airflow_maintenance_schedule),
        "is_paused_upon_creation": True,
        "params": dry_run_form(),
    }
    with _dag(dag_id, settings, defaults, arguments) as dag:
        connection = settings.airflow_connection
        ExpireOperator(task_id="expire", app="expire", conn_id=connection, **_paths(settings))
    return dag


def removal(
    command: str, dag_id: str, pipeline_id: str, settings: Settings, arguments: dict[str, Any]
) -> DAG:
    description, doc = _REMOVAL_DOCS[command]
    defaults = {
        "description": description,
        "doc_md": doc,
        "schedule": None,
        "is_paused_upon_creation": False,  # or a triggered run would stay queued
        "params": removal_form(command),
    }
    with _dag(dag_id, settings, defaults, arguments) as dag:
        RemovalOperator(
            task_id=command,
            app=command,
            pipeline=pipeline_id,
            conn_id=settings.airflow_connection,
            params={REPORTS_PARAM: f"{settings.storage_location}/reports"},
            **_paths(settings),
        )
    return dag


def _dag(dag_id: str, settings: Settings, defaults: dict[str, Any], arguments: dict[str, Any]) -> DAG:
    if arguments.get("max_active_runs", 1) != 1:
        raise InputError("max_active_runs must be 1: of two runs planned together, only one could publish")
    if arguments.get("fail_fast"):
        raise InputError("fail_fast cannot be used: with it, Airflow can mark a failed mapped run successful")
    common: dict[str, Any] = {
        "start_date": datetime(2025, 1, 1, tzinfo=UTC),
        # Source offsets decide what is new, not the data interval, so there is nothing to catch up on.
        "catchup": False,
        "max_active_runs": 1,
        "max_active_tasks": settings.airflow_parallelism,
    }
    default_args = {
        "owner": "cdclog",
        "retries": settings.airflow_retries,
        "retry_delay": timedelta(seconds=30),
        "retry_exponential_backoff": 2.0,
        "max_retry_delay": timedelta(minutes=10),
        **(arguments.get("default_args") or {}),
    }
    merged: dict[str, Any] = {
        "default_args": default_args,
        "params": {**defaults["params"], **(arguments.get("params") or {})},
        "tags": {TAG, *(arguments.get("tags") or ())},
    }
    return DAG(dag_id, **(common | defaults | arguments | merged))


def _schedule(key: str, value: str) -> str | None:
    if value == MANUAL:
        return None
    if not croniter.is_valid(value):
        raise InputError(
            f"{key} must be a cron expression, a preset such as @hourly, or {MANUAL}, not {value!r}"
        )
    return value


def _paths(settings: Settings) -> dict[str, Any]:
    """Tasks get only these two paths, and read the settings themselves, so no secret is ever serialised."""
    return {"warehouse": str(settings.warehouse), "config": str(settings.file) if settings.file else None}
