"""The rules' metric on GX's Spark engine."""

from typing import Any

from great_expectations.core.metric_domain_types import MetricDomainTypes
from great_expectations.execution_engine import SparkDFExecutionEngine
from great_expectations.expectations.metrics.metric_provider import metric_value

from cdclog.expectations.dataframe import evaluate_dataframe, table_of
from cdclog.quality.gx.rule_expectation import LogViolations, Needs, Violations


class DataFrameViolations(LogViolations):
    @metric_value(engine=SparkDFExecutionEngine)
    def _spark(
        cls,
        execution_engine: SparkDFExecutionEngine,
        metric_domain_kwargs: dict[str, Any],
        metric_value_kwargs: dict[str, Any],
        **_: Any,
    ) -> Violations:
        frame = execution_engine.get_compute_domain(metric_domain_kwargs, MetricDomainTypes.TABLE)[0]
        table = table_of(cql) if (cql := metric_value_kwargs["create_table"]) else None
        found = {table.full_name if table else "log": evaluate_dataframe(frame, table)}
        return Violations(found, Needs.TABLE if table else Needs.ROWS)
