"""Adds generations to a warehouse. Of the published rows, only those dated in the future may move to them."""

from collections.abc import Sequence
from dataclasses import replace

from cdclog import times
from cdclog.cql.values.timeuuids import MAX_MICROS
from cdclog.engine.columnar.arrays import numbers, present
from cdclog.engine.reconcile.batch import is_logged
from cdclog.engine.ring.generations import Generation, Interval, NewGeneration
from cdclog.errors import InputError
from cdclog.pipeline.ingest.result import Spans, merged_spans
from cdclog.pipeline.publish import finish_interrupted
from cdclog.query.time_travel import MutationScan
from cdclog.state_store.store import DEFAULT_ORIGIN, IMPORTED_ORIGIN
from cdclog.times import to_text
from cdclog.warehouse import Warehouse


def add_generations(
    warehouse: Warehouse, given: Sequence[NewGeneration], origin: str, replace_default: bool = False
) -> list[Generation]:
    """Adds all of them or none, and returns those that were new. The next run restates the rows that move."""
    with warehouse.locked():
        finish_interrupted(warehouse)
        with warehouse.state.transaction():
            known = {(g.table, g.start): g for g in warehouse.state.generations()}
            added = []
            for new in given:
                if not 0 < new.start <= MAX_MICROS:
                    raise InputError(
                        f"a generation must start between 1970 and 5236, not at {to_text(new.start)}"
                    )
                if not (twin := known.get((new.table, new.start))):
                    added.append(warehouse.state.add_generation(new.start, new.table, origin, new.streams))
                elif warehouse.state.streams(twin) != new.streams:
                    raise InputError(f"a generation with other streams already starts at {twin.label}")
            if replace_default and any(generation.table is None for generation in added):
                _drop_unused_default(warehouse)
            _move_spans(warehouse)
        return added


def _drop_unused_default(warehouse: Warehouse) -> None:
    """A real cluster's first generation then covers all earlier time."""
    used = {id_ for stored in warehouse.state.published().tables.values() for id_ in stored.spans}
    for generation in warehouse.state.generations():
        if generation.origin == DEFAULT_ORIGIN and generation.id not in used:
            warehouse.state.remove_generation(generation)


def _move_spans(warehouse: Warehouse) -> None:
    published = before = warehouse.state.published()
    for table in before.schema.tables.values():
        stored, spans = before.stored(table), Spans()
        starts = [] if stored.restate_from is None else [stored.restate_from]
        for interval in warehouse.state.timeline(table, before):
            for id_, (first, last) in stored.spans.items():
                if interval.begin <= last and first < interval.end:
                    span = max(first, interval.begin), min(last, interval.end - 1)
                    spans = merged_spans(spans, {interval.generation.id: span})
                    if id_ != interval.generation.id:
                        _refuse_moving_the_past(MutationScan(warehouse, table, stored), interval, *span)
                        starts.append(span[0])
        if spans != stored.spans:
            published = published.with_stored(table, replace(stored, spans=spans, restate_from=min(starts)))
    if published is not before:
        warehouse.state.publish(published)


def _refuse_moving_the_past(history: MutationScan, interval: Interval, first: int, last: int) -> None:
    """Consumers may have read those rows. Nor can a real log's rows take the ids of other streams."""
    table = history.table
    present_time = min(times.now(), max(history.stored.watermark, times.PLAUSIBLE_SINCE))
    columns, latest = ["time", "run", "statement", "line", "version", "origin", "stream_id"], None
    for rows in history.scan(columns, ("time", ">=", first), ("time", "<", last + 1)):
        is_fixed = numbers(rows["time"]) <= present_time
        is_fixed |= present(rows["stream_id"]) & (interval.generation.origin == IMPORTED_ORIGIN)
        if len(rows := rows.filter(is_fixed & (is_logged(table, rows) | ~present(rows["version"])))):
            [row] = rows.slice(int(numbers(rows["time"]).argmax()), 1).to_pylist()
            latest = row if not latest or row["time"] > latest["time"] else latest
    if latest:
        offsets = history.warehouse.state.offsets
        source = latest["line"] and offsets.input_of(latest["run"], latest["statement"])
        place = f"{source.location}:{latest['line']}" if source else f"run {latest['run']}"
        raise InputError(
            f"a generation that starts at {interval.generation.label} would move rows of {table.full_name} "
            f"to other streams: they are published up to {to_text(latest['time'])} ({place}). Give "
            "`cdclog generations add` a later --start, or use a new warehouse"
        )
