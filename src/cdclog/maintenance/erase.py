"""`cdclog erase`: removes one partition from everything that the warehouse stores.

A run deletes its rows, like any other. Purging the files and redacting the records follow, and need no key,
so `expire` can finish an erasure that was killed.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from cdclog import times
from cdclog.cql.schema.model import Table
from cdclog.engine.deliveries import DELIVERY_COLUMNS, delivery_number, delivery_numbers, input_indexes
from cdclog.engine.ring.tokens import tokens
from cdclog.errors import InputError
from cdclog.execution.errors import explained
from cdclog.execution.selection import Executors
from cdclog.execution.shuffle import scan_each
from cdclog.iceberg.data_files import reverted_fields
from cdclog.iceberg.file_scan import FileScan, where
from cdclog.maintenance.expire import alone, remove_leftovers
from cdclog.maintenance.redaction import redact
from cdclog.pipeline.rejects.removal import remove_erased
from cdclog.pipeline.removal.counting import count, stored_mutations
from cdclog.pipeline.removal.plan import preview, run_removal
from cdclog.pipeline.removal.request import Erasure, Removal
from cdclog.pipeline.runner import recover, restate
from cdclog.pipeline.summary import RunSummary
from cdclog.query.keys import key_values, serialised
from cdclog.sinks import offsets
from cdclog.sources.commitlog.names import is_commit_log
from cdclog.text import counted
from cdclog.warehouse import Warehouse

_INPUTS_NAMED = 1000
_NO_WRITE = (
    "no stored write has this key: unless the partition was erased or has expired before, check the key"
)

logger = logging.getLogger(__name__)


def erase(warehouse: Warehouse, table: str, key: Sequence[tuple[str, str]], dry_run: bool) -> RunSummary:
    if len(dict(key)) < len(key):
        raise InputError("erase takes one partition at a time: give each column once")
    with alone(warehouse, dry_run), explained(warehouse):
        if not dry_run:
            recover(warehouse)
            restate(warehouse)  # Whatever the erasure's run removes from the log is then the partition's.
        removal = _removal(warehouse, warehouse.state.published().schema.find(table), dict(key), dry_run)
        warnings = [] if any(removal.writes.values()) else [_NO_WRITE]
        for warning in warnings:
            logger.warning(warning)
        if dry_run:
            return preview(removal, warnings)
        summary = run_removal(warehouse, removal, warnings)
        _purge(Executors(warehouse))
        redact(warehouse)
        return summary


def _removal(warehouse: Warehouse, table: Table, key: Mapping[str, str], dry_run: bool) -> Removal:
    erasure, published = _erasure(table, key), warehouse.state.published()
    ref = published.stored(table).reverted
    live = erasure.select(stored_mutations(warehouse, published, table))
    reverted = erasure.select(warehouse.files_of(ref, reverted_fields(table, ref).arrow))
    files, found = [*live, *reverted], count(warehouse, live)
    runs = sorted((found + count(warehouse, reverted)).mutations)
    if not dry_run:
        now = max(times.now(), published.clock)
        erasure = replace(erasure, until=_kept_out(warehouse, erasure, files, now), time=now)
    unreached = [
        *_inputs(warehouse, files, runs),
        *_rejects(warehouse, table, erasure),
        *_elsewhere(warehouse, table),
    ]
    writes = {table.full_name: found.total}
    return Removal(f"erase {table.full_name}", writes, erasure=erasure, unreached=unreached)


def _purge(executors: Executors) -> None:
    from cdclog.maintenance.purge import purge

    published = executors.warehouse.state.published()
    for table in published.schema.tables.values():
        if published.stored(table).needs_purge:
            purge(executors, table)
    remove_leftovers(executors)


def _erasure(table: Table, key: Mapping[str, str]) -> Erasure:
    partition_key, values = table.current.partition_key, key_values(table, table.current.columns, key)
    if values.keys() != {column.name for column in partition_key}:
        wanted = " ".join(f"--key {column.name}=VALUE" for column in partition_key)
        raise InputError(f"erase takes the whole partition key of {table.full_name}, and no more: {wanted}")
    partition = serialised(partition_key, values)
    return Erasure(table.full_name, dict(key), int(tokens(partition)[0]), partition[0].as_py().hex())


def _kept_out(warehouse: Warehouse, erasure: Erasure, files: list[FileScan], now: int) -> dict[str, int]:
    """Every write up to now, and each stored one that is dated later. Any other is a new one."""
    hasher, partition = warehouse.state.erasures.hasher(), bytes.fromhex(erasure.partition)

    def future(own: list[FileScan]) -> dict[str, int]:
        rows = (
            row for file in own for batch in file.read(["tiebreak", "start"]) for row in batch.to_pylist()
        )
        return {hasher.digest(partition, row["tiebreak"]): row["start"] for row in rows}

    found = scan_each(Executors(warehouse), where(files, ("start", ">=", now + 1)), future)
    return {digest: start for own in found for digest, start in own.items()} | {hasher.digest(partition): now}


def _inputs(warehouse: Warehouse, files: list[FileScan], runs: list[int]) -> Iterator[str]:
    """Those that delivered the partition's writes."""
    inputs = warehouse.state.offsets.inputs_where("run", runs)
    firsts = np.array([delivery_number(own.run, own.first_statement) for own in inputs], np.int64)

    def delivering(own: list[FileScan]) -> set[int]:
        batches = (batch for file in own for batch in file.read(DELIVERY_COLUMNS))
        return {
            n for rows in batches for n in np.unique(input_indexes(firsts, delivery_numbers(rows))).tolist()
        }

    places = set[int]().union(
        *scan_each(Executors(warehouse), where(files, ("settled", "=", False)), delivering)
    )
    names = sorted({inputs[n].location for n in places if n >= 0})
    yield from (f"the input {name}" for name in names[:_INPUTS_NAMED])
    if len(names) > _INPUTS_NAMED:
        yield f"{len(names) - _INPUTS_NAMED:,} more inputs"
    if any(map(is_commit_log, names)):
        yield "the other replicas' segments"
    yield "the input of writes that have expired, files that were repeats, and files that are not published"


def _rejects(warehouse: Warehouse, table: Table, erasure: Erasure) -> Iterator[str]:
    is_erased, runs = bytes.fromhex(erasure.partition).__eq__, warehouse.state.runs
    if (found := remove_erased(warehouse, table, is_erased, runs.next_id(), dry_run=True)).unreadable:
        yield (
            f"{counted(found.unreadable, 'reject')} whose key does not parse, which `cdclog rejects dismiss` "
            f"removes: {', '.join(found.places)}"
        )


def _elsewhere(warehouse: Warehouse, table: Table) -> Iterator[str]:
    settings = warehouse.settings
    for topic in (own for own in offsets.to_topics(warehouse).values() if own.table_id == table.id):
        if topic.reached.lacks_expiry and warehouse.state.published().stored(table).compacted_run:
            yield f"{topic.destination}, for good, if it holds rows that a TTL removed before `expire` ran"
        yield (
            f"{topic.destination}, until the next export has sent its tombstones and Kafka has compacted it. "
            "The rows' keys are kept for that export"
        )
    for consumer in warehouse.state.consumers.positions(table.full_name):
        yield f"the copy of the consumer {consumer}, until it has applied the change feed's deletes"
    yield "folders and files that were written by `export`, `show`, `state` or `changes`"
    if settings.gx_project:
        yield f"the validation results and Data Docs of the GX project {settings.gx_project}"
    yield "Airflow's task logs and DAG run parameters, and the logs of other machines"
    yield "backups and copies of the warehouse, an object store's old versions, and a write-ahead log"
