"""CDC generations, and the write timestamps that each one covers."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from cdclog.engine.ring.streams import StreamSet
from cdclog.times import BEGINNING, FOREVER, to_text


@dataclass(frozen=True)
class Generation:
    id: int
    start: int
    table: str | None  # the table whose tablets these are; None for the cluster's vnodes
    origin: str
    streams: int

    @property
    def label(self) -> str:
        return to_text(self.start) + (f" ({self.table})" if self.table else "")


@dataclass(frozen=True)
class Interval:
    """The write timestamps, from `begin` up to but excluding `end`, that a generation covers for a table."""

    generation: Generation
    begin: int = BEGINNING
    end: int = FOREVER


def timeline(generations: Iterable[Generation], table: str, used: Collection[int]) -> list[Interval]:
    """A table's intervals, which cover all time. `used` holds the ids of generations that it has rows in.

    A table with tablets has only those, unless it published rows under vnodes first.
    """
    by_start = sorted(generations, key=lambda generation: generation.start)
    chain = [generation for generation in by_start if generation.table is None]
    if tablets := [generation for generation in by_start if generation.table == table]:
        had_vnodes = any(generation.id in used for generation in chain)
        chain = [g for g in chain if had_vnodes and g.start < tablets[0].start] + tablets
    edges = [BEGINNING, *(generation.start for generation in chain[1:]), FOREVER]
    return [Interval(generation, edges[n], edges[n + 1]) for n, generation in enumerate(chain)]


@dataclass(frozen=True)
class NewGeneration:
    start: int
    table: str | None
    streams: StreamSet
