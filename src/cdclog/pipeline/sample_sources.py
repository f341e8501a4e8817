"""Gives each row of a finding its file and line. Only a run that breaks a rule pays for the search."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from uuid import UUID

import pyarrow as pa

from cdclog.cql.values.timeuuids import UNIX_EPOCH_TICKS
from cdclog.engine.columnar.uuids import ticks_and_tiebreaks
from cdclog.iceberg.file_scan import FileScan
from cdclog.pipeline.check_scan import StagedTable
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.lineage import without_password
from cdclog.quality.metrics import Count, Sample
from cdclog.quality.results import ValidationResult
from cdclog.sources.registry import scheme_of

_SEARCH_SPEEDUP = 16  # over parsing as many bytes

_Write = tuple[int, int]  # its time and tiebreak, which together are the cdc$time of its log rows
_Place = tuple[int, int, int]  # the run, the statement and the line


def with_sources(
    run: RunContext, staged: Sequence[StagedTable], result: ValidationResult
) -> ValidationResult:
    sources = {}
    for table in staged:
        name = table.scope.context.table.full_name
        counts = (outcome.offences.get(name, Count()) for outcome in result.outcomes)
        times = {time for count in counts for sample in count.samples for time in sample.times if time}
        sources[name] = _sources(run, table, times)

    def located(table: str, sample: Sample) -> Sample:
        return replace(sample, sources=[sources.get(table, {}).get(time or "") for time in sample.times])

    def of_count(table: str, count: Count) -> Count:
        return replace(count, samples=[located(table, sample) for sample in count.samples])

    outcomes = [
        replace(outcome, offences={table: of_count(table, own) for table, own in outcome.offences.items()})
        for outcome in result.outcomes
    ]
    return replace(result, outcomes=outcomes)


def _sources(run: RunContext, table: StagedTable, times: set[str]) -> dict[str, str]:
    """A write that came twice is logged for its first delivery. A restated row's is an earlier run's."""
    wanted: dict[_Write, str] = {}
    for time in times:
        with suppress(ValueError):  # A broken log may have any text there.
            ticks, tiebreaks = ticks_and_tiebreaks(pa.array([str(UUID(time))]))
            wanted[(int(ticks[0]) - UNIX_EPOCH_TICKS) // 10, int(tiebreaks[0])] = time
    if not wanted:
        return {}
    files = [*table.mutations, *table.history]
    executor = run.executors.for_cost(sum(file.size for file in files) // _SEARCH_SPEEDUP)
    found = [pair for own in executor.map(partial(_places, frozenset(wanted)), files) for pair in own.items()]
    return {wanted[write]: _source(run, *place) for write, place in _earliest(found).items()}


def _places(wanted: frozenset[_Write], file: FileScan) -> dict[_Write, _Place]:
    times, tiebreaks = map(list, zip(*wanted, strict=True))
    scan = file.where(("time", "in", times), ("tiebreak", "in", tiebreaks))
    found: dict[_Write, _Place] = {}
    for batch in scan.read(["time", "tiebreak", "run", "statement", "line", "settled"]):
        rows = (row for row in batch.to_pylist() if not row["settled"])
        own = [((row["time"], row["tiebreak"]), (row["run"], row["statement"], row["line"])) for row in rows]
        found = _earliest([*found.items(), *(pair for pair in own if pair[0] in wanted)])
    return found


def _earliest(found: list[tuple[_Write, _Place]]) -> dict[_Write, _Place]:
    return dict(sorted(found, reverse=True))


def _source(run: RunContext, of_run: int, statement: int, line: int) -> str:
    if of_run == run.id:
        name, earlier = run.plan.source_of(statement), ""
    elif known := run.warehouse.state.offsets.input_of(of_run, statement):
        name, earlier = known.location, f" (run {of_run})"
    else:
        return f"run {of_run}, line {line}"
    return f"{without_password(name)}{'' if scheme_of(name) else f':{line}'}{earlier}"
