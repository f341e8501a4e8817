"""Moves a run's staged rows into Iceberg. Each step may be repeated without harm."""

from __future__ import annotations

from pyspark.sql import DataFrame

from cdclog.cql.schema import LOG_SUFFIX, Table
from cdclog.locations import for_spark
from cdclog.log import public
from cdclog.log.emit import Tally
from cdclog.log.generations import Generation
from cdclog.log.layout import writes_schema
from cdclog.pipeline.intake import Intake
from cdclog.pipeline.run import Run
from cdclog.pipeline.spark import column, concurrently, read_parquet, task_count
from cdclog.store.iceberg import IcebergTable
from cdclog.store.names import CATALOG, PRIVATE_NAMESPACE, log_identifier, quoted, writes_identifier
from cdclog.store.warehouse import Pin


def commit_all(
    run: Run, tables: list[Table], before: dict[int, Table], renames: dict[str, str]
) -> list[tuple[Pin | None, Pin | None]]:
    """Returns where each table's writes and its log now stand."""
    spark, intake = run.spark, run.intake()
    keyspaces = {table.keyspace for table in tables if table.log_version and not run.base.stored(table).log}
    for namespace in (PRIVATE_NAMESPACE, *sorted(keyspaces)):
        spark.sql(f"CREATE NAMESPACE IF NOT EXISTS {CATALOG}.{quoted(namespace)}")
    for old, new in renames.items():
        IcebergTable(spark, old).rename(new)
    emitted = {generation: run.emitted(generation).tallies for generation in intake.generations}

    def commit(table: Table) -> tuple[Pin | None, Pin | None]:
        tallies = {
            generation: by_table[table.id] for generation, by_table in emitted.items() if table.id in by_table
        }
        return _commit_writes(run, table, intake), _commit_log(run, table, before.get(table.id), tallies)

    return concurrently(spark, commit, tables)


def _location(run: Run, table: Table, namespace: str, name: str) -> str:
    """A folder that no earlier table of the same name can have used."""
    return for_spark(f"{run.warehouse.storage}/tables/{namespace}/{name}-{table.id}-{run.id}")


def _commit_writes(run: Run, table: Table, intake: Intake) -> Pin | None:
    new = intake.tables.get(table.id)
    if not new and not run.base.stored(table).writes:
        return None
    rows = read_parquet(run.spark, writes_schema(table), *([run.writes_folder(table)] if new else []))
    rows = rows.coalesce(task_count(run.spark, new.rows if new else 0)).sortWithinPartitions("token")
    stored = IcebergTable(run.spark, writes_identifier(table))
    stored.commit(rows, run.id, _location(run, table, PRIVATE_NAMESPACE, "writes"))
    return stored.pin()


def _commit_log(run: Run, table: Table, before: Table | None, tallies: dict[Generation, Tally]) -> Pin | None:
    if not table.log_version:
        return None
    staged = read_parquet(
        run.spark, public.staged_schema(table), *(run.log_folder(table, g) for g in tallies)
    )
    total, is_retraction = sum(tallies.values(), Tally()), column(public.OPERATION).isNull()
    retracted = staged.where(is_retraction).select(
        *map(column, (public.STREAM_ID, public.WRITETIME, public.TIME))
    )
    log = IcebergTable(run.spark, log_identifier(table))
    log.commit(
        _as_stored(staged.where(~is_retraction), table),
        run.id,
        _location(run, table, table.keyspace, table.name + LOG_SUFFIX),
        replace_all=before is not None and before.log_since != table.log_since,
        retracted=retracted if total.restated_groups else None,
    )
    return log.pin()


def _as_stored(staged: DataFrame, table: Table) -> DataFrame:
    """A column's comment gives its CQL type, and tells it from a dropped column of the same name."""
    owners = {
        prefix + base.name: f" (base column {base.id}, since version {base.named_since})"
        for base in table.log_columns
        for prefix in ("", public.DELETED, public.DELETED_ELEMENTS)
    }
    described = [
        column(name).alias(name, metadata={"comment": f"CQL {type_}{owners.get(name, '')}"})
        for name, type_ in public.log_columns(table).items()
    ]
    return staged.select(*described, column(public.GENERATION), column(public.WRITETIME))
