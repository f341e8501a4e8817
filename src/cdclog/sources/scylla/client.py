"""The cluster client: paged reads under a rate limit, retried from the same page after an error."""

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
    paging_state: bytes | None  # None after the last page


class TransientError(Exception):
    """A timeout, an overload or too few replicas: the same request may work later."""


class UnreachableError(TransientError):
    """No node answers, so the session must be opened again."""


class UnauthorizedError(InputError):
    """The role lacks a grant."""


class Session(Protocol):
    """What the client needs from the driver."""

    @property
    def nodes(self) -> int: ...

    def fetch(self, request: Request, paging_state: bytes | None) -> Page: ...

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
        self._next_request_at = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def page(self, request: Request, paging_state: bytes | None = None) -> Page:
        return self._retried(lambda session: session.fetch(request, paging_state))

    def pages(self, request: Request) -> Iterator[Sequence[Row]]:
        paging_state = None
        while True:
            rows, paging_state = self.page(request, paging_state)
            if rows:
                yield rows
            if not paging_state:
                return

    def rows(self, request: Request) -> list[Row]:
        return [row for page in self.pages(request) for row in page]

    def nodes(self) -> int:
        return self._retried(lambda session: session.nodes)

    def now(self) -> int:
        """By the cluster's clock, which is the one that expires rows."""
        [[moment]] = self.rows(Request("SELECT now() FROM system.local WHERE key = 'local'", (), "ONE"))
        return (uuid.UUID(bytes=moment).time - UNIX_EPOCH_TICKS) // 10

    def _retried(self, action: Callable[[Session], T]) -> T:
        failures = 0
        while True:
            try:
                self._session = self._session or open_session(self.settings)
                self._throttle()
                return action(self._session)
            except TransientError as error:
                if isinstance(error, UnreachableError):
                    self._close()
                problem = f"cannot read the cluster at {self.settings.place}: {error}"
                if failures == self.settings.retries:
                    raise PlatformError(problem) from None
                # Tasks that failed together should not all come back together.
                pause = min(_FIRST_PAUSE * 2**failures, _LONGEST_PAUSE) * random.uniform(0.75, 1)
                logger.warning("%s; trying again in %.1f s", problem, pause)
                time.sleep(pause)
                failures += 1

    def _throttle(self) -> None:
        if (early := self._next_request_at - time.monotonic()) > 0:
            time.sleep(early)
        self._next_request_at = time.monotonic() + self._interval

    def _close(self) -> None:
        if self._session:
            self._session.close()
        self._session = None
