"""What is kept of erased partitions: a keyed hash of each key, and up to when its writes are kept out."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from secrets import token_hex

from sqlalchemy import select, true

from cdclog.state_store.database import Database
from cdclog.state_store.tables import erasures, secrets

_SECRET = "erasures"


@dataclass(frozen=True)
class ErasedPartitions:
    """Of one table. It goes to the tasks."""

    secret: bytes = field(default=b"", repr=False)
    until: Mapping[str, int] = field(default_factory=dict)  # by digest

    def __bool__(self) -> bool:
        return bool(self.until)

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

    def make_secret(self) -> None:
        self._db.upsert(secrets, [{"name": _SECRET, "secret": token_hex(32)}], unless=true())

    def of(self, table: str, after_run: int = 0) -> ErasedPartitions:
        secret = self._db.value(select(secrets.c.secret).where(secrets.c.name == _SECRET))
        own = erasures.c.table_name == table, erasures.c.run > after_run
        rows = self._db.rows(select(erasures.c.digest, erasures.c.until).where(*own)) if secret else ()
        return ErasedPartitions(bytes.fromhex(secret or ""), dict(rows))

    def record(self, table: str, run: int, until: Mapping[str, int]) -> None:
        rows = ({"table_name": table, "digest": d, "run": run, "until": time} for d, time in until.items())
        self._db.upsert(erasures, rows)
