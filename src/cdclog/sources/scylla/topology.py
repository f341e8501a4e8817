"""A table's generations, from the cluster's own tables: its tablets', or else the vnodes'."""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain

from cdclog.cql import types
from cdclog.engine.ring.generations import NewGeneration
from cdclog.errors import PlatformError
from cdclog.sources.scylla.client import Connection, Request, Row
from cdclog.sources.scylla.config import Address
from cdclog.sources.scylla.generation_import import Record, generation_name, generations_in
from cdclog.sources.wire_values import value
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
    def __init__(self, connection: Connection, address: Address, has_tablets: bool) -> None:
        self._connection, self._address = connection, address
        self._key = [address.keyspace, address.table]
        self.table = address.full_name if has_tablets else None  # as a generation names it
        # The vnode tables ask for three replicas, so a lone node can give no quorum.
        self._consistency = "QUORUM" if connection.nodes() > 1 and not has_tablets else "ONE"

    def starts(self, known: Collection[int], since: int, warn: Callable[[str], None]) -> list[int]:
        """Of the announced generations, in order, less those that operate after `since` and have no streams.

        If a left-out one gets its streams while it is the newest, it counts as announced late.
        """
        times = (_TABLET_TIMES, self._key) if self.table else (_VNODE_TIMES, [])
        rows = self._connection.rows(Request(*times, self._consistency))
        starts: list[int] = sorted(value(millis, types.TIMESTAMP) * MILLISECOND for [millis] in rows)
        for start in starts[::-1]:
            if start not in known and not self._connection.rows(self._streams(start, " LIMIT 1")):
                starts.remove(start)
                warn(
                    f"{self._address}: {generation_name(self.table, start)} is announced, but has no "
                    "streams, so it is left out: any writes that went to it cannot be read"
                )
            elif start <= since:
                break
        if not starts:
            raise PlatformError(
                f"{self._address}: the cluster has announced no CDC generation with streams yet"
            )
        return starts

    def generation(self, start: int) -> NewGeneration:
        records = self._tablets if self.table else self._vnodes
        rows = chain.from_iterable(self._connection.pages(self._streams(start)))
        [found] = generations_in(records(start // MILLISECOND, rows), self._connection.settings.ignore_msb)
        return found

    def _streams(self, start: int, limit: str = "") -> Request:
        cql, key = (_TABLET_STREAMS, self._key) if self.table else (_VNODE_STREAMS, [])
        return Request(cql + limit, [*key, start // MILLISECOND], self._consistency)

    def _vnodes(self, millis: int, rows: Iterable[Row]) -> Iterator[Record]:
        yield {"time": millis}
        for end, streams in rows:
            ids = [f"0x{id_.hex()}" for id_ in value(streams, types.SetType(types.BLOB)) or ()]
            yield {"time": millis, "range_end": value(end, types.BIGINT), "streams": ids}

    def _tablets(self, millis: int, rows: Iterable[Row]) -> Iterator[Record]:
        announcement = {"keyspace_name": self._key[0], "table_name": self._key[1], "timestamp": millis}
        yield announcement
        for [id_] in rows:
            yield announcement | {"stream_state": 0, "stream_id": f"0x{(id_ or b'').hex()}"}
