"""Which server answers, and whether cdclog can read it."""

from __future__ import annotations

import re
from dataclasses import dataclass

from cdclog.errors import InputError
from cdclog.sources.scylla.client import Connection, Request, UnauthorizedError

SUPPORTED = (
    "cdclog needs ScyllaDB 5.2.15 or later, or Enterprise 2023.1 or later, "
    "with a DESCRIBE that shows the cdc option"
)

# system.local has only the Cassandra version that ScyllaDB poses as.
_VERSION = "SELECT version FROM system.versions WHERE key = 'local'"
_CASSANDRA_VERSION = "SELECT release_version FROM system.local WHERE key = 'local'"
_FIRST_YEAR = 2017  # Enterprise releases, and all from 2025 on, are numbered by year.


@dataclass(frozen=True)
class Release:
    is_scylla: bool
    numbers: tuple[int, ...] = ()  # none, if the server does not tell

    @classmethod
    def of(cls, connection: Connection) -> Release:
        try:
            rows = connection.rows(Request(_VERSION, (), "ONE"))
        except UnauthorizedError:
            return cls(is_scylla=True)
        except InputError:  # There is no such table.
            return cls(is_scylla=False)
        found = re.match(rb"\d+\.\d+\.\d+", b"".join(version or b"" for [version] in rows))
        return cls(True, tuple(map(int, found[0].split(b"."))) if found else ())

    @property
    def is_too_old(self) -> bool:
        return bool(self.numbers) and self.numbers < ((2023, 1) if self._is_by_year else (5, 2, 15))

    @property
    def may_hide_cdc_option(self) -> bool:
        """Enterprise 2023.1 is built on 5.2, whose DESCRIBE came to show the option only in a patch."""
        return self.is_scylla and (not self.numbers or self.numbers[:2] == (2023, 1))

    @property
    def _is_by_year(self) -> bool:
        return self.numbers >= (_FIRST_YEAR,)

    def __str__(self) -> str:
        if not self.numbers:
            return "a release that it does not name"
        edition = " Enterprise" if self._is_by_year and self.numbers < (2025,) else ""
        return f"ScyllaDB{edition} {'.'.join(map(str, self.numbers))}"


def has_element_timestamps(connection: Connection) -> bool:
    """From Cassandra 5.0 on, WRITETIME takes collections and user types that are not frozen."""
    [[version]] = connection.rows(Request(_CASSANDRA_VERSION, (), "ONE"))
    found = re.match(rb"\d+", version or b"")
    return bool(found and int(found[0]) >= 5)
