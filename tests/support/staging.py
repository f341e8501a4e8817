"""What a run has staged for its checks, held in memory so that a test can plant a fault in it."""

import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq

from cdclog.engine import log_schema
from cdclog.engine.mutation_schema import mutation_schema
from cdclog.engine.ring.streams import vnode_streams
from cdclog.iceberg.field_ids import numbered
from cdclog.iceberg.file_scan import FileScan
from cdclog.iceberg.manifests import described
from cdclog.pipeline import check_job
from cdclog.pipeline.check import reported_counts, staged_tables
from cdclog.pipeline.emit import emit
from cdclog.pipeline.ingest.stage import ingest
from cdclog.pipeline.simulate import default_streams
from cdclog.quality import evaluator
from cdclog.quality.log_batch.chunks import CHUNK_ROWS, Chunker
from cdclog.quality.reference import history
from cdclog.quality.reference.expected_log import RunScope
from cdclog.quality.reference.ring import Ring
from cdclog.quality.rules.completeness import ReportedCounts
from tests.support.local_site import LocalSite, Shuffling, checking_in_buckets, read_files, without_jvm

STREAMS = default_streams()
RING = Ring(STREAMS.range_ends, STREAMS.shard_counts, STREAMS.ids, STREAMS.ignore_msb)


@dataclass(frozen=True)
class Staged:
    scope: RunScope
    writes: pa.Table
    history: pa.Table
    log: pa.Table
    retractions: pa.Table
    counts: ReportedCounts

    @property
    def context(self):
        return self.scope.context

    def with_context(self, **changes):
        return replace(self, scope=replace(self.scope, context=replace(self.context, **changes)))

    def metrics(self, chunk_rows=CHUNK_ROWS, log_files=None):
        """What the check stage's job finds. `log_files` cuts the log into other files than one."""
        executors = mock.Mock(for_cost=lambda _: Shuffling())
        with tempfile.TemporaryDirectory() as folder, in_chunks_of(chunk_rows), checking_in_buckets():

            def written(name, rows, **options):
                schema = numbered(rows.schema, {}, None).arrow
                pq.write_table(rows.cast(schema), file := f"{folder}/{name}", **options)
                return FileScan.of([described(file)], schema)

            parts = enumerate(filter(len, [self.log] if log_files is None else log_files))
            log = [f for n, rows in parts for f in written(n, rows, row_group_size=3 if log_files else None)]
            others = written("retractions", self.retractions), written("writes", self.writes)
            table = check_job.StagedTable(self.scope, log, *others, 1, written("history", self.history))
            [found] = check_job.evaluate_rules(executors, [table], lambda statement: "writes.cql")
        return found.finalized(self.counts)

    def broken(self, chunk_rows=CHUNK_ROWS):
        """The first complaint of each rule that has any."""
        counts = self.metrics(chunk_rows).counts
        return {rule: count.samples[0].note for rule, count in counts.items() if count.violations}

    def edited(self, edit):
        """With a fault planted by a function that changes the list of rows in place."""
        rows = self.log.to_pylist()
        edit(rows)
        return replace(self, log=pa.Table.from_pylist(rows, self.log.schema))


@contextmanager
def in_chunks_of(rows):
    small = partial(Chunker, rows=rows)
    with mock.patch.object(evaluator, "Chunker", small), mock.patch.object(history, "Chunker", small):
        yield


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
        table = staged.scope.context.table
        log, schema = emitted.logs[table.id], log_schema.staged_schema(table)
        writes = read_files(mutation_schema(table), staged.mutations)
        earlier = [batch.cast(writes.schema) for file in staged.history for batch in file.read()]
        found[table.full_name] = Staged(
            staged.scope,
            writes,
            pa.Table.from_batches(earlier, writes.schema),
            read_files(schema, log.rows),
            read_files(schema, log.retractions),
            reported_counts(emitted.metrics[table.id]),
        )
    return found
