"""Paged reads that keep to a rate limit, and go on from the same page after a fault."""

from __future__ import annotations

import logging
import random
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol, Self, TypeVar

from cdclog.cql.values.timeuuids import UNIX_EPOCH_TICKS
from cdclog.errors import InputError, PlatformError
from cdclog.sources.scylla.config import ClusterSettings

Row = Sequence[bytes | None]  # each cell in CQL's binary form
T = TypeVar("T")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0

logger = logging.getLogger(__name__)


class Request(NamedTuple):
    cql: str
    values: Sequence[object] = ()
    consistency: str | None = None  # if not the configured one


class Page(NamedTuple):
    rows: Sequence[Row]
    following: bytes | None  # where the next page starts


class TransientError(Exception):
    """A timeout, an overload or too few replicas: the same request may work later."""


class UnreachableError(TransientError):
    """No node answers, so the session must be opened again."""


class Session(Protocol):
    @property
    def nodes(self) -> int: ...

    def fetch(self, request: Request, position: bytes | None) -> Page: ...

    def close(self) -> None: ...


def open_session(settings: ClusterSettings) -> Session:
    try:
        from cdclog.sources.scylla.driver import DriverSession
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != "cassandra":
            raise
        raise InputError("reading a cluster needs scylla-driver: pip install 'cdclog[scylla]'") from None
    return DriverSession(settings)


class Connection:
    def __init__(self, settings: ClusterSettings) -> None:
        self.settings = settings
        self._session: Session | None = None
        self._interval = 1 / settings.rate_limit if settings.rate_limit else 0.0
        self._next_turn = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def pages(self, request: Request) -> Iterator[Sequence[Row]]:
        position = None
        while True:
            rows, position = self._page(request, position)
            if rows:
                yield rows
            if not position:
                return

    def rows(self, request: Request) -> list[Row]:
        return [row for page in self.pages(request) for row in page]

    def nodes(self) -> int:
        return self._retried(lambda session: session.nodes)

    def now(self) -> int:
        """By the cluster's clock, which is the one that expires rows."""
        [[moment]] = self.rows(Request("SELECT now() FROM system.local WHERE key = 'local'", (), "ONE"))
        return (uuid.UUID(bytes=moment).time - UNIX_EPOCH_TICKS) // 10

    def _page(self, request: Request, position: bytes | None) -> Page:
        return self._retried(lambda session: session.fetch(request, position))

    def _retried(self, action: Callable[[Session], T]) -> T:
        failures = 0
        while True:
            try:
                self._session = self._session or open_session(self.settings)
                self._wait_for_turn()
                return action(self._session)
            except TransientError as error:
                if isinstance(error, UnreachableError):
                    self._close()
                fault = f"cannot read the cluster at {self.settings.place}: {error}"
                if failures == self.settings.retries:
                    raise PlatformError(fault) from None
                # Tasks that failed together should not all come back together.
                pause = min(_FIRST_PAUSE * 2**failures, _LONGEST_PAUSE) * random.uniform(0.75, 1)
                logger.warning("%s; trying again in %.1f s", fault, pause)
                time.sleep(pause)
                failures += 1

    def _wait_for_turn(self) -> None:
        if (early := self._next_turn - time.monotonic()) > 0:
            time.sleep(early)
        self._next_turn = time.monotonic() + self._interval

    def _close(self) -> None:
        if self._session:
            self._session.close()
        self._session = None
