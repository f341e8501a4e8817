"""The ScyllaDB source: imports each table's schema and generations, and plans the scans of it."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

from cdclog.config import Settings
from cdclog.cql.schema.model import Table
from cdclog.cql.schema.sync import synced
from cdclog.engine.ring.generations import Generation
from cdclog.errors import InputError
from cdclog.filesystem import written_whole
from cdclog.sources.base import Found, PlanningContext, ReadContext, Source
from cdclog.sources.scylla import reader, snapshot
from cdclog.sources.scylla.client import Connection
from cdclog.sources.scylla.config import SCHEME, Address, ClusterSettings
from cdclog.sources.scylla.describe import describe
from cdclog.sources.scylla.generation_import import IncompleteError
from cdclog.sources.scylla.offsets import (
    ClusterOffset,
    ClusterOffsets,
    LogPosition,
    Window,
    WindowPlanner,
)
from cdclog.sources.scylla.probe import LogProbe
from cdclog.sources.scylla.release import Release
from cdclog.sources.scylla.renames import keys_lost_until
from cdclog.sources.scylla.splits import SCAN_JSON, Scan, Streams, log_scans, token_scans
from cdclog.sources.scylla.topology import Topology
from cdclog.sources.split_planner import SplitPlanner
from cdclog.sources.splits import Content, Layout, Split, SplitInput
from cdclog.sources.tabular.raw_batch import RawBatch, check_table
from cdclog.state_store.source_offsets import SourceOffsets
from cdclog.state_store.store import IMPORTED_ORIGIN
from cdclog.times import BEGINNING, SECOND, to_text

# Nobody knows how many rows a scan will give, so scans share half of a run's statement numbers.
_NUMBERS_FOR_SCANS, _MAX_SCAN_ROWS = 2**35, 2**31
_SCAN_COST = 2**28 + 1  # more than any task is given, so that each scan gets one to itself

logger = logging.getLogger(__name__)


class ScyllaSource(Source):
    offsets_type = ClusterOffsets

    def __init__(self, context: PlanningContext, inputs: Sequence[str]) -> None:
        super().__init__(context, inputs)
        self._planner, self._state = context.planner, context.warehouse.state
        self._offsets = ClusterOffsets({})
        self._idle: dict[int, ClusterOffset] = {}  # by the id of a table that needs no run

    def plan_splits(self) -> None:
        if not self.inputs or self._planner.errors:  # A bad schema file is reported without connecting.
            return
        addresses = list(dict.fromkeys(map(Address.parse, self.inputs)))
        require_one_each(addresses)
        settings, scans = ClusterSettings.of(self.context.warehouse.settings).for_planning(), []
        before = self._planner.schema
        for address in addresses:
            location = f"{SCHEME}/{address.full_name}"  # through whichever hosts
            self.context.found[location] = Found(is_new=True)
            with Connection(settings.at(address)) as connection:
                content, own = self._plan_table(connection, address)
            self.context.found[location] = Found(is_new=bool(own))
            scans += [(address, content, scan) for scan in own]
        add_scans(self._planner, scans)
        self._planner.apply_options()  # Other images are a change of schema too.
        self.context.has_new_schema |= self._planner.schema != before
        self.context.counts["cluster_tables"] = len(addresses)

    def pending_offsets(self) -> ClusterOffsets:
        return self._offsets

    def end_planning(self, starts_run: bool) -> None:
        if self._idle:
            self._state.require_unchanged()  # The probe went by what was published then.
            self._state.offsets.record_table_offsets(self._idle)

    @staticmethod
    def task_settings(settings: Settings, splits: Sequence[Split]) -> ClusterSettings:
        return ClusterSettings.of(settings).shared_by(len(splits))

    @staticmethod
    def read(split: Split, context: ReadContext) -> Iterator[RawBatch]:
        return reader.read_split(split, context.resolver(split.source.layout.table).table, context.settings)

    @staticmethod
    def read_until(store: SourceOffsets, table: int) -> int | None:
        return offset.position.until if (offset := store.table_offset(table, ClusterOffset)) else None

    def _plan_table(self, connection: Connection, address: Address) -> tuple[Content, Sequence[Scan]]:
        # The time comes first, so that all we learn afterwards is recent enough for the writes before it.
        now = connection.now()
        release, settings = Release.of(connection), connection.settings
        theirs, log_id, has_tablets = describe(connection, address, release)
        check_table(theirs, Content.LOG)
        before = self._planner.schema.tables.get(address.full_name)
        self._planner.schema = synced(self._planner.schema, theirs)
        table = self._planner.schema.tables[address.full_name]
        last = self._state.offsets.table_offset(table.id, ClusterOffset)
        renamed_until = keys_lost_until(connection, theirs, before, last)

        topology = Topology(connection, address, has_tablets)
        reach = last and min(last.position.generation, last.position.until - settings.overlap * SECOND)
        starts = topology.starts(self._known_starts(topology), reach or BEGINNING, self.context.warn)
        window_planner = WindowPlanner(address, settings, now, starts, theirs.current.cdc.ttl)

        def offset_at(position: LogPosition) -> ClusterOffset:
            return ClusterOffset(log_id, table.current.epoch, position, renamed_until)

        if self._planner.options.snapshot:
            self._check_snapshot(address, table, last)
            self._import_generations(topology, window_planner, window_planner.at_snapshot().generation)
            self._offsets.tables[table.id] = offset_at(window_planner.at_snapshot())
            logger.info("Taking a snapshot of %s", address)
            scans = token_scans(settings.tasks)
            return Content.ROWS, [replace(scan, bypasses_cache=release.is_scylla) for scan in scans]

        resumed, revision = _position(address, table, last, log_id), self._state.revision
        windows, position = self._windows(window_planner, table, resumed, renamed_until)
        if not position:
            return Content.LOG, []
        if windows:
            self._import_generations(topology, window_planner, windows[0].generation)
        offset, parts = offset_at(position), self._with_generations(topology, table, windows)
        # A new generation or definition takes a run, whatever the log holds.
        is_unchanged = self._state.revision == revision and table == before
        probe = LogProbe(connection, self.context.warehouse, table)
        if last and is_unchanged and offset.continues(last) and probe.is_idle(parts, last.position.until):
            self._idle[table.id] = offset
            return Content.LOG, []

        self._offsets.tables[table.id] = offset
        if windows:
            span = to_text(windows[0].begin), to_text(windows[-1].end)
            logger.info("Reading the log of %s from %s to %s", address, *span)
        shares = log_scans(
            [(window, self._staged(generation)) for window, generation in parts], settings.tasks
        )
        return Content.LOG, [replace(share, renamed_until=renamed_until) for share in shares]

    def _windows(
        self, planner: WindowPlanner, table: Table, last: LogPosition | None, renamed_until: int
    ) -> tuple[list[Window], LogPosition | None]:
        """The overlap keeps out of compacted history, and of rows that have since lost a key."""
        skipped_until = min(renamed_until, last.until) if last else BEGINNING
        if last and max(last.until - planner.settings.overlap * SECOND, last.floor) < skipped_until:
            self.context.warn(
                f"{planner.address}: a key column was renamed, so the log before {to_text(skipped_until)} "
                "is not read again for late writes"
            )
        watermark = self._state.published().stored(table).compaction_watermark
        return planner.windows(last, max(watermark, renamed_until - 1))

    def _check_snapshot(self, address: Address, table: Table, last: ClusterOffset | None) -> None:
        snapshot.check_options(address, self._planner.options)
        if last and last.epoch == table.current.epoch:
            raise snapshot.repeated(address, "has been read before")

    def _known_starts(self, topology: Topology) -> set[int]:
        return {g.start for g in self._state.generations() if g.table == topology.table}

    def _import_generations(self, topology: Topology, planner: WindowPlanner, oldest: int) -> None:
        known, new = self._known_starts(topology), []
        for start in (start for start in planner.starts if start >= oldest and start not in known):
            try:
                new.append(topology.generation(start))
            except IncompleteError as error:
                if start == oldest or start < planner.end:
                    raise
                self.context.warn(f"{planner.address}: {error}. This run does not need it yet")
        assert self.context.import_generations
        self.context.import_generations(new)

    def _with_generations(
        self, topology: Topology, table: Table, windows: list[Window]
    ) -> list[tuple[Window, Generation]]:
        timeline, found = self._state.timeline(table, self._state.published()), []
        for window in windows:
            for interval in (i for i in timeline if i.begin < window.end and window.begin < i.end):
                generation = interval.generation
                own = (window.generation, topology.table, IMPORTED_ORIGIN)
                if (generation.start, generation.table, generation.origin) != own:
                    raise InputError(
                        f"the warehouse has a generation at {generation.label} that is not this cluster's, "
                        f"so it cannot ingest the log of {table.full_name}: use a warehouse for each cluster"
                    )
                found.append((window, generation))
        return found

    def _staged(self, generation: Generation) -> Streams:
        with written_whole(file := f"{self.context.staging}/streams/{generation.id}") as sink:
            sink.write(self._state.streams(generation).ids)
        return Streams(file, 0, generation.streams)


def require_one_each(addresses: Sequence[Address]) -> None:
    names = [address.full_name for address in addresses]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"two inputs name the table {twice[0]}")


def add_scans(planner: SplitPlanner, scans: Sequence[tuple[Address, Content, Scan]]) -> None:
    for address, content, scan in scans:
        source = SplitInput(str(address), Layout(content, "cluster", address.full_name))
        rows, as_json = min(_NUMBERS_FOR_SCANS // len(scans), _MAX_SCAN_ROWS), SCAN_JSON.dump_python(scan)
        planner.add(Split(source, rows, _SCAN_COST, is_counted=False, scan=as_json))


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
