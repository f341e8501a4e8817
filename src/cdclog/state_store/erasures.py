"""What is kept of erased partitions: a keyed hash of each key, and up to when its writes are kept out."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from secrets import token_hex

from sqlalchemy import select, true

from cdclog.state_store.database import Database
from cdclog.state_store.tables import erasures, secrets

_SECRET = "erasures"


@dataclass(frozen=True)
class ErasedPartitions:
    """Of one table. It goes to the tasks."""

    secret: bytes = field(repr=False)
    until: Mapping[str, int] = field(default_factory=dict)  # by digest

    @cached_property
    def latest(self) -> int:
        return max(self.until.values())

    def digest(self, partition: bytes, tiebreak: int | None = None) -> str:
        """Of a serialised partition key, or of one write to it."""
        write = b"" if tiebreak is None else tiebreak.to_bytes(8, signed=True)
        return hashlib.blake2b(partition, digest_size=16, key=self.secret, salt=write).hexdigest()

    def has(self, partition: bytes) -> bool:
        return self.digest(partition) in self.until


@dataclass(frozen=True)
class Erasures:
    """Tables go by their full names, so an erasure outlasts a DROP."""

    _db: Database

    def hasher(self) -> ErasedPartitions:
        """Makes the warehouse's secret, if it has none yet."""
        self._db.upsert(secrets, [{"name": _SECRET, "secret": token_hex(32)}], unless=true())
        return ErasedPartitions(self._secret())

    def _secret(self) -> bytes:
        return bytes.fromhex(self._db.value(select(secrets.c.secret).where(secrets.c.name == _SECRET)))

    def by_table(self, after_run: int = 0) -> dict[str, ErasedPartitions]:
        until = defaultdict[str, dict[str, int]](dict)
        for row in self._db.rows(select(erasures).where(erasures.c.run > after_run)):
            until[row.table_name][row.digest] = row.until
        secret = self._secret() if until else b""
        return {table: ErasedPartitions(secret, own) for table, own in until.items()}

    def record(self, table: str, run: int, until: Mapping[str, int]) -> None:
        rows = ({"table_name": table, "digest": d, "run": run, "until": time} for d, time in until.items())
        self._db.upsert(erasures, rows)
