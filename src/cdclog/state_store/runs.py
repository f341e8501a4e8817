"""The record of runs, in the state store."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from sqlalchemy import ColumnElement, case, func, select, text

from cdclog import serde, times
from cdclog.errors import CdclogError, StaleRunError
from cdclog.state_store.database import Database
from cdclog.state_store.lineage import Lineage, with_dag_run
from cdclog.state_store.tables import runs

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
    has_rejects: bool
    lineage: str | None  # JSON: what it was given, and by whom; None from format 7 and before

    @property
    def is_decided(self) -> bool:
        return self.status in (RunState.PUBLISHING, RunState.PUBLISHED)

    def read_lineage(self) -> Lineage | None:
        return serde.loads(Lineage, self.lineage) if self.lineage else None


def stale(run: int) -> StaleRunError:
    return StaleRunError(
        f"the warehouse has changed since run {run} was planned, so that run cannot publish. "
        "Nothing is lost: the next `cdclog run` reads what is left of its input"
    )


class Runs:
    def __init__(self, db: Database) -> None:
        self._db = db

    def _select(self, *conditions: ColumnElement[bool], newest: int | None = None) -> list[RunRecord]:
        rows = self._db.rows(select(runs).where(*conditions).order_by(runs.c.id.desc()).limit(newest))
        return [RunRecord(**row._asdict() | {"status": RunState(row.status)}) for row in rows]

    def _update(self, run: int, *conditions: ColumnElement[bool], **values: object) -> None:
        self._db.change(runs.update().where(runs.c.id == run, *conditions).values(values))

    def get(self, run: int) -> RunRecord | None:
        return next(iter(self._select(runs.c.id == run)), None)

    def recent(self, count: int) -> list[RunRecord]:
        return self._select(newest=count)

    def with_rejects(self, count: int | None = None) -> list[RunRecord]:
        return self._select(runs.c.has_rejects, newest=count)

    def published_after(self, run: int) -> list[RunRecord]:
        """Oldest first."""
        return self._select(runs.c.id > run, runs.c.status == RunState.PUBLISHED)[::-1]

    def backlog(self, run: int) -> tuple[int, int | None]:
        """How many later runs have been published, and when the first of them was."""
        later = runs.c.id > run, runs.c.status == RunState.PUBLISHED
        [(count, first)] = self._db.rows(select(func.count(), func.min(runs.c.updated)).where(*later))
        return count, first

    def publication_times(self, ids: Sequence[int]) -> dict[int, int]:
        return dict(self._db.rows_with(select(runs.c.id, runs.c.updated), runs.c.id, ids))

    def unfinished(self) -> RunRecord | None:
        return next(iter(self._select(runs.c.status == RunState.PUBLISHING)), None)

    def in_flight(self) -> list[RunRecord]:
        """Runs that hold no lock between their stages, and that may yet publish."""
        return self._select(
            runs.c.status == RunState.RUNNING,
            ~runs.c.holds_lock,
            runs.c.revision == self._db.revision,
            runs.c.updated > times.now() - SILENCE_LIMIT,
        )

    def with_leftovers(self, *staged: int) -> list[int]:
        """Runs that are over, oldest first: those not yet cleaned up, and those whose files were found."""
        wanted = {record.id for record in (*self.in_flight(), self.unfinished()) if record}
        # Spelt as the partial index has it, or SQLite would not use that.
        found = {id_ for (id_,) in self._db.rows(select(runs.c.id).where(text("has_leftovers")))}
        return sorted(found.union(staged) - wanted)

    def last_published(self, by: int = times.FOREVER) -> int:
        """0 if there is none."""
        # Spelt so as to miss the index, with which SQLite would sort every run.
        found = self._select(runs.c.status.concat("") == RunState.PUBLISHED, runs.c.updated <= by, newest=1)
        return found[0].id if found else 0

    def next_id(self) -> int:
        """It stays free while the caller holds the lock."""
        return self._db.next_id(runs)

    def begin(self, holds_lock: bool, lineage: Lineage | None = None) -> int:
        """The caller holds the lock, so any other run that claims to has died."""
        db, now = self._db, times.now()
        with db.transaction():
            dead = runs.update().where(runs.c.status == RunState.RUNNING, runs.c.holds_lock)
            db.change(dead.values(status=RunState.FAILED, exit_code=CdclogError.exit_code, error="killed"))
            new = runs.insert().values(
                id=(id_ := self.next_id()),
                status=RunState.RUNNING,
                revision=db.require_unchanged(),
                holds_lock=holds_lock,
                started=now,
                updated=now,
                has_leftovers=True,
                has_rejects=False,
                lineage=serde.dumps(with_dag_run(lineage or Lineage())).decode(),
            )
            db.change(new)
        return id_

    def decide(self, run: int) -> None:
        """Record that the run will publish. Each attempt does, and so fences the earlier ones out."""
        db = self._db
        with db.transaction():
            if not (record := self.get(run)) or record.revision != db.require_unchanged():
                raise stale(run)
            self._mark(run, RunState.PUBLISHING, revision=db.advance())

    def finish(self, run: int, summary: str, has_rejects: bool) -> None:
        self._mark(run, RunState.PUBLISHED, summary=summary, has_rejects=has_rejects)

    def give_up(self, run: int) -> None:
        """Make sure that the run never publishes, unless it has begun to."""
        self._update(run, runs.c.status.in_([RunState.RUNNING, RunState.FAILED]), revision=_NO_REVISION)

    def abort(self, run: int, cause: CdclogError) -> None:
        """End a run that had begun to publish, once its commits are undone."""
        self._mark(run, RunState.FAILED)
        self.fail(run, cause)

    def note_cleaned(self, run: int) -> None:
        self._update(run, has_leftovers=False)

    def note_rejects(self, run: int, summary: str, has_rejects: bool) -> None:
        """Some have left the quarantine. The time of the run's publication stays."""
        self._update(run, summary=summary, has_rejects=has_rejects)

    def move_rejects(self, storage: str) -> None:
        for record in self.with_rejects():
            moved = json.loads(record.summary or "") | {"rejects_folder": f"{storage}/rejects/{record.id}"}
            self._update(record.id, summary=json.dumps(moved))

    def touch(self, run: int) -> None:
        """A stage is starting, perhaps as a retry. Another generation's final failure stands."""
        may_retry = (runs.c.status == RunState.FAILED) & (runs.c.exit_code == CdclogError.exit_code)
        self._mark(run, RunState.RUNNING, (runs.c.status == RunState.RUNNING) | may_retry)

    def fail(self, run: int, error: CdclogError) -> None:
        """A run that has begun to publish stays that way, to be finished later.

        A transient failure does not replace a final one, which another generation may have had.
        """
        self._update(
            run,
            runs.c.status != RunState.PUBLISHED,
            runs.c.exit_code.is_(None) | (runs.c.exit_code >= error.exit_code),
            status=case((runs.c.status == RunState.PUBLISHING, runs.c.status), else_=RunState.FAILED),
            updated=times.now(),
            exit_code=error.exit_code,
            error=str(error).replace("\0", r"\x00"),  # It may quote the input, and PostgreSQL refuses a NUL.
        )

    def _mark(self, run: int, status: RunState, *conditions: ColumnElement[bool], **more: object) -> None:
        self._update(run, *conditions, status=status, updated=times.now(), exit_code=None, error=None, **more)
