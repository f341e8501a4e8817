"""The content of a report page, as plain data. Nothing here knows about a warehouse."""

from dataclasses import dataclass, field
from enum import StrEnum

from cdclog.engine.ring.generations import Generation
from cdclog.quality.metrics import Sample
from cdclog.quality.results import ValidationResult
from cdclog.state_store.lineage import Lineage


class Tone(StrEnum):
    GOOD = "good"
    WARNING = "warning"
    BAD = "bad"
    NEUTRAL = "neutral"


@dataclass(frozen=True)
class Figure:
    label: str
    value: int
    hint: str = ""


@dataclass(frozen=True)
class Section:
    """Rows that were checked together: those of one generation, if generations are known."""

    anchor: str
    title: str
    result: ValidationResult | None  # None if the checks did not finish
    start: int | None = None  # marked on the chart over time
    streams: int | None = None  # how many there are, with or without rows


@dataclass(frozen=True)
class Stage:
    name: str
    started: float  # seconds, on any one clock
    seconds: float | None  # None if it left no record of its end
    failure: str = ""
    log: str | None = None  # the address of its task's log


@dataclass(frozen=True)
class TableComparison:
    """What `verify` has found in one table."""

    table: str
    tone: Tone
    badge: str
    lines: list[str]
    samples: list[Sample]


@dataclass(frozen=True)
class Report:
    """Whatever is empty is left off the page."""

    title: str
    tone: Tone
    headline: str
    explanation: str
    context: list[str] = field(default_factory=list)  # such as when it ran, and on what
    error: str = ""
    figures: list[Figure] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    tables: dict[str, dict[str, int]] = field(default_factory=dict)  # for each table, the same counters
    rejected: int = 0
    rejects: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    stages: list[Stage] = field(default_factory=list)
    index: str | None = None  # the address of the list of runs
    reject_texts: dict[str, str] = field(default_factory=dict)  # by the lines of `rejects`
    lineage: Lineage | None = None
    is_unpublished: bool = False  # so its rows and its schema changes are only staged
    is_redacted: bool = False  # by an erasure
    removal: list[str] = field(default_factory=list)  # what a revert or an erasure has done
    unreached: list[str] = field(default_factory=list)
    comparisons: list[TableComparison] = field(default_factory=list)


@dataclass(frozen=True)
class Entry:
    """A run in the index. Only a published run has counts."""

    id: int
    address: str | None  # of its report, if it has one
    tone: Tone
    headline: str
    started: int
    seconds: float
    cause: str = ""
    writes: int | None = None
    rows: int | None = None
    late: int | None = None
    duplicates: int | None = None
    rejected: int | None = None
    lineage: Lineage = field(default_factory=Lineage)


@dataclass(frozen=True)
class TableEntry:
    """A table in the index."""

    name: str
    run: int | None  # the last that changed it, if that is known
    address: str | None  # of that run's report
    published: int | None
    newest_write: int | None
    rows: int
    cdc: str
    settings: list[str]


@dataclass(frozen=True)
class Notice:
    """What is shown in the place of a report."""

    title: str
    details: list[str] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)  # addresses, by their text
    tone: Tone = Tone.NEUTRAL
    is_pending: bool = False  # so the page reloads itself
    log: list[str] = field(default_factory=list)


def generation_name(generation: Generation) -> str:
    """One that has always been there starts at 0, which as a date looks like a clock's fault."""
    if generation.start:
        return generation.label
    return f"initial ({generation.table})" if generation.table else "initial"


def generation_title(generation: Generation) -> str:
    if generation.start:
        return f"Generation from {generation.label}"
    return f"Initial generation of {generation.table}" if generation.table else "Initial generation"
