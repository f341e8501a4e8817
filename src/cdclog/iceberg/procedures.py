"""Iceberg's maintenance procedures."""

from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from cdclog.iceberg.identifiers import CATALOG, quoted
from cdclog.iceberg.manifests import SortOrder
from cdclog.iceberg.table import FILE_BYTES_PROPERTY, IcebergTable
from cdclog.times import SECOND

_DAY = 86_400 * SECOND
_MANY_DELETES = {"delete-ratio-threshold": 0.3, "delete-file-threshold": 8}


def compact(table: IcebergTable, order: SortOrder) -> int:
    """Rewrite small files and those with many deletes, in order. Returns how many files were replaced."""
    table.declare(order)
    replaced = _sort_into_days(table, order.day_of) if order.day_of else 0
    options = {"min-input-files": 2, "min-file-size-bytes": _small_bytes(table), **_MANY_DELETES}
    replaced += _rewrite(
        table, f"options => map({', '.join(f'{k!r}, {str(v)!r}' for k, v in options.items())})"
    )
    table.remove_dangling_deletes()
    return replaced


def _sort_into_days(table: IcebergTable, column: str) -> int:
    """Rewrite the unsorted files that span over a day, as a backfill's do, and are too large to compact."""
    metrics = F.col("readable_metrics")[column]
    first, last = F.unix_micros(metrics["lower_bound"]), F.unix_micros(metrics["upper_bound"])
    is_sorted = F.col("sort_order_id").eqNullSafe(table.load().sortOrder().orderId())
    files = data_files(table).where(~is_sorted & ~_is_small(table) & (last - first > _DAY))
    [(start, end)] = files.agg(F.min(last), F.max(first)).collect()
    if start is None:
        return 0
    # Iceberg chooses files only by their rows. This is the shortest time that each of them reaches into.
    where = f"{quoted(column)} BETWEEN timestamp_micros({start}) AND timestamp_micros({max(start, end)})"
    return _rewrite(table, f"where => {_literal(where)}, options => map('rewrite-all', 'true')")


def _rewrite(table: IcebergTable, arguments: str) -> int:
    return int(_call(table, "rewrite_data_files", f"strategy => 'sort', {arguments}")[0][0])


def data_files(table: IcebergTable) -> DataFrame:
    return table.spark.table(f"{table.name}.data_files")


def small_files(table: IcebergTable) -> int:
    """About how many files `compact` would replace."""
    count = data_files(table).where(_is_small(table)).count()
    return count if count > 1 else 0


def _is_small(table: IcebergTable) -> Column:
    return F.col("file_size_in_bytes") < _small_bytes(table)


def _small_bytes(table: IcebergTable) -> int:
    """Less than Iceberg's three quarters, by which all that a large run writes would be written again."""
    return int(table.load().properties()[FILE_BYTES_PROPERTY]) // 8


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
