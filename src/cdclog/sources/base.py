"""The `Source` interface: what the pipeline needs from any kind of input.

To add a source, implement it in a package of its own, and give it a line in `registry.py`.
"""

import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol

import pyarrow as pa

from cdclog import times
from cdclog.additive import Additive
from cdclog.config import Settings
from cdclog.cql.schema.model import Schema, Table
from cdclog.engine.ring.generations import NewGeneration
from cdclog.options import RunOptions
from cdclog.sources.bad_records import BadRecord, BadRecords
from cdclog.sources.files.listing import InputFile, find_files
from cdclog.sources.registry import CASSANDRA, source_name
from cdclog.sources.split_planner import SplitPlanner
from cdclog.sources.splits import Split
from cdclog.sources.tabular.raw_batch import ColumnResolver, RawBatch
from cdclog.state_store.source_offsets import SourceOffsets
from cdclog.warehouse import Warehouse

logger = logging.getLogger(__name__)


class Found(NamedTuple):
    """What planning has found in one input."""

    is_new: bool  # it has something for this run, or planning failed before that was known
    modified: int = 0  # if the source knows when
    held_back: str | None = None  # why its end is left for later; it is stored, so it must quote no input


@dataclass
class PlanningContext:
    """What the sources of one run share while they plan it."""

    warehouse: Warehouse
    planner: SplitPlanner
    staging: str  # a folder for files that splits refer to
    schema_file: str | None = None
    published_clock: int = 0
    import_generations: Callable[[Sequence[NewGeneration]], object] | None = None  # into the state store
    is_polling: bool = False  # another run will soon look at the same inputs
    clock: int = 0  # later than the timestamps assigned so far in this run
    has_new_schema: bool = False  # that no offset shows, as from a file that was consumed before
    counts: Counter[str] = field(default_factory=Counter)  # by the fields of `InputCounts`
    rejected: list[BadRecord] = field(default_factory=list)  # inputs that are quarantined whole
    warnings: dict[str, None] = field(default_factory=dict)  # an ordered set
    found: dict[str, Found] = field(default_factory=dict)  # by the location of each input that was given
    started: int = field(default_factory=lambda: times.now())  # before any input was listed
    _listings: dict[tuple[str, ...], list[InputFile]] = field(default_factory=dict)

    def files(self, inputs: Sequence[str]) -> list[InputFile]:
        """They are listed once, though a folder's files may be for two sources."""
        if (key := tuple(inputs)) not in self._listings:
            self._listings[key] = find_files(inputs, self.warehouse.root)
        return self._listings[key]

    @property
    def schema_files(self) -> list[InputFile]:
        given = self.schema_file
        return self.files([given] if given and source_name(None, given) != CASSANDRA else [])

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            logger.warning(message)
            self.warnings[message] = None


@dataclass
class ReadMetrics(Additive):
    """What reading found, other than mutations and bad records."""

    records: int = 0
    ignored: Counter[str] = field(default_factory=Counter)  # statements and records, by the reason
    notes: set[str] = field(default_factory=set)
    # The tables whose log exports had an update, and those whose exports had any value.
    updated: set[str] = field(default_factory=set)
    valued: set[str] = field(default_factory=set)
    shared_edits: set[int] = field(default_factory=set)  # as `StatementReader` finds them
    # Of segments: the copies that were not decoded, by table, and each one's updates of other tables, by id.
    repeats: Counter[int] = field(default_factory=Counter)
    skipped: dict[str, Counter[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class ReadFindings:
    """What only reading can tell a source of its inputs."""

    with_rejects: list[str] = field(default_factory=list)
    skipped: dict[str, dict[str, bool]] = field(default_factory=dict)  # each id, with whether it is known


class TableBatch(NamedTuple):
    table: Table
    rows: pa.RecordBatch  # whole statements
    is_incomplete: bool = False  # incomplete CDC batches or range bounds, to be reassembled across splits


class ReadContext(NamedTuple):
    resolver: Callable[[str | None], ColumnResolver]  # for a table of the split's schema, by name
    options: RunOptions
    bad_records: BadRecords
    metrics: ReadMetrics
    settings: Any  # from `Source.task_settings`
    schema: Schema  # as the run leaves it
    run: int
    memo: dict[Any, Any]  # for what a source keeps from one of a task's splits to the next


class PendingOffsets(Protocol):
    """A source's offsets as they will be once the run is published: a dataclass, saved in the plan."""

    @property
    def has_input(self) -> bool:
        """Whether they have advanced, so that there is a run to do."""

    def commit(self, store: SourceOffsets, run: int, findings: ReadFindings) -> None:
        """Called in the transaction that publishes the run."""

    def replayable(self) -> dict[str, str]:
        """The inputs to read again if the run is rolled back, each with the digest of what it consumed."""


class Source(ABC):
    """An instance plans one run. Later stages may run in other processes, so they use static methods."""

    offsets_type: ClassVar[type[PendingOffsets]]

    def __init__(self, context: PlanningContext, inputs: Sequence[str]) -> None:
        self.context, self.inputs = context, inputs

    def plan_schema(self) -> None:  # noqa: B027
        """Apply the definitions that any source's splits may build on."""

    @abstractmethod
    def plan_splits(self) -> None:
        """Give the planner a split, with its cost, for each part of the input past the committed offsets."""

    @abstractmethod
    def pending_offsets(self) -> PendingOffsets: ...

    def end_planning(self, starts_run: bool) -> None:  # noqa: B027
        """Record what holds even if no run is published. Called in the transaction that may start one."""

    @staticmethod
    def task_settings(settings: Settings, splits: Sequence[Split]) -> object:
        """What `read` needs and a plan must not store, such as a password. It is pickled for the tasks."""
        return None

    @staticmethod
    @abstractmethod
    def read(split: Split, context: ReadContext) -> Iterator[RawBatch | TableBatch]:
        """A split's records or, if it holds those, its mutations. Statements are parsed from `Split.text`."""

    @staticmethod  # noqa: B027
    def release(warehouse: Warehouse) -> None:
        """Give up the input that is published. Called once offsets are committed, and can be repeated."""

    @staticmethod
    def original_records(split: Split) -> list[tuple[int, bytes]] | None:
        """Each record's starting column and text, or None if a second read might give other records."""
        return None

    @staticmethod
    def read_until(store: SourceOffsets, table: int) -> int | None:
        """The table's committed offset, if that is a time."""
        return None
