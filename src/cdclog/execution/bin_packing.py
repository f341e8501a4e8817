"""Groups small pieces of work into tasks."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from cdclog.execution.base import T
from cdclog.sources import splits
from cdclog.sources.splits import Split

_MAX_TASK_COST = 32 * 2**20
_WANTED_SPLIT_TASKS = 16


def into_tasks(items: Sequence[T], cost: Callable[[T], int], wanted: int, least: int = 0) -> list[list[T]]:
    """In order. There are about `wanted` tasks, unless each would cost under `least`, or too much."""
    limit = min(max(sum(map(cost, items)) // wanted, least), _MAX_TASK_COST)
    tasks: list[list[T]] = []
    total = 0
    for item in items:
        if not tasks or total + cost(item) > limit:
            tasks.append([])
            total = 0
        tasks[-1].append(item)
        total += cost(item)
    return tasks


def split_tasks(all_splits: Sequence[Split]) -> list[list[Split]]:
    return into_tasks(all_splits, lambda split: split.cost, _WANTED_SPLIT_TASKS, splits.SPLIT_BYTES)
