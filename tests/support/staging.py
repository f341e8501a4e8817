"""What a run has staged for its checks, held in memory so that a test can plant a fault in it."""

import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq

from cdclog.engine import log_schema
from cdclog.engine.mutation_schema import mutation_schema
from cdclog.engine.ring.streams import vnode_streams
from cdclog.execution.local import LocalExecutor
from cdclog.iceberg.manifests import described
from cdclog.pipeline import check_job
from cdclog.pipeline.check import reported_counts, staged_tables
from cdclog.pipeline.emit import emit
from cdclog.pipeline.ingest.stage import ingest
from cdclog.pipeline.simulate import default_streams
from cdclog.quality.context import ValidationContext
from cdclog.quality.evaluator import CHUNK_ROWS, RuleEvaluator
from cdclog.quality.reference.ring import Ring
from cdclog.quality.rules.completeness import ReportedCounts
from tests.support.local_site import LocalSite, read_files, without_jvm

STREAMS = default_streams()
RING = Ring(STREAMS.range_ends, STREAMS.shard_counts, STREAMS.ids, STREAMS.ignore_msb)


@dataclass(frozen=True)
class Staged:
    context: ValidationContext
    writes: pa.Table
    log: pa.Table
    retractions: pa.Table
    counts: ReportedCounts

    def metrics(self, chunk_rows=CHUNK_ROWS, log_files=None):
        """What the check stage's job finds. `log_files` cuts the log into other files than one."""
        executors = mock.Mock(for_cost=lambda _: LocalExecutor())
        with (
            tempfile.TemporaryDirectory() as folder,
            mock.patch.object(check_job, "RuleEvaluator", partial(RuleEvaluator, chunk_rows=chunk_rows)),
        ):

            def written(name, rows, **options):
                pq.write_table(rows, file := f"{folder}/{name}", **options)
                return described(file)

            parts = filter(len, [*([self.log] if log_files is None else log_files), self.retractions])
            log = [written(n, rows, row_group_size=3 if log_files else None) for n, rows in enumerate(parts)]
            table = check_job.StagedTable(
                self.context, log, [written("writes", self.writes)], len(self.writes)
            )
            [found] = check_job.evaluate_rules(executors, [table])
        return found.finalized(self.counts, lambda statement: "writes.cql")

    def broken(self, chunk_rows=CHUNK_ROWS):
        """The first complaint of each rule that has any."""
        counts = self.metrics(chunk_rows).counts
        return {rule: count.samples[0].note for rule, count in counts.items() if count.violations}

    def edited(self, edit):
        """With a fault planted by a function that changes the list of rows in place."""
        rows = self.log.to_pylist()
        edit(rows)
        return replace(self, log=pa.Table.from_pylist(rows, self.log.schema))


def stage(cql, published="", begin=None, end=None, open_bounds=False):
    """For a run of `cql` after one of `published`: in a generation that has this `begin` or this `end`."""
    with tempfile.TemporaryDirectory() as folder, without_jvm():
        site = LocalSite(Path(folder, "warehouse"), open_bounds="explicit" if open_bounds else "omitted")
        if boundary := begin or end:
            with site.open() as warehouse:
                warehouse.state.add_generation(boundary, None, "", vnode_streams(boundary))
        if published:
            site.publish(published, on_error="quarantine")
        with site.planned(cql, on_error="quarantine") as run:
            generations = [g for g in ingest(run).generations if g.start == (begin or 0)]
            return staged_by(run, *generations) if generations else {}


def staged_by(run, generation):
    """Emits the generation. Returns what each table has staged."""
    emitted, found = emit(run, generation), {}
    for staged in staged_tables(run, generation, run.ingested(), emitted):
        table = staged.context.table
        log, schema = emitted.logs[table.id], log_schema.staged_schema(table)
        found[table.full_name] = Staged(
            staged.context,
            read_files(mutation_schema(table), staged.mutation_files),
            read_files(schema, log.rows),
            read_files(schema, log.retractions),
            reported_counts(emitted.metrics[table.id]),
        )
    return found
