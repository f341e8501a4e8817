"""The verbs of the command line, for Python.

`warehouse` and `config` default as they do on the command line. Each verb imports what it needs when it
is called, so that importing cdclog costs nothing.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TextIO

from cdclog import times
from cdclog.errors import InputError, QualityError
from cdclog.paths import StrPath
from cdclog.times import Moment

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import DataFrame

    from cdclog.auditing.runner import AuditSummary
    from cdclog.config import Settings
    from cdclog.engine.ring.generations import Generation
    from cdclog.maintenance.expire import ExpireSummary
    from cdclog.maintenance.relocate import RelocateSummary
    from cdclog.maintenance.repair import RepairSummary
    from cdclog.maintenance.status import Status
    from cdclog.pipeline.deliveries import Delivery
    from cdclog.pipeline.rejects.retry import RetrySummary
    from cdclog.pipeline.summary import RunSummary
    from cdclog.simulation import Simulation
    from cdclog.sinks.change_events import EventSummary
    from cdclog.sinks.cql import ExportSummary
    from cdclog.verifying.summary import VerifySummary
    from cdclog.warehouse import Warehouse

Paths = StrPath | Iterable[StrPath]


def _settings(warehouse: StrPath | None, config: StrPath | None) -> Settings:
    from cdclog.config import load_settings

    return load_settings(warehouse, config)


def open_warehouse(warehouse: StrPath | None, config: StrPath | None, create: bool = False) -> Warehouse:
    from cdclog.warehouse import Warehouse

    return Warehouse(_settings(warehouse, config), create)


def _paths(given: Paths) -> list[str]:
    return [os.fspath(given)] if isinstance(given, str | os.PathLike) else [os.fspath(path) for path in given]


def simulate(
    cql: Delivery,
    *later: Delivery,
    schema: StrPath | None = None,
    preimage: bool | str | None = None,
    postimage: bool | None = None,
    keyspace: str | None = None,
    timestamp_column: str | None = None,
    date_order: str | None = None,
    start: Moment | None = None,
    open_bounds: str = "omitted",
) -> Simulation:
    """The log of each CDC table, by `keyspace.table`. Needs no JVM and stores nothing.

    Each delivery is one run's input: CQL text, a path, a statement record as a dict, or a list of those.
    Statements without a timestamp count up from `start`, which is now by default. The result also has
    the methods `state`, `changes` and `events`.
    """
    from cdclog.options import RunOptions
    from cdclog.pipeline.simulate import read_script
    from cdclog.simulation import Simulation

    if open_bounds not in ("omitted", "explicit"):
        raise InputError(f"open_bounds must be 'omitted' or 'explicit', not {open_bounds!r}")
    options = RunOptions().overridden(
        preimage=preimage,
        postimage=postimage,
        keyspace=keyspace,
        timestamp_column=timestamp_column,
        date_order=date_order,
    )
    clock = times.now() if start is None else times.to_micros(start)
    script = read_script(cql, clock, later=later, schema_file=schema, options=options)
    return Simulation(script, open_bounds == "explicit")


def run(
    inputs: Paths = (),
    *,
    schema: StrPath | None = None,
    table: str | None = None,
    format: str | None = None,
    preimage: bool | str | None = None,
    postimage: bool | None = None,
    snapshot: bool = False,
    on_error: str | None = None,
    timestamp_column: str | None = None,
    null_deletes: bool | None = None,
    null_marker: str | None = None,
    keyspace: str | None = None,
    columns: str | Sequence[str] | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    date_order: str | None = None,
    decimal_mark: str | None = None,
    follow: bool = False,
    every: str | None = None,
    on_run: Callable[[RunSummary], object] = lambda summary: None,
    warehouse: StrPath | None = None,
    config: StrPath | None = None,
) -> RunSummary:
    """Read what is new in the files, folders, patterns or URIs, then compute, check and publish its log.

    With `follow`, look for more `every` so often, until SIGINT or SIGTERM, and return the last summary.
    `on_run` is given each run's once it is published.
    """
    from cdclog.pipeline.runner import run_pipeline

    settings = _settings(warehouse, config)
    paths = _paths(inputs) or list(settings.inputs)
    schema_file = os.fspath(schema) if schema else settings.schema_file
    options = settings.options.overridden(
        table=table,
        format=format,
        preimage=preimage,
        postimage=postimage,
        snapshot=snapshot,
        on_error=on_error,
        timestamp_column=timestamp_column,
        null_deletes=null_deletes,
        null_marker=null_marker,
        keyspace=keyspace,
        columns=columns,
        delimiter=delimiter,
        header=header,
        date_order=date_order,
        decimal_mark=decimal_mark,
    )
    if not paths and not schema_file and not _keeps_tables(settings):
        raise InputError("there is no input: name a file or folder, or set inputs in cdclog.toml")
    if follow:
        from cdclog import follow as following

        return following.follow(settings, following.Following.of(paths, schema_file, options, every), on_run)
    if every is not None:
        raise InputError("every is for follow: give both")
    with open_warehouse(warehouse, config, create=True) as opened:
        summary = run_pipeline(opened, paths, schema_file, options)
    if summary.run is not None:
        on_run(summary)
    return summary


def _keeps_tables(settings: Settings) -> bool:
    from cdclog.pipeline.plan import keeps_tables
    from cdclog.warehouse import Warehouse

    if not Warehouse.exists(settings):
        return False
    with Warehouse(settings) as opened:
        return keeps_tables(opened)


def audit(
    inputs: Paths,
    *,
    schema: StrPath | None = None,
    table: str | None = None,
    format: str | None = None,
    preimage: bool | str | None = None,
    postimage: bool | None = None,
    null_marker: str | None = None,
    keyspace: str | None = None,
    columns: str | Sequence[str] | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    date_order: str | None = None,
    decimal_mark: str | None = None,
    warehouse: StrPath | None = None,
    config: StrPath | None = None,
) -> AuditSummary:
    """Check an export of a ScyllaDB log, and write a report. A violation raises nothing: see `passed`."""
    from cdclog.auditing.runner import audit

    settings = _settings(warehouse, config)
    # The settings' images are those that cdclog adds, which say nothing of the cluster's.
    options = settings.options.without_effects().overridden(
        table=table,
        format=format,
        preimage=preimage,
        postimage=postimage,
        null_marker=null_marker,
        keyspace=keyspace,
        columns=columns,
        delimiter=delimiter,
        header=header,
        date_order=date_order,
        decimal_mark=decimal_mark,
    )
    with open_warehouse(warehouse, config, create=True) as opened:
        return audit(opened, _paths(inputs), os.fspath(schema) if schema else settings.schema_file, options)


def verify(
    urls: str | Iterable[str],
    *,
    settle: str = "1m",
    warehouse: StrPath | None = None,
    config: StrPath | None = None,
) -> VerifySummary:
    """Compare `state` with live tables, and write a report. A difference raises nothing: see `passed`.

    Rows that were written after the warehouse last read its input, or within `settle` before, are left
    out. "0" judges every row.
    """
    from cdclog.verifying.runner import verify

    try:
        micros = 0 if str(settle) == "0" else times.duration(str(settle))
    except ValueError as error:
        raise InputError(f"settle {error}") from None
    with open_warehouse(warehouse, config) as opened:
        return verify(opened, _paths(urls), micros)


def show(
    table: str,
    *,
    key: Mapping[str, object] | None = None,
    stream: bytes | str | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    columns: Sequence[str] = (),
    limit: int | None = None,
    source: bool = False,
    warehouse: StrPath | None = None,
    config: StrPath | None = None,
) -> pa.Table:
    """A table's published log, by generation, stream, time and sequence number. Needs no JVM.

    `source` adds the columns `cdc$run` and `cdc$source`, which say where each row's write first came from.
    """
    from cdclog.query import arrow

    wanted = arrow.LogFilter.of(key or {}, stream, since, until, columns, limit, source)
    with open_warehouse(warehouse, config) as opened:
        published = opened.state.published()
        return arrow.as_arrow(arrow.read_log(opened, published, published.schema.find(table), wanted))


def changes(
    table: str,
    *,
    after: int | None = None,
    consumer: str | None = None,
    reset: bool = False,
    warehouse: StrPath | None = None,
    config: StrPath | None = None,
) -> pa.Table:
    """The log rows that runs added and removed, in the order to apply them. Needs no JVM.

    They are those `after` a run, or after what the `consumer` has acknowledged, or else all that are kept.
    `reset` first moves the consumer to `after`, or to the start. Nothing else here moves it: give the
    result to `acknowledge` once it is processed.
    """
    from cdclog.execution.errors import explained
    from cdclog.query.consumers import read_changes

    with open_warehouse(warehouse, config) as opened, explained(opened):
        return read_changes(opened, table, after, consumer, reset).as_arrow()


def acknowledge(changes: pa.Table, *, warehouse: StrPath | None = None, config: StrPath | None = None) -> int:
    """Record that a consumer has processed all that one call of `changes` gave it. Returns its position."""
    from cdclog.query.consumers import acknowledge_table

    with open_warehouse(warehouse, config) as opened:
        return acknowledge_table(opened, changes)


def state(
    table: str,
    *,
    key: Mapping[str, object] | None = None,
    as_of: Moment | None = None,
    writetime: bool = False,
    ttl: bool = False,
    warehouse: StrPath | None = None,
    config: StrPath | None = None,
) -> pa.Table:
    """The base table, as `SELECT *` would show it now or at a time. Needs no JVM.

    `writetime` and `ttl` add the columns `writetime(c)` and `ttl(c)` for each column c outside the key.
    """
    from cdclog.query import arrow

    query = arrow.state_query(as_of, writetime, ttl)
    with open_warehouse(warehouse, config) as opened:
        published = opened.state.published()
        found = published.schema.find(table)
        return arrow.as_arrow(arrow.read_state(opened, published, found, query, arrow.key_texts(key or {})))


def log_dataframe(
    table: str,
    *,
    key: Mapping[str, object] | None = None,
    stream: bytes | str | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    warehouse: StrPath | None = None,
    config: StrPath | None = None,
) -> DataFrame:
    """The rows of `show`, in no particular order, as a Spark DataFrame. Starts Spark if need be."""
    from cdclog.query import arrow, dataframes

    wanted = arrow.LogFilter.of(key or {}, stream, since, until, (), None)
    with open_warehouse(warehouse, config) as opened:
        published = opened.state.published()
        query = arrow.LogQuery.of(opened, published, published.schema.find(table), wanted)
        return dataframes.log_frame(opened, query)


def state_dataframe(
    table: str,
    *,
    as_of: Moment | None = None,
    writetime: bool = False,
    ttl: bool = False,
    warehouse: StrPath | None = None,
    config: StrPath | None = None,
) -> DataFrame:
    """The rows of `state`, in no particular order, as a Spark DataFrame. Starts Spark if need be."""
    from cdclog.query import arrow, dataframes
    from cdclog.query.time_travel import MutationScan

    query = arrow.state_query(as_of, writetime, ttl)
    with open_warehouse(warehouse, config) as opened:
        return dataframes.state_frame(MutationScan.of(opened, table, query.until), query)


def export(
    table: str,
    *,
    to: str = "cql",
    dialect: str | None = None,
    ttl: str | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    output: StrPath | TextIO | None = None,
    kafka: bool = False,
    brokers: str | None = None,
    prefix: str | None = None,
    warehouse: StrPath | None = None,
    config: StrPath | None = None,
) -> ExportSummary | EventSummary:
    """Write a script that rebuilds the table, or its change events: to a folder, an open text file or stdout.

    For "cql", `ttl` is "original" for a script that cdclog is to read, and "remaining" for a server. It
    defaults to "remaining" for the dialect "cassandra". For "debezium", `brokers` sends the events to Kafka,
    as `kafka` does to the brokers in the settings. Only Kafka and a large export to a folder need a JVM.
    """
    from cdclog.execution.errors import explained
    from cdclog.query.time_travel import MutationScan
    from cdclog.sinks.change_events import export_events
    from cdclog.sinks.cql import export
    from cdclog.warehouse import Warehouse

    kafka = kafka or brokers is not None
    if to == "debezium" and (dialect or ttl):
        raise InputError("dialect and ttl are for an export to cql")
    if to != "debezium" and (kafka or prefix is not None):
        raise InputError("kafka, brokers and prefix are for an export to debezium")
    if kafka and output is not None:
        raise InputError("give either an output or Kafka, not both")
    begin = times.BEGINNING if since is None else times.to_micros(since)
    end = times.FOREVER if until is None else times.to_micros(until)
    settings, output = _settings(warehouse, config), sys.stdout if output is None else output
    given = {"kafka_brokers": brokers, "kafka_prefix": prefix}
    settings = settings.model_copy(update={key: value for key, value in given.items() if value is not None})
    with Warehouse(settings) as opened, explained(opened):
        history = MutationScan.of(opened, table, end)
        if to == "debezium":
            return export_events(history, begin, None if kafka else output)
        return export(history, to, dialect or "scylla", ttl, begin, output)


def status(
    *,
    check: bool = False,
    max_lag: str | None = None,
    warehouse: StrPath | None = None,
    config: StrPath | None = None,
) -> Status:
    """The warehouse's tables, lag, waiting files, sinks, generations and recent runs. Needs no JVM.

    Its `problems` need a person, and include any lag past `max_lag`, such as "15m". With `check`, they are
    raised as a `QualityError`.
    """
    from cdclog.execution.errors import explained
    from cdclog.maintenance.status import status

    try:
        limit = None if max_lag is None else times.duration(str(max_lag))
    except ValueError as error:
        raise InputError(f"max_lag {error}") from None
    with open_warehouse(warehouse, config) as opened, explained(opened):
        found = status(opened, limit)
    if check and found.problems:
        raise QualityError("\n".join(map(str, found.problems)))
    return found


def revert(
    *,
    run: int | None = None,
    file: StrPath | None = None,
    reread: bool = False,
    dry_run: bool = False,
    warehouse: StrPath | None = None,
    config: StrPath | None = None,
) -> RunSummary:
    """Take back the writes of a run or of a file. Runs then pass over the file, unless `reread`."""
    from cdclog.maintenance.revert import revert

    with open_warehouse(warehouse, config) as opened:
        return revert(opened, run, None if file is None else os.fspath(file), dry_run, reread)


def erase(
    table: str,
    *,
    key: Mapping[str, object],
    dry_run: bool = False,
    warehouse: StrPath | None = None,
    config: StrPath | None = None,
) -> RunSummary:
    """Remove a partition from everything that is stored. The result's `unreached` says what is left."""
    from cdclog.maintenance.erase import erase
    from cdclog.query.arrow import key_texts

    with open_warehouse(warehouse, config) as opened:
        return erase(opened, table, list(key_texts(key).items()), dry_run)


def expire(
    *,
    dry_run: bool = False,
    forget_sink: str | None = None,
    forget_consumer: str | None = None,
    warehouse: StrPath | None = None,
    config: StrPath | None = None,
) -> ExpireSummary:
    """Apply each table's retention, compact small files, and remove what is no longer needed.

    Retention waits no longer for `forget_sink`, the id of a topic's offset, or for `forget_consumer`, a name.
    """
    from cdclog.maintenance.expire import expire

    with open_warehouse(warehouse, config) as opened:
        return expire(opened, dry_run, forget_sink, forget_consumer)


def repair(*, warehouse: StrPath | None = None, config: StrPath | None = None) -> RepairSummary:
    """Put the Iceberg tables back as they were published, after something else has changed them."""
    from cdclog.maintenance.repair import repair

    with open_warehouse(warehouse, config) as opened:
        return repair(opened)


def relocate(*, warehouse: StrPath | None = None, config: StrPath | None = None) -> RelocateSummary:
    """Adopt a warehouse that was moved, copied or restored to where the arguments and settings now point.

    With the setting `state`, this moves the state of the warehouse in the folder into that database.
    """
    from cdclog.maintenance.relocate import relocate

    return relocate(_settings(warehouse, config))


def list_rejects(
    *,
    run: int | None = None,
    file: StrPath | None = None,
    warehouse: StrPath | None = None,
    config: StrPath | None = None,
) -> pa.Table:
    """The quarantined records, each with its run, file, line, column, cause and text. Needs no JVM."""
    from cdclog.pipeline.rejects.listing import list_rejects
    from cdclog.query.arrow import as_arrow
    from cdclog.sources.rejects.selection import Selection

    with open_warehouse(warehouse, config) as opened:
        return as_arrow(list_rejects(opened, Selection.of(opened, run, file)))


def retry_rejects(
    *,
    run: int | None = None,
    file: StrPath | None = None,
    dry_run: bool = False,
    warehouse: StrPath | None = None,
    config: StrPath | None = None,
) -> RetrySummary:
    """Read rejects again, as the schema and the settings are now. Those that fail again stay."""
    from cdclog.pipeline.rejects.retry import retry
    from cdclog.sources.rejects.selection import Selection

    with open_warehouse(warehouse, config) as opened:
        return retry(opened, Selection.of(opened, run, file), dry_run)


def dismiss_rejects(
    *,
    run: int | None = None,
    file: StrPath | None = None,
    all: bool = False,
    dry_run: bool = False,
    warehouse: StrPath | None = None,
    config: StrPath | None = None,
) -> int:
    """Delete the rejects of a run, of a file, or all. Returns how many."""
    from cdclog.pipeline.rejects.removal import dismiss
    from cdclog.sources.rejects.selection import Selection

    if all == (run is not None or file is not None):
        raise InputError("say which rejects to dismiss: give --run or --file, or else --all")
    with open_warehouse(warehouse, config) as opened:
        return dismiss(opened, Selection.of(opened, run, file), dry_run)


def list_generations(*, warehouse: StrPath | None = None, config: StrPath | None = None) -> list[Generation]:
    """The generations, oldest first."""
    with open_warehouse(warehouse, config, create=True) as opened:
        return opened.state.generations()


def add_generation(
    start: Moment | None = None,
    *,
    nodes: int | None = None,
    vnodes: int | None = None,
    shards: int | None = None,
    table: str | None = None,
    tablets: int | None = None,
    warehouse: StrPath | None = None,
    config: StrPath | None = None,
) -> Generation:
    """Start a generation, by default now: for the cluster from its topology, or for one table's tablets."""
    from cdclog.engine.ring import streams
    from cdclog.engine.ring.generations import NewGeneration
    from cdclog.pipeline.generations import add_generations
    from cdclog.pipeline.runner import restate

    # ScyllaDB keeps a generation's start in milliseconds.
    micros = -(-times.now() // 1000) * 1000 if start is None else times.to_micros(start)
    if table is None and tablets is None:
        defaults = (streams.DEFAULT_NODES, streams.DEFAULT_VNODES, streams.DEFAULT_SHARDS)
        sizes = [
            default if given is None else given
            for given, default in zip((nodes, vnodes, shards), defaults, strict=True)
        ]
        origin, made = "{} nodes, {} vnodes, {} shards".format(*sizes), streams.vnode_streams(micros, *sizes)
    elif table is None or tablets is None or (nodes, vnodes, shards) != (None, None, None):
        raise InputError("give either nodes, vnodes and shards, or both a table and its number of tablets")
    elif not re.fullmatch(r"\w+\.\w+", table):
        raise InputError(f"write the table as keyspace.name, not {table!r}")
    else:
        origin, made = f"{tablets} tablets", streams.tablet_streams(micros, table, tablets)
    with open_warehouse(warehouse, config, create=True) as opened:
        add_generations(opened, [NewGeneration(micros, table, made)], origin)
        restate(opened)
        return next(g for g in opened.state.generations() if (g.start, g.table) == (micros, table))


def import_generations(
    files: Paths, *, ignore_msb: int = 12, warehouse: StrPath | None = None, config: StrPath | None = None
) -> list[Generation]:
    """Import generations from CSV or JSON exports of a cluster's tables. Returns those that were new."""
    from cdclog.pipeline.generations import add_generations
    from cdclog.pipeline.runner import restate
    from cdclog.sources.files.listing import find_files
    from cdclog.sources.scylla.generation_import import read_generations
    from cdclog.state_store.store import IMPORTED_ORIGIN

    with open_warehouse(warehouse, config, create=True) as opened:
        found = read_generations(
            (file.location for file in find_files(_paths(files), opened.root)), ignore_msb
        )
        added = add_generations(opened, found, IMPORTED_ORIGIN, replace_default=True)
        restate(opened)
        return added
