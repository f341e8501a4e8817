"""The `Source` interface: what the pipeline needs from any kind of input.

To add a source, implement it in a package of its own, and give it a line in `registry.py`.
"""

import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol

from cdclog import times
from cdclog.config import Settings
from cdclog.engine.ring.generations import NewGeneration
from cdclog.options import RunOptions
from cdclog.sources.bad_records import BadRecord, BadRecords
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

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            logger.warning(message)
            self.warnings[message] = None


class ReadContext(NamedTuple):
    resolver: Callable[[str | None], ColumnResolver]  # for a table of the split's schema, by name
    options: RunOptions
    bad_records: BadRecords
    ignored: Counter[str]  # records, by the reason
    settings: Any  # from `Source.task_settings`


class PendingOffsets(Protocol):
    """A source's offsets as they will be once the run is published: a dataclass, saved in the plan."""

    @property
    def has_input(self) -> bool:
        """Whether they have advanced, so that there is a run to do."""

    def commit(self, store: SourceOffsets, run: int) -> None:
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
    def read(split: Split, context: ReadContext) -> Iterator[RawBatch]:
        """The records of a split of rows or of a CDC log. One of statements is parsed from `Split.text`."""

    @staticmethod
    def original_records(split: Split) -> list[tuple[int, bytes]] | None:
        """Each record's starting column and text, or None if a second read might give other records."""
        return None

    @staticmethod
    def read_until(store: SourceOffsets, table: int) -> int | None:
        """The table's committed offset, if that is a time."""
        return None
