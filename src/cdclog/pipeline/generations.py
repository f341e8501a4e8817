"""Adds generations to a warehouse, unless that would move rows that are already published."""

from __future__ import annotations

from collections.abc import Sequence

from cdclog.cql.timeuuids import MAX_MICROS
from cdclog.errors import InputError
from cdclog.log.generations import Generation
from cdclog.pipeline.publish import finish_interrupted
from cdclog.sources.generation_exports import Imported
from cdclog.store.warehouse import DEFAULT_ORIGIN, Warehouse
from cdclog.times import to_text


def add_generations(
    warehouse: Warehouse, given: Sequence[Imported], origin: str, replace_default: bool = False
) -> list[Generation]:
    """Adds all of them or none, and returns those that were new."""
    with warehouse.locked():
        finish_interrupted(warehouse)
        with warehouse.transaction():
            known = {(g.table, g.start): g for g in warehouse.generations()}
            added = []
            for new in given:
                if not 0 < new.start <= MAX_MICROS:
                    raise InputError(
                        f"a generation must start between 1970 and 5236, not at {to_text(new.start)}"
                    )
                if not (twin := known.get((new.table, new.start))):
                    added.append(warehouse.add_generation(new.start, new.table, origin, new.streams))
                elif warehouse.streams(twin) != new.streams:
                    raise InputError(f"a generation with other streams already starts at {twin.label}")
            if replace_default and any(generation.table is None for generation in added):
                _drop_unused_default(warehouse)
            _refuse_moving_rows(warehouse)
        return added


def _drop_unused_default(warehouse: Warehouse) -> None:
    """A real cluster's first generation then covers all earlier time."""
    used = {id_ for stored in warehouse.published().tables.values() for id_ in stored.spans}
    for generation in warehouse.generations():
        if generation.origin == DEFAULT_ORIGIN and generation.id not in used:
            warehouse.remove_generation(generation)


def _refuse_moving_rows(warehouse: Warehouse) -> None:
    published = warehouse.published()
    for table in published.schema.tables.values():
        timeline = warehouse.timeline(table, published)
        for id_, (first, last) in published.stored(table).spans.items():
            for interval in timeline:
                if interval.generation.id != id_ and interval.begin <= last and first < interval.end:
                    raise InputError(
                        f"a generation that starts at {interval.generation.label} would move rows of "
                        f"{table.full_name} to other streams: they are already published from "
                        f"{to_text(first)} to {to_text(last)}. Start it later, or use a new warehouse"
                    )
