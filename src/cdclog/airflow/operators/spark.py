"""The tasks that submit one of the applications in `spark_apps/`, unless their work needs no Spark."""

from __future__ import annotations

import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import AssetAlias, Connection, Context, XComArg
from airflow.sdk.exceptions import (
    AirflowException,
    AirflowFailException,
    AirflowNotFoundException,
    AirflowSkipException,
)

from cdclog.airflow import log_asset
from cdclog.airflow.links import GenerationReportLink, ReportLink
from cdclog.airflow.operators.python import GenerationRef, RunOperator, WarehouseOperator
from cdclog.airflow.params import chosen_inputs, chosen_options
from cdclog.config import Settings
from cdclog.credentials import secrets_inside
from cdclog.errors import InputError, PlatformError, QualityError, StaleRunError
from cdclog.paths import bundled

if TYPE_CHECKING:
    from cdclog.pipeline.context import RunContext
    from cdclog.state_store.runs import RunRecord

# What spark-submit acts on before the application starts. The application sets everything else itself.
_READ_AT_LAUNCH = re.compile(
    r"spark\.(driver\.(memory|extra\w+|defaultJavaOptions)|jars(\..+)?|files|archives|submit\.pyFiles"
    r"|pyspark\..+|kerberos\.(keytab|principal)|log\.level)"
)
_STAGES = {
    "ingest": "cdclog.pipeline.ingest.stage:ingest",
    **{name: f"cdclog.pipeline.{name}:{name}" for name in ("emit", "check", "publish")},
}


class SparkAppOperator(WarehouseOperator, SparkSubmitOperator):
    """Submits to the connection's master, in the connection's deploy mode."""

    template_fields: Sequence[str] = (*WarehouseOperator.template_fields, "application")

    def __init__(self, *, app: str, conn_id: str, **kwargs: Any) -> None:
        application = str(bundled("spark_apps") / f"{app}.py")
        # A retry submits anew, which any stage can bear. To reattach, YARN would need its REST API set up.
        super().__init__(application=application, conn_id=conn_id, durable=False, **kwargs)
        self.app = app
        self.conn_id = conn_id

    def submit(self, context: Context, settings: Settings, *arguments: str) -> None:
        from cdclog.execution import spark_launch

        try:
            spark_launch.check_java()
        except PlatformError as error:
            raise AirflowFailException(str(error)) from None
        connection, config = self._spark_connection(), self.config
        conf = {"spark.log.level": "WARN"}
        is_remote = (self._deploy_mode or connection.extra_dejson.get("deploy-mode")) == "cluster"
        if is_remote and not (settings.state and settings.storage):
            self.log.warning("In cluster mode, set state and storage, or the driver needs %s", self.warehouse)
        if not is_remote:
            # The driver needs cdclog, and this interpreter is known to have it.
            conf["spark.pyspark.driver.python"] = sys.executable
        elif config:  # Spark puts it into the driver's working folder.
            self.files = ",".join(filter(None, [settings.spark_conf.get("spark.files"), config]))
            config = Path(config).name
        if is_local := str(connection.host).startswith("local"):
            local_ip = os.environ.get("SPARK_LOCAL_IP", "127.0.0.1")
            own = {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": local_ip}
            own |= spark_launch.quick_start_environment() if self.app in _STAGES else {}
            self.env_vars = own | (self.env_vars or {})
        conf |= _command_line_conf(spark_launch.launch_conf(settings, is_local))
        self.conf = conf | (self.conf or {})
        self.name = " ".join(["cdclog", self.app, *(arguments if self.app in _STAGES else ())])
        self.application_args = [
            "--warehouse",
            self.warehouse,
            *(["--config", config] if config else []),
            *arguments,
        ]
        SparkSubmitOperator.execute(self, context)

    def _spark_connection(self) -> Connection:
        """Without a connection or a host, the provider would submit to YARN."""
        with suppress(AirflowNotFoundException):
            connection: Connection = Connection.get(self.conn_id)
            if connection.host:
                return connection
        raise InputError(
            f"Airflow has no connection {self.conn_id} with a host: add one of type spark, with a host "
            "such as local[*] or spark://master, or set airflow.connection in cdclog.toml"
        )

    def run_stage(self, context: Context, run: RunContext, generation: int | None = None) -> None:
        """If it is submitted, this raises what it recorded: spark-submit's own exit codes overlap ours."""
        from cdclog.execution.selection import done_without_spark

        _raise_if_stale(run)
        stage = resolve_name(_STAGES[self.app])
        if done_without_spark(
            lambda: stage(run, *([] if generation is None else [run.generation(generation)]))
        ):
            return
        before, arguments = run.record, [] if generation is None else ["--generation", str(generation)]
        try:
            self.submit(context, run.warehouse.settings, "--run", str(run.id), *arguments)
        except AirflowFailException:
            raise
        except AirflowException:
            if (record := run.record) != before:
                for kind in (InputError, QualityError):
                    if record.exit_code == kind.exit_code:
                        raise kind(record.error) from None
            _raise_if_stale(run)
            raise


def _command_line_conf(launch_conf: dict[str, str]) -> dict[str, str]:
    conf = {key: value for key, value in launch_conf.items() if _READ_AT_LAUNCH.fullmatch(key)}
    for key, value in conf.items():
        if secrets_inside(value):
            raise InputError(
                f"{key} holds a credential, which spark-submit's command line would show: "
                "move that setting from cdclog.toml to Spark's spark-defaults.conf"
            )
    return conf


def _raise_if_stale(run: RunContext) -> None:
    record = run.record
    if not record.is_decided and record.revision != run.warehouse.state.revision:
        error = StaleRunError(
            f"run {run.id} cannot publish, as the warehouse has changed since it was planned, or its files "
            "are gone. Nothing is lost: clear the task plan with its downstream, or wait for the next DAG run"
        )
        if record.error is None:
            run.warehouse.state.runs.fail(run.id, error)
        raise error


class StageOperator(RunOperator, SparkAppOperator):
    """One stage of a planned run."""

    template_fields: Sequence[str] = (*SparkAppOperator.template_fields, "run")
    operator_extra_links = (ReportLink(),)

    def execute(self, context: Context) -> None:
        from cdclog.airflow.hooks import cluster_connection

        with self.opened_run(self.run) as run, cluster_connection(run.warehouse.settings):
            self.run_stage(context, run)


class GenerationOperator(SparkAppOperator):
    """One stage of one generation. The grid shows it by the generation's start."""

    template_fields: Sequence[str] = (*SparkAppOperator.template_fields, "generation")
    operator_extra_links = (GenerationReportLink(),)

    def __init__(self, *, generation: GenerationRef | XComArg, **kwargs: Any) -> None:
        super().__init__(map_index_template="{{ task.generation.label }}", **kwargs)
        self.generation: Any = generation

    def execute(self, context: Context) -> None:
        with self.opened_run(self.generation["run"]) as run:
            self.run_stage(context, run, self.generation["id"])


class Publisher(SparkAppOperator):
    """Which tables exist is known only at run time, so their assets are reached through an alias."""

    def __init__(self, app: str = "publish", **kwargs: Any) -> None:
        super().__init__(app=app, **kwargs)
        self.logs = AssetAlias(f"{self.dag_id}/logs", group="cdclog")
        self.add_outlets([self.logs])
        self.asset_dag_id = self.dag_id

    def publish(self, context: Context, run: RunContext) -> None:
        self.run_stage(context, run)
        self.announce(context, [run.record])

    def announce(self, context: Context, published: Iterable[RunRecord]) -> None:
        """One event for each log that the runs changed, with the last such run and the sum of the counts."""
        from cdclog import serde
        from cdclog.pipeline.summary import RunSummary

        totals, last_runs = defaultdict[str, Counter[str]](Counter), {}
        for record in published:
            for table, counts in serde.loads(RunSummary, record.summary or "").tables.items():
                totals[table].update(asdict(counts))
                if counts.new_rows or counts.restated_rows or counts.retracted_rows:
                    last_runs[table] = record.id
        for table, total in totals.items():
            self.log.info("%s: %d new rows, %d restated", table, total["new_rows"], total["restated_rows"])
            if table in last_runs:
                extra: dict[str, Any] = {"table": table, "run": last_runs[table], **total}
                context["outlet_events"][self.logs].add(log_asset(table, self.asset_dag_id), extra=extra)


class PublishOperator(Publisher, StageOperator):
    """Publishes a checked run, and emits an asset event for each log that it changed."""

    def execute(self, context: Context) -> None:
        with self.opened_run(self.run) as run:
            self.publish(context, run)


class RecoverOperator(Publisher):
    """Finishes a run that died while publishing, as nothing can be planned until then."""

    def execute(self, context: Context) -> None:
        from cdclog.pipeline.context import RunContext

        if not self.has_warehouse():
            raise AirflowSkipException("There is no warehouse here: the task plan starts one, or refuses to")
        with self.opened() as warehouse:
            # With the lock, a run that is still marked as publishing has lost its process.
            with warehouse.locked():
                record = warehouse.state.runs.unfinished()
            if not record:
                raise AirflowSkipException("No run was interrupted while publishing")

            from cdclog.pipeline.report import write_report

            run = RunContext(warehouse, record.id)
            try:
                self.publish(context, run)
            except StaleRunError:
                self.log.warning("%s", run.record.error)  # It was rolled back, so the DAG run can go on.
            write_report(run)


class FollowOperator(Publisher):
    """`run --follow` for a while. Airflow takes a task's asset events only when it ends."""

    def execute(self, context: Context) -> None:
        from cdclog import serde
        from cdclog.airflow.hooks import cluster_connection, require_configured_hosts
        from cdclog.follow import Following

        params = context["params"]
        with self.opened_for_input(context) as warehouse, cluster_connection(settings := warehouse.settings):
            inputs, schema = chosen_inputs(settings, params)
            require_configured_hosts(settings, inputs, schema)
            options = chosen_options(settings.options, params)
            following = Following.of(inputs, schema, options, params.get("every"), params["restart_after"])
            first = warehouse.state.runs.last_published()
            dag_run = serde.dumps(self.dag_run(context)).decode()
            self.submit(
                context, settings, "--following", serde.dumps(following).decode(), "--dag-run", dag_run
            )
            self.announce(context, warehouse.state.runs.published_after(first))


class ExportOperator(SparkAppOperator):
    """Sends Kafka whatever it lacks, which includes what an earlier DAG run failed to send."""

    def execute(self, context: Context) -> None:
        from cdclog.sinks.change_events import tables_behind

        with self.opened() as warehouse:
            if not tables_behind(warehouse):
                raise AirflowSkipException("Every topic is up to date")
            self.submit(context, warehouse.settings)


class ExpireOperator(SparkAppOperator):
    """Retention and compaction."""

    def execute(self, context: Context) -> None:
        from cdclog.execution.selection import done_without_spark
        from cdclog.maintenance.expire import expire

        dry_run = bool(context["params"].get("dry_run"))
        with self.opened() as warehouse:
            if not done_without_spark(lambda: self.log.info("%s", expire(warehouse, dry_run))):
                self.submit(context, warehouse.settings, *(["--dry-run"] if dry_run else []))
