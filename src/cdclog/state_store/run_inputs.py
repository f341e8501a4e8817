"""Looks up the inputs of many runs at once."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import select

from cdclog.state_store.database import Database
from cdclog.state_store.tables import inputs


@dataclass(frozen=True)
class RunInputs:
    _db: Database

    def of(self, runs: Sequence[int]) -> list[tuple[int, int, str]]:
        """Each input's run, first statement and location, in that order. Format 1 recorded none."""
        query = select(inputs.c.run, inputs.c.first_statement, inputs.c.location)
        return sorted(map(tuple, self._db.rows_with(query, inputs.c.run, runs)))
