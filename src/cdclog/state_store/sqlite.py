"""The state store as a file in the warehouse folder. Its locks are file locks."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock, Timeout
from sqlalchemy import QueuePool, create_engine, text
from sqlalchemy.dialects.sqlite import insert

from cdclog.errors import InputError
from cdclog.state_store.database import WAREHOUSE_LOCK, Database, OnLapse

STATE_FILE, CATALOG_FILE = "cdclog.db", "catalog.db"
MOVED = ".moved"  # ends their names once they are in PostgreSQL

logger = logging.getLogger(__name__)


class Sqlite(Database):
    _begin = "BEGIN IMMEDIATE"
    _insert = staticmethod(insert)

    def __init__(self, folder: Path, file: str = STATE_FILE) -> None:
        self.folder, uri = folder, f"file:{quote(str(folder / file))}?mode=rw"
        engine = create_engine(
            "sqlite://",
            creator=lambda: sqlite3.connect(uri, uri=True, timeout=60, check_same_thread=False),
            poolclass=QueuePool,
            isolation_level="AUTOCOMMIT",
        )
        super().__init__(engine, str(folder))

    @property
    def place(self) -> str:
        return str(self.folder)

    @property
    def catalog(self) -> dict[str, str]:
        return {"uri": f"jdbc:sqlite:file:{quote(str(self.folder / CATALOG_FILE))}?busy_timeout=60000"}

    def version(self) -> int:
        return int(self.value(text("PRAGMA user_version"))) if (self.folder / STATE_FILE).exists() else 0

    def set_version(self, version: int) -> None:
        self.change(text(f"PRAGMA user_version = {version}"))

    def prepare(self) -> None:
        """Connecting never creates the file, which would put an empty one in the place of one that moved."""
        if self.folder.is_file():
            raise InputError(f"{self.folder} is a file, so it cannot be the warehouse")
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / STATE_FILE).touch()

    @contextmanager
    def locked(self, name: str, holder: str, on_lapse: OnLapse = None) -> Iterator[None]:
        """The operating system frees the lock when its holder dies, and no sooner."""
        lock = self._lock(name)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            logger.info("Waiting for %s", holder)
            lock.acquire(poll_interval=0.2)
        try:
            yield
        finally:
            lock.release()

    def is_locked(self, name: str) -> bool:
        try:
            with self._lock(name).acquire(timeout=0):
                return False
        except Timeout:
            return True

    def _lock(self, name: str) -> FileLock:
        return FileLock(self.folder / ("lock" if name == WAREHOUSE_LOCK else f"locks/{name}"))

    def require_locks(self) -> None:
        """A file lock stays with its holder."""

    def vacuum(self) -> None:
        with self.connect() as connection:
            connection.exec_driver_sql("VACUUM")
