"""The plan: a run's schemas, splits and pending offsets. It is saved as JSON for the later stages."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import groupby
from typing import Any

from pydantic import model_validator

from cdclog import serde
from cdclog.config import Settings
from cdclog.cql.schema.model import Schema, Table
from cdclog.options import RunOptions, TableOptions
from cdclog.pipeline.ingest.result import IngestResult, Limits
from cdclog.pipeline.outputs import Folders
from cdclog.pipeline.removal.request import Removal
from cdclog.sources.bad_records import BadRecord, BadRecords
from cdclog.sources.base import PendingOffsets, ReadFindings
from cdclog.sources.record_lookup import split_of
from cdclog.sources.registry import source_class
from cdclog.sources.split_reader import SplitReader
from cdclog.sources.splits import Split
from cdclog.state_store.source_offsets import RunInput
from cdclog.state_store.store import StateStore
from cdclog.text import counted


@dataclass(frozen=True)
class InputCounts:
    files: int = 0
    files_already_consumed: int = 0
    statements: int = 0
    schema_statements: int = 0
    not_writes: int = 0  # SELECTs, shell commands, grants and the like
    records: int = 0  # rows of tables and of logs, counted once they are read
    cluster_tables: int = 0
    cluster_schemas: int = 0  # those that had changed
    segments: int = 0  # of the files; their records are writes

    @property
    def records_read(self) -> str:
        return counted(self.records, "write" if self.segments else "row")

    @property
    def origin(self) -> str:
        amounts = {"file": self.files, "cluster table": self.cluster_tables}
        amounts["cluster schema"] = self.cluster_schemas
        return " and ".join(counted(amount, noun) for noun, amount in amounts.items() if amount) or "0 files"


@dataclass(frozen=True)
class Plan:
    schema: Schema  # as the run leaves it
    # What changes from each of the schemas that splits see to the next. None is a dropped table.
    table_changes: list[dict[str, Table | None]]
    splits: list[Split]
    offsets: dict[str, Any]  # each source's `PendingOffsets` as JSON, by the name of the source
    rejected_files: list[BadRecord]
    options: RunOptions
    clock: int
    open_bounds: bool
    counts: InputCounts
    warnings: list[str]
    # A plan of format 1 has none of the rest.
    nonce: str = ""  # tells this run from one of the same number in a copy of the warehouse
    folders: dict[int, Folders] = field(default_factory=dict)
    limits: Limits = field(default_factory=Limits)
    schema_file: str | None = None
    # Nor has one of format 6 these.
    now: int | None = None  # the current tables leave out what has expired by then
    table_options: dict[int, TableOptions] = field(default_factory=dict)
    is_for_expiry: bool = False  # alone
    removal: Removal | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, saved: Any) -> Any:
        """Its plans have the offsets among their own keys."""
        if "offsets" in saved:
            return saved
        files = {key: saved.get(key, []) for key in ("prefixes", "finished_files", "marks")}
        return {**saved, "offsets": {"files": files, "cluster": {"tables": saved.get("progress", {})}}}

    @property
    def predates_feed(self) -> bool:
        """Its log files lack the run's number, and their field ids leave no room for it."""
        return self.now is None

    @property
    def is_erasure(self) -> bool:
        return bool(self.removal and self.removal.erasure)

    @property
    def time(self) -> int:
        assert self.now is not None, "an earlier format's run is only ever finished"
        return self.now

    @property
    def precisions(self) -> dict[int, tuple[int, int]]:
        """Of the tables whose decimals must fit one."""
        return {
            id_: o.decimal for id_, o in self.table_options.items() if o.decimal and (o.current or o.history)
        }

    def options_of(self, table: Table) -> TableOptions:
        return self.table_options.get(table.id, TableOptions())

    def split_reader(self, base: Schema, settings: Settings, run: int) -> Callable[[BadRecords], SplitReader]:
        """Makes each task's reader. It can be pickled."""
        by_source = {
            kind: source_class(kind).task_settings(settings, [s for s in self.splits if s.kind == kind])
            for kind in {split.kind for split in self.splits}
        }
        schemas = split_schemas(base, self)
        reader = partial(SplitReader, self.schema, schemas, run, self.options, source_settings=by_source)
        return partial(reader, table_options=self.table_options)

    def commit_offsets(self, state: StateStore, run: int, ingested: IngestResult | None = None) -> None:
        """Mark the input as consumed. Call this in the transaction that publishes the run."""
        for offsets in self._pending:
            offsets.commit(state.offsets, run, ingested.findings if ingested else ReadFindings())
        state.offsets.record_inputs(run, self.inputs(), ingested.by_input if ingested else None)
        if self.removal:
            self.removal.commit(state, run)

    def replayable_inputs(self) -> list[str]:
        """The inputs to read again if the run is rolled back."""
        return [name for offsets in self._pending for name in offsets.replayable()]

    def source_of(self, statement: int) -> str:
        return split_of(self.splits, statement).source.name

    def inputs(self) -> Iterator[RunInput]:
        digests = {name: digest for offsets in self._pending for name, digest in offsets.replayable().items()}
        for name, splits in groupby(self.splits, lambda split: split.source.name):
            yield RunInput(next(splits).first_statement, name, digests.get(name, ""))

    @cached_property
    def _pending(self) -> list[PendingOffsets]:
        saved = self.offsets.items()
        return [serde.loads(source_class(name).offsets_type, json.dumps(own)) for name, own in saved]


def split_schemas(base: Schema, plan: Plan) -> list[Schema]:
    """The tables that splits see, by the index that each split holds."""
    schemas = [base]
    for changes in plan.table_changes:
        tables = schemas[-1].tables | changes
        tables_left = {name: table for name, table in tables.items() if table}
        schemas.append(Schema(tables_left, passed_over=plan.schema.passed_over))
    return schemas[1:]
