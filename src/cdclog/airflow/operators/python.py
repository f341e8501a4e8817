"""The tasks that need no Spark.

The engine is imported inside `execute`, so that parsing a DAG file does not pay for it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, TypedDict

from airflow.sdk import BaseOperator, Context, XComArg
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException
from airflow.sdk.log import mask_secret

from cdclog.airflow.links import PLAN_TASK, RUN_KEY, ReportLink
from cdclog.airflow.params import chosen_inputs, chosen_options
from cdclog.config import Settings, load_settings
from cdclog.errors import CdclogError, InputError, PlatformError, QualityError, StaleRunError

if TYPE_CHECKING:
    from cdclog.pipeline.context import RunContext
    from cdclog.warehouse import Warehouse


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

        with self.opened_for_input(context) as warehouse:
            settings, params = warehouse.settings, context["params"]
            inputs, schema = chosen_inputs(settings, params)
            if not (inputs or schema or keeps_tables(warehouse)):
                raise AirflowSkipException(
                    "There is no input: give the run some, or set inputs in cdclog.toml"
                )
            try:
                with explained(warehouse), cluster_connection(settings):
                    require_configured_hosts(settings, inputs)
                    run = plan(warehouse, inputs, schema, chosen_options(settings.options, params))
            except CdclogError as error:
                context["ti"].xcom_push(RUN_KEY, error.run or _record_failure(warehouse, error))
                raise
            if isinstance(run, NothingNew):
                raise AirflowSkipException(
                    f"Nothing new; files already consumed: {run.counts.files_already_consumed:,}"
                )
            context["ti"].xcom_push(RUN_KEY, run.id)
            self.log.info("Planned run %d; new input from %s", run.id, run.plan.counts.origin)
            return run.id


def _has_ever_succeeded(context: Context) -> bool:
    """Unlike `prev_start_date_success`, this also sees runs that have no logical date."""
    dag_run = context.get("dag_run")
    return bool(dag_run and context["ti"].get_dr_count(dag_run.dag_id, states=["success"]))


def _record_failure(warehouse: Warehouse, error: CdclogError) -> int:
    """A missing file stops planning before there is a run, and without a run there would be no report."""
    runs = warehouse.state.runs
    with warehouse.locked():
        id_ = runs.begin(holds_lock=False)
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
        with self.opened_run(self.run) as run:
            generations = run.ingested().generations
        return [GenerationRef(run=self.run, id=g.id, label=g.label) for g in generations]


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
