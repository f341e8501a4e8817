"""Counts the stored writes that a revert or an erasure is about."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from cdclog.additive import Additive
from cdclog.cql.schema.model import Table
from cdclog.engine.columnar.arrays import NO_INDEXES, numbers
from cdclog.engine.deliveries import DELIVERY_COLUMNS, delivery_numbers
from cdclog.engine.mutation_schema import Op
from cdclog.engine.ring.tokens import mixed
from cdclog.execution.selection import Executors
from cdclog.execution.shuffle import scan_each
from cdclog.filesystem import sizes_in
from cdclog.iceberg.data_files import mutation_fields
from cdclog.iceberg.file_scan import FileScan
from cdclog.pipeline.removal.request import Revert
from cdclog.sources.tabular.reassembly import pending_schema
from cdclog.state_store.published import PendingRows, Published
from cdclog.warehouse import Warehouse


@dataclass(frozen=True)
class Found(Additive):
    writes: int = 0
    mutations: Counter[int] = field(default_factory=Counter)  # by run
    compacted: int = 0  # checkpoint rows, which count as neither
    starts: list[int] = field(default_factory=list)  # each file's first and last

    @property
    def total(self) -> int:
        return self.writes + self.compacted


def stored_mutations(warehouse: Warehouse, published: Published, table: Table) -> list[FileScan]:
    ref = published.stored(table).writes
    return warehouse.files_of(ref, mutation_fields(table, ref).arrow)


def count(warehouse: Warehouse, files: Sequence[FileScan]) -> Found:
    def of(file: FileScan) -> Found:
        """A write's mutations are all in one file."""
        writes, mutations, compacted, starts = [NO_INDEXES], Counter[int](), 0, list[int]()
        live = file.where(("op", "!=", Op.WATERMARK.value))
        for batch in live.read(["run", "statement", "token", "settled", "start"]):
            seen = np.append(numbers(batch["start"]), starts or NO_INDEXES)
            starts = [int(seen.min()), int(seen.max())]
            rows = batch.filter(~np.asarray(batch["settled"]))
            compacted += len(batch) - len(rows)
            writes.append(
                mixed(delivery_numbers(rows).view(np.uint64)).view(np.int64) + numbers(rows["token"])
            )
            runs, sizes = np.unique(numbers(rows["run"]), return_counts=True)
            mutations.update(dict(zip(runs.tolist(), sizes.tolist(), strict=True)))
        return Found(len(np.unique(np.concatenate(writes))), mutations, compacted, starts)

    return sum(scan_each(Executors(warehouse), files, lambda own: sum(map(of, own), Found())), Found())


def pending_rows(warehouse: Warehouse, table: Table, pending: PendingRows, request: Revert) -> int:
    executor = Executors(warehouse).for_cost(sum(sizes_in(pending.folder).values()))
    rows = executor.read_files(pending_schema(table), pending.files()).select(*DELIVERY_COLUMNS)
    return sum(rows.collect(lambda _, batches: [sum(int(request.includes(own).sum()) for own in batches)]))
