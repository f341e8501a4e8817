"""What the expectations of all rules have in common: one metric, and the way that they judge it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from enum import IntEnum
from html import escape
from typing import Any, ClassVar

from great_expectations.compatibility import pydantic
from great_expectations.expectations.expectation import BatchExpectation
from great_expectations.expectations.metrics.metric_provider import metric_value
from great_expectations.expectations.metrics.table_metric_provider import TableMetricProvider
from great_expectations.render import LegacyDiagnosticRendererType, RenderedTableContent
from great_expectations.render.renderer.renderer import renderer

from cdclog.quality.gx.datasource import LogEngine
from cdclog.quality.metrics import Count, RuleMetrics, Sample


class Needs(IntEnum):
    """What a rule must know. Each includes those before it."""

    ROWS = 0
    TABLE = 1  # its definition
    RUN = 2  # its stored order, its generation or its writes


@dataclass(frozen=True)
class Violations:
    """The value of the metric."""

    tables: Mapping[str, RuleMetrics]
    knows: Needs


class LogViolations(TableMetricProvider):
    """Counts every rule's violations in one pass. `cdclog.expectations` adds it to the Spark engine."""

    metric_name = "table.cdc_log_violations"
    domain_keys = ("batch_id",)
    value_keys = ("create_table",)

    @metric_value(engine=LogEngine)
    def _log(cls, execution_engine: Any, **_: Any) -> Violations:
        return Violations(execution_engine.batch_manager.active_batch_data.log.metrics(), Needs.RUN)


class RuleExpectation(BatchExpectation):
    """A subclass names its rule, and describes it in its docstring."""

    rule: ClassVar[str] = ""
    needs: ClassVar[Needs] = Needs.RUN

    create_table: str | None = None
    mostly: float = pydantic.Field(default=1, ge=0, le=1)

    metric_dependencies = (LogViolations.metric_name,)
    success_keys = ("create_table", "mostly")

    @classmethod
    def is_abstract(cls) -> bool:
        return not cls.rule

    @pydantic.validator("description", always=True, allow_reuse=True)
    def _described(cls, description: str | None) -> str | None:
        return description or cls.__doc__

    def _validate(
        self, metrics: Mapping[str, Any], runtime_configuration: Any = None, execution_engine: Any = None
    ) -> Any:
        found: Violations = metrics[LogViolations.metric_name]
        if found.knows < self.needs:
            lacking = (
                "create_table, the table's CQL definition" if self.needs is Needs.TABLE else "a run of cdclog"
            )
            raise ValueError(f"{self.expectation_type} needs {lacking}")
        counts = {table: own.count(self.rule) for table, own in found.tables.items()}
        total = sum(counts.values(), Count())
        result = {
            "element_count": total.checked,
            "unexpected_count": total.violations,
            "unexpected_percent": 100 * total.violations / max(total.checked, total.violations, 1),
            "partial_unexpected_list": [_line(sample) for sample in total.samples],
            "details": {
                "tables": {table: asdict(count) for table, count in counts.items() if count.violations}
            },
        }
        is_mostly_right = total.checked - total.violations >= self.mostly * total.checked
        return {"success": is_mostly_right, "result": result}

    @classmethod
    @renderer(renderer_type=LegacyDiagnosticRendererType.UNEXPECTED_TABLE)
    def _diagnostic_unexpected_table_renderer(
        cls, configuration: Any = None, result: Any = None, runtime_configuration: Any = None
    ) -> Any:
        """Data Docs would show the log's values as HTML."""
        rows = [[escape(line)] for line in result.result.get("partial_unexpected_list", ())]
        return (
            [RenderedTableContent(content_block_type="table", header_row=["Samples"], table=rows)]
            if rows
            else None
        )


def _line(sample: Sample) -> str:
    return f"{sample.note} ({sample.place})" if sample.place else sample.note


def counts_in(result: Mapping[str, Any]) -> dict[str, Count]:
    """From the result of such an expectation: those of the tables that have violations."""
    return {
        table: Count(**count | {"samples": [Sample(**sample) for sample in count["samples"]]})
        for table, count in result.get("details", {}).get("tables", {}).items()
    }
