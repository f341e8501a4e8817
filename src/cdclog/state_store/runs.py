"""The record of runs, in the state store."""

from dataclasses import dataclass
from enum import StrEnum

from cdclog import times
from cdclog.errors import CdclogError, StaleRunError
from cdclog.state_store.database import Database

# A run whose stages are separate processes is taken for dead after this long without a sign of life.
SILENCE_LIMIT = 3600 * times.SECOND
_NO_REVISION = -1  # of a run that must never publish


class RunState(StrEnum):
    RUNNING = "running"
    FAILED = "failed"
    PUBLISHING = "publishing"  # its checks have passed: whoever next takes the lock must finish it
    PUBLISHED = "published"


@dataclass(frozen=True)
class RunRecord:
    id: int
    status: RunState
    revision: int  # the warehouse's, when the run was planned or last began to publish
    holds_lock: bool  # throughout, as one process; if not, its stages come and go
    started: int
    updated: int
    exit_code: int | None
    error: str | None
    summary: str | None  # JSON
    has_leftovers: bool  # files that nothing will need once the run is over

    @property
    def is_decided(self) -> bool:
        return self.status in (RunState.PUBLISHING, RunState.PUBLISHED)


def stale(run: int) -> StaleRunError:
    return StaleRunError(
        f"the warehouse has changed since run {run} was planned, so that run cannot publish. "
        "Nothing is lost: the next `cdclog run` reads what is left of its input"
    )


class Runs:
    def __init__(self, db: Database) -> None:
        self._db = db

    def _select(self, clause: str, *parameters: object) -> list[RunRecord]:
        rows = self._db.query(f"SELECT * FROM runs {clause}", *parameters)
        return [RunRecord(id_, RunState(status), *rest) for id_, status, *rest in rows]

    def get(self, run: int) -> RunRecord | None:
        return next(iter(self._select("WHERE id = ?", run)), None)

    def recent(self, count: int) -> list[RunRecord]:
        return self._select("ORDER BY id DESC LIMIT ?", count)

    def with_rejects(self, count: int) -> list[RunRecord]:
        return self._select("WHERE json_extract(summary, '$.rejected') > 0 ORDER BY id DESC LIMIT ?", count)

    def unfinished(self) -> RunRecord | None:
        return next(iter(self._select("WHERE status = ?", RunState.PUBLISHING)), None)

    def in_flight(self) -> list[RunRecord]:
        """Runs that hold no lock between their stages, and that may yet publish."""
        clause = "WHERE status = ? AND NOT holds_lock AND revision = ? AND updated > ?"
        return self._select(clause, RunState.RUNNING, self._db.revision, times.now() - SILENCE_LIMIT)

    def with_leftovers(self, *staged: int) -> list[int]:
        """Runs that are over, oldest first: those not yet cleaned up, and those whose files were found."""
        wanted = {record.id for record in (*self.in_flight(), self.unfinished()) if record}
        found = {id_ for (id_,) in self._db.query("SELECT id FROM runs WHERE has_leftovers")}
        return sorted(found.union(staged) - wanted)

    def last_published_by(self, moment: int) -> int | None:
        sql = "SELECT max(id) FROM runs WHERE status = ? AND updated <= ?"
        last: int | None = self._db.value(sql, RunState.PUBLISHED, moment)
        return last

    def next_id(self) -> int:
        """It stays free while the caller holds the lock."""
        return int(self._db.value("SELECT seq FROM sqlite_sequence WHERE name = 'runs'") or 0) + 1

    def begin(self, holds_lock: bool) -> int:
        """The caller holds the lock, so any other run that claims to has died."""
        db, now = self._db, times.now()
        db.query(
            "UPDATE runs SET status = ?, exit_code = ?, error = 'killed' WHERE status = ? AND holds_lock",
            *(RunState.FAILED, CdclogError.exit_code, RunState.RUNNING),
        )
        db.query(
            "INSERT INTO runs (status, revision, holds_lock, started, updated, has_leftovers) "
            "VALUES (?, ?, ?, ?, ?, 1)",
            *(RunState.RUNNING, db.require_unchanged(), holds_lock, now, now),
        )
        return int(db.value("SELECT last_insert_rowid()"))

    def decide(self, run: int) -> None:
        """Record that the run will publish. Each attempt does, and so fences the earlier ones out."""
        db = self._db
        with db.transaction():
            if not (record := self.get(run)) or record.revision != db.require_unchanged():
                raise stale(run)
            db.query("UPDATE runs SET revision = ? WHERE id = ?", db.advance(), run)
            self.mark(run, RunState.PUBLISHING)

    def give_up(self, run: int) -> None:
        """Make sure that the run never publishes, unless it has begun to."""
        self._db.query(
            "UPDATE runs SET revision = ? WHERE id = ? AND status IN (?, ?)",
            *(_NO_REVISION, run, RunState.RUNNING, RunState.FAILED),
        )

    def abort(self, run: int, cause: CdclogError) -> None:
        """End a run that had begun to publish, once its commits are undone."""
        self.mark(run, RunState.FAILED)
        self.fail(run, cause)

    def note_cleaned(self, run: int) -> None:
        self._db.query("UPDATE runs SET has_leftovers = 0 WHERE id = ?", run)

    def move_rejects(self, storage: str) -> None:
        self._db.query(
            "UPDATE runs SET summary = json_set(summary, '$.rejects_folder', ? || '/rejects/' || id) "
            "WHERE json_extract(summary, '$.rejects_folder') IS NOT NULL",
            storage,
        )

    def mark(self, run: int, status: RunState, summary: str | None = None) -> None:
        changes = "status = ?, updated = ?, exit_code = NULL, error = NULL, summary = ?"
        self._db.query(f"UPDATE runs SET {changes} WHERE id = ?", status, times.now(), summary, run)

    def touch(self, run: int) -> None:
        """A stage is starting, perhaps as a retry. Another generation's final failure stands."""
        self._db.query(
            "UPDATE runs SET status = ?, updated = ?, exit_code = NULL, error = NULL "
            "WHERE id = ? AND (status = ? OR (status = ? AND exit_code = ?))",
            *(
                RunState.RUNNING,
                times.now(),
                run,
                RunState.RUNNING,
                RunState.FAILED,
                CdclogError.exit_code,
            ),
        )

    def fail(self, run: int, error: CdclogError) -> None:
        """A run that has begun to publish stays that way, to be finished later.

        A transient failure does not replace a final one, which another generation may have had.
        """
        self._db.query(
            "UPDATE runs SET status = iif(status = ?, status, ?), updated = ?, exit_code = ?, error = ? "
            "WHERE id = ? AND status != ? AND (exit_code IS NULL OR exit_code >= ?)",
            *(RunState.PUBLISHING, RunState.FAILED, times.now(), error.exit_code, str(error)),
            *(run, RunState.PUBLISHED, error.exit_code),
        )
