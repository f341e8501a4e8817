"""Iceberg's maintenance procedures."""

from collections.abc import Sequence
from typing import Any

from pyspark.sql import DataFrame

from cdclog.iceberg.identifiers import CATALOG, quoted
from cdclog.iceberg.table import IcebergTable


def sort_files(table: IcebergTable, column: str, spans: Sequence[tuple[int, int]]) -> int:
    """Sort the files with these first and last times as one. Returns how many files were replaced."""
    # Iceberg chooses files only by their rows. This is the shortest time that each of them reaches into.
    start, end = min(last for _, last in spans), max(first for first, _ in spans)
    where = f"{quoted(column)} BETWEEN timestamp_micros({start}) AND timestamp_micros({max(start, end)})"
    arguments = f"strategy => 'sort', where => {_literal(where)}, options => map('rewrite-all', 'true')"
    replaced = int(_call(table, "rewrite_data_files", arguments)[0][0])
    table.remove_dangling_deletes()
    return replaced


def data_files(table: IcebergTable) -> DataFrame:
    return table.spark.table(f"{table.name}.data_files")


def snapshot_times(table: IcebergTable) -> list[int]:
    """When each snapshot was made, in milliseconds, oldest first."""
    return sorted(snapshot.timestampMillis() for snapshot in table.load().snapshots().iterator())


def expire_snapshots(table: IcebergTable, before_millis: int) -> None:
    """The procedure would join all of the table's files in Spark jobs, however few are to go."""
    table.load().expireSnapshots().expireOlderThan(before_millis).commit()


def remove_orphans(table: IcebergTable) -> None:
    # By default this spares files under three days old, which a run could be about to commit.
    _call(table, "remove_orphan_files", "stream_results => true")


def _call(table: IcebergTable, procedure: str, arguments: str) -> list[Any]:
    sql = f"CALL {CATALOG}.system.{procedure}(table => {_literal(table.name)}, {arguments})"
    return table.spark.sql(sql).take(1)


def _literal(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"
