"""Locks in PostgreSQL: rows that their holders renew, and that others may take once they expire.

Expiry goes by the server's clock. The holder's name in the row is its fencing token: each of its
transactions first checks that the name is still there.
"""

import logging
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from sqlalchemy import Column, DateTime, MetaData, Table, Text, func, select
from sqlalchemy.dialects.postgresql import insert

from cdclog.errors import StaleRunError, StateStoreError
from cdclog.state_store.database import Database, OnLapse

leases = Table(
    "leases",
    MetaData(),
    Column("name", Text, primary_key=True),
    Column("holder", Text, nullable=False),
    Column("expires", DateTime(timezone=True), nullable=False),
)

_POLL_SECONDS = 0.25

logger = logging.getLogger(__name__)


class Lease:
    def __init__(self, db: Database, name: str, seconds: float) -> None:
        self._db, self._name, self._seconds = db, name, seconds
        self._holder = f"process {os.getpid()} on {socket.gethostname()} ({secrets.token_hex(8)})"
        self._is_own = (leases.c.name == name) & (leases.c.holder == self._holder)
        self._expiry = func.clock_timestamp() + timedelta(seconds=seconds)
        self._renewed, self._released = 0.0, threading.Event()

    @contextmanager
    def held(self, other: str, on_lapse: OnLapse) -> Iterator[None]:
        if not self._take():
            holder = self._db.value(select(leases.c.holder).where(leases.c.name == self._name))
            logger.info("Waiting for %s: %s", other, holder)
            while not self._take():
                time.sleep(_POLL_SECONDS)
        threading.Thread(target=self._renew, daemon=True).start()
        if on_lapse:  # In a thread of its own, as a renewal may hang.
            threading.Thread(target=self._watch, args=[on_lapse], daemon=True).start()
        try:
            yield
        finally:
            self._released.set()
            with suppress(StateStoreError):  # It will expire.
                self._db.rows(leases.delete().where(self._is_own).returning(leases.c.name))

    def require(self) -> None:
        """A lease that has expired, and that nobody has taken, is still good."""
        if not self._db.rows(select(leases.c.name).where(self._is_own)):
            raise StaleRunError(
                f"this process did not renew its lease on {self._db.name} within {self._seconds:g}s, and "
                "another has taken over. Nothing is lost: run this command again"
            )

    def _take(self) -> bool:
        """In a transaction, so that the last holder's has ended."""
        own = {"holder": self._holder, "expires": self._expiry}
        take = (
            insert(leases)
            .values(name=self._name, **own)
            .on_conflict_do_update(
                index_elements=["name"], set_=own, where=leases.c.expires <= func.clock_timestamp()
            )
        )
        with self._db.transaction():
            self._renewed = time.monotonic()
            return bool(self._db.change(take))

    def _renew(self) -> None:
        """Outside any transaction: a long one must not delay it, nor a paused process keep the row."""
        renewal = leases.update().where(self._is_own).values(expires=self._expiry).returning(leases.c.name)
        while not self._released.wait(self._seconds / 6):
            asked = time.monotonic()
            with suppress(StateStoreError):
                if self._db.rows(renewal):
                    self._renewed = asked

    def _watch(self, on_lapse: Callable[[], object]) -> None:
        """A quarter of the lease is left for the holder to stop in."""
        while not self._released.wait(_POLL_SECONDS):
            if time.monotonic() - self._renewed > self._seconds * 0.75:
                on_lapse()
