"""Tells on the driver whether a table's log has rows that the warehouse lacks, so that a run is needed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cdclog.cql.schema.model import Table
from cdclog.cql.values.timeuuids import UNIX_EPOCH_TICKS
from cdclog.engine import log_schema
from cdclog.engine.columnar import uuids
from cdclog.engine.ring.generations import Generation
from cdclog.iceberg.predicates import Predicate
from cdclog.iceberg.scan import scan
from cdclog.sources.scylla.client import Connection, Request, Row
from cdclog.sources.scylla.offsets import Window
from cdclog.sources.scylla.reader import ID_BYTES, MAX_IDS_PER_QUERY, log_query, stream_pages
from cdclog.times import MILLISECOND
from cdclog.warehouse import Warehouse

# Beyond these, the work is left to a run's tasks.
MAX_STREAMS = 100_000
MAX_OVERLAP_ROWS = 100_000

_BatchKey = tuple[bytes | None, int, int]  # a CDC batch's stream id, time and tiebreak


class _Slice(NamedTuple):
    """What one query asks for. The bounds are in milliseconds."""

    stream_ids: list[bytes]
    begin: int
    end: int


@dataclass(frozen=True)
class LogProbe:
    connection: Connection
    warehouse: Warehouse
    table: Table

    def is_idle(self, windows: Sequence[tuple[Window, Generation]], read_until: int) -> bool:
        """Whether every row in the windows is known to be stored."""
        if sum(generation.streams for _, generation in windows) > MAX_STREAMS:
            return False
        with_rows = []
        # The overlap is fetched last, so that a busy log is known by two rows.
        for part in filter(self._has_row, self._slices(windows)):
            if self._has_row(part._replace(begin=max(part.begin, read_until // MILLISECOND))):
                return False
            with_rows.append(part)
        rows: list[Row] = []
        for ids, begin, end in with_rows:
            for page in stream_pages(self.connection, self._query, ids, (begin, end)):
                rows += page
                if len(rows) > MAX_OVERLAP_ROWS:
                    return False
        now = self.connection.now()  # Rows may have expired while we looked.
        is_in_time = all(now < window.deadline for window, _ in windows)
        return is_in_time and (not rows or self._are_stored(_batch_keys(rows)))

    @property
    def _query(self) -> str:
        return log_query(self.table, (log_schema.STREAM_ID, log_schema.TIME))

    def _slices(self, windows: Iterable[tuple[Window, Generation]]) -> Iterator[_Slice]:
        """They span vnodes, as the round trips are most of what an empty read costs."""
        for window, generation in windows:
            data = self.warehouse.state.streams(generation).ids
            ids = [data[at : at + ID_BYTES] for at in range(0, len(data), ID_BYTES)]
            bounds = window.begin // MILLISECOND, window.end // MILLISECOND
            for at in range(0, len(ids), MAX_IDS_PER_QUERY):
                yield _Slice(ids[at : at + MAX_IDS_PER_QUERY], *bounds)

    def _has_row(self, part: _Slice) -> bool:
        return part.begin < part.end and any(self.connection.pages(Request(f"{self._query} LIMIT 1", part)))

    def _are_stored(self, keys: set[_BatchKey]) -> bool:
        """A CDC batch is stored whole or not at all, so its key stands for its rows."""
        if not (writes := self.warehouse.state.published().stored(self.table).writes):
            return False
        times = [time for _, time, _ in keys]
        where: list[Predicate] = [("time", ">=", min(times)), ("time", "<", max(times) + 1)]
        columns = ("stream_id", "time", "tiebreak")
        for batch in scan(writes, self.warehouse.settings.catalog, columns, where):
            keys.difference_update(zip(*(batch[name].to_pylist() for name in columns), strict=True))
        return not keys


def _batch_keys(rows: Sequence[Row]) -> set[_BatchKey]:
    streams, timeuuids = zip(*rows, strict=True)
    matrix = np.frombuffer(b"".join(timeuuids), np.uint8).reshape(-1, 16)
    ticks, tiebreaks = uuids.ticks_and_tiebreaks(uuids.from_bytes(matrix))
    times = (ticks - UNIX_EPOCH_TICKS) // 10
    return set(zip(streams, times.tolist(), tiebreaks.tolist(), strict=True))
