"""Renews a table's checkpoint, once runs have replayed about as much as that costs."""

import logging
import re
import secrets
from dataclasses import dataclass, field, replace

from cdclog import times
from cdclog.additive import Additive
from cdclog.cql.schema.model import Table
from cdclog.engine.select import compact, split_at
from cdclog.errors import PlatformError
from cdclog.execution.base import Batches
from cdclog.execution.errors import explained
from cdclog.execution.selection import Executors
from cdclog.execution.shuffle import BY_TOKEN, shuffle
from cdclog.filesystem import flush, names_in, remove_folder, write_whole
from cdclog.iceberg.file_scan import FileScan
from cdclog.iceberg.manifests import DataFile, Manifest
from cdclog.iceberg.task_file import MutationFile
from cdclog.pipeline.check_inputs import EarlierRuns
from cdclog.quality.reference.state_digest import StateDigest, state_digest
from cdclog.query.replay import Replay
from cdclog.state_store.published import Checkpoint, TableState
from cdclog.warehouse import Warehouse

LEAST_REPLAYED = 200_000  # about what the fixed cost of a checkpoint is worth

_FOLDER, _UNUSED = "checkpoints", re.compile(r"unused-since-(\d+)")
_NAME = re.compile(r"\d+-\d+-[0-9a-f]{12}")  # Others may keep their own files in a folder of that name.

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Written(Additive):
    compacted: list[DataFile] = field(default_factory=list)
    recent: list[DataFile] = field(default_factory=list)
    rows: int = 0


def horizon(warehouse: Warehouse, watermark: int) -> int:
    """How far a checkpoint may reach, given the table's newest plausible timestamp."""
    return max(min(watermark, times.now()) - warehouse.settings.checkpoint_lag, times.BEGINNING)


def _is_due(stored: TableState) -> bool:
    cost = found.rows if (found := stored.checkpoint or stored.writes) else 0
    return bool(stored.writes) and stored.replayed >= max(cost // 2, LEAST_REPLAYED)


def renew_checkpoints(executors: Executors, run: int) -> None:
    """Call this under the lock, once `run` is published. A failure only leaves later runs more to replay."""
    warehouse, state = executors.warehouse, executors.warehouse.state
    published = state.published()
    for table in published.schema.tables.values():
        if not _is_due(stored := published.stored(table)):
            continue
        logger.info("Writing a checkpoint of %s", table.full_name)
        try:
            with explained(warehouse):
                # First, so that an attempt that fails is not made again after every run.
                state.publish(state.published().with_stored(table, replace(stored, replayed=0)))
                write_checkpoint(executors, table, run, horizon(warehouse, stored.watermark))
                remove_old_checkpoints(warehouse)
        except PlatformError as error:
            logger.warning("run %d is published, but a checkpoint could not be written: %s", run, error)


def write_checkpoint(executors: Executors, table: Table, run: int, until: int) -> None:
    warehouse, state = executors.warehouse, executors.warehouse.state
    stored = state.published().stored(table)
    assert stored.writes
    replay = Replay(executors, table, stored, table.current.epoch)
    old, schema = replay.checkpoint, replay.schema
    until = max(until, old.until) if old else until
    folder = f"{_FOLDER}/{table.id}-{run}-{secrets.token_hex(6)}"
    location = f"{warehouse.storage}/{folder}"

    def write(task: int, mutations: Batches) -> list[_Written]:
        compacted, recent = (
            MutationFile(location, f"{kind}-{task}", schema) for kind in ("compacted", "recent")
        )

        def early() -> Batches:
            for before, after in split_at(mutations, until):
                recent.write(after)
                yield before

        with compacted, recent:
            for batch in compact(table, early()):
                compacted.write(batch)
        return [_Written(compacted.written, recent.written, compacted.rows + recent.rows)]

    rows = (old or stored.writes).rows
    written = sum(shuffle(executors.spark, replay.for_table(), BY_TOKEN, rows, write), _Written())
    flush(location)
    _verify(executors, table, stored, FileScan.of([*written.compacted, *written.recent], schema), until, rows)
    files = _sizes(written.compacted), _sizes(written.recent)
    checkpoint = Checkpoint(run, table.current.epoch, until, folder, *files, written.rows)
    state.publish(state.published().with_stored(table, replace(stored, checkpoint=checkpoint, replayed=0)))


def _verify(
    executors: Executors, table: Table, stored: TableState, files: list[FileScan], until: int, rows: int
) -> None:
    """Emit and the checks both start from a checkpoint, so a wrong one would vouch for every later image."""

    def digest(mutations: list[FileScan]) -> StateDigest:
        found = shuffle(
            executors.spark, mutations, BY_TOKEN, rows, lambda _, own: [state_digest(table, own, until)]
        )
        return sum(found, StateDigest())

    history = EarlierRuns(executors, table, stored, table.current.epoch).everything()
    expected, found = executors.spark.concurrently(digest, [history, files])
    expected.require(found, f"the checkpoint of {table.full_name}")


def _sizes(files: Manifest) -> dict[str, int]:
    return {file.location.rpartition("/")[2]: file.size for file in files}


def _unused(warehouse: Warehouse) -> set[str]:
    """The folders of those that were replaced, dropped or never finished."""
    names = names_in(f"{warehouse.storage}/{_FOLDER}")
    found = {f"{_FOLDER}/{name}" for name in names if _NAME.fullmatch(name)}
    tables = warehouse.state.published().tables.values()
    warehouse.state.require_unchanged()
    return found - {stored.checkpoint.folder for stored in tables if stored.checkpoint}


def remove_checkpoints(warehouse: Warehouse, table: Table) -> None:
    """The table's unused ones, at once."""
    for folder in _unused(warehouse):
        if folder.startswith(f"{_FOLDER}/{table.id}-"):
            remove_folder(f"{warehouse.storage}/{folder}")


def remove_old_checkpoints(warehouse: Warehouse) -> None:
    """An unused one waits, as an export may be reading it."""
    for folder in _unused(warehouse):
        location, now = f"{warehouse.storage}/{folder}", times.now()
        marks = [int(mark[1]) for name in names_in(location) if (mark := _UNUSED.fullmatch(name))]
        if now - min(marks, default=now) >= warehouse.settings.snapshot_retention:
            remove_folder(location)
        elif not marks:
            write_whole(f"{location}/unused-since-{now}", b"")
