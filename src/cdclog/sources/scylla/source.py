"""Plans the reading of a cluster's tables: takes their schema and generations, and shares out the scans."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from cdclog.cql.schema.model import Table
from cdclog.errors import InputError
from cdclog.filesystem import written_whole
from cdclog.pipeline.generations import add_generations
from cdclog.sources.files.format_selection import check_table
from cdclog.sources.scylla.address import Address
from cdclog.sources.scylla.client import Connection
from cdclog.sources.scylla.config import ClusterSettings
from cdclog.sources.scylla.describe import describe
from cdclog.sources.scylla.offsets import ClusterOffset, LogPosition
from cdclog.sources.scylla.scans import Scan, Streams, log_scans, token_scans
from cdclog.sources.scylla.schema_sync import in_step
from cdclog.sources.scylla.topology import Topology
from cdclog.sources.scylla.windows import Calendar, Window
from cdclog.sources.split_planner import SplitPlanner
from cdclog.sources.splits import Content, Layout, SplitInput
from cdclog.state_store.store import IMPORTED_ORIGIN
from cdclog.times import to_text
from cdclog.warehouse import Warehouse

logger = logging.getLogger(__name__)


@dataclass
class ScyllaSource:
    warehouse: Warehouse
    planner: SplitPlanner
    folder: str  # for the files of stream ids
    progress: dict[int, ClusterOffset] = field(default_factory=dict)  # by table, once the run has published

    def visit_all(self, inputs: Iterable[str]) -> None:
        addresses = list(dict.fromkeys(map(Address.parse, inputs)))
        if not addresses:
            return
        names = [address.full_name for address in addresses]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"two inputs name the table {twice[0]}")
        settings, scans = ClusterSettings.of(self.warehouse.settings), []
        for address in addresses:
            with Connection(settings.at(address)) as connection:
                content, own = self._visit(connection, address)
            source = SplitInput(str(address), Layout(content, "cluster", address.full_name))
            scans += [(source, scan) for scan in own]
        self.planner.add_scans(scans)

    def _visit(self, connection: Connection, address: Address) -> tuple[Content, Sequence[Scan]]:
        # The time comes first, so that all we learn afterwards is recent enough for the writes before it.
        now = connection.now()
        described, topology = describe(connection, address), Topology(connection, address)
        check_table(described.table, Content.LOG)
        self.planner.schema = in_step(self.planner.schema, described.table)
        table = self.planner.schema.tables[address.full_name]
        last = self.warehouse.state.offsets.progress(table.id, ClusterOffset)
        calendar = Calendar(
            address, connection.settings, now, topology.starts, described.table.current.cdc.ttl
        )

        scans: Sequence[Scan]
        if is_snapshot := self.planner.options.snapshot:
            self._check_snapshot(address, table, last)
            position: LogPosition | None = calendar.at_snapshot()
            self._import(topology, calendar.at_snapshot().generation)
            scans = token_scans(connection.settings.tasks)
            logger.info("Taking a snapshot of %s", address)
        else:
            folded = self.warehouse.state.published().stored(table).horizon
            windows, position = calendar.windows(_position(address, table, last, described.log_id), folded)
            scans = log_scans(self._with_streams(topology, table, windows), connection.settings.tasks)
            if windows:
                span = to_text(windows[0].begin), to_text(windows[-1].end)
                logger.info("Taking the log of %s from %s to %s", address, *span)
        if scans and position:
            self.progress[table.id] = ClusterOffset(described.log_id, table.current.epoch, position)
        return Content.ROWS if is_snapshot else Content.LOG, scans

    def _check_snapshot(self, address: Address, table: Table, last: ClusterOffset | None) -> None:
        if self.planner.options.timestamp_column:
            raise InputError(
                f"{address}: a cluster gives each cell's timestamp, so leave out timestamp_column"
            )
        if last and last.epoch == table.current.epoch:
            raise InputError(
                f"{address} has been read before, and a snapshot can only be the starting state: "
                f"leave out --snapshot, or first run a file that says TRUNCATE {table.full_name};"
            )

    def _import(self, topology: Topology, oldest: int) -> None:
        known = {g.start for g in self.warehouse.state.generations() if g.table == topology.table}
        new = [topology.generation(s) for s in topology.starts if s >= oldest and s not in known]
        add_generations(self.warehouse, new, IMPORTED_ORIGIN, replace_default=True)

    def _with_streams(
        self, topology: Topology, table: Table, windows: list[Window]
    ) -> list[tuple[Window, Streams]]:
        if not windows:
            return []
        self._import(topology, windows[0].generation)
        timeline, found = self.warehouse.state.timeline(table, self.warehouse.state.published()), []
        for window in windows:
            for interval in (i for i in timeline if i.begin < window.end and window.begin < i.end):
                generation = interval.generation
                own = (window.generation, topology.table, IMPORTED_ORIGIN)
                if (generation.start, generation.table, generation.origin) != own:
                    raise InputError(
                        f"the warehouse has a generation at {generation.label} that is not this cluster's, "
                        f"so it cannot take the log of {table.full_name}: use a warehouse for each cluster"
                    )
                with written_whole(file := f"{self.folder}/{generation.id}") as sink:
                    sink.write(self.warehouse.state.streams(generation).ids)
                found.append((window, Streams(file, 0, generation.streams)))
        return found


def _position(address: Address, table: Table, last: ClusterOffset | None, log_id: str) -> LogPosition | None:
    if not last:
        return None
    if last.log_id != log_id:
        raise InputError(
            f"{address}: this is not the log that the warehouse has read: it was dropped and made again, or "
            f"this is another cluster. To start over, run a file that says DROP TABLE {table.full_name};"
        )
    # After a TRUNCATE, a write that is read again would count as new.
    return (
        last.position
        if last.epoch == table.current.epoch
        else replace(last.position, floor=last.position.until)
    )
