"""The ScyllaDB source's offsets, and the time windows of the log that a run reads after them.

Every bound is a whole millisecond, as in CQL.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from cdclog.errors import InputError
from cdclog.sources.base import ReadFindings
from cdclog.sources.scylla.config import Address, ClusterSettings
from cdclog.state_store.source_offsets import SourceOffsets
from cdclog.times import BEGINNING, FOREVER, MILLISECOND, SECOND, to_text

# ScyllaDB accepts timestamps this far ahead of its clock, so a row may be that much older than it says.
LEEWAY = 5 * SECOND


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
    renamed_until: int = BEGINNING  # earlier log rows may have lost a key column

    def continues(self, other: "ClusterOffset") -> bool:
        """Whether this is the same reading of the same log, taken at least as far."""
        return (
            replace(self, position=other.position) == other
            and self.position.floor == other.position.floor
            and self.position.until >= other.position.until
        )


@dataclass(frozen=True)
class ClusterOffsets:
    tables: dict[int, ClusterOffset]  # by id

    @property
    def has_input(self) -> bool:
        return bool(self.tables)

    def commit(self, store: SourceOffsets, run: int, findings: ReadFindings) -> None:
        for table, offset in self.tables.items():
            # Idle polls may have read on while the run was between its stages.
            stored = store.table_offset(table, ClusterOffset)
            if not (stored and stored.continues(offset)):
                store.record_table_offsets({table: offset})

    def replayable(self) -> dict[str, str]:
        return {}  # The next run that names the table reads on from the committed offset.


class Window(NamedTuple):
    generation: int  # its start
    begin: int
    end: int
    deadline: int  # when its first unread row may expire


@dataclass(frozen=True)
class WindowPlanner:
    """Plans one window for each generation, from what the cluster reports at the start of a run."""

    address: Address
    settings: ClusterSettings
    now: int
    starts: list[int]  # of its generations, in order
    ttl: int

    @property
    def end(self) -> int:
        """Writes with later timestamps may still be on their way."""
        return _rounded(self.now - self.settings.confidence_window * SECOND)

    def at_snapshot(self) -> LogPosition:
        """The log takes over early enough for the writes that a snapshot may miss."""
        return LogPosition(self.end, self.end, self._operating(self.end), self.ttl)

    def windows(
        self, last: LogPosition | None, watermark: int = BEGINNING
    ) -> tuple[list[Window], LogPosition | None]:
        """The windows after `last`, and the next position. Nothing up to `watermark` is read again."""
        since = BEGINNING if self.address.since is None else _rounded(self.address.since)
        if last:
            unread, begin, floor = self._resumed(last, since, watermark)
        else:
            unread = begin = floor = since if since > BEGINNING else self._oldest_kept()
        if self.end <= unread:
            return [], last
        ttl = min(filter(None, (self.ttl, last.ttl if last else 0)), default=0)
        # A first read with no `since` reads what is there, so it can miss nothing.
        life = ttl * SECOND - LEEWAY if ttl and (last or since > BEGINNING) else None
        windows = []
        for start, following in zip(self.starts, [*self.starts[1:], FOREVER], strict=True):
            first, end = max(begin, start), min(self.end, following)
            if first < end:
                deadline = FOREVER if life is None or end <= unread else max(first, unread) + life
                windows.append(Window(start, first, end, deadline))
                check_in_time(str(self.address), windows[-1], self.now)
        return windows, LogPosition(self.end, floor, self._operating(self.end), self.ttl)

    def _resumed(self, last: LogPosition, since: int, watermark: int) -> tuple[int, int, int]:
        """The first time that is unread, the first to read, and the floor."""
        floor = max(last.floor, since)
        # A generation that was announced too late has streams that nobody has read.
        unread = max(min([last.until, *(start for start in self.starts if start > last.generation)]), floor)
        if since < self.starts[0] and last.generation < self.starts[0] > last.until:
            raise _gap(str(self.address), f"the streams before {to_text(self.starts[0])} are gone")
        again = max(last.until - self.settings.overlap * SECOND, floor, _rounded(watermark) + MILLISECOND)
        return unread, min(unread, again), floor

    def _oldest_kept(self) -> int:
        """A generation that ended before the TTL has no rows left. In any other they may be of any age."""
        return self._operating(self.now - self.ttl * SECOND - LEEWAY) if self.ttl else self.starts[0]

    def _operating(self, end: int) -> int:
        return max((start for start in self.starts if start < end), default=self.starts[0])


def check_in_time(name: str, window: Window, now: int) -> None:
    if now >= window.deadline:
        raise _gap(name, f"some may have expired from {to_text(_rounded(window.deadline))} on")


def _gap(name: str, detail: str) -> InputError:
    return InputError(
        f"{name}: the log's TTL has run out on rows that were not read ({detail}). "
        "To go on with a gap, add ?since=TIME to the input, with a time that the log still holds"
    )


def _rounded(micros: int) -> int:
    return micros - micros % MILLISECOND
