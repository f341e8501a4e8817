"""The scans that splits of a cluster's table hold. They are saved with the plan, so they hold no secret."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

from pydantic import TypeAdapter

from cdclog.engine.ring.tokens import MAX_TOKEN, MIN_TOKEN
from cdclog.sources.scylla.offsets import Window
from cdclog.times import BEGINNING


class Streams(NamedTuple):
    """Neighbouring ids in a staged file, as a generation may have millions."""

    file: str
    first: int
    number: int


@dataclass(frozen=True)
class LogScan:
    windows: list[tuple[Window, Streams]]  # oldest first
    kind: Literal["log"] = "log"
    renamed_until: int = BEGINNING  # earlier rows may have lost a key column


@dataclass(frozen=True)
class TokenScan:
    after: int
    last: int
    kind: Literal["tokens"] = "tokens"
    bypasses_cache: bool = False  # which only ScyllaDB can


Scan = LogScan | TokenScan
SCAN_JSON = TypeAdapter[Scan](Scan)  # to and from `Split.scan`


def log_scans(windows: list[tuple[Window, Streams]], tasks: int) -> list[LogScan]:
    """Each reads the same part of every generation."""
    tasks = min(tasks, max((streams.number for _, streams in windows), default=0))

    def share(streams: Streams, task: int) -> Streams:
        first, end = (streams.number * n // tasks for n in (task, task + 1))
        return Streams(streams.file, first, end - first)

    return [LogScan([(window, share(all_, task)) for window, all_ in windows]) for task in range(tasks)]


def token_scans(tasks: int) -> list[TokenScan]:
    """No key has the least token."""
    edges = [MIN_TOKEN + (MAX_TOKEN - MIN_TOKEN) * n // tasks for n in range(tasks + 1)]
    return [TokenScan(after, last) for after, last in pairwise(edges)]
