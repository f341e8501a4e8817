"""A session that answers cdclog's queries from lists, and a warehouse that follows it with no Spark."""

import re
import struct
import uuid
from collections import Counter
from dataclasses import dataclass, field

from cassandra import cqltypes

from cdclog.config import Settings
from cdclog.errors import InputError
from cdclog.options import RunOptions
from cdclog.pipeline.plan import NothingNew, plan
from cdclog.sources.bad_records import BadRecords
from cdclog.sources.scylla.client import Page, UnauthorizedError
from cdclog.state_store.published import Published
from cdclog.warehouse import Warehouse
from tests.support.ring import Ring, timeuuid

SECOND, DAY = 1_000_000, 86_400_000_000
NOON = 1_772_452_800 * SECOND
ADDRESS = "scylla://127.0.0.1:9042/ks.t"
_STREAMS = cqltypes.SetType.apply_parameters([cqltypes.BytesType])


def integer(number, code="i"):
    return struct.pack(f">{code}", number)


@dataclass
class FakeCluster:
    now: int = NOON
    name: str = "t"
    columns: str = "pk int PRIMARY KEY, v text"
    types: tuple = ()
    cdc: str = "'enabled': 'true', 'ttl': '86400'"
    log_id: uuid.UUID | None = field(default_factory=uuid.uuid4)
    rings: list = field(default_factory=lambda: [Ring((NOON - 400 * DAY) // 1000)])
    log: list = field(default_factory=list)  # of (micros, cells)
    base: list = field(default_factory=list)  # of (token, cells by selector)
    errors: list = field(default_factory=list)  # raised in turn by reads of the log; None lets one through
    requests: list = field(default_factory=list)
    page_size: int = 2
    seconds_a_read: int = 0
    nodes: int = 1
    sessions: int = 0
    version: str | None = "2025.4.1-0.20260105.0123456789ab"  # None for Cassandra
    forbidden: tuple = ()  # tables without a grant
    options: str | None = None  # of the table, in place of the cdc option
    indexes: tuple = ()
    written_ranges: dict = field(default_factory=dict)  # by a ring's start, if it lacks some
    dropped: dict = field(default_factory=dict)  # the log's columns, and when
    table_id: uuid.UUID = field(default_factory=uuid.uuid4)
    internals: str = ""  # the statements after CREATE TABLE
    partitioner: str = "org.apache.cassandra.dht.Murmur3Partitioner"
    log_rows_read: int = 0  # by the server, whether or not it sent them

    def write(self, micros, pk, *texts):
        """A CDC batch of inserts."""
        values = (text if isinstance(text, bytes) else text.encode() for text in texts)
        self.write_rows(micros, pk, *((2, {"ck": integer(n), "v": v}) for n, v in enumerate(values)))

    def write_rows(self, micros, pk, *deltas):
        """A CDC batch. Each delta is an operation, and cells by column."""
        ring = [ring for ring in self.rings if ring.start * 1000 <= micros][-1]
        for number, (operation, own) in enumerate(deltas):
            cells = {
                "cdc$stream_id": ring.stream(pk),
                "cdc$time": timeuuid(micros, pk).bytes,
                "cdc$batch_seq_no": integer(number),
                "cdc$end_of_batch": b"\1" if number == len(deltas) - 1 else None,
                "cdc$operation": bytes([operation]),
                "pk": integer(pk),
            }
            self.log.append((micros, cells | own))

    def rename(self, old, new):
        """The log drops the column, and adds an empty one."""
        self.columns = re.sub(rf"\b{old}\b", new, self.columns)
        self.dropped[old] = self.now
        for _, cells in self.log:
            cells.pop(old, None)

    def open(self, settings):
        self.sessions += 1
        return self

    def close(self):
        pass

    def fetch(self, request, position):
        self.requests.append(request)
        rows, first = self._rows(request.cql, request.values), int(position or 0)
        end = first + self.page_size
        if request.cql.endswith(" LIMIT 1"):
            rows = rows[:1]
        if "_scylla_cdc_log" in request.cql:  # ScyllaDB reads up to a page of each stream that is left.
            left = Counter(stream for stream, *_ in rows[first:])
            self.log_rows_read += sum(min(count, self.page_size) for count in left.values())
        return Page(rows[first:end], str(end).encode() if end < len(rows) else None)

    def log_requests(self):
        return [request for request in self.requests if "_scylla_cdc_log" in request.cql]

    @property
    def _log(self):
        return f"{self.name}_scylla_cdc_log"

    def _rows(self, cql, values):
        if cql == 'DESCRIBE KEYSPACE "ks"':
            return self._described()
        if cql.endswith(" WITH INTERNALS"):
            table = (
                f"CREATE TABLE ks.{self.name} ({self.columns}) WITH ID = {self.table_id} AND {self.options};"
            )
            return [[b"ks", b"table", self.name.encode(), f"{table}\n{self.internals}".encode()]]
        selected, table = re.match(r"SELECT (.*) FROM (\S+)", cql).groups()
        names, tablets = selected.replace('"', "").split(", "), [r for r in self.rings if r.is_tablets]
        if table in self.forbidden:
            raise UnauthorizedError(f"User me has no SELECT permission on <table {table}>")
        if "BYPASS CACHE" in cql and not self.version:
            raise InputError("mismatched input 'BYPASS'")
        match table:
            case "system.versions":
                if not self.version:
                    raise InputError("table versions does not exist")
                return [[self.version.encode()]]
            case "system_schema.dropped_columns":
                return [[name.encode(), integer(at // 1000, "q")] for name, at in self.dropped.items()]
            case "system.local":
                local = {
                    "partitioner": self.partitioner,
                    "release_version": "3.0.8" if self.version else "4.1.10",
                }
                return [[local[selected].encode() if selected in local else timeuuid(self.now, 0).bytes]]
            case "system_schema.tables":
                tables = [[self.name.encode(), self.table_id.bytes]]
                tables += [[self._log.encode(), self.log_id.bytes]] if self.log_id else []
                return tables if values == ["ks"] else []
            case "system.cdc_timestamps":
                return [[integer(ring.start, "q")] for ring in reversed(tablets)]
            case "system.cdc_streams":
                return [ids for _, ids in self._ranges(values[2])]
            case "system_distributed.cdc_generation_timestamps":
                return [[integer(ring.start, "q")] for ring in reversed(self.rings)]
            case "system_distributed.cdc_streams_descriptions_v2":
                return [
                    [integer(end, "q"), _STREAMS.serialize(sorted(ids), 4)]
                    for end, ids in self._ranges(values[0])
                ]
            case _ if table == f'"ks"."{self.name}"':
                rows = (cells for token, cells in self.base if values[0] < token <= values[1])
            case _ if table == f'"ks"."{self._log}"':
                rows = self._logged(*values)
        return [[cells.get(name) for name in names] for cells in rows]

    def _ranges(self, start):
        [ring] = (ring for ring in self.rings if ring.start == start)
        return list(ring.ranges().items())[: self.written_ranges.get(start)]

    def _logged(self, streams, begin, end):
        self.now += self.seconds_a_read * SECOND
        if self.errors and (error := self.errors.pop(0)):
            raise error
        in_time = [cells for micros, cells in self.log if begin * 1000 <= micros < end * 1000]
        return [cells for stream in streams for cells in in_time if cells["cdc$stream_id"] == stream]

    def _described(self):
        tablets = f"tablets = {{'enabled': {str(self.rings[-1].is_tablets).lower()}}}"
        options = self.options or f"cdc = {{{self.cdc}}}"
        rows = [
            ("keyspace", "ks", f"CREATE KEYSPACE ks WITH replication = {{}} AND {tablets};"),
            *(("type", type_.split()[0], f"CREATE TYPE ks.{type_};") for type_ in self.types),
            ("table", "other", "CREATE TABLE ks.other (pk type_of_the_future PRIMARY KEY);"),
            ("table", self.name, f"CREATE TABLE ks.{self.name} ({self.columns}) WITH {options};"),
            *(("index", "i", index) for index in self.indexes),
            ("table", self._log, f"ALTER TABLE ks.{self._log} WITH comment = 'CDC log';"),
        ]
        return [[b"ks", *(cell.encode() for cell in row)] for row in rows]


class Follower:
    def __init__(self, folder):
        self.folder, self.settings = folder, Settings(warehouse=folder / "warehouse")

    def open(self):
        return Warehouse(self.settings, create=True)

    def pull(self, given=ADDRESS, commits=True, **options):
        """The texts in column v of the writes that a run would stage, or None if there is no run."""
        with self.open() as warehouse:
            run = plan(warehouse, [given], None, RunOptions(**options))
            self.warnings = (run if isinstance(run, NothingNew) else run.plan).warnings
            if isinstance(run, NothingNew):
                return None
            planned = run.plan
            reader = planned.split_reader(run.base.schema, self.settings, run.id)(BadRecords())
            self.batches, self.table = list(reader.read(planned.splits)), planned.schema.tables.get("ks.t")
            self.rejects = [record.cause for record in reader.bad_records.first]
            if not planned.options.quarantines:
                reader.bad_records.check()
            if commits:
                warehouse.state.publish(Published(planned.schema))
                planned.commit_offsets(warehouse.state, run.id)
        column = self.table and self.table.current.by_name.get("v")
        cells = (batch.rows[f"value_{column.id}"].to_pylist() for batch in self.batches)
        return sorted(text for texts in cells for text in texts if text is not None) if column else []

    def apply(self, cql):
        (file := self.folder / "change.cql").write_text(cql)
        self.pull(str(file))
