"""`cdclog revert`: takes back the writes of a run or of a file, as a run of its own."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from cdclog import serde
from cdclog.cql.schema.model import Table
from cdclog.engine.deliveries import DELIVERY_COLUMNS, delivery_number
from cdclog.engine.mutation_schema import HEADER
from cdclog.errors import InputError
from cdclog.execution.errors import explained
from cdclog.execution.selection import Executors
from cdclog.execution.shuffle import scan_cost, scan_tasks
from cdclog.iceberg.file_scan import FileScan, RowFilter, where
from cdclog.maintenance.expire import alone
from cdclog.maintenance.reverted_inputs import Chosen, of_file, of_run
from cdclog.pipeline.rejects.removal import dismiss
from cdclog.pipeline.removal.counting import Found, count, pending_rows, stored_mutations
from cdclog.pipeline.removal.plan import preview, run_removal
from cdclog.pipeline.removal.request import Removal, Revert
from cdclog.pipeline.runner import recover, restate
from cdclog.pipeline.summary import RunSummary
from cdclog.state_store.published import TableState
from cdclog.state_store.source_offsets import StoredInput
from cdclog.times import BEGINNING, to_text
from cdclog.warehouse import Warehouse

_WRITE = pa.schema(map(HEADER.field, ("token", "start", "tiebreak")))
_SPEEDUP = 16  # of reading a few columns, over parsing the whole file

logger = logging.getLogger(__name__)


def revert(
    warehouse: Warehouse, run: int | None, file: str | None, dry_run: bool, reread: bool = False
) -> RunSummary:
    if (run is None) == (file is None):
        raise InputError("revert takes either a run or a file")
    if reread and file is None:
        raise InputError("only a file can be read again: give --reread with --file")
    with alone(warehouse, dry_run), explained(warehouse):
        finished = None if dry_run else recover(warehouse)
        chosen = of_run(warehouse, run) if run is not None else of_file(warehouse, file or "", reread)
        request = _request(chosen.inputs)
        writes, warnings = _effects(warehouse, chosen, request)
        for warning in warnings:
            logger.warning(warning)
        removal = Removal(f"revert {chosen.argument}", writes, request, None, chosen.rewind, chosen.rejects)
        if dry_run:
            return preview(removal, warnings)
        if writes or chosen.rewind.locations:
            restate(warehouse)
            return run_removal(warehouse, removal, warnings)
        for selection in chosen.rejects:
            dismiss(warehouse, selection, dry_run=False)
        return finished if finished and finished.is_removal else preview(removal, warnings)


def _effects(warehouse: Warehouse, chosen: Chosen, request: Revert) -> tuple[dict[str, int], list[str]]:
    """How many writes go from each table that changes, and the warnings."""
    published, writes, warnings = warehouse.state.published(), {}, list(chosen.warnings)
    for name, table in sorted(published.schema.tables.items()):
        stored, files = published.stored(table), stored_mutations(warehouse, published, table)
        _refuse_compacted(warehouse, chosen, table, stored, found := count(warehouse, request.select(files)))
        if found.writes:
            writes[name] = found.writes
            warnings += _delivered_again(warehouse, name, request, files, found)
        if stored.pending and (rows := pending_rows(warehouse, table, stored.pending, request)):
            writes[name] = found.writes
            warnings.append(f"{name}: rows of incomplete CDC batches that go too: {rows:,}")
    if rejects := sum(dismiss(warehouse, selection, dry_run=True) for selection in chosen.rejects):
        warnings.append(f"rejects that go with the writes of {chosen.name}: {rejects:,}")
    return writes, warnings


def _request(inputs: Sequence[StoredInput]) -> Revert:
    edges = [
        edge
        for own in inputs
        for edge in (
            delivery_number(own.run, own.first_statement),
            delivery_number(own.run + 1) if own.end is None else delivery_number(own.run, own.end),
        )
    ]
    return Revert(edges, [(own.run, own.first_statement) for own in inputs])


def _refuse_compacted(
    warehouse: Warehouse, chosen: Chosen, table: Table, stored: TableState, found: Found
) -> None:
    """Compaction leaves no trace of a write that has no live cell, so the mutations are counted."""
    reached = [own for own in chosen.inputs if own.run <= stored.compacted_run]
    delivered = sum(_mutations(warehouse, own, table) for own in reached)
    left = sum(count for run, count in found.mutations.items() if run <= stored.compacted_run)
    if found.compacted or (delivered > left and stored.compaction_watermark > BEGINNING):
        raise InputError(
            f"{chosen.name} cannot be taken back: `expire` has compacted some of its writes to "
            f"{table.full_name}, with the history up to {to_text(stored.compaction_watermark)}, so what they "
            "replaced is gone. Correct the rows with newer writes, or remove a partition with `cdclog erase`"
        )


def _mutations(warehouse: Warehouse, own: StoredInput, table: Table) -> float:
    """If an earlier format did not count them, any may be gone of a table that the run wrote to."""
    if own.mutations is not None:
        return own.mutations.get(table.id, 0)
    record = warehouse.state.runs.get(own.run)
    assert record and record.summary
    return float("inf") if table.full_name in serde.loads(RunSummary, record.summary).tables else 0


def _delivered_again(
    warehouse: Warehouse, table: str, request: Revert, files: list[FileScan], found: Found
) -> Iterator[str]:
    own, others = request.select(files), RowFilter(DELIVERY_COLUMNS, lambda rows: ~request.includes(rows))
    span = ("start", ">=", min(found.starts)), ("start", "<", max(found.starts) + 1)
    rest = [replace(file, row_filter=others) for file in where(files, *span)]
    executor = Executors(warehouse).for_cost(scan_cost(files) // _SPEEDUP)
    reverted, kept = (
        executor.generate(
            lambda task: (batch for file in task for batch in file.read(_WRITE.names)),
            _WRITE,
            scan_tasks(scans, executor.cores),
        )
        for scans in (own, rest)
    )
    both = kept.join(reverted, _WRITE.names, "left_semi").distinct()
    if staying := sum(both.collect(lambda _, batches: [sum(map(len, batches))])):
        yield f"{table}: writes that stay in the log, as other input delivered them too: {staying:,}"
