"""What passes between a connection and the driver."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

Row = Sequence[bytes | None]  # each cell in CQL's binary form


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
