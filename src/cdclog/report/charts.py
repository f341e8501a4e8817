"""The geometry of bar charts. A template draws it as SVG, and the style sheet colours it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise

from cdclog.quality.log_batch.format import DELETES, LogOperation
from cdclog.quality.metrics import ROUND_WIDTHS, Activity, StreamLoad
from cdclog.report.models import Entry
from cdclog.text import DAY, compact, counted, moment, span
from cdclog.times import SECOND

WIDE, NARROW = (1000, 230), (480, 150)
_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 12, 20, 22
_MIN_SLOTS = 24  # so that a few bars do not become slabs
# The widths of a chart, in pixels, at which the style sheet lets more labels show.
_BREAKPOINTS, _NARROWEST = (0, 300, 450, 600, 800), 240
_CHARACTER_WIDTH, _LABEL_GAP = 7.5, 8

# From the bottom of a bar to its top.
OPERATIONS = {
    "insert": (LogOperation.INSERT,),
    "update": (LogOperation.UPDATE,),
    "delete": DELETES,
    "pre-image": (LogOperation.PRE_IMAGE,),
    "post-image": (LogOperation.POST_IMAGE,),
}


@dataclass(frozen=True)
class Segment:
    kind: str
    y: float
    height: float


@dataclass(frozen=True)
class Bar:
    x: float
    segments: list[Segment]
    tip: str


@dataclass(frozen=True)
class Mark:
    at: float
    label: str


@dataclass(frozen=True)
class Chart:
    """It is stretched to the page's width, while its height and its text keep their size."""

    width: int
    height: int
    slots: int
    ceiling: float  # the value at the top
    bars: list[Bar] = field(default_factory=list)
    levels: list[Mark] = field(default_factory=list)  # the grid
    labels: list[Mark] = field(default_factory=list)  # along the bottom
    boundaries: list[Mark] = field(default_factory=list)  # upright lines
    reference: Mark | None = None  # a level line

    left, top = _LEFT, _TOP

    @property
    def right(self) -> int:
        return self.width - _RIGHT

    @property
    def bottom(self) -> int:
        return self.height - _BOTTOM

    @property
    def bar_width(self) -> float:
        return round(0.8 * (self.right - self.left) / self.slots, 1)

    def percent(self, length: float) -> str:
        return f"{100 * length / (self.right - self.left):.2f}%"

    def across(self, x: float) -> str:
        return self.percent(x - self.left)

    def spaced_labels(self) -> list[tuple[Mark, int]]:
        """Each with the least width of the chart at which it has room. A narrow one shows every n-th."""
        if len(self.labels) < 2:
            return [(mark, 0) for mark in self.labels]
        gap = min(after.at - before.at for before, after in pairwise(self.labels)) / (self.right - self.left)
        room = max(len(mark.label) for mark in self.labels) * _CHARACTER_WIDTH + _LABEL_GAP
        spaced = [(self.labels[0], 0)]
        for n, mark in enumerate(self.labels[1:], 1):
            every = n & -n  # It is one of every 2nd label, every 4th, and so on.
            widths = (w for w in _BREAKPOINTS if (max(w, _NARROWEST) - _LEFT - _RIGHT) * gap * every >= room)
            spaced += [(mark, width) for width in islice(widths, 1)]
        return spaced

    def x(self, slot: float) -> float:
        return round(self.left + (self.right - self.left) * slot / self.slots, 1)

    def y(self, value: float) -> float:
        return round(self.bottom - (self.bottom - self.top) * value / self.ceiling, 1)


Stack = tuple[dict[str, float], str]  # a bar's values by kind, and its tooltip


def _chart(size: tuple[int, int], slots: int, stacks: dict[int, Stack]) -> Chart:
    highest = max(sum(values.values()) for values, _ in stacks.values())
    step = _round_step(highest / (4 if size == WIDE else 3))
    steps = max(1, math.ceil(highest / step))
    frame = Chart(*size, max(slots, _MIN_SLOTS), step * steps)
    return replace(
        frame,
        bars=[
            Bar(frame.x(slot + 0.1), _segments(frame, values), tip) for slot, (values, tip) in stacks.items()
        ],
        levels=[Mark(frame.y(n * step), compact(n * step)) for n in range(steps + 1)],
    )


def _round_step(at_least: float) -> int:
    power = 10 ** int(math.log10(max(at_least, 1)))
    return int(next(factor * power for factor in (1, 2, 5, 10) if factor * power >= at_least))


def _segments(frame: Chart, values: dict[str, float]) -> list[Segment]:
    segments, total = [], 0.0
    for kind, value in values.items():
        if value:
            # However small, what is there must show.
            height = max(round(frame.y(total) - frame.y(total + value), 1), 1)
            segments.append(Segment(kind, round(frame.y(total) - height, 1), height))
            total += value
    return segments


def over_time(activity: Activity, boundaries: Sequence[int]) -> Chart:
    width, first, last = activity.width, min(activity.bins), max(activity.bins)
    slots = (last - first) // width + 1
    first -= max(0, _MIN_SLOTS - slots) // 2 * width
    stacks = {}
    for start, by_op in activity.bins.items():
        counts = {kind: sum(by_op[op] for op in ops) for kind, ops in OPERATIONS.items()}
        amounts = ", ".join(counted(count, kind) for kind, count in counts.items() if count)
        stack: Stack = dict(counts), f"{moment(start, width)}, for {span(width)}: {amounts}"
        stacks[(start - first) // width] = stack
    chart = _chart(WIDE, slots, stacks)

    end = first + chart.slots * width
    needs_dates = end - first > DAY
    most_labels = 10 if width >= SECOND and not needs_dates else 7
    step = next(w for w in ROUND_WIDTHS if w * most_labels >= end - first)

    def marks(times: Sequence[int], label: Callable[[int], str]) -> list[Mark]:
        return [Mark(chart.x((at - first) / width), label(at)) for at in times if first <= at < end]

    ticks = range(first + -first % step, end - step // 3, step)
    return replace(
        chart,
        labels=marks(ticks, lambda at: moment(at, step)[0 if needs_dates else len("1970-01-01 ") :]),
        boundaries=marks(boundaries, moment),
    )


def skew(load: StreamLoad) -> Chart:
    stacks: dict[int, Stack] = {
        rank: ({"stream": rows}, f"{stream}: {counted(rows, 'row')}")
        for rank, (stream, rows) in enumerate(load.busiest)
    }
    chart, mean = _chart(NARROW, len(stacks), stacks), load.rows / load.streams
    ranks = [rank for rank in range(1, len(stacks) + 1) if rank == 1 or rank % 10 == 0]
    return replace(
        chart,
        labels=[Mark(chart.x(rank - 0.5), f"#{rank}") for rank in ranks],
        reference=Mark(chart.y(mean), f"mean {compact(mean)}"),
    )


def trend(entries: Sequence[Entry], measure: Callable[[Entry], Stack]) -> Chart:
    """`entries` go from the oldest to the newest."""
    chart = _chart(NARROW, len(entries), dict(enumerate(map(measure, entries))))
    every = math.ceil(chart.slots / 8)
    labels = [Mark(chart.x(n + 0.5), str(entry.id)) for n, entry in enumerate(entries) if n % every == 0]
    return replace(chart, labels=labels)
