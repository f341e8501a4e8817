"""Every use of Great Expectations beyond its public API. Look here first when an upgrade breaks something."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from great_expectations.core import ExpectationSuiteValidationResult
from great_expectations.datasource.fluent.spark_datasource import SparkDatasource
from great_expectations.exceptions.exceptions import GreatExpectationsError
from great_expectations.expectations.expectation import Expectation
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration
from great_expectations.expectations.registry import list_registered_expectation_implementations

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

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
