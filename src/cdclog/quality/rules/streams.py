"""Each row is in the generation of its time, and in that generation's stream for its partition key."""

from __future__ import annotations

import numpy as np

from cdclog.quality.log_batch.arrays import integers
from cdclog.quality.log_batch.format import GENERATION
from cdclog.quality.log_batch.rows import LogRows
from cdclog.quality.reference.ring import Ring, tokens_of
from cdclog.quality.violations import ViolationCollector
from cdclog.times import to_text


def check(rows: LogRows, sheet: ViolationCollector) -> None:
    subject, groups = rows.subject, rows.groups
    micros = groups.times.micros[rows.group]
    sheet.mark(
        "time_in_generation",
        (micros < subject.begin) | (micros >= subject.end),
        lambda row: f"Another generation operates at {to_text(int(micros[row]))}.",
        among=groups.times.is_timeuuid[rows.group],
    )
    sheet.mark(
        "time_in_generation",
        ~rows.has(GENERATION) | (integers(rows.batch[GENERATION]) != subject.generation_start),
        f"cdc$generation should be {to_text(subject.generation_start)}.",
    )
    if subject.ring:
        is_known = groups.has_stream & subject.ring.holds(groups.stream)
        sheet.mark("stream_in_generation", ~is_known[rows.group], "The generation has no such stream.")
        _check_tokens(rows, sheet, subject.ring)


def _check_tokens(rows: LogRows, sheet: ViolationCollector, ring: Ring) -> None:
    key = rows.subject.partition_key
    keyed = np.flatnonzero(rows.has_partition_key)
    _, once, partition = np.unique(rows.partition[keyed], return_index=True, return_inverse=True)
    tokens = tokens_of([rows.batch[c.name].take(keyed[once]) for c in key], [c.type for c in key])
    streams = ring.streams_of(tokens)

    def note(entry: int) -> str:
        n = partition[entry]
        return f"The key's token, {tokens[n]}, belongs to stream 0x{streams[n : n + 1].tobytes().hex()}."

    is_elsewhere = streams[partition] != rows.groups.stream[rows.group[keyed]]
    sheet.mark("stream_matches_token", is_elsewhere, note, at=keyed)
