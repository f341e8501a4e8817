"""How far a cluster's log has been read. It is committed with the run that read it."""

from __future__ import annotations

from dataclasses import dataclass

from cdclog.state_store.source_offsets import SourceOffsets


@dataclass(frozen=True)
class LogPosition:
    """One for all streams, as a run reads every one of them, idle or not."""

    until: int  # every earlier time has been read
    floor: int  # no overlap reaches before this
    generation: int  # the start of the last generation that was known to operate before `until`
    ttl: int  # of the log's rows, in seconds, when it was read; 0 for ever


@dataclass(frozen=True)
class ClusterOffset:
    log_id: str  # the cluster's id of the log table
    epoch: int  # of the warehouse's table
    position: LogPosition


@dataclass(frozen=True)
class ClusterOffsets:
    tables: dict[int, ClusterOffset]  # by id

    @property
    def has_input(self) -> bool:
        return bool(self.tables)

    def commit(self, store: SourceOffsets) -> None:
        store.record_table_offsets(self.tables)

    def replayable(self) -> dict[str, str]:
        return {}  # The next run that names the table reads on from the committed offset.
