"""The one rule that chooses between Spark and the driver."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from cdclog.execution.base import Dataset, Executor
from cdclog.execution.local import LocalExecutor
from cdclog.warehouse import Warehouse

if TYPE_CHECKING:
    from cdclog.execution.spark import SparkExecutor

# Work is measured in the bytes of text that one core would parse in the same time.
DRIVER_COST = 2 * 2**20


@dataclass
class Executors:
    warehouse: Warehouse

    def for_cost(self, cost: int) -> Executor[Dataset]:
        """Small work stays on the driver. So a slip in a script is reported before Spark starts."""
        return self.local if cost <= DRIVER_COST else self.spark

    @property
    def local(self) -> LocalExecutor:
        return LocalExecutor(self.warehouse.settings.catalog)

    @cached_property
    def spark(self) -> SparkExecutor:
        """Starts Spark if need be."""
        from cdclog.execution.spark import SparkExecutor
        from cdclog.execution.spark_session import session

        return SparkExecutor(session(self.warehouse))
