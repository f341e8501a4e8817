"""Records what each planning has found, so that `status` can tell any machine what waits."""

from contextlib import suppress

from cdclog.errors import InputError
from cdclog.filesystem import exists
from cdclog.sources.base import PlanningContext
from cdclog.sources.registry import scheme_of
from cdclog.state_store.backlog import LastPoll, Waiting
from cdclog.times import SECOND

# A follower's idle polls show that it is alive no more often than this.
HEARTBEAT = 10 * SECOND


class Poll:
    """Made once the sources have planned, and outside any transaction, as it asks storage."""

    def __init__(self, context: PlanningContext, has_inputs: bool) -> None:
        self._context, self._has_inputs, self._state = context, has_inputs, context.warehouse.state
        unseen = (e.location for e in self._state.backlog.waiting() if e.location not in context.found)
        self._gone = set(filter(self._is_gone, unseen))

    def record(self, run: int | None) -> None:
        """Call this in the transaction that may start a run."""
        backlog, now = self._state.backlog, self._context.started
        last = backlog.last_poll()
        entries = {entry.location: entry for entry in backlog.waiting() if entry.location not in self._gone}
        for location, found in self._context.found.items():
            # A file may keep an old time when it is moved in, but it was not there at the last poll.
            arrived = min(max(found.modified, last.time or now), now)
            old = entries.pop(location, Waiting(location, arrived))
            if found.is_new and run:
                entries[location] = Waiting(location, old.since, found.held_back, run, old.run)
            elif found.held_back:
                entries[location] = Waiting(location, old.since, found.held_back)
        backlog.replace(entries.values())

        is_recent = last.time is not None and 0 <= now - last.time < HEARTBEAT
        is_due = self._has_inputs and bool(run or not (self._context.is_polling and is_recent))
        idle_after = last.idle_after if run else self._state.runs.next_id() - 1
        if (poll := LastPoll(now if is_due else last.time, idle_after)) != last:
            backlog.record_poll(poll)

    def _is_gone(self, location: str) -> bool:
        if scheme_of(location):
            return location.rpartition("/")[2] not in self._context.planner.schema.tables
        with suppress(OSError, InputError):  # It is no input of this run, which must not fail for it.
            return not exists(location)
        return False
