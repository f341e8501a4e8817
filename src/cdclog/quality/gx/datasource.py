"""A GX data source whose batch is a log that cdclog reads itself: a run's staged files, or an audited export.

GX's Spark source would need a JVM for the smallest run, and a DataFrame does not keep the stored order.
None of these base classes is public for subclassing, so look here too when an upgrade breaks something.
"""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal

from great_expectations.core.batch import BatchData, BatchMarkers, LegacyBatchDefinition
from great_expectations.core.batch_spec import RuntimeDataBatchSpec
from great_expectations.core.id_dict import IDDict
from great_expectations.datasource.fluent import BatchRequest, DataAsset, Datasource
from great_expectations.datasource.fluent.interfaces import Batch
from great_expectations.execution_engine import ExecutionEngine

from cdclog.quality.metrics import RuleMetrics


class Log:
    """Evaluates the rules when GX first asks, and only then. Each suite would ask, and retry a failure."""

    def __init__(self, evaluate: Callable[[], Mapping[str, RuleMetrics]]) -> None:
        self._evaluate = evaluate
        self._outcome: Mapping[str, RuleMetrics] | Exception | None = None

    def metrics(self) -> Mapping[str, RuleMetrics]:
        """By table."""
        if self._outcome is None:
            try:
                self._outcome = self._evaluate()
            except Exception as error:
                self._outcome = error
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome


class LogData(BatchData):
    def __init__(self, engine: ExecutionEngine[Any], log: Log) -> None:
        super().__init__(engine)
        self.log = log


class LogEngine(ExecutionEngine[Any]):
    def get_batch_data_and_markers(self, batch_spec: RuntimeDataBatchSpec) -> tuple[BatchData, BatchMarkers]:
        return LogData(self, batch_spec.batch_data), BatchMarkers(ge_load_time="")

    def resolve_metric_bundle(self, metric_fn_bundle: Any) -> dict[Any, Any]:
        return {}

    # GX makes these four abstract. None is called: a rule refuses a `row_condition` when it is made.
    def _no_filter(self, condition: Any) -> Any:
        raise NotImplementedError("the rules take no row_condition")

    _comparison_condition_to_filter_clause = _nullity_condition_to_filter_clause = _no_filter
    _and_condition_to_filter_clause = _or_condition_to_filter_clause = _no_filter


class LogAsset(DataAsset[Any, Any]):
    """The `Log` is given as the batch parameter `dataframe`, which GX leaves out of what it stores."""

    type: Literal["cdc_log"] = "cdc_log"

    def test_connection(self) -> None:
        pass

    def build_batch_request(
        self, options: Any = None, batch_slice: Any = None, partitioner: Any = None
    ) -> Any:
        return BatchRequest[None](
            datasource_name=self.datasource.name, data_asset_name=self.name, options=options
        )

    def get_batch_identifiers_list(self, batch_request: Any) -> list[dict[Any, Any]]:
        return [{}]

    def get_batch(self, batch_request: Any) -> Batch:
        spec = RuntimeDataBatchSpec(batch_data=batch_request.options["dataframe"])
        data, markers = self.datasource.get_execution_engine().get_batch_data_and_markers(spec)
        spec.batch_data = "CDC log"  # Results hold it as JSON.
        definition = LegacyBatchDefinition(self.datasource.name, "fluent", self.name, IDDict())
        return Batch(self.datasource, self, batch_request, data, markers, spec, definition)


class LogDatasource(Datasource[LogAsset, LogEngine]):
    asset_types: ClassVar[list[Any]] = [LogAsset]

    type: Literal["cdclog"] = "cdclog"
    assets: list[LogAsset] = []  # noqa: RUF012

    @property
    def execution_engine_type(self) -> Any:
        return LogEngine

    def test_connection(self, test_assets: bool = True) -> None:
        pass

    def add_cdc_log_asset(self, name: str) -> LogAsset:
        return self._add_asset(LogAsset(name=name))
