"""What a run did, as `cdclog.run` returns it and `status` keeps it."""

from __future__ import annotations

import logging
from collections import defaultdict
from dataclasses import asdict, dataclass, field, fields

from cdclog.log.emit import Tally
from cdclog.pipeline.run import InputCounts, Run

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TableSummary:
    """A write is what one statement or batch does to one partition. Each is one of the first four."""

    logged: int
    duplicates: int
    no_ops: int
    unlogged: int
    late: int
    new_rows: int
    restated_rows: int

    @property
    def writes(self) -> int:
        return self.logged + self.duplicates + self.no_ops + self.unlogged


@dataclass(frozen=True)
class RunSummary:
    run: int | None  # None if there was nothing new
    input: InputCounts
    tables: dict[str, TableSummary] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)  # by stage
    report: str | None = None  # the path of its HTML report
    rejected: int = 0  # statements, rows or log groups that were quarantined
    rejects: list[str] = field(default_factory=list)  # the first of them, each with its place and cause


def summarise(run: Run) -> RunSummary:
    intake = run.intake()
    tallies: defaultdict[str, Tally] = defaultdict(Tally)
    for generation in intake.generations:
        for id_, tally in run.emitted(generation).tallies.items():
            tallies[run.tables[id_].full_name] += tally
    warnings = [
        *(
            f"statements not logged, because they {reason}: {count:,}"
            for reason, count in intake.ignored.items()
        ),
        *(
            f"{name}: late writes left {tally.invalidated:,} list edits out of range, so unlogged"
            for name, tally in tallies.items()
            if tally.invalidated
        ),
    ]
    for warning in warnings:
        logger.warning(warning)
    tables = {
        name: TableSummary(*(asdict(tallies[name])[counter.name] for counter in fields(TableSummary)))
        for name in sorted(tallies)
    }
    return RunSummary(
        run.id,
        run.plan.counts,
        tables,
        run.plan.warnings + warnings,
        {t.stage: round(t.seconds, 2) for t in run.timings()},
    )
