"""The ratios that cdclog is held to, as Markdown tables and as a chart."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from html import escape
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import Sample, typical

_STAGES = ("plan", "ingest", "emit", "check", "publish")
_PROCESSES = ("JVM", "worker", "driver")


class Ratio(NamedTuple):
    label: str
    case: str
    reference: str
    aim: float | None
    stage: str | None = None  # None compares whole processes

    def of(self, ours: Sample, theirs: Sample) -> float:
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
    Ratio("The same, with no `expire`", "unexpired", "run 2", None),
    Ratio("60 tables / one", "60 tables", "1 table", 5),
    Ratio("Planning 20,000 files / 2,000", "20,000 files", "2,000 files", None, "plan"),
    Ratio("Demo / empty Spark application", "demo", "empty", 4),
    Ratio("--help / empty Spark application", "help", "empty", 0.1),
    Ratio("show, one key / empty Spark application", "show", "empty", 0.3),
]


def write(rounds: dict[str, list[Sample]], folder: Path) -> None:
    medians = {name: typical(samples) for name, samples in rounds.items()}
    (folder / "results.md").write_text("\n".join([*_ratios(rounds), "", *_cases(medians), ""]))
    (folder / "stages.svg").write_text(_chart(medians))
    (folder / "samples.json").write_text(json.dumps(rounds, default=asdict, indent=1))


def _ratios(rounds: dict[str, list[Sample]]) -> Iterator[str]:
    def row(ratio: Ratio) -> tuple[str, ...]:
        ours, theirs = rounds[ratio.case], rounds[ratio.reference]
        value = ratio.of(typical(ours), typical(theirs))
        return (
            ratio.label,
            f"{value:.2f}" + " (missed)" * (value > (ratio.aim or value)),
            f"{ratio.aim:g}" if ratio.aim else "",
            ", ".join(f"{own:.2f}" for own in map(ratio.of, ours, theirs)),
        )

    known = (ratio for ratio in RATIOS if {ratio.case, ratio.reference} <= set(rounds))
    return _table(("Ratio of times", "Of the medians", "Aim", "In each round"), map(row, known))


def _cases(samples: dict[str, Sample]) -> Iterator[str]:
    cases = [
        (
            name,
            f"{sample.seconds:.1f}",
            f"{round(sample.writes / sample.seconds, -2):,.0f}" if sample.writes >= 10_000 else "",
            *(f"{sample.stages[stage]:.1f}" if stage in sample.stages else "" for stage in _STAGES),
            f"{sample.cores:.1f}",
            *(f"{sample.megabytes[kind]:,.0f}" if kind in sample.megabytes else "" for kind in _PROCESSES),
        )
        for name, sample in samples.items()
    ]
    header = ("Case", "Seconds", "Writes a second", *_STAGES, "Cores busy")
    return _table((*header, *(f"{kind}, MB" for kind in _PROCESSES)), cases)


def _table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> Iterator[str]:
    for cells in (header, ("---", *["--:"] * (len(header) - 1)), *rows):
        yield f"| {' | '.join(cells)} |"


def _chart(samples: dict[str, Sample]) -> str:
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
