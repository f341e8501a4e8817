"""Changes a run's stored rejects, and then everything that quotes them. It can be killed and repeated."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice

from cdclog import serde
from cdclog.errors import MAX_ERRORS_SHOWN, PlatformError
from cdclog.filesystem import exists, remove_file, remove_folder, sizes_in, write_whole, written_whole
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.ingest.result import IngestResult
from cdclog.pipeline.stage_results import EmitResult
from cdclog.sources.registry import REJECTS
from cdclog.sources.rejects.source import RetriedRejects
from cdclog.sources.rejects.stored import Reject, read_rejects, reject_files
from cdclog.state_store.runs import RunState
from cdclog.warehouse import Warehouse

Change = Callable[[Reject], Reject | None]  # None removes it

_STALE = "_stale"  # in a run's folder, from before its rejects change until its summary and report have


def edit_rejects(warehouse: Warehouse, run: int, change: Change, dry_run: bool = False) -> int:
    """Returns how many are changed or removed. The caller holds the lock, but for a dry run."""
    folder = warehouse.rejects_folder(run)
    changed = sum(_edit_file(folder, location, change, dry_run) for location in reject_files(folder))
    if not dry_run:
        names = sizes_in(folder)
        for partial in (name for name in names if name.startswith(".")):  # of a writer that was killed
            remove_file(f"{folder}/{partial}")
        if _STALE in names or not reject_files(folder):
            _restate(RunContext(warehouse, run))
    return changed


def _edit_file(folder: str, location: str, change: Change, dry_run: bool) -> int:
    outcomes = enumerate((old, change(old)) for old in read_rejects(location))
    if not (first := next(((n, (old, new)) for n, (old, new) in outcomes if new != old), None)):
        return 0
    if dry_run:
        return 1 + sum(new != old for _, (old, new) in outcomes)
    write_whole(f"{folder}/{_STALE}", b"")
    changed, kept = 0, first[0]
    with written_whole(location, durable=True) as file:
        for reject in islice(read_rejects(location), kept):
            file.write(reject.to_json())
        for _, (old, new) in chain([first], outcomes):
            changed += new != old
            if new:
                file.write(new.to_json())
                kept += 1
    if not kept:
        remove_file(location)
    return changed


def _restate(run: RunContext) -> None:
    from cdclog.pipeline.report import write_report

    runs, count, first = run.warehouse.state.runs, 0, list[str]()
    for count, reject in enumerate(chain(*map(read_rejects, reject_files(run.rejects))), 1):
        first += [str(reject)] if count <= MAX_ERRORS_SHOWN else []
    if record := runs.get(run.id):
        _forget_causes(run)
        if record.summary:
            left = {"rejected": count, "rejects": first, "rejects_folder": run.rejects if count else None}
            # It stays listed until its report is rewritten, so that whoever comes next finishes this.
            runs.note_rejects(run.id, summary := json.dumps(json.loads(record.summary) | left), True)
        if exists(f"{run.warehouse.reports}/run-{run.id}.html"):
            write_report(run)
        if record.summary:
            runs.note_rejects(run.id, summary, bool(count))
    if count:
        remove_file(f"{run.rejects}/{_STALE}")
    else:
        remove_folder(run.rejects)


def _forget_causes(run: RunContext) -> None:
    """The stages keep the first few, which may quote values."""
    if ingested := run.find(IngestResult, "ingest"):
        run.save("ingest", replace(ingested, rejects=[]))
        for name in (f"emit-{generation.id}" for generation in ingested.generations):
            if emitted := run.find(EmitResult, name):
                run.save(name, replace(emitted, rejects=[]))


def retried_by(run: RunContext) -> dict[int, set[str]]:
    """The ids of the rejects that a published run has read again, by their run, until it is cleaned up."""
    record = run.warehouse.state.runs.get(run.id)
    if record and record.status is RunState.PUBLISHED:
        with suppress(PlatformError):
            saved = serde.loads(RetriedRejects, json.dumps(run.plan.offsets.get(REJECTS, {})))
            return {earlier: set(ids) for earlier, ids in saved.ids.items()}
    return {}


def remove_retried(run: RunContext) -> None:
    """Any that failed again are now among the run's own."""
    for earlier, ids in retried_by(run).items():

        def unless_retried(reject: Reject, ids: set[str] = ids) -> Reject | None:
            return None if reject.id in ids else reject

        edit_rejects(run.warehouse, earlier, unless_retried)


def finish_retries(warehouse: Warehouse) -> None:
    """Of a process that was killed just after it had published one."""
    for id_ in warehouse.state.runs.with_leftovers():
        remove_retried(RunContext(warehouse, id_))
