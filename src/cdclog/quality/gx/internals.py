"""Every use of Great Expectations beyond its public API. Look here first when an upgrade breaks something."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from great_expectations import Checkpoint, ExpectationSuite, __version__
from great_expectations.checkpoint import CheckpointResult
from great_expectations.core import (
    ExpectationSuiteValidationResult,
    ExpectationValidationResult,
    RunIdentifier,
)
from great_expectations.data_context import AbstractDataContext
from great_expectations.data_context.data_context.context_factory import project_manager
from great_expectations.data_context.types.resource_identifiers import (
    ExpectationSuiteIdentifier,
    ValidationResultIdentifier,
)
from great_expectations.datasource.fluent import Datasource
from great_expectations.datasource.fluent.spark_datasource import SparkDatasource
from great_expectations.exceptions import DataContextRequiredError
from great_expectations.exceptions.exceptions import GreatExpectationsError
from great_expectations.expectations.expectation import Expectation
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration
from great_expectations.expectations.registry import list_registered_expectation_implementations

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

S = TypeVar("S", bound=Datasource[Any, Any])

RunResults = dict[ValidationResultIdentifier, ExpectationSuiteValidationResult]
GxError = GreatExpectationsError  # No exception is marked as public.
# Nothing public lists the types that a suite file may name.
expectation_types = list_registered_expectation_implementations


def parse_expectation(fields: dict[str, Any]) -> Expectation:
    """The public way, through ExpectationSuite, logs an invalid expectation and goes on without it."""
    return ExpectationConfiguration(**fields).to_domain_obj()


def arguments(expectation: Expectation) -> dict[str, Any]:
    """Its `kwargs` in a suite file. The public fields mix those with `meta`, `severity` and the like."""
    return dict(expectation.configuration.kwargs)


def as_json(result: ExpectationSuiteValidationResult) -> Any:
    """The public `describe` gives only a summary."""
    return result.to_json_dict()  # type: ignore[no-untyped-call]


def use_session(source: SparkDatasource, spark: SparkSession) -> None:
    """GX takes no session. It would query the default one, where its view of our rows is unknown."""
    source.get_execution_engine().spark = spark


@contextmanager
def current_context(context: AbstractDataContext) -> Iterator[None]:
    """GX has one for the whole process, and a program that calls us may have set its own."""
    try:
        before: AbstractDataContext | None = project_manager.get_current_project()
    except DataContextRequiredError:
        before = None
    project_manager.set_project(context)
    try:
        yield
    finally:
        project_manager.set_project(before)


def add_source(context: AbstractDataContext, source: S) -> S:
    added: S = context._add_fluent_datasource(source)  # type: ignore[assignment]
    return added


def checkpoint_names(context: AbstractDataContext) -> list[str]:
    """The public `all` loads each, and fails on any that names an unknown action."""
    return [key.to_tuple()[0] for key in context.checkpoint_store.list_keys()]


def run_actions(checkpoint: Checkpoint, result: CheckpointResult) -> None:
    """The public `run` would validate the Checkpoint's own data."""
    checkpoint._run_actions(result)


def unvalidated(
    suite: ExpectationSuite, run_id: RunIdentifier, reason: str
) -> tuple[ValidationResultIdentifier, ExpectationSuiteValidationResult]:
    """As if each expectation had raised an exception."""
    raised = {"raised_exception": True, "exception_message": reason, "exception_traceback": ""}
    results = [
        ExpectationValidationResult(False, own, exception_info=raised)
        for own in suite.expectation_configurations
    ]
    counts = {"evaluated_expectations": len(results), "unsuccessful_expectations": len(results)}
    statistics = counts | {"successful_expectations": 0, "success_percent": 0}
    meta = {"great_expectations_version": __version__, "run_id": run_id, "active_batch_definition": {}}
    key = ValidationResultIdentifier(ExpectationSuiteIdentifier(suite.name), run_id, "none")
    return key, ExpectationSuiteValidationResult(False, results, suite.name, statistics=statistics, meta=meta)
