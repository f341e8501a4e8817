"""The ratios that cdclog is held to, as Markdown tables and as a chart."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from html import escape
from typing import NamedTuple

from benchmarks.measure import Sample

_STAGES = ("plan", "ingest", "emit", "check", "publish")
_PROCESSES = ("JVM", "worker", "driver")


class Ratio(NamedTuple):
    label: str
    case: str
    reference: str
    aim: float | None
    stage: str | None = None  # None compares whole processes

    def of(self, samples: dict[str, Sample]) -> float:
        ours, theirs = samples[self.case], samples[self.reference]
        return (
            ours.stages[self.stage] / theirs.stages[self.stage]
            if self.stage
            else ours.seconds / theirs.seconds
        )


RATIOS = [
    Ratio("Emit stage / floor", "base", "floor", None, "emit"),
    Ratio("Emit stage / window job", "base", "window", 1.25, "emit"),
    Ratio("Whole run / window job", "base", "window", 3),
    Ratio("CQL text / Parquet", "cql", "base", 1.5),
    Ratio("Enriching a log / Parquet", "enrich", "base", 1.5),
    Ratio("Mixed workload / base", "mixed", "base", 2.5),
    Ratio("20M writes / 2M", "20M", "2M", 11),
    Ratio("One partition / uniform, 2M", "one partition", "2M", 2.5),
    Ratio("50,000 writes on 10M / on 1M", "on 10M", "on 1M", 1.5),
    Ratio("The same, 1% late", "late on 10M", "late on 1M", 1.5),
    Ratio("200th small run / 2nd", "run 200", "run 2", 1.5),
    Ratio("60 tables / one", "60 tables", "1 table", 5),
    Ratio("Demo / empty Spark application", "demo", "empty", 4),
    Ratio("--help / empty Spark application", "help", "empty", 0.1),
    Ratio("show, one key / empty Spark application", "show", "empty", 0.3),
]


def _known(samples: dict[str, Sample]) -> list[tuple[Ratio, float]]:
    return [(ratio, ratio.of(samples)) for ratio in RATIOS if {ratio.case, ratio.reference} <= set(samples)]


def tables(samples: dict[str, Sample]) -> str:
    ratios = [
        (r.label, f"{value:.2f}" + " (missed)" * (value > (r.aim or value)), f"{r.aim:g}" if r.aim else "")
        for r, value in _known(samples)
    ]
    cases = [
        (
            name,
            f"{sample.seconds:.1f}",
            f"{round(sample.writes / sample.seconds, -2):,.0f}" if sample.writes >= 10_000 else "",
            *(f"{sample.stages[stage]:.1f}" if stage in sample.stages else "" for stage in _STAGES),
            *(f"{sample.megabytes[kind]:,.0f}" if kind in sample.megabytes else "" for kind in _PROCESSES),
        )
        for name, sample in samples.items()
    ]
    header = ("Case", "Seconds", "Writes a second", *_STAGES, *(f"{kind}, MB" for kind in _PROCESSES))
    return "\n".join([*_table(("Ratio of times", "Measured", "Aim"), ratios), "", *_table(header, cases), ""])


def _table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> Iterator[str]:
    for cells in (header, ("---", *["--:"] * (len(header) - 1)), *rows):
        yield f"| {' | '.join(cells)} |"


def chart(samples: dict[str, Sample]) -> str:
    """The cases of the base size, each as a bar of its stages."""
    shown = {
        name: samples[name]
        for name in ("floor", "window", "base", "cql", "enrich", "mixed")
        if name in samples
    }
    colours = dict(zip(_STAGES, ("#cc79a7", "#e69f00", "#0072b2", "#009e73", "#d55e00"), strict=True))
    colours["other"] = "#aaaaaa"
    width, parts = 560 / max((sample.seconds for sample in shown.values()), default=1), []
    for number, (stage, colour) in enumerate(colours.items()):
        parts.append(f'<rect x="{80 + 90 * number}" y="12" width="12" height="12" fill="{colour}"/>')
        parts.append(f'<text x="{97 + 90 * number}" y="23">{stage}</text>')
    for number, (name, sample) in enumerate(shown.items()):
        x, y = 80.0, 40 + 28 * number
        parts.append(f'<text x="72" y="{y + 15}" text-anchor="end">{escape(name)}</text>')
        for stage, seconds in (
            sample.stages | {"other": sample.seconds - sum(sample.stages.values())}
        ).items():
            place = f'x="{x:.1f}" y="{y}" width="{seconds * width:.1f}" height="20"'
            parts.append(f'<rect {place} fill="{colours[stage]}"/>')
            x += seconds * width
        parts.append(f'<text x="{x + 6:.1f}" y="{y + 15}">{sample.seconds:.0f} s</text>')
    size = f'width="700" height="{48 + 28 * len(shown)}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
