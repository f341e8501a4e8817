"""Reads a share of a log's streams: one generation after another, in groups, and page by page."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from cdclog.cql.schema.model import LOG_SUFFIX, Table
from cdclog.cql.values.literals import identifier
from cdclog.engine import log_schema
from cdclog.engine.ring.streams import vnode_index_in
from cdclog.sources.files.listing import open_input
from cdclog.sources.scylla.client import Connection
from cdclog.sources.scylla.scans import LogScan, Streams
from cdclog.sources.scylla.session import Request, Row
from cdclog.sources.scylla.windows import check_in_time
from cdclog.times import MILLISECOND

ID_BYTES = 16
# ScyllaDB refuses more than 100 partition keys in a query.
_MAX_GROUP = 64


def log_pages(connection: Connection, name: str, table: Table, scan: LogScan) -> Iterator[Sequence[Row]]:
    """The rows have the columns of `public.log_columns`."""
    stream, time = identifier(log_schema.STREAM_ID), identifier(log_schema.TIME)
    cql = (
        f"SELECT {', '.join(map(identifier, log_schema.log_columns(table)))} "
        f"FROM {identifier(table.keyspace, table.name + LOG_SUFFIX)} "
        f"WHERE {stream} IN ? AND {time} >= minTimeuuid(?) AND {time} < minTimeuuid(?)"
    )
    for window, streams in scan.windows:
        bounds = window.begin // MILLISECOND, window.end // MILLISECOND
        for group in _groups(streams):
            yield from connection.pages(Request(cql, [group, *bounds]))
        # The TTL goes on running while we read.
        check_in_time(name, window, connection.now())


def _groups(streams: Streams) -> Iterator[list[bytes]]:
    """The streams of one vnode have the same replicas."""
    with open_input(streams.file) as file:
        file.seek(streams.first * ID_BYTES)
        data = file.read(streams.number * ID_BYTES)
    ids = (data[at : at + ID_BYTES] for at in range(0, len(data), ID_BYTES))
    for _, members in groupby(ids, vnode_index_in):
        vnode = list(members)
        yield from (vnode[at : at + _MAX_GROUP] for at in range(0, len(vnode), _MAX_GROUP))
