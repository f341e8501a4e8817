"""The plan stage of a revert or an erasure: counts what would go, and begins a run that reads no input."""

from __future__ import annotations

import secrets
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from cdclog import times
from cdclog.additive import Additive
from cdclog.cql.schema.model import Table
from cdclog.engine.columnar.arrays import NO_INDEXES, numbers
from cdclog.engine.ring.tokens import mixed
from cdclog.execution.selection import Executors
from cdclog.execution.shuffle import scan_each
from cdclog.iceberg.data_files import mutation_fields
from cdclog.iceberg.file_scan import FileScan
from cdclog.options import RunOptions
from cdclog.pipeline.context import RunContext, run_label
from cdclog.pipeline.outputs import table_folders
from cdclog.pipeline.removal.request import Removal, delivery_numbers
from cdclog.pipeline.run_plan import InputCounts, Plan
from cdclog.pipeline.runner import run_planned
from cdclog.pipeline.summary import RunSummary, with_removal
from cdclog.state_store.lineage import Lineage
from cdclog.state_store.published import Published
from cdclog.warehouse import Warehouse


@dataclass(frozen=True)
class Found(Additive):
    writes: int = 0
    mutations: Counter[int] = field(default_factory=Counter)  # by run
    compacted: int = 0  # checkpoint rows, which count as neither
    starts: list[int] = field(default_factory=list)  # each file's first and last

    def __bool__(self) -> bool:
        return bool(self.writes or self.compacted)


def stored_mutations(warehouse: Warehouse, published: Published, table: Table) -> list[FileScan]:
    ref = published.stored(table).writes
    return warehouse.files_of(ref, mutation_fields(table, ref).arrow)


def count(warehouse: Warehouse, files: Sequence[FileScan]) -> Found:
    def of(file: FileScan) -> Found:
        """A write's mutations are all in one file."""
        writes, mutations, compacted, starts = [NO_INDEXES], Counter[int](), 0, list[int]()
        for batch in file.read(["run", "statement", "token", "settled", "start"]):
            starts = [
                int(end(np.append(numbers(batch["start"]), starts or NO_INDEXES))) for end in (np.min, np.max)
            ]
            rows = batch.filter(~np.asarray(batch["settled"]))
            compacted += len(batch) - len(rows)
            writes.append(
                mixed(delivery_numbers(rows).view(np.uint64)).view(np.int64) + numbers(rows["token"])
            )
            runs, sizes = np.unique(numbers(rows["run"]), return_counts=True)
            mutations.update(dict(zip(runs.tolist(), sizes.tolist(), strict=True)))
        return Found(len(np.unique(np.concatenate(writes))), mutations, compacted, starts)

    return sum(scan_each(Executors(warehouse), files, lambda own: sum(map(of, own), Found())), Found())


def preview(removal: Removal, warnings: list[str]) -> RunSummary:
    return with_removal(RunSummary(None, InputCounts(), warnings=warnings), removal)


def run_removal(warehouse: Warehouse, removal: Removal, warnings: list[str]) -> RunSummary:
    return run_planned(warehouse, lambda: _plan(warehouse, removal, warnings))


def _plan(warehouse: Warehouse, removal: Removal, warnings: list[str]) -> RunContext:
    """The caller holds the lock. The run changes no setting, and leaves the schema as it is."""
    state, nonce = warehouse.state, secrets.token_hex(6)
    with state.transaction():
        _drop_checkpoints(warehouse, removal)
        run = RunContext(warehouse, state.runs.begin(holds_lock=True, lineage=Lineage(removal.command)))
    with run.stage("plan"):
        base = run.base
        plan = Plan(
            schema=base.schema,
            table_changes=[],
            splits=[],
            offsets={},
            rejected_files=[],
            options=RunOptions(),
            clock=base.clock,
            open_bounds=warehouse.settings.open_bounds == "explicit",
            counts=InputCounts(),
            warnings=warnings,
            nonce=nonce,
            folders=table_folders(base.schema, base, run_label(run.id, nonce)),
            now=times.now(),
            table_options={id_: stored.options for id_, stored in base.tables.items()},
            removal=removal,
        )
        run.save("plan", plan)
    return run


def _drop_checkpoints(warehouse: Warehouse, removal: Removal) -> None:
    """Those that may hold what goes. They are only a cache, so this is harmless if the run fails."""
    published = before = warehouse.state.published()
    first_run = min(removal.revert.runs, default=0) if removal.revert else 0
    for table in map(before.schema.tables.__getitem__, removal.writes):
        if (stored := before.stored(table)).checkpoint and stored.checkpoint.run >= first_run:
            published = published.with_stored(table, replace(stored, checkpoint=None))
    if published is not before:
        warehouse.state.publish(published)
