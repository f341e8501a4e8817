"""The SQLite connection, and the revision on which every change is a compare-and-swap.

Only this package runs SQL.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cdclog.errors import StaleRunError


class Database:
    def __init__(self, file: Path) -> None:
        self.file, self.connection = file, sqlite3.connect(file, timeout=60, isolation_level=None)
        self.expected = 0  # the revision that this process last saw

    def query(self, sql: str, *parameters: Any) -> list[Any]:
        return self.connection.execute(sql, parameters).fetchall()

    def value(self, sql: str, *parameters: Any) -> Any:
        rows = self.query(sql, *parameters)
        return rows[0][0] if rows else None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Joins the one that is open, if there is one."""
        if self.connection.in_transaction:
            yield
            return
        self.connection.execute("BEGIN IMMEDIATE")
        expected = self.expected
        try:
            with self.connection:
                yield
        except BaseException:
            self.expected = expected
            raise

    @property
    def revision(self) -> int:
        return int(self.value("SELECT revision FROM head"))

    def require_unchanged(self) -> int:
        if self.revision != self.expected:
            raise self._overtaken()
        return self.expected

    def advance(self) -> int:
        """Swap the expected revision for the next, which fences every other writer out."""
        self.query("UPDATE head SET revision = revision + 1 WHERE revision = ?", self.expected)
        if not self.value("SELECT changes()"):
            raise self._overtaken()
        self.expected += 1
        return self.expected

    def _overtaken(self) -> StaleRunError:
        return StaleRunError(
            f"another process has changed {self.file.parent} meanwhile. "
            "Nothing is lost: run this command again"
        )
