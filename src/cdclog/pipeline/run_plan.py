"""What the plan stage leaves to the later stages. It is stored as JSON."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

from cdclog.config import Settings
from cdclog.cql.schema.model import Schema, Table
from cdclog.options import RunOptions
from cdclog.pipeline.ingest.timestamps import Limits
from cdclog.pipeline.outputs import Folders
from cdclog.sources.bad_records import BadRecord, BadRecords
from cdclog.sources.record_lookup import split_of
from cdclog.sources.scylla.config import ClusterSettings
from cdclog.sources.scylla.offsets import ClusterOffset
from cdclog.sources.split_reader import SplitReader
from cdclog.sources.splits import Split
from cdclog.state_store.source_offsets import Input, Prefix, ScriptMark, Seen
from cdclog.state_store.store import StateStore


@dataclass(frozen=True)
class InputCounts:
    files: int = 0
    files_already_consumed: int = 0
    statements: int = 0
    schema_statements: int = 0
    not_writes: int = 0  # SELECTs, shell commands, grants and the like
    records: int = 0  # rows of tables and of logs, counted once they are read
    cluster_tables: int = 0

    @property
    def origin(self) -> str:
        amounts = {"file": self.files, "cluster table": self.cluster_tables}
        named = (f"{amount:,} {noun}{'s' * (amount != 1)}" for noun, amount in amounts.items() if amount)
        return " and ".join(named) or "0 files"


@dataclass(frozen=True)
class Plan:
    schema: Schema  # as the run leaves it
    # What changes from each of the schemas that splits see to the next. None is a dropped table.
    table_changes: list[dict[str, Table | None]]
    splits: list[Split]
    prefixes: list[Prefix]
    finished_files: list[Seen]
    rejected_files: list[BadRecord]
    options: RunOptions
    clock: int
    open_bounds: bool
    counts: InputCounts
    warnings: list[str]
    progress: dict[int, ClusterOffset]  # through the logs of a cluster, by table
    # A plan of format 1 has none of the rest.
    nonce: str = ""  # tells this run from one of the same number in a copy of the warehouse
    folders: dict[int, Folders] = field(default_factory=dict)
    marks: list[ScriptMark] = field(default_factory=list)
    limits: Limits = field(default_factory=Limits)
    schema_file: str | None = None

    def split_reader(self, base: Schema, settings: Settings, run: int) -> Callable[[BadRecords], SplitReader]:
        """Makes each task's reader. It can be pickled."""
        scans = sum(split.scan is not None for split in self.splits)
        cluster = ClusterSettings.of(settings).shared_by(scans) if scans else None
        return partial(
            SplitReader, self.schema, split_schemas(base, self), run, self.options, cluster=cluster
        )

    def commit_offsets(self, state: StateStore, run: int) -> None:
        """Mark the input as consumed. Call this in the transaction that publishes the run."""
        offsets = state.offsets
        offsets.record(self.prefixes, consumed=True)
        offsets.record_files(self.finished_files)
        offsets.record_marks(self.marks)
        offsets.record_inputs(run, self.inputs())
        offsets.record_progress(self.progress)

    def source_of(self, statement: int) -> str:
        return split_of(self.splits, statement).source.name

    def inputs(self) -> Iterator[Input]:
        digests = {prefix.location: prefix.digest for prefix in self.prefixes}
        for name, splits in groupby(self.splits, lambda split: split.source.name):
            yield Input(next(splits).first_statement, name, digests.get(name, ""))


def split_schemas(base: Schema, plan: Plan) -> list[Schema]:
    """The tables that splits see, by the index that each split holds."""
    schemas = [base]
    for changes in plan.table_changes:
        schemas.append(
            Schema({name: table for name, table in (schemas[-1].tables | changes).items() if table})
        )
    return schemas[1:]
