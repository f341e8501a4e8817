"""Renews a table's checkpoint, once runs have replayed about as much as that costs."""

import logging
import secrets
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.parquet as pq

from cdclog import times
from cdclog.additive import Additive
from cdclog.cql.schema.model import Table
from cdclog.engine.mutation_schema import STREAM
from cdclog.engine.select import compact, split_at
from cdclog.errors import PlatformError
from cdclog.execution.base import Batches
from cdclog.execution.errors import explained
from cdclog.execution.selection import Executors
from cdclog.execution.shuffle import BY_TOKEN, shuffle
from cdclog.filesystem import flush, names_in, remove_folder
from cdclog.iceberg.data_files import mutations_writer
from cdclog.iceberg.manifests import NewFile
from cdclog.query.replay import Replay
from cdclog.state_store.published import Checkpoint, TableState
from cdclog.warehouse import Warehouse

FOLDER = "checkpoints"
LEAST_REPLAYED = 200_000  # about what the fixed cost of a checkpoint is worth

_COMPACTED, _RECENT = "compacted", "recent"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Written(Additive):
    sizes: dict[str, int] = field(default_factory=dict)  # by file name
    rows: int = 0

    def of(self, kind: str) -> dict[str, int]:
        return {name: size for name, size in self.sizes.items() if name.startswith(kind)}


def horizon(warehouse: Warehouse, watermark: int) -> int:
    """How far a checkpoint may reach, given the table's newest plausible timestamp."""
    return max(min(watermark, times.now()) - warehouse.settings.checkpoint_lag, times.BEGINNING)


def is_due(stored: TableState) -> bool:
    cost = found.rows if (found := stored.checkpoint or stored.writes) else 0
    return bool(stored.writes) and stored.replayed >= max(cost // 2, LEAST_REPLAYED)


def renew_checkpoints(executors: Executors, run: int) -> None:
    """Call this under the lock, once `run` is published. A failure only leaves later runs more to replay."""
    warehouse = executors.warehouse
    published = warehouse.state.published()
    for table in published.schema.tables.values():
        if is_due(stored := published.stored(table)):
            logger.info("Writing a checkpoint of %s", table.full_name)
            try:
                with explained(warehouse):
                    write_checkpoint(executors, table, run, horizon(warehouse, stored.watermark))
            except PlatformError as error:
                logger.warning("the checkpoint of %s could not be written: %s", table.full_name, error)


def write_checkpoint(executors: Executors, table: Table, run: int, until: int) -> None:
    warehouse, state = executors.warehouse, executors.warehouse.state
    stored = state.published().stored(table)
    replay = Replay(executors, table, stored, table.current.epoch)
    assert stored.writes
    old, schema = replay.checkpoint, replay.schema
    until = max(until, old.until) if old else until
    parent = f"{FOLDER}/{table.id}"
    folder = f"{parent}/{run}-{secrets.token_hex(6)}"
    location = f"{warehouse.storage}/{folder}"
    # An export may be reading the last one. Any other is older still, or was never finished.
    for name in names_in(f"{warehouse.storage}/{parent}"):
        if not old or f"{parent}/{name}" != old.folder:
            state.require_unchanged()
            remove_folder(f"{warehouse.storage}/{parent}/{name}")

    def write(task: int, mutations: Batches) -> Iterator[_Written]:
        sinks, writers, rows = dict[str, NewFile](), dict[str, pq.ParquetWriter](), 0

        def add(kind: str, batch: pa.RecordBatch) -> None:
            nonlocal rows
            if len(batch):
                if kind not in sinks:
                    sinks[kind] = stack.enter_context(NewFile(location, f"{kind}-{task:05}"))
                    writers[kind] = stack.enter_context(mutations_writer(sinks[kind], schema))
                writers[kind].write_batch(batch.drop_columns(STREAM))
                rows += len(batch)

        def early() -> Batches:
            for before, after in split_at(mutations, until):
                add(_RECENT, after)
                yield before

        with ExitStack() as stack:
            for batch in compact(table, early()):
                add(_COMPACTED, batch)
        files = (sink.written for sink in sinks.values())
        yield _Written({file.location.rpartition("/")[2]: file.size for file in files}, rows)

    rows = (old or stored.writes).rows
    written = sum(shuffle(executors.spark, replay.for_table(), BY_TOKEN, rows, write), _Written())
    flush(location)
    files = written.of(_COMPACTED), written.of(_RECENT)
    checkpoint = Checkpoint(run, table.current.epoch, until, folder, *files, written.rows)
    state.publish(state.published().with_stored(table, replace(stored, checkpoint=checkpoint, replayed=0)))
