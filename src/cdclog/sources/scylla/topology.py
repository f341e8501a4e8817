"""A table's generations, from the cluster's own tables: its tablets' if it has any, or else the vnodes'."""

from collections.abc import Iterator

from cdclog.cql import types
from cdclog.engine.ring.generations import NewGeneration
from cdclog.errors import InputError, PlatformError
from cdclog.sources.scylla.client import Connection, Request
from cdclog.sources.scylla.config import Address
from cdclog.sources.scylla.decoding import value
from cdclog.sources.scylla.generation_import import Record, generations_in
from cdclog.times import MILLISECOND

_VNODE_TIMES = "SELECT time FROM system_distributed.cdc_generation_timestamps WHERE key = 'timestamps'"
_VNODE_STREAMS = (
    "SELECT range_end, streams FROM system_distributed.cdc_streams_descriptions_v2 WHERE time = ?"
)
_OF_TABLE = "WHERE keyspace_name = ? AND table_name = ?"
_TABLET_TIMES = f"SELECT timestamp FROM system.cdc_timestamps {_OF_TABLE}"
_TABLET_STREAMS = (
    f"SELECT stream_id FROM system.cdc_streams {_OF_TABLE} AND timestamp = ? AND stream_state = 0"
)


class Topology:
    def __init__(self, connection: Connection, address: Address) -> None:
        self._connection, self._key = connection, [address.keyspace, address.table]
        # The vnode tables ask for three replicas, so a lone node can give no quorum.
        self._consistency = "QUORUM" if connection.nodes() > 1 else "ONE"
        try:
            rows = connection.rows(Request(_TABLET_TIMES, self._key, "ONE"))
        except InputError as error:
            if not _is_unknown_table(error):
                raise
            rows = []  # The server is older than CDC on tablets.
        self.table = address.full_name if rows else None  # as a generation names it
        rows = rows or connection.rows(Request(_VNODE_TIMES, (), self._consistency))
        self.starts = sorted(value(millis, types.TIMESTAMP) * MILLISECOND for [millis] in rows)
        if not self.starts:
            raise PlatformError(f"{address}: the cluster has announced no CDC generation yet")

    def generation(self, start: int) -> NewGeneration:
        records = self._tablets if self.table else self._vnodes
        [found] = generations_in(records(start // MILLISECOND), self._connection.settings.ignore_msb)
        return found

    def _vnodes(self, millis: int) -> Iterator[Record]:
        yield {"time": millis}
        for page in self._connection.pages(Request(_VNODE_STREAMS, [millis], self._consistency)):
            for end, streams in page:
                ids = [f"0x{id_.hex()}" for id_ in value(streams, types.SetType(types.BLOB)) or ()]
                yield {"time": millis, "range_end": value(end, types.BIGINT), "streams": ids}

    def _tablets(self, millis: int) -> Iterator[Record]:
        announcement = {"keyspace_name": self._key[0], "table_name": self._key[1], "timestamp": millis}
        yield announcement
        for page in self._connection.pages(Request(_TABLET_STREAMS, [*self._key, millis], "ONE")):
            for [id_] in page:
                yield announcement | {"stream_state": 0, "stream_id": f"0x{(id_ or b'').hex()}"}


def _is_unknown_table(error: InputError) -> bool:
    return "unconfigured table" in str(error) or "does not exist" in str(error)
