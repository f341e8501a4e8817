"""What an erasure or a column's purge does outside the tables: to reports, GX's results, logs and the state.

A message or a sample does not say which partition or column it is about. So all go, once for each run.
"""

from dataclasses import replace

from cdclog import serde
from cdclog.filesystem import exists, names_in, remove_file, remove_folder
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.rejects.removal import remove_erased
from cdclog.quality.results import BUILT_IN, ValidationResult
from cdclog.sinks import erased_keys
from cdclog.warehouse import Warehouse


def ask_for_redaction(warehouse: Warehouse) -> None:
    """Of every run so far. It is recorded first, so that a kill cannot lose it."""
    state = warehouse.state
    state.publish(replace(state.published(), redact_until=state.runs.next_id() - 1))


def redact(warehouse: Warehouse) -> None:
    """The caller holds the lock, and has purged the tables. If it is killed, the next call goes on."""
    _release_keys(warehouse)
    published = warehouse.state.published()
    if published.redact_until <= published.redacted_run:
        return
    erased = warehouse.state.erasures.by_table(after_run=published.redacted_run)
    for name in erased.keys() & published.schema.tables.keys():
        table = published.schema.tables[name]
        remove_erased(warehouse, table, erased[name].has, published.stored(table).erased_run, dry_run=False)
    _redact_runs(warehouse, range(published.redacted_run + 1, published.redact_until + 1))


def _release_keys(warehouse: Warehouse) -> None:
    """With those of an erasure that failed."""
    published = before = warehouse.state.published()
    for table in before.schema.tables.values():
        if (kept := erased_keys.release(warehouse, table)) != (stored := before.stored(table)).erased_keys:
            published = published.with_stored(table, replace(stored, erased_keys=kept))
    if published is not before:
        warehouse.state.publish(published)
    wanted = {str(run) for stored in published.tables.values() for run in stored.erased_keys}
    found = names_in(warehouse.erased)
    warehouse.state.require_unchanged()
    for name in (name for name in found if name.partition("-")[0] not in wanted):
        remove_folder(f"{warehouse.erased}/{name}")


def _redact_runs(warehouse: Warehouse, runs: range) -> None:
    from cdclog.pipeline.report import write_page  # Its templates are slow to load.
    from cdclog.pipeline.report_index import INDEX, page_name, write_index

    state, pages = warehouse.state, []
    for run in runs:
        # The files go first, as only the record tells that they may quote something.
        if (changes := state.redaction.changes(run)) or not _has_only_counts(warehouse, run):
            if exists(page := f"{warehouse.reports}/{page_name(run)}"):
                pages.append(run)
                remove_file(page)
            remove_folder(warehouse.results_folder(run))
            state.redaction.apply(changes)
    for name in names_in(warehouse.reports):
        if name.startswith("verify-") and not name.endswith(".html"):
            remove_folder(f"{warehouse.reports}/{name}")
        elif name == INDEX or name.startswith(("audit-", "verify-")):
            remove_file(f"{warehouse.reports}/{name}")
    remove_folder(warehouse.audit_staging)
    for log in warehouse.root.glob("logs/*"):
        log.write_bytes(b"")  # A JVM may have it open.
    state.redaction.vacuum()
    state.publish(replace(state.published(), redacted_run=runs[-1]))
    for run in pages:
        write_page(RunContext(warehouse, run))
    write_index(warehouse)


def _has_only_counts(warehouse: Warehouse, run: int) -> bool:
    """In its report and GX's results. A user's suite may record the values that it saw, even if it passes."""
    record = warehouse.state.runs.get(run)
    if not (record and record.summary and warehouse.state.results.load(run, "ingest")):
        return False  # It was killed, or its results are forgotten, so there is no telling.
    results = (serde.loads(ValidationResult, text) for text in warehouse.state.results.load(run, "check-*"))
    return all(outcome.suite in BUILT_IN for result in results for outcome in result.outcomes)
