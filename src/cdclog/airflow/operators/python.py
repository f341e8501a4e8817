"""The tasks that need no Spark.

The engine is imported inside `execute`, so that parsing a DAG file does not pay for it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, NoReturn, TypedDict

from airflow.sdk import BaseOperator, Context, XComArg
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException
from airflow.sdk.log import mask_secret

from cdclog.airflow.links import NO_RUN_KEY, PLAN_TASK, RUN_KEY, ReportLink, airflow_url
from cdclog.airflow.params import chosen_inputs, chosen_options
from cdclog.config import Settings, load_settings
from cdclog.errors import (
    MAX_ERRORS_SHOWN,
    CdclogError,
    InputError,
    PlatformError,
    QualityError,
    StaleRunError,
)

if TYPE_CHECKING:
    from cdclog.options import RunOptions
    from cdclog.pipeline.context import RunContext
    from cdclog.pipeline.plan import NothingNew
    from cdclog.state_store.lineage import DagRun
    from cdclog.warehouse import Warehouse

_NO_INPUT = "This DAG run was given no input.\nName some in the trigger form, or set inputs in cdclog.toml."


class GenerationRef(TypedDict):
    """A mapped task's argument, passed through XCom."""

    run: int
    id: int
    label: str


class WarehouseOperator(BaseOperator):
    """A task on one warehouse."""

    template_fields: Sequence[str] = ("warehouse", "config")

    def __init__(self, *, warehouse: str, config: str | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.warehouse = warehouse
        self.config = config

    @contextmanager
    def configured(self) -> Iterator[Settings]:
        """The settings. Errors that a retry cannot fix fail the task for good."""
        try:
            settings = load_settings(self.warehouse, self.config)
            for secret in settings.secrets:
                mask_secret(secret)
            yield settings
        except (InputError, QualityError, StaleRunError) as error:
            raise AirflowFailException(str(error)) from None

    def dag_run(self, context: Context) -> DagRun:
        """For `started_by`, around the runs that this task begins."""
        from cdclog.state_store.lineage import DagRun

        task_id = None if self.task_id == PLAN_TASK else self.task_id
        return DagRun(self.dag_id, context["run_id"], task_id, airflow_url())

    def has_warehouse(self) -> bool:
        from cdclog.warehouse import Warehouse

        with self.configured() as settings:
            return Warehouse.exists(settings)

    @contextmanager
    def opened(self, create: bool = False) -> Iterator[Warehouse]:
        from cdclog.filesystem import is_same_place
        from cdclog.warehouse import Warehouse

        with self.configured() as settings:
            if not (create or Warehouse.exists(settings)):  # A retry may go to another worker.
                where = "in the database that state names" if settings.state else f"at {self.warehouse}"
                raise PlatformError(
                    f"this worker has no warehouse {where}. Every worker needs the same state and storage, "
                    "or else that folder. If it has moved, run `cdclog relocate`. To start a new one there, "
                    "use `cdclog run` once"
                )
            with Warehouse(settings, create) as warehouse:
                if not is_same_place(warehouse.storage, settings.storage_location):
                    raise InputError(
                        "this warehouse is a copy, for which Airflow would show the original's reports: "
                        f"set storage to {warehouse.storage}, and run `cdclog relocate`"
                    )
                yield warehouse

    def opened_for_input(self, context: Context) -> AbstractContextManager[Warehouse]:
        """Once a DAG run has succeeded there is a warehouse, so a worker that finds none is set up wrong."""
        return self.opened(create=not (self.has_warehouse() or _has_ever_succeeded(context)))

    @contextmanager
    def opened_run(self, id_: int) -> Iterator[RunContext]:
        from cdclog.pipeline.context import RunContext

        with self.opened() as warehouse:
            yield RunContext(warehouse, id_)


class PlanOperator(WarehouseOperator):
    """Finds the new input and returns the id of a run for it, or skips if there is none."""

    operator_extra_links = (ReportLink(),)

    def execute(self, context: Context) -> int:
        from cdclog.airflow.hooks import cluster_connection, require_configured_hosts
        from cdclog.execution.errors import explained
        from cdclog.pipeline.plan import NothingNew, keeps_tables, plan
        from cdclog.state_store.lineage import started_by

        with self.opened_for_input(context) as warehouse, started_by(self.dag_run(context)):
            settings, params = warehouse.settings, context["params"]
            inputs, schema = chosen_inputs(settings, params)
            if not (inputs or schema or keeps_tables(warehouse)):
                _skip(context, _NO_INPUT)
            options = chosen_options(settings.options, params)
            try:
                with explained(warehouse), cluster_connection(settings):
                    require_configured_hosts(settings, inputs, schema)
                    run = plan(warehouse, inputs, schema, options)
            except CdclogError as error:
                context["ti"].xcom_push(RUN_KEY, error.run or _record_failure(warehouse, options, error))
                raise
            if isinstance(run, NothingNew):
                _skip(context, _why_no_run(run) if inputs or schema else _NO_INPUT)
            context["ti"].xcom_push(RUN_KEY, run.id)
            self.log.info("Planned run %d; new input from %s", run.id, run.plan.counts.origin)
            return run.id


def _skip(context: Context, why: str) -> NoReturn:
    context["ti"].xcom_push(NO_RUN_KEY, why)
    raise AirflowSkipException(why)


def _why_no_run(found: NothingNew) -> str:
    consumed, held = found.counts.files_already_consumed, found.held_back
    if held:
        why = "This DAG run held input back, and found nothing else to read."
    elif consumed or found.counts.cluster_tables:
        why = "This DAG run found nothing new."
    else:
        why = "This DAG run found no input: its folders and patterns have no file with anything to read."
    details = (held or found.warnings)[:MAX_ERRORS_SHOWN]
    return "\n".join([why, *details, *([f"Files already consumed: {consumed:,}"] if consumed else [])])


def _has_ever_succeeded(context: Context) -> bool:
    """Unlike `prev_start_date_success`, this also sees runs that have no logical date."""
    dag_run = context.get("dag_run")
    return bool(dag_run and context["ti"].get_dr_count(dag_run.dag_id, states=["success"]))


def _record_failure(warehouse: Warehouse, options: RunOptions, error: CdclogError) -> int:
    """A missing file stops planning before there is a run, and without a run there would be no report."""
    from cdclog.pipeline.lineage import given_options
    from cdclog.state_store.lineage import Lineage

    runs = warehouse.state.runs
    with warehouse.locked():
        id_ = runs.begin(holds_lock=False, lineage=Lineage(options=given_options(options)))
        runs.fail(id_, error)
    return id_


class RunOperator(WarehouseOperator):
    """A task on the run that `plan` returned."""

    template_fields: Sequence[str] = (*WarehouseOperator.template_fields, "run")

    def __init__(self, *, run: int | XComArg, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.run: Any = run


class GenerationsOperator(RunOperator):
    """Returns the generations that an ingested run must emit."""

    def execute(self, context: Context) -> list[GenerationRef]:
        from cdclog.report.models import generation_name

        with self.opened_run(self.run) as run:
            generations = run.ingested().generations
        return [GenerationRef(run=self.run, id=g.id, label=generation_name(g)) for g in generations]


class ReportOperator(WarehouseOperator):
    """Closes the run's record and writes its report, once every other task has ended."""

    operator_extra_links = (ReportLink(),)

    def execute(self, context: Context) -> str:
        if (id_ := context["ti"].xcom_pull(task_ids=PLAN_TASK, key=RUN_KEY)) is None:
            raise AirflowSkipException("No run was planned, so there is nothing to report")

        from cdclog.pipeline.exclusion import remove_plain_input
        from cdclog.pipeline.report import write_report
        from cdclog.state_store.runs import RunState

        with self.opened_run(id_) as run:
            # A task that was killed recorded nothing, and `expire` would wait for its run.
            if run.record.status is RunState.RUNNING:
                error = PlatformError(f"a task of the DAG run {context['run_id']} was stopped: see its log")
                run.warehouse.state.runs.fail(run.id, error)
            if not run.record.is_decided:
                remove_plain_input(run.warehouse, run.id)
            page = write_report(run)
        self.log.info("Wrote %s", page)
        return page
