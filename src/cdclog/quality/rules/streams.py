"""Each row is in the generation of its time, and in that generation's stream for its partition key."""

import numpy as np

from cdclog.quality.log_batch.arrays import integers, numbered
from cdclog.quality.log_batch.format import GENERATION
from cdclog.quality.log_batch.rows import LogRows
from cdclog.quality.reference.ring import Ring, tokens_of
from cdclog.quality.violations import ViolationCollector
from cdclog.times import to_text


def check(rows: LogRows, violations: ViolationCollector) -> None:
    context, batches, micros = rows.context, rows.batches, rows.micros
    violations.mark(
        "time_in_generation",
        (micros < context.begin) | (micros >= context.end),
        lambda row: f"Another generation operates at {to_text(int(micros[row]))}.",
        among=batches.times.is_timeuuid[rows.batch],
    )
    is_mislabelled = ~rows.has(GENERATION) | (integers(rows.chunk[GENERATION]) != context.generation_start)
    note = f"cdc$generation should be {to_text(context.generation_start)}."
    violations.mark("time_in_generation", is_mislabelled, note)
    if context.ring:
        is_known = batches.has_stream & context.ring.contains(batches.stream)
        violations.mark("stream_in_generation", ~is_known[rows.batch], "The generation has no such stream.")
        _check_tokens(rows, violations, context.ring)


def _check_tokens(rows: LogRows, violations: ViolationCollector, ring: Ring) -> None:
    key = rows.context.partition_key
    keyed = np.flatnonzero(rows.has_partition_key)
    partition, firsts = numbered(rows.partition[keyed])
    tokens = tokens_of([rows.chunk[c.name].take(keyed[firsts]) for c in key], [c.type for c in key])
    streams = ring.streams_of(tokens)

    def note(entry: int) -> str:
        n = partition[entry]
        return f"The key's token, {tokens[n]}, belongs to stream 0x{streams[n : n + 1].tobytes().hex()}."

    is_elsewhere = streams[partition] != rows.batches.stream[rows.batch[keyed]]
    violations.mark("stream_matches_token", is_elsewhere, note, at=keyed)
