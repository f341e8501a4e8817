"""The input that planning has found and no run has published, and when planning last looked."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import select

from cdclog.state_store.database import Database
from cdclog.state_store.runs import RunState
from cdclog.state_store.tables import last_poll, runs, waiting

MAX_WAITING = 100


class Waiting(NamedTuple):
    location: str  # a file's, or a cluster table's
    since: int
    held_back: str | None = None  # why its end is left for later
    run: int | None = None  # the last that was given it
    failed_run: int | None = None  # the one before that, which counts until its successor has published


class LastPoll(NamedTuple):
    time: int | None = None  # of the last planning that was given any input
    idle_after: int = 0  # the latest run when planning last found nothing to do


@dataclass(frozen=True)
class Backlog:
    _db: Database

    def waiting(self) -> list[Waiting]:
        """Oldest first. Publication changes no row here: what it consumed is left out on reading."""
        is_published = (runs.c.id == waiting.c.run) & (runs.c.status == RunState.PUBLISHED)
        found = []
        for *row, started in self._db.rows(select(waiting, runs.c.started).outerjoin(runs, is_published)):
            entry = Waiting(*row)
            if started is None:
                found.append(entry)
            elif entry.held_back:
                found.append(Waiting(entry.location, started, entry.held_back))
        return _oldest(found)

    def replace(self, entries: Collection[Waiting]) -> None:
        """It writes nothing if they are those that wait already."""
        with self._db.transaction():
            if (kept := _oldest(entries)) != self.waiting():
                self._db.change(waiting.delete())
                self._db.change(waiting.insert(), [entry._asdict() for entry in kept])

    def set_aside(self, locations: Collection[str]) -> None:
        """These files wait no longer, and the rest of their failed runs' input is left to the next run."""
        with self._db.transaction():
            entries = self.waiting()
            over = {entry.run for entry in entries if entry.location in locations}
            rest = (entry for entry in entries if entry.location not in locations)
            self.replace([e._replace(run=None, failed_run=None) if e.run in over else e for e in rest])

    def last_poll(self) -> LastPoll:
        rows = self._db.rows(select(last_poll.c.time, last_poll.c.idle_after))
        return LastPoll(*rows[0]) if rows else LastPoll()

    def record_poll(self, poll: LastPoll) -> None:
        self._db.upsert(last_poll, [{"id": 1, **poll._asdict()}])


def _oldest(entries: Collection[Waiting]) -> list[Waiting]:
    return sorted(entries, key=lambda entry: (entry.since, entry.location))[:MAX_WAITING]
