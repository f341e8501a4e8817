"""The content of a report page, as plain data. Nothing here knows about a warehouse."""

from dataclasses import dataclass, field
from enum import StrEnum

from cdclog.quality.results import ValidationResult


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
    seconds: float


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
