"""Which stored mutations a run removes. It is saved in the plan."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from cdclog.engine.columnar.arrays import Bools
from cdclog.engine.deliveries import DELIVERY_COLUMNS, STATEMENT_BITS, delivery_numbers
from cdclog.engine.mutation_schema import Op
from cdclog.iceberg.file_scan import FileScan, RowFilter, where
from cdclog.iceberg.predicates import matches
from cdclog.sources.rejects.selection import Selection
from cdclog.state_store.source_offsets import Prefix, SeenFile
from cdclog.state_store.store import StateStore


@dataclass(frozen=True)
class Revert:
    """The mutations that some inputs delivered."""

    edges: list[int]  # delivery numbers, ascending: where each range begins, and where it has ended
    inputs: list[tuple[int, int]]  # the run and the first statement of each

    @property
    def runs(self) -> list[int]:
        return sorted({edge >> STATEMENT_BITS for edge in self.edges[::2]})

    def includes(self, mutations: pa.RecordBatch) -> Bools:
        return np.asarray(np.searchsorted(self.edges, delivery_numbers(mutations), "right") % 2, bool)

    def select(self, files: Iterable[FileScan]) -> list[FileScan]:
        files = where(files, ("run", "in", self.runs), ("op", "!=", Op.WATERMARK.value)) if self.edges else []
        return [replace(file, row_filter=RowFilter(DELIVERY_COLUMNS, self.includes)) for file in files]


@dataclass(frozen=True)
class Erasure:
    """The mutations of one partition."""

    table: str
    key: dict[str, str]  # as the user gave it
    token: int
    partition: str  # its serialised key, in hex
    until: dict[str, int] = field(default_factory=dict)  # for `Erasures.record`
    time: int = 0  # up to which every write is kept out

    def includes(self, mutations: pa.RecordBatch) -> Bools:
        return matches(mutations["partition"], "=", bytes.fromhex(self.partition))

    def select(self, files: Iterable[FileScan]) -> list[FileScan]:
        return where(files, ("token", "=", self.token), ("partition", "=", bytes.fromhex(self.partition)))


@dataclass(frozen=True)
class Rewind:
    """What becomes of a reverted file's offsets."""

    forgotten: list[Prefix] = field(default_factory=list)
    kept: list[Prefix] = field(default_factory=list)  # recorded anew, to stand for the forgotten ones
    set_aside: list[SeenFile] = field(default_factory=list)
    reread: list[str] = field(default_factory=list)  # locations

    @property
    def locations(self) -> list[str]:
        return [*(file.location for file in self.set_aside), *self.reread]

    def commit(self, state: StateStore) -> None:
        state.offsets.forget_prefixes(self.forgotten)
        state.offsets.record_prefixes(self.kept, consumed=True)
        state.offsets.forget_files(self.reread)
        state.offsets.record_files(self.set_aside)
        state.backlog.set_aside(self.locations)


@dataclass(frozen=True)
class Removal:
    """It is one of the two."""

    command: str  # for the run's lineage
    writes: dict[str, int]  # how many go, for each table that the run changes
    revert: Revert | None = None
    erasure: Erasure | None = None
    rewind: Rewind = field(default_factory=Rewind)
    rejects: list[Selection] = field(default_factory=list)  # that go with a revert's writes
    unreached: list[str] = field(default_factory=list)  # what an erasure leaves to the user

    @property
    def request(self) -> Revert | Erasure:
        request = self.revert or self.erasure
        assert request
        return request

    def commit(self, state: StateStore, run: int) -> None:
        """Call this in the transaction that publishes the run."""
        if self.revert:
            state.offsets.note_reverted(self.revert.inputs)
        if self.erasure:
            state.erasures.record(self.erasure.table, run, self.erasure.until)
        self.rewind.commit(state)
