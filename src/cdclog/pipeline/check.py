"""The check stage: judges one generation's staged rows with the quality suites."""

from __future__ import annotations

import logging
import shutil
from pathlib import Path

from cdclog.cql.schema import Table
from cdclog.errors import QualityError
from cdclog.log import public
from cdclog.log.emit import Tally
from cdclog.log.generations import Generation
from cdclog.pipeline.inspection import Target, inspect
from cdclog.pipeline.intake import TableIntake
from cdclog.pipeline.run import Run
from cdclog.pipeline.spark import column, read_parquet
from cdclog.quality.evidence import Evidence
from cdclog.quality.preload import preload
from cdclog.quality.ring import NO_RING, RING_RULES, Ring
from cdclog.quality.rules.completeness import Account
from cdclog.quality.subject import Subject
from cdclog.quality.verdict import Status, Verdict
from cdclog.times import FOREVER

logger = logging.getLogger(__name__)


def check(run: Run, generation: Generation) -> Verdict:
    with run.stage("check", generation):
        name = f"check-{generation.id}"
        if run.record.is_decided:
            return run.load(Verdict, name)
        run.forget(name)
        results = run.folder / "validations" / str(generation.id)
        shutil.rmtree(results, ignore_errors=True)
        logger.info("Checking the log of generation %s", generation.label)

        importing = preload()
        targets = _targets(run, generation)
        evidence = _evidence(run, generation, targets)
        importing.join()
        from cdclog.quality.gate import judge

        has_ring = any(target.subject.ring for target in targets)
        verdict = judge(evidence, results, not_checked={} if has_ring else dict.fromkeys(RING_RULES, NO_RING))
        if folder := run.warehouse.settings.suites:
            verdict += _user_verdict(run, generation, folder, evidence, results)
        run.save(name, verdict)
        for line in verdict.lines(Status.WARNED, Status.NOT_CHECKED):
            logger.warning(line)
        if not verdict.passed:
            raise QualityError(f"generation {generation.label} failed its checks:\n{verdict.describe()}")
        return verdict


def _targets(run: Run, generation: Generation) -> list[Target]:
    streams, intakes = run.warehouse.streams(generation), run.intake().tables
    ring = Ring(streams.range_ends, streams.shard_counts, streams.ids, streams.ignore_msb)
    tallies = run.emitted(generation).tallies
    tables = sorted((run.tables[id_] for id_ in tallies), key=lambda table: table.full_name)
    return [
        Target(
            _subject(run, table, intakes[table.id], generation, ring),
            run.log_folder(table, generation),
            run.writes_folder(table),
            intakes[table.id].rows,
        )
        for table in tables
    ]


def _evidence(run: Run, generation: Generation, targets: list[Target]) -> dict[str, Evidence]:
    tallies, tables = run.emitted(generation).tallies, [target.subject.table for target in targets]
    return {
        table.full_name: found.concluded(_account(tallies[table.id]), run.plan.source_of)
        for table, found in zip(tables, inspect(lambda: run.spark, targets), strict=True)
    }


def _subject(run: Run, table: Table, intake: TableIntake, generation: Generation, ring: Ring) -> Subject:
    stored = run.base.stored(table)
    [interval] = (i for i in run.intervals(table, intake) if i.generation == generation)
    provenance, keeps_own_streams = (
        run.provenance(table, intake),
        run.keeps_own_streams(table, intake, generation),
    )
    first_logged = min(
        (first for first, _ in (*stored.spans.values(), *intake.spans.values())), default=FOREVER
    )
    snapshot_until = provenance.snapshot_until
    return Subject(
        table,
        None if keeps_own_streams else ring,
        generation.start,
        interval.begin,
        interval.end,
        open_bounds=run.plan.open_bounds,
        published_until=max(stored.watermark, stored.horizon) if stored.writes else None,
        starts_empty=not (stored.writes or keeps_own_streams)
        and snapshot_until is None
        and intake.first_start >= interval.begin,
        has_hidden_writes=(keeps_own_streams and provenance.from_others)
        or (snapshot_until is not None and snapshot_until >= first_logged),
        from_log=provenance.from_log,
    )


def _account(tally: Tally) -> Account:
    return Account(
        logged=tally.logged,
        duplicates=tally.duplicates,
        others=tally.no_ops + tally.unlogged + tally.refused,
        rows=tally.new_rows + tally.restated_rows,
        retractions=tally.restated_groups,
    )


def _user_verdict(
    run: Run, generation: Generation, folder: str, evidence: dict[str, Evidence], results: Path
) -> Verdict:
    from cdclog.quality.suites import user_suites
    from cdclog.quality.user_checks import run_suite, without_table

    tables = {table.full_name: table for table in run.tables.values() if table.log_version}
    verdict = Verdict()
    for user in user_suites(folder):
        if not (table := tables.get(user.table)):
            verdict += without_table(user, list(tables))
        elif user.table in evidence and evidence[user.table].load.rows:
            staged = read_parquet(run.spark, public.staged_schema(table), run.log_folder(table, generation))
            # A row without an operation only retracts a published group.
            rows = staged.where(column(public.OPERATION).isNotNull()).drop(public.VERSION)
            verdict += run_suite(user, rows, [c.name for c in table.log_columns if c.is_key], results)
    return verdict
