"""Where work runs: the one rule that chooses between Spark and the driver, and its packing into tasks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from cdclog.execution.base import Dataset, Executor, T
from cdclog.execution.local import LocalExecutor
from cdclog.sources import splits
from cdclog.sources.splits import Split
from cdclog.warehouse import Warehouse

if TYPE_CHECKING:
    from cdclog.execution.spark import SparkExecutor

# Work is measured in the bytes of text that one core would parse in the same time.
DRIVER_COST = 2 * 2**20
_MAX_TASK_COST = 32 * 2**20
# Each task prepares its statements anew and writes a file, so ingest's are larger: this, or a million rows.
_MAX_INGEST_COST, _LEAST_ROW_COST = 128 * 2**20, 128


_MAY_USE_SPARK = ContextVar("may_use_spark", default=True)


class _SparkWanted(BaseException):
    """It is no failure, so it must pass the handlers that record one."""


def done_without_spark(work: Callable[[], object]) -> bool:
    """Stops the work if it asks for Spark. It must then be safe to begin again."""
    token = _MAY_USE_SPARK.set(False)
    try:
        work()
    except _SparkWanted:
        return False
    finally:
        _MAY_USE_SPARK.reset(token)
    return True


def is_small(cost: int) -> bool:
    return cost <= DRIVER_COST


@dataclass
class Executors:
    warehouse: Warehouse
    quick_start: bool = False  # of the JVM, if this starts it, at the price of slower SQL

    def for_cost(self, cost: int) -> Executor[Dataset]:
        """Small work stays on the driver. So a slip in a script is reported before Spark starts."""
        return self.local if is_small(cost) else self.spark

    @property
    def local(self) -> LocalExecutor:
        return LocalExecutor(self.warehouse.settings.catalog)

    @cached_property
    def spark(self) -> SparkExecutor:
        """Starts Spark if need be."""
        if not _MAY_USE_SPARK.get():
            raise _SparkWanted
        from cdclog.execution.spark import SparkExecutor
        from cdclog.execution.spark_session import session

        return SparkExecutor(session(self.warehouse, self.quick_start))


def into_tasks(
    items: Sequence[T], cost: Callable[[T], int], cores: int, least: int = 0, most: int = _MAX_TASK_COST
) -> list[list[T]]:
    """In order. They fill the cores twice or more, unless each would then cost under `least`."""
    whole = sum(map(cost, items))
    return packed(items, cost, max(whole // (cores * max(2, -(-whole // (cores * most)))), least))


def packed(items: Sequence[T], cost: Callable[[T], int], limit: int) -> list[list[T]]:
    """In order, into groups that each cost about the limit."""
    tasks: list[list[T]] = []
    total = 0
    for item in items:
        if not tasks or total + cost(item) / 2 > limit:
            tasks.append([])
            total = 0
        tasks[-1].append(item)
        total += cost(item)
    return tasks


def split_tasks(all_splits: Sequence[Split], cores: int) -> list[list[Split]]:
    def cost(split: Split) -> int:
        return max(split.cost, split.counted_writes * _LEAST_ROW_COST)

    return into_tasks(
        sorted(all_splits, key=lambda split: split.progress),
        cost,
        cores,
        splits.SPLIT_BYTES,
        _MAX_INGEST_COST,
    )
