"""Which runs have failed and still need a person, and why each waiting input waits."""

from dataclasses import dataclass, replace

from cdclog import times
from cdclog.errors import CdclogError
from cdclog.sources.registry import scheme_of
from cdclog.state_store.backlog import Waiting
from cdclog.state_store.database import WAREHOUSE_LOCK
from cdclog.state_store.runs import SILENCE_LIMIT, RunRecord, RunState
from cdclog.state_store.store import StateStore
from cdclog.text import span

FAILED, RUNNING, UNFINISHED, QUEUED = REASONS = "failed", "running", "unfinished", "queued"


@dataclass(frozen=True)
class WaitingFile:
    location: str
    since: int
    reason: str  # one of `REASONS`
    run: int | None  # that failed on it, or that has it under way
    detail: str


@dataclass(frozen=True)
class Failure:
    run: RunRecord  # it has an `error`, even if it was killed
    files: list[str]  # those of its input that still wait
    published: list[str]  # those of them under whose name an earlier run has published writes


def failures_and_waiting(state: StateStore) -> tuple[list[Failure], list[WaitingFile]]:
    """A failure counts while any of its input waits, and in any case until something later has gone well."""
    entries = state.backlog.waiting()
    settled = max(state.runs.last_published(), state.backlog.last_poll().idle_after)
    # A run and its retry, which must not hide it while it is under way.
    latest = {record.id for record in state.runs.recent(2) if record.id > settled}
    given = {run for entry in entries for run in (entry.run, entry.failed_run) if run}
    publishing = {record.id} if (record := state.runs.unfinished()) else set()
    failed = {id_: found for id_ in given | latest | publishing if (found := _failed(state, id_))}

    blamed = {e.location: e.run if e.run in failed else e.failed_run for e in entries}
    counting = {*blamed.values(), max(latest & failed.keys(), default=None), *publishing}
    files = [_explained(e, blamed[e.location], failed) for e in entries if not scheme_of(e.location)]
    failures = []
    for id_ in sorted(failed.keys() & counting, reverse=True):
        own = [file.location for file in files if file.run == id_]
        published = [name for name, seen in state.offsets.seen(own).items() if seen.digest != ""]
        failures.append(Failure(failed[id_], own, published))
    return failures, files


def _failed(state: StateStore, id_: int) -> RunRecord | None:
    """None if it is published, or under way."""
    if not (record := state.runs.get(id_)) or record.status is RunState.PUBLISHED:
        return None
    if record.error is not None:
        return record
    if record.holds_lock or record.status is RunState.PUBLISHING:
        # It may have ended just before the lock was tested.
        is_dead, cause = not state.is_locked(WAREHOUSE_LOCK) and state.runs.get(id_) == record, "killed"
    else:
        is_dead = times.now() - record.updated > SILENCE_LIMIT
        cause = f"no sign of life for {span(SILENCE_LIMIT)}"
    return replace(record, exit_code=CdclogError.exit_code, error=cause) if is_dead else None


def _explained(entry: Waiting, blamed: int | None, failed: dict[int, RunRecord]) -> WaitingFile:
    location, since = entry.location, entry.since
    if blamed in failed:
        return WaitingFile(location, since, FAILED, blamed, f"input of run {blamed}, which failed")
    if entry.run:
        return WaitingFile(
            location, since, RUNNING, entry.run, f"input of run {entry.run}, which is under way"
        )
    if entry.held_back:
        return WaitingFile(location, since, UNFINISHED, None, f"held back as unfinished: {entry.held_back}")
    return WaitingFile(location, since, QUEUED, None, "left for the next run")
