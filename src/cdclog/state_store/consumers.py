"""The position of each named consumer in a table's change feed: the last run that it has acknowledged."""

from dataclasses import dataclass

from sqlalchemy import select

from cdclog.state_store.database import Database
from cdclog.state_store.tables import consumers


@dataclass(frozen=True)
class Consumers:
    """Tables go by their full names, so a consumer of a table that was dropped finds that out."""

    _db: Database

    def positions(self, table: str) -> dict[str, int]:
        rows = self._db.rows(select(consumers).where(consumers.c.table_name == table))
        return dict(sorted((row.name, row.position) for row in rows))

    def advance(self, table: str, name: str, position: int) -> None:
        """A consumer that is further on stays there."""
        row = {"table_name": table, "name": name, "position": position}
        self._db.upsert(consumers, [row], unless=consumers.c.position > position)

    def forget(self, name: str, table: str | None = None) -> bool:
        """For every table, unless one is given. Returns whether it had a position."""
        where = [] if table is None else [consumers.c.table_name == table]
        return bool(self._db.change(consumers.delete().where(consumers.c.name == name, *where)))
