"""Adds a run's staged files to Iceberg. Each step may be repeated without harm."""

from __future__ import annotations

from cdclog.cql.schema import LOG_SUFFIX, Table
from cdclog.locations import files_in, for_spark
from cdclog.log import public
from cdclog.log.generations import Generation
from cdclog.pipeline.run import RETRACTIONS, Run
from cdclog.pipeline.spark import column, concurrently, read_parquet
from cdclog.store.data_files import log_fields, writes_fields
from cdclog.store.iceberg import Change, IcebergTable
from cdclog.store.names import PRIVATE_NAMESPACE, log_identifier, writes_identifier
from cdclog.store.warehouse import Pin


def require_unchanged(run: Run, tables: list[Table], renames: dict[str, str]) -> None:
    """The staged files hold field ids, which fit only the tables that the run was planned against."""
    for table in tables:
        stored = run.base.stored(table)
        IcebergTable(run.spark, writes_identifier(table)).require(stored.writes)
        if table.log_version and log_identifier(table) not in renames:
            IcebergTable(run.spark, log_identifier(table)).require(stored.log)


def commit_all(
    run: Run, tables: list[Table], before: dict[int, Table], renames: dict[str, str]
) -> list[tuple[Pin | None, Pin | None]]:
    """Returns where each table's writes and its log now stand."""
    spark, intake = run.spark, run.intake()
    one_per_keyspace = {table.keyspace: log_identifier(table) for table in tables if table.log_version}
    private = [*map(writes_identifier, tables), *renames.values()]
    for identifier in (*private[:1], *one_per_keyspace.values()):
        IcebergTable(spark, identifier).create_namespace()
    for old, new in renames.items():
        IcebergTable(spark, old).rename(new)
    emitted = {generation: run.emitted(generation).tallies for generation in intake.generations}

    def commit(table: Table) -> tuple[Pin | None, Pin | None]:
        generations = [generation for generation, tallies in emitted.items() if table.id in tallies]
        has_writes = table.id in intake.tables or run.base.stored(table).writes
        return (
            _commit_writes(run, table) if has_writes else None,
            _commit_log(run, table, before.get(table.id), generations) if table.log_version else None,
        )

    return concurrently(spark, commit, tables)


def _location(run: Run, table: Table, namespace: str, name: str) -> str:
    """A folder that no earlier table of the same name can have used."""
    return for_spark(f"{run.warehouse.storage}/tables/{namespace}/{name}-{table.id}-{run.id}")


def _commit_writes(run: Run, table: Table) -> Pin:
    files = {name: f"{run.writes_folder(table)}/{name}" for name in files_in(run.writes_folder(table))}
    stored = IcebergTable(run.spark, writes_identifier(table))
    change = Change(run.id, writes_fields(table, run.base.stored(table)), files)
    stored.commit(change, _location(run, table, PRIVATE_NAMESPACE, "writes"))
    return stored.pin()


def _commit_log(run: Run, table: Table, before: Table | None, generations: list[Generation]) -> Pin:
    files, retractions = {}, []
    for generation in generations:
        for name in files_in(folder := run.log_folder(table, generation)):
            if name.startswith(RETRACTIONS):
                retractions.append(f"{folder}/{name}")
            else:
                files[f"{generation.id}-{name}"] = f"{folder}/{name}"
    retracted = None
    if retractions:
        groups = map(column, (public.STREAM_ID, public.WRITETIME, public.TIME))
        retracted = read_parquet(run.spark, public.staged_schema(table), *retractions).select(*groups)
    is_restarted = before is not None and before.log_since != table.log_since
    change = Change(run.id, log_fields(table, run.base.stored(table)), files, is_restarted, retracted)
    log = IcebergTable(run.spark, log_identifier(table))
    log.commit(change, _location(run, table, table.keyspace, table.name + LOG_SUFFIX))
    return log.pin()
