"""What a warehouse has published. It is stored as JSON, so renaming a field takes a migration."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from pydantic import ConfigDict

from cdclog.cql.schema.model import Schema, Table
from cdclog.errors import DivergedError
from cdclog.filesystem import names_in, sizes_in
from cdclog.iceberg.refs import SnapshotRef
from cdclog.options import TableOptions
from cdclog.times import BEGINNING, FOREVER

Span = tuple[int, int]  # the first and the last timestamp


@dataclass(frozen=True)
class PendingRows:
    """The rows of a real log's CDC batches that an export has cut short."""

    folder: str
    groups: int  # how many CDC batches
    oldest: int

    def files(self) -> list[str]:
        if not (names := names_in(self.folder)):
            raise DivergedError(f"{self.folder} is gone: run `cdclog repair` to go on without its rows")
        return [f"{self.folder}/{name}" for name in names]


@dataclass(frozen=True)
class Provenance:
    """Where a table's writes have come from."""

    from_log: bool = False  # a real log, with streams of its own
    snapshot_until: int | None = None  # the latest timestamp in a snapshot

    def __or__(self, other: Provenance) -> Provenance:
        ends = [end for end in (self.snapshot_until, other.snapshot_until) if end is not None]
        return Provenance(self.from_log or other.from_log, max(ends, default=None))


@dataclass(frozen=True)
class Checkpoint:
    """What one epoch's mutations up to some run come to. It is a cache: without it, runs replay more."""

    run: int
    epoch: int
    until: int  # no later mutation is compacted
    folder: str  # relative to the storage
    compacted: dict[str, int]  # the files of checkpoint rows: each name with its size
    recent: dict[str, int]  # those of the mutations that follow them, as they were
    rows: int  # in these files and in later runs, which is what the next checkpoint must read

    def is_whole(self, storage: str) -> bool:
        return (self.compacted | self.recent).items() <= sizes_in(f"{storage}/{self.folder}").items()


@dataclass(frozen=True)
class TableState:
    """What the warehouse holds of one CQL table."""

    __pydantic_config__ = ConfigDict(extra="forbid")  # or a renamed field would load as its default

    outputs: dict[str, SnapshotRef] = field(default_factory=dict)  # by the names in pipeline/outputs.py
    spans: dict[int, Span] = field(default_factory=dict)  # around the logged writes, by generation
    watermark: int = BEGINNING  # the latest logged timestamp that was plausible
    restate_from: int | None = None  # the next run computes the log again from this time on
    compaction_watermark: int = BEGINNING  # no partition's history has been compacted past this time
    compacted_run: int = 0  # nor any write of a later run
    compacted_epoch: int = 0  # nor anything removed for a TRUNCATE that ended this epoch or a later one
    truncated_until: int = BEGINNING  # the latest write so removed
    needs_maintenance: bool = False
    in_maintenance: bool = False  # `expire` may have added snapshots that it did not live to publish
    provenance: Provenance = Provenance()
    pending: PendingRows | None = None
    checkpoint: Checkpoint | None = None
    replayed: int = 0  # since then, the mutations that a newer checkpoint would have spared runs
    options: TableOptions = field(default_factory=TableOptions)
    unversioned_run: int = 0  # log rows of format 6 and before count as written by this run
    restated_run: int = 0  # the last that computed log rows again without a late write
    expires_at: int = FOREVER  # no row of the current table changes by itself before this
    history_since: int = BEGINNING  # the history table is whole from this time on
    truncations: tuple[int, ...] = ()  # for that table, when each past epoch ends
    published_run: int = 0  # the last that changed it; 0 if none has since format 7
    reverted_run: int = 0  # the last that took writes back
    erased_run: int = 0  # the last that erased a partition
    # By the erasure's run, the files with its rows' keys, relative to the storage. They go once sent.
    erased_keys: dict[int, list[str]] = field(default_factory=dict)
    needs_purge: bool = False  # its files still hold the rows that an erasure has deleted
    # By the id of a dropped or excluded column: no file holds a value that was written to it up to this time.
    purged: dict[int, int] = field(default_factory=dict)
    needs_rebuild: bool = False  # the next run computes the current and history tables again

    @property
    def writes(self) -> SnapshotRef | None:
        return self.outputs.get("writes")

    @property
    def log(self) -> SnapshotRef | None:
        return self.outputs.get("log")

    @property
    def retracted(self) -> SnapshotRef | None:
        return self.outputs.get("retracted")

    @property
    def reverted(self) -> SnapshotRef | None:
        return self.outputs.get("reverted")

    @property
    def current(self) -> SnapshotRef | None:
        return self.outputs.get("current")

    @property
    def history(self) -> SnapshotRef | None:
        return self.outputs.get("history")

    def lacks_outputs(self, options: TableOptions) -> bool:
        """Whether a run must make or retire its current or its history table."""
        return (options.current, options.history) != (bool(self.current), bool(self.history))

    def with_outputs(self, outputs: dict[str, SnapshotRef]) -> TableState:
        """The same outputs in other snapshots. Any that is missing, the next run computes again."""
        restate_from = BEGINNING if self.log and "log" not in outputs else self.restate_from
        # A sink that lacks the corrections for a revert is then refused.
        compacted_run = max(
            self.compacted_run, 0 if "reverted" in outputs or not self.reverted else self.reverted_run
        )
        return replace(
            self,
            outputs=outputs,
            restate_from=restate_from,
            in_maintenance=False,
            compacted_run=compacted_run,
        )


@dataclass(frozen=True)
class Published:
    schema: Schema = field(default_factory=Schema)
    tables: dict[int, TableState] = field(default_factory=dict)
    retired: tuple[str, ...] = ()  # the Iceberg tables of dropped CQL tables, kept until `expire`
    clock: int = 0  # later than any timestamp given to a statement that had none
    catalog: str = ""  # the fingerprint of the catalog's settings that last passed the probe
    # By table name, as it outlasts a DROP: the least position from which the change feed is whole.
    feed_since: dict[str, int] = field(default_factory=dict)
    expiry_run_at: int = BEGINNING  # when the last run for TTLs alone was planned
    redacted_run: int = 0  # up to this run, no record or report quotes its input any more
    redact_until: int = 0  # as an erasure or a column's purge asks

    @property
    def refs(self) -> list[SnapshotRef]:
        return [ref for stored in self.tables.values() for ref in stored.outputs.values()]

    @property
    def awaits_restatement(self) -> bool:
        return any(s.restate_from is not None or s.lacks_outputs(s.options) for s in self.tables.values())

    def stored(self, table: Table) -> TableState:
        return self.tables.get(table.id, TableState())

    def after_repair(self, before: Published, last_run: int) -> Published:
        """Ends the change feed's earlier positions, where it has lost an output since `before`."""
        since = dict(self.feed_since)
        for name, table in before.schema.tables.items():
            if lost := (before.stored(table).outputs.keys() - self.stored(table).outputs) & {
                "log",
                "retracted",
            }:
                since[name] = last_run + ("log" in lost)  # The next run writes every row of it again.
        return replace(self, feed_since=since)

    def with_stored(self, table: Table, stored: TableState) -> Published:
        return replace(self, tables={**self.tables, table.id: stored})
