"""Stages scripts as the pipeline would, and inspects the result, without Spark."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from cdclog.engine import log_schema
from cdclog.engine.cdc_log.emitter import Emitter
from cdclog.engine.columnar.arrays import numbers
from cdclog.engine.mutation_schema import mutation_schema
from cdclog.engine.ring.generations import Generation, Interval
from cdclog.pipeline import simulate
from cdclog.quality.context import ValidationContext
from cdclog.quality.evaluator import CHUNK_ROWS, PartialMetrics, RuleEvaluator
from cdclog.quality.reference.ring import Ring
from cdclog.quality.rules.completeness import ReportedCounts, mutation_keys, reconcile
from cdclog.times import BEGINNING, FOREVER
from tests.support.scripts import START

STREAMS = simulate.default_streams()
RING = Ring(STREAMS.range_ends, STREAMS.shard_counts, STREAMS.ids, STREAMS.ignore_msb)


@dataclass(frozen=True)
class Staged:
    subject: ValidationContext
    writes: pa.RecordBatch
    log: pa.Table
    account: ReportedCounts

    def evidence(self, chunk_rows=CHUNK_ROWS):
        inspector = RuleEvaluator(self.subject, chunk_rows)
        receipts = [*inspector.read(self.log.to_batches()), mutation_keys(self.subject, self.writes)]
        found = inspector.result() + PartialMetrics(balance=reconcile(np.concatenate(receipts)))
        return found.concluded(self.account, lambda statement: "writes.cql")

    def broken(self, chunk_rows=CHUNK_ROWS):
        """The first complaint of each rule that has any."""
        counts = self.evidence(chunk_rows).counts
        return {rule: count.samples[0].note for rule, count in counts.items() if count.violations}

    def edited(self, edit):
        """With a fault planted by a function that changes the list of rows in place."""
        rows = self.log.to_pylist()
        edit(rows)
        return replace(self, log=pa.Table.from_pylist(rows, self.log.schema))


def stage(cql, published="", begin=BEGINNING, end=FOREVER, open_bounds=False):
    """Each table's staged files, for a run of `cql` that follows a run of `published`."""
    earlier = simulate.read_script(published, START)
    script = simulate.read_script(cql, START + 2 * published.count("\n"), earlier.schema, run=2)
    return stage_script(script, earlier.writes, begin, end, open_bounds)


def stage_script(script, earlier, begin=BEGINNING, end=FOREVER, open_bounds=False, run=2):
    staged = {}
    for name, new in script.writes.items():
        table, old = script.schema.tables[name], earlier.get(name)
        history = new if old is None else pa.concat_batches([_widened(old, mutation_schema(table)), new])
        history = history.filter(numbers(history["start"]) < end)
        interval = Interval(Generation(1, 0, None, "default", len(STREAMS)), begin, end)
        emitter = Emitter(table, interval, STREAMS, run, open_bounds=open_bounds)
        batches = simulate.by_stream(history, STREAMS.locate(numbers(history["token"])))
        log = pa.Table.from_batches(emitter.emit(batches), log_schema.staged_schema(table))

        published_until = None if old is None else int(numbers(old["time"]).max())
        starts_empty = old is None and bool(numbers(new["time"]).min() >= begin)
        subject = ValidationContext(table, RING, 0, begin, end, open_bounds, published_until, starts_empty)
        tally = emitter.tally
        others = tally.no_ops + tally.unlogged + tally.refused
        rows = tally.new_rows + tally.restated_rows
        account = ReportedCounts(tally.logged, tally.duplicates, others, rows, tally.restated_groups)
        staged[name] = Staged(subject, new, log, account)
    return staged


def _widened(writes, schema):
    known = writes.schema.names
    return pa.record_batch(
        [writes[f.name] if f.name in known else pa.nulls(len(writes), f.type) for f in schema], schema
    )
