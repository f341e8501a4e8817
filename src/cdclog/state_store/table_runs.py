"""Finds the published runs whose summaries name a table."""

from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import Select, select

from cdclog.state_store.database import Database
from cdclog.state_store.tables import runs

_PAGE_ROWS = 100


@dataclass(frozen=True)
class TableRuns:
    _db: Database

    def summaries(self, table: str, after: int) -> Iterator[tuple[int, str]]:
        """Each later run with its summary, oldest first."""
        query = _naming(table).order_by(runs.c.id).limit(_PAGE_ROWS)
        while page := self._db.rows(query.where(runs.c.id > after)):
            yield from page
            after = page[-1].id

    def last(self, table: str) -> int:
        """0 if there is none."""
        return int(self._db.value(_naming(table).order_by(runs.c.id.desc()).limit(1)) or 0)


def _naming(table: str) -> Select[int, str]:
    """A summary is JSON, in which each table's name is a key. Only a published run has one."""
    return select(runs.c.id, runs.c.summary).where(runs.c.summary.contains(f'"{table}":', autoescape=True))
