"""Retention and file compaction for one table. What is not yet published when it is killed is undone."""

import logging
import re
import secrets
from dataclasses import replace
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from cdclog.cql.schema.model import Table
from cdclog.cql.values.timeuuids import MIN_MICROS
from cdclog.engine.log_schema import COMMIT_VERSION, REMOVED_VERSION, WRITETIME
from cdclog.engine.materialized.schema import VALID_TO
from cdclog.engine.mutation_schema import REVERTED_BY, mutation_schema
from cdclog.execution.spark import SparkDataset, SparkExecutor
from cdclog.filesystem import empty_folders, remove_folder
from cdclog.iceberg import procedures
from cdclog.iceberg.data_files import log_fields, mutation_fields
from cdclog.iceberg.manifests import Change, Manifest
from cdclog.iceberg.predicates import FILE, POSITION, Predicate
from cdclog.iceberg.refs import SnapshotRef
from cdclog.iceberg.table import NONCE_PROPERTY, IcebergTable, Parent
from cdclog.maintenance.compaction import Compaction, Edit
from cdclog.maintenance.retention import Retention
from cdclog.pipeline.deletes import LOG_POSITIONS, POSITIONS, write_deletes
from cdclog.pipeline.outputs import HISTORY, LOG, MUTATIONS, RETRACTED, REVERTED, Output, outputs_of
from cdclog.text import counted
from cdclog.times import FOREVER, MILLISECOND, to_text
from cdclog.warehouse import Warehouse

_LOG_RUNS = pa.schema([*LOG_POSITIONS, (COMMIT_VERSION, pa.int32()), (REMOVED_VERSION, pa.int32())])
_REVERTS = pa.schema([*POSITIONS, (REVERTED_BY, pa.int32())])

logger = logging.getLogger(__name__)


class TableMaintenance:
    def __init__(self, executor: SparkExecutor, warehouse: Warehouse, table: Table, dry_run: bool) -> None:
        self._executor, self._warehouse, self._table, self._dry_run = executor, warehouse, table, dry_run
        self._stored = warehouse.state.published().stored(table)
        self._tables, self._thinned = dict[Output, IcebergTable](), set[Output]()
        for output, ref in outputs_of(self._stored):
            self._tables[output] = IcebergTable(executor.session, ref.identifier)
            self._tables[output].require(self._parent(ref))
        self._snapshots = {iceberg: procedures.snapshot_times(iceberg) for iceberg in self._tables.values()}
        if not dry_run:
            self._undo_interrupted()
            self._upgrade_columns()

    def _parent(self, ref: SnapshotRef) -> Parent:
        return Parent(self._warehouse.identity.id, ref, self._stored.in_maintenance)

    def _undo_interrupted(self) -> None:
        if not self._stored.in_maintenance:
            return
        self._record()  # fences out a publisher, whose commit this could otherwise undo
        id_, fence = self._warehouse.identity.id, self._warehouse.state.require_unchanged
        outputs = {o.name: self._tables[o].restore(ref, id_, fence) for o, ref in outputs_of(self._stored)}
        self._record(in_maintenance=False, outputs=outputs)

    def _upgrade_columns(self) -> None:
        """Those of a log that an earlier format left. Compaction writes its files in today's."""
        if (log := self._stored.log) and (change := Change(log_fields(self._table, log))).alters(log):
            self._record(in_maintenance=True)
            log = self._tables[LOG].commit(change, self._parent(log), "")
            self._record(in_maintenance=False, outputs=self._stored.outputs | {LOG.name: log})

    def apply_retention(self, last_run: int, cutoff: int) -> int:
        """Returns how many log rows expire."""
        stored, table = self._stored, self._table
        assert stored.writes
        placed = pa.schema([*mutation_schema(table), *POSITIONS])
        retention = Retention.of(
            table, self._executor.read_table(stored.writes, placed).frame, last_run, cutoff
        )
        if not retention or (watermarks := retention.watermarks().localCheckpoint()).isEmpty():
            return 0
        batches = retention.expired_batches(watermarks)
        log = self._executor.read_table(stored.log, _LOG_RUNS, (WRITETIME, "<", retention.latest + 1))
        expired = (
            log.frame.join(batches, batches.columns, "left_semi")
            .select(*POSITIONS.names, COMMIT_VERSION)
            .localCheckpoint()
        )
        [(count, last_written)] = expired.agg(
            F.count("*"), F.max(F.coalesce(COMMIT_VERSION, F.lit(stored.unversioned_run)))
        ).collect()
        self._announce(
            f"{counted(count, 'log row')} and the writes behind them, up to {to_text(retention.latest)}"
        )
        if self._dry_run:
            return int(count)

        compacted = {
            "compaction_watermark": max(stored.compaction_watermark, cutoff),
            "compacted_run": max(stored.compacted_run, retention.last_compacted_run(watermarks)),
            "compacted_epoch": table.current.epoch,
            "truncated_until": max(stored.truncated_until, retention.last_truncated(watermarks)),
            # The runs after a checkpoint must be read whole, deletes included.
            "checkpoint": stored.checkpoint
            if stored.checkpoint and stored.checkpoint.run > last_run
            else None,
        }
        self._record(in_maintenance=True, needs_maintenance=True)
        nonce, fields = secrets.token_hex(6), mutation_fields(table, stored.writes)
        replaced = retention.replaced(watermarks).select(FILE, POSITION).localCheckpoint()
        files = retention.write_replacements(
            watermarks, replaced.count(), fields.arrow, self._data(MUTATIONS)
        )
        if stored.log:
            self._delete(LOG, expired.select(FILE, POSITION), nonce)
        last_retracted = self._expire_retracted(last_run, cutoff, nonce)
        self._delete(MUTATIONS, replaced, nonce, files)
        self._record_outputs(nonce, max(last_written or 0, last_retracted), **compacted)
        return int(count)

    def _expire_retracted(self, last_run: int, cutoff: int, nonce: str) -> int:
        """Returns the last run whose deletes the change feed loses."""
        if not (ref := self._stored.retracted):
            return 0
        due: list[Predicate] = [(WRITETIME, "<", cutoff + 1), (REMOVED_VERSION, "<", last_run + 1)]
        rows = self._executor.read_table(ref, _LOG_RUNS, *due).frame.localCheckpoint()
        if last := rows.agg(F.max(REMOVED_VERSION)).collect()[0][0]:
            self._delete(RETRACTED, rows.select(FILE, POSITION), nonce)
        return int(last or 0)

    def expire_reverted(self, last_run: int, cutoff: int) -> None:
        """The writes that runs up to that one took back. A sink that lacks their corrections is refused."""
        due = self._executor.read_table(self._stored.reverted, _REVERTS, (REVERTED_BY, "<", last_run + 1))
        [(count, last)] = (
            (rows := due.frame.localCheckpoint()).agg(F.count("*"), F.max(REVERTED_BY)).collect()
        )
        if count:
            self._announce(f"{counted(count, 'mutation')} that runs up to {last} took back")
        if count and not self._dry_run:
            self._record(in_maintenance=True, needs_maintenance=True)
            self._delete(REVERTED, rows.select(FILE, POSITION), nonce := secrets.token_hex(6))
            feed_since = self._expire_retracted(last_run, cutoff, nonce)
            self._record_outputs(nonce, feed_since, compacted_run=max(self._stored.compacted_run, last))

    def expire_versions(self, cutoff: int) -> int:
        """Those of the history table that have ended by then. Returns how many they are."""
        cutoff = max(cutoff, MIN_MICROS)  # Spark overflows on far less.
        ended = self._executor.read_table(self._stored.history, POSITIONS, (VALID_TO, "<", cutoff + 1))
        if count := (rows := ended.frame.localCheckpoint()).count():
            self._announce(f"{counted(count, 'version')} of its history that ended by {to_text(cutoff)}")
        if count and not self._dry_run:
            self._record(in_maintenance=True, needs_maintenance=True)
            self._delete(HISTORY, rows, nonce := secrets.token_hex(6))
            self._record_outputs(nonce, history_since=max(self._stored.history_since, cutoff))
        return count

    def _announce(self, what: str) -> None:
        logger.info("%s: %s %s", self._table.full_name, "would remove" if self._dry_run else "removing", what)

    def _data(self, output: Output) -> str:
        return f"{self._warehouse.storage}/{self._stored.outputs[output.name].folder}/data"

    def _delete(self, output: Output, rows: DataFrame, nonce: str, files: Manifest = ()) -> None:
        """A file that loses all its rows is dropped, and the others get position deletes."""
        iceberg = self._tables[output]
        self._thinned.add(output)
        sizes = procedures.data_files(iceberg).select(F.col("file_path").alias(FILE), "record_count")
        counts = rows.groupBy(FILE).count().join(sizes, FILE, "inner")
        whole = counts.where(F.col("count") == F.col("record_count")).select(FILE).localCheckpoint()
        deletes = write_deletes(
            SparkDataset(rows.join(F.broadcast(whole), FILE, "left_anti")), self._data(output)
        )
        ref = self._stored.outputs[output.name]
        fields = output.fields(self._table, ref, self._stored.options)
        iceberg.commit(Change(fields, files, deletes, summary={NONCE_PROPERTY: nonce}), self._parent(ref), "")
        iceberg.remove_files({row[FILE] for row in whole.collect()}, nonce)

    def compact(self, kept_since: int = FOREVER) -> tuple[int, int]:
        """Returns how many files are compacted, and how many snapshots removed.

        For whoever is reading, a snapshot stays if it was current at that time, or when this began.
        """
        if not self._stored.needs_maintenance:
            return 0, 0
        old = {
            iceberg: [time for time in made if time <= kept_since // MILLISECOND]
            for iceberg, made in self._snapshots.items()
        }
        snapshots = sum(len(made[:-1]) for made in old.values())
        compactions = self._compactions(Compaction)
        if self._dry_run:
            return sum(len(group) for own in compactions for group in own.groups), snapshots
        self._record(in_maintenance=True)
        files = sum(self._executor.concurrently(lambda own: own.run(self._executor), compactions))
        self._record_outputs()
        for iceberg, made in old.items():
            procedures.expire_snapshots(iceberg, before_millis=max(made, default=0))
        has_old = any(len(procedures.snapshot_times(iceberg)) > 1 for iceberg in old)
        self._record_outputs(needs_maintenance=has_old)
        self._remove_empty_run_folders()
        return files, snapshots

    def _compactions(self, kind: type[Compaction], edit: Edit | None = None) -> list[Compaction]:
        warehouse, options = self._warehouse, self._stored.options
        return [
            kind(warehouse, self._table, output, self._tables[output], ref, options, edit)
            for output, ref in outputs_of(self._stored)
        ]

    def remove_orphans(self) -> None:
        for iceberg in self._tables.values():
            procedures.remove_orphans(iceberg)

    def _remove_empty_run_folders(self) -> None:
        """Iceberg deletes only files. A later run's folder may be about to be written to."""
        last = self._warehouse.state.runs.last_published()
        for folder in (folder for output in self._tables for folder in empty_folders(self._data(output))):
            if (found := re.search(r"/run-(\d+)(-\w+)?$", folder)) and int(found[1]) <= last:
                remove_folder(folder)

    def _record_outputs(self, nonce: str | None = None, feed_since: int = 0, **changes: Any) -> None:
        outputs = {
            o.name: self._tables[o].maintained(ref, nonce if o in self._thinned else None)
            for o, ref in outputs_of(self._stored)
        }
        self._thinned.clear()
        self._record(feed_since, in_maintenance=False, outputs=outputs, **changes)

    def _record(self, feed_since: int = 0, **changes: Any) -> None:
        self._stored, name = replace(self._stored, **changes), self._table.full_name
        published = (state := self._warehouse.state).published().with_stored(self._table, self._stored)
        if feed_since > published.feed_since.get(name, 0):
            published = replace(published, feed_since=published.feed_since | {name: feed_since})
        state.publish(published)
