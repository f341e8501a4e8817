"""Spark's executor, and how a stored table is divided among its tasks."""

import pytest

import cdclog
from cdclog.execution.selection import Executors
from cdclog.execution.spark_session import session
from cdclog.iceberg.table import IcebergTable
from tests.support.executors import check_executor

pytestmark = pytest.mark.spark


def test_small_files_share_a_task(site):
    site.run("CREATE TABLE a.t (k int PRIMARY KEY, v int) WITH cdc = {'enabled': true};")
    spark, files = session(site.open()), 64
    table = IcebergTable(spark, "many.files")
    table.create_namespace()
    spark.range(files, numPartitions=files).writeTo(table.name).create()
    assert spark.table(f"{table.name}.data_files").count() == files

    rows = table.read()
    assert rows.rdd.getNumPartitions() <= files // 16
    assert sorted(row.id for row in rows.collect()) == list(range(files))


def test_it_does_what_an_executor_must(site, tmp_path):
    cdclog.list_generations(warehouse=site.warehouse)
    check_executor(Executors(site.open()).spark, tmp_path)
