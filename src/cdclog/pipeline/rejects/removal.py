"""Takes rejects, or some of their values, out of the quarantine for good."""

from collections.abc import Callable
from dataclasses import dataclass, field

from cdclog.cql.schema.model import Table
from cdclog.errors import MAX_ERRORS_SHOWN
from cdclog.filesystem import names_in
from cdclog.pipeline.rejects.editing import Change, edit_rejects, finish_retries
from cdclog.pipeline.rejects.listing import in_quarantine
from cdclog.sources.rejects.erasure import Erasure
from cdclog.sources.rejects.exclusions import Exclusions
from cdclog.sources.rejects.layouts import Layouts
from cdclog.sources.rejects.redaction import redacted
from cdclog.sources.rejects.selection import Selection
from cdclog.sources.rejects.stored import Reject
from cdclog.warehouse import Warehouse


@dataclass
class ErasedRejects:
    removed: int = 0  # with the batches that lost only that partition's writes
    unreadable: int = 0  # those that stay and may be its own, as their key or their table cannot be read
    places: list[str] = field(default_factory=list)  # of the first of those


def dismiss(warehouse: Warehouse, selection: Selection, dry_run: bool) -> int:
    """Returns how many those are."""
    if dry_run:
        return sum(1 for _ in in_quarantine(warehouse, selection))
    with warehouse.locked():
        runs = selection.runs(warehouse)
        return _edit(warehouse, runs, lambda reject: None if selection.has(reject) else reject, dry_run)


def redact_rejects(warehouse: Warehouse, dry_run: bool) -> int:
    """Of what is excluded, ignored or dropped by now. Returns how many rejects change."""
    if not (exclusions := Exclusions.of_warehouse(warehouse)).tables:
        return 0
    layouts = Layouts(exclusions.schema, warehouse.settings.options)
    return _edit(
        warehouse, _stored_runs(warehouse), lambda own: redacted(own, layouts.of(own), exclusions), dry_run
    )


def remove_erased(
    warehouse: Warehouse, table: Table, is_erased: Callable[[bytes], bool], before_run: int, dry_run: bool
) -> ErasedRejects:
    """From earlier runs' rejects, the writes to the table whose serialized partition key `is_erased`."""
    schema, found = warehouse.state.published().schema.with_table(table), ErasedRejects()
    erasure, layouts = Erasure(schema, table, is_erased), Layouts(schema, warehouse.settings.options)

    def change(reject: Reject) -> Reject | None:
        kept, is_unsure = erasure.apply(reject, layouts.of(reject))
        found.unreadable += is_unsure
        if is_unsure and len(found.places) < MAX_ERRORS_SHOWN:
            found.places.append(reject.place)
        return kept

    runs = [run for run in _stored_runs(warehouse) if run < before_run]
    found.removed = _edit(warehouse, runs, change, dry_run)
    return found


def expire_rejects(warehouse: Warehouse, before: int, dry_run: bool) -> int:
    """Those of the runs that were published before that time. Returns how many."""
    runs = [record.id for record in warehouse.state.runs.with_rejects() if record.updated < before]
    return _edit(warehouse, runs, lambda _: None, dry_run)


def _stored_runs(warehouse: Warehouse) -> list[int]:
    """Failed ones too."""
    return sorted(int(name) for name in names_in(f"{warehouse.storage}/rejects") if name.isdecimal())


def _edit(warehouse: Warehouse, runs: list[int], change: Change, dry_run: bool) -> int:
    if dry_run:
        return sum(edit_rejects(warehouse, run, change, dry_run) for run in runs)
    with warehouse.locked():
        finish_retries(warehouse)
        return sum(edit_rejects(warehouse, run, change) for run in runs)
