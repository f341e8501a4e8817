"""Reconciles a run's staged mutations with the CDC batches of its log, and both with the emit metrics.

A write and its CDC batches share the last eight bytes of `cdc$time`, which are a digest of the write. So each
side is reduced to small reconciliation keys, and those of one `cdc$time` can be matched apart from the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cdclog.cql.schema.model import Column
from cdclog.cql.types import is_multi_cell
from cdclog.cql.values import timeuuids
from cdclog.quality.context import ValidationContext
from cdclog.quality.log_batch.arrays import Bools, Words, count, integers, is_set, items_of, mask, run_starts
from cdclog.quality.log_batch.digests import combined
from cdclog.quality.log_batch.format import LogOperation
from cdclog.quality.log_batch.rows import CdcTimes
from cdclog.quality.metrics import MAX_SAMPLES, Count, Sample
from cdclog.times import to_text

ReconciliationKeys = NDArray[np.void]
RECONCILIATION_KEY = np.dtype(
    [("kind", "u1"), ("tail", "i8"), ("micros", "i8"), ("statement", "i8"), ("line", "u4"), ("token", "u4")]
)

_SNAPSHOT = 3  # as a mutation's origin
_LOST = "This write has no CDC batch in the log"


class KeyKind(IntEnum):
    CDC_BATCH = 0  # in the staged log
    RETRACTION = 1  # of a published CDC batch
    # One for each delivery of a write that starts in the generation:
    DUE = 2  # it must have a CDC batch at this timestamp
    DUE_UNLESS_PUBLISHED = 3  # the same, unless an earlier run ingested the same write
    UNCERTAIN = 4  # it has a condition, or may change nothing
    UNLOGGED = 5
    # And one for each other timestamp of a write:
    FURTHER_TIME = 6


@dataclass(frozen=True)
class ReportedCounts:
    """The emit metrics that the rules compare with the staged files."""

    logged: int
    duplicates: int
    others: int  # no-ops, rejects, and writes made with CDC off
    rows: int
    retractions: int


@dataclass(frozen=True)
class Balance:
    """The counts that reconciling the keys gives."""

    deliveries: int = 0
    repeats: int = 0  # deliveries of a write that this run has had already
    due: int = 0
    found: int = 0  # due writes that are new in the log
    missing: int = 0
    missing_unless_published: int = 0
    batches: int = 0
    unexplained: int = 0  # CDC batches that no write or retraction accounts for
    retractions: int = 0
    missing_writes: list[tuple[bool, int, int]] = field(default_factory=list)  # excusable, statement, line
    unexplained_batches: list[tuple[int, int]] = field(default_factory=list)  # timestamp and tail

    def __add__(self, other: Balance) -> Balance:
        sums = (getattr(self, f.name) + getattr(other, f.name) for f in fields(self))
        return Balance(*(sorted(s)[:MAX_SAMPLES] if isinstance(s, list) else s for s in sums))  # type: ignore[arg-type]


def log_keys(times: CdcTimes, kind: KeyKind) -> ReconciliationKeys:
    keys = np.zeros(len(times.tail), RECONCILIATION_KEY)
    keys["kind"], keys["tail"], keys["micros"] = kind, times.tail, times.micros
    return keys


def mutation_keys(context: ValidationContext, mutations: pa.RecordBatch) -> ReconciliationKeys:
    """`mutations` must hold whole statements."""
    statement, tail, micros = (integers(mutations[name]) for name in ("statement", "tiebreak", "time"))
    by = [(name, "ascending") for name in ("statement", "tiebreak", "time")]
    order = integers(pc.sort_indices(mutations, by))
    statement, tail, micros = statement[order], tail[order], micros[order]
    opens, is_new_time = run_starts(statement, tail), run_starts(statement, tail, micros)
    delivery, time_starts = np.cumsum(opens) - 1, np.flatnonzero(is_new_time)
    reads_state = np.logical_or.reduceat(is_set(mutations["deferred"])[order], np.flatnonzero(opens))
    has_effect = np.logical_or.reduceat(_has_effect(context, mutations)[order], time_starts)

    keys, row = np.zeros(len(time_starts), RECONCILIATION_KEY), order[time_starts]
    keys["tail"], keys["micros"] = tail[time_starts], micros[time_starts]
    keys["statement"], keys["line"] = statement[time_starts], integers(mutations["line"])[row]
    keys["token"] = integers(mutations["token"])[row]

    version, start = integers(mutations["version"])[row], micros[opens][delivery[time_starts]]
    is_here, starts_here = ((t >= context.begin) & (t < context.end) for t in (micros[time_starts], start))
    # A BATCH's statements override each other, so only its newest timestamp is sure to be logged.
    is_newest = np.roll(opens[time_starts], -1)
    is_later_run = context.published_until is not None
    may_be_known = context.may_be_published(start) | (context.has_gaps[version] & is_later_run)
    # A compacted row (`settled`) or a snapshot's row is state, and is never logged.
    is_state = np.asarray(mutations["settled"]) | (integers(mutations["origin"]) == _SNAPSHOT)
    kinds = {
        KeyKind.FURTHER_TIME: ~(is_newest & starts_here),
        KeyKind.UNLOGGED: ~context.is_logged[version] | is_state[row],
        KeyKind.UNCERTAIN: reads_state[delivery[time_starts]] | ~has_effect | ~is_here,
        KeyKind.DUE_UNLESS_PUBLISHED: may_be_known,
    }
    keys["kind"] = np.select(list(kinds.values()), list(kinds), KeyKind.DUE)
    return np.asarray(keys.compress(is_here | (is_newest & starts_here)))


def _has_effect(context: ValidationContext, mutations: pa.RecordBatch) -> Bools:
    """An update may be empty, as `s = s + {}` is. Every other write, and a real log's, is logged."""
    has_effect = (integers(mutations["op"]) != LogOperation.UPDATE) | is_set(mutations["stream_id"])
    for column in (column for column in context.table.all_columns if not column.is_key):
        is_shown = column.newer_than is None or integers(mutations["time"]) > column.newer_than
        has_effect |= _writes(column, mutations) & is_shown
    return np.asarray(has_effect)


def _writes(column: Column, mutations: pa.RecordBatch) -> Bools:
    value, found = mutations[f"value_{column.id}"], [is_set(mutations[f"deleted_{column.id}"])]
    if not is_multi_cell(column.type):
        return found[0] | is_set(value)
    found.append(items_of(mutations[f"removed_{column.id}"])[0] > 0)
    found += map(is_set, value.flatten()) if pa.types.is_struct(value.type) else [items_of(value)[0] > 0]
    return np.asarray(np.logical_or.reduce(found))


def _ids(keys: ReconciliationKeys) -> Words:
    return combined(keys["tail"], keys["micros"])


def into_buckets(keys: ReconciliationKeys, buckets: int) -> Iterator[tuple[int, ReconciliationKeys]]:
    """Keys that must be compared get the same bucket, whichever task they come from."""
    bucket = (_ids(keys) % np.uint64(buckets)).astype(np.min_scalar_type(buckets))
    order = np.argsort(bucket, kind="stable")
    starts = np.flatnonzero(run_starts(bucket[order]))
    yield from zip(bucket[order[starts]].tolist(), np.split(keys.take(order), starts[1:]), strict=False)


def reconcile(keys: ReconciliationKeys) -> Balance:
    """Takes every key of one table, or of one of its buckets."""
    ids = _ids(keys)
    order = np.argsort(ids)
    keys, ids = keys.take(order), ids[order]
    kind, group = keys["kind"].copy(), np.cumsum(run_starts(ids)) - 1

    def of(*kinds: KeyKind) -> Bools:
        return np.asarray(np.logical_or.reduce([kind == one.value for one in kinds]))

    def shared_with(*kinds: KeyKind) -> Bools:
        return mask(len(keys), group.compress(of(*kinds))).take(group)

    def distinct(chosen: Bools) -> int:
        return count(run_starts(group.compress(chosen)))

    is_delivery = of(KeyKind.DUE, KeyKind.DUE_UNLESS_PUBLISHED, KeyKind.UNCERTAIN, KeyKind.UNLOGGED)
    # If the same write also came while CDC was off, that delivery may be the one that counted.
    is_due = of(KeyKind.DUE, KeyKind.DUE_UNLESS_PUBLISHED) & ~shared_with(KeyKind.UNLOGGED)
    is_missing = is_due & ~shared_with(KeyKind.CDC_BATCH)
    is_excusable = shared_with(KeyKind.DUE_UNLESS_PUBLISHED)
    is_unexplained = of(KeyKind.CDC_BATCH) & ~shared_with(*set(KeyKind) - {KeyKind.CDC_BATCH})
    missing = keys[is_missing]
    # In a real log, nothing but chance keeps two partitions from sharing a cdc$time.
    delivered = ids[is_delivery] + keys["token"][is_delivery]
    first_missing = np.lexsort((missing["statement"], is_excusable[is_missing]))[:MAX_SAMPLES]
    return Balance(
        deliveries=int(is_delivery.sum()),
        repeats=int((~run_starts(np.sort(delivered))).sum()),
        due=distinct(is_due),
        found=distinct(is_due & ~is_missing & ~shared_with(KeyKind.RETRACTION)),
        missing=distinct(is_missing & ~is_excusable),
        missing_unless_published=distinct(is_missing & is_excusable),
        batches=int(of(KeyKind.CDC_BATCH).sum()),
        unexplained=int(is_unexplained.sum()),
        retractions=int(of(KeyKind.RETRACTION).sum()),
        missing_writes=[
            (bool(is_excusable[is_missing][n]), int(missing["statement"][n]), int(missing["line"][n]))
            for n in first_missing
        ],
        unexplained_batches=keys[is_unexplained][["micros", "tail"]][:MAX_SAMPLES].tolist(),
    )


def check(
    balance: Balance, rows: int, reported: ReportedCounts, source_of: Callable[[int], str]
) -> dict[str, Count]:
    """`source_of` names the file that a statement came from."""
    redelivered = max(0, reported.duplicates - balance.repeats)
    lost = balance.missing + max(0, balance.missing_unless_published - redelivered)
    notes = {False: f"{_LOST}.", True: f"{_LOST}, unless an earlier run ingested it."}
    lost_samples = [
        Sample(notes[excusable], f"{source_of(statement)}:{line}")
        for excusable, statement, line in balance.missing_writes
    ]
    stray_samples = [
        Sample(f"No write at {to_text(micros)} gives this CDC batch.", f"time {_timeuuid(micros, tail)}")
        for micros, tail in balance.unexplained_batches
    ]
    claimed = reported.logged + reported.duplicates + reported.others
    return {
        "every_write_is_logged": Count(balance.due, lost, lost_samples if lost else []),
        "every_group_has_a_write": Count(balance.batches, balance.unexplained, stray_samples),
        "writes_add_up": _differences(
            balance.deliveries,
            ("writes in all", balance.deliveries, claimed),
            ("logged writes", max(balance.found, reported.logged), reported.logged),
            ("duplicates", max(balance.repeats, reported.duplicates), reported.duplicates),
        ),
        "rows_add_up": _differences(
            rows,
            ("log rows", rows, reported.rows),
            ("retractions", balance.retractions, reported.retractions),
        ),
    }


def _differences(checked: int, *totals: tuple[str, int, int]) -> Count:
    samples = [
        Sample(f"The staged files hold {found:,} {what}, but the emitter counted {claimed:,}.")
        for what, found, claimed in totals
        if found != claimed
    ]
    return Count(checked, max(abs(found - claimed) for _, found, claimed in totals), samples)


def _timeuuid(micros: int, tail: int) -> str:
    ticks = max(0, timeuuids.ticks_of(micros))
    return timeuuids.from_ticks(ticks, (tail ^ 0x0080808080808080).to_bytes(8, signed=True))
