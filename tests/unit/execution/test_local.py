"""The in-process executor, and the rule that chooses it."""

from cdclog.config import Settings
from cdclog.execution.local import LocalExecutor
from cdclog.execution.selection import Executors, into_tasks
from cdclog.warehouse import Warehouse
from tests.support.executors import check_executor


def test_it_does_what_an_executor_must(tmp_path):
    check_executor(LocalExecutor(), tmp_path)


def test_work_of_over_2_mib_goes_to_spark(tmp_path):
    with Warehouse(Settings(warehouse=tmp_path), create=True) as warehouse:
        executors = Executors(warehouse)
        executors.spark = "Spark"
        assert (executors.for_cost(2**21), executors.for_cost(2**21 + 1)) == (LocalExecutor(), "Spark")


def test_tasks_keep_their_order_and_a_large_item_is_alone():
    assert into_tasks([1, 1, 9, 1, 2, 2], int, cores=2) == [[1, 1], [9], [1, 2, 2]]
    assert into_tasks([10] * 12, int, cores=2, most=25) == [[10, 10]] * 6
    assert into_tasks([1, 1, 9], int, cores=2, least=20) == [[1, 1, 9]]
