"""The ratios that cdclog is held to, as Markdown tables and as a chart."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator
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
    of_sample: Callable[[Sample], float] = lambda sample: sample.seconds

    def of(self, ours: Sample, theirs: Sample) -> float:
        return self.of_sample(ours) / self.of_sample(theirs)


RATIOS = [
    Ratio(
        "50,000 writes in order to 5,000 partitions: on 6M stored / on 300,000", "busy 6M", "busy 300k", 1.15
    ),
    Ratio("The same, with 1% a minute late", "late 6M", "late 300k", 1.3),
    Ratio("50,000 new rows in 50 partitions: of 100,000 rows each / of 5,000", "wide 100k", "wide 5k", 1.3),
    Ratio("50,000 writes, 1% anywhere in the past: on 10M / on 1M", "very late 10M", "very late 1M", 1.5),
    Ratio("`expire` with 1% due: on 10M / on 1M", "expire 10M", "expire 1M", 2),
    Ratio("Reverting the oldest 1%: of 10M / of 1M", "revert 10M", "revert 1M", None),
    Ratio("Erasing one partition: of 10M / of 1M", "erase 10M", "erase 1M", None),
    Ratio("1,000 statements by `cdclog run` / empty Spark application", "run 2", "empty", 1.7),
    Ratio("The same through `cdc_pipeline`", "DAG", "empty", 5),
    Ratio("The same with `--follow`, from arrival to publication", "follow", "empty", 0.4),
    Ratio("`--follow` for 30 minutes, last five / first five: delay", "steady, last", "steady, first", 1.2),
    Ratio("The same: memory", "steady, last", "steady, first", 1.2, lambda s: sum(s.megabytes.values())),
    Ratio("200th small run / 2nd", "run 200", "run 2", 1.5),
    Ratio("With the current and history tables / without: whole run", "base, both", "base", 1.5),
    Ratio("The same: 1,000 statements by `cdclog run`", "run 2, both", "run 2", 1.5),
    Ratio("The same: 200th small run", "run 200, both", "run 200", 1.5),
    Ratio("The same: 50,000 new rows in 50 partitions of 100,000", "wide 100k, both", "wide 100k", None),
    Ratio("The same: with `--follow`", "follow, both", "follow", 1.5),
    Ratio("The same: delay in the last five of 30 minutes", "steady, last, both", "steady, last", 1.5),
    Ratio(
        "With both tables, last five / first five: delay", "steady, last, both", "steady, first, both", 1.2
    ),
    Ratio("Whole run / window job", "base", "window", 1.25),
    Ratio("Whole run / lean window job", "base", "lean", 1.8),
    Ratio(
        "Check stage / that of the earlier commit", "base", "base, earlier", 1.3, lambda s: s.stages["check"]
    ),
    Ratio("Whole run / that of the earlier commit", "base", "base, earlier", None),
    Ratio("CQL text / Parquet", "cql", "base", 1.5),
    Ratio("Statement records / CQL text", "records", "cql", 1.3),
    Ratio("Enriching a log / Parquet", "enrich", "base", 1.5),
    Ratio("Three replicas' commit logs / Parquet", "commitlog", "Parquet", 2),
    Ratio("Mixed workload / base", "mixed", "base", 1.6),
    Ratio("20M writes / 2M", "20M", "2M", 11),
    Ratio("One partition / uniform, 2M", "one partition", "2M", 2.5),
    Ratio("60 tables / one", "60 tables", "1 table", 5),
    Ratio("Planning 20,000 files / 2,000", "20,000 files", "2,000 files", None, lambda s: s.stages["plan"]),
    Ratio("Demo / empty Spark application", "demo", "empty", 4),
    Ratio("`--help` / empty Spark application", "help", "empty", 0.1),
    Ratio("`show`, one key / empty Spark application", "show", "empty", 0.3),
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
    return _table(("Ratio", "Of the medians", "Aim", "In each round"), map(row, known))


def _cases(samples: dict[str, Sample]) -> Iterator[str]:
    cases = [
        (
            name,
            f"{sample.seconds:.1f}",
            f"{round(sample.writes / sample.seconds, -2):,.0f}" if sample.writes >= 10_000 else "",
            *(f"{sample.stages[stage]:.1f}" if stage in sample.stages else "" for stage in _STAGES),
            f"{sample.cores:.1f}" if sample.cores else "",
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
        for name in ("lean", "window", "base", "cql", "records", "enrich", "mixed")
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
