"""The publish stage: commits a checked run to Iceberg, and then to the control database.

Once a run is marked as publishing there is no way back. Every step can be repeated, so whoever finds
such a run, after a crash or a full disk, finishes it from its staged rows.
"""

from __future__ import annotations

import logging
from dataclasses import replace

from cdclog.errors import QualityError
from cdclog.locations import remove_folder
from cdclog.pipeline.intake import TableIntake, merged_spans
from cdclog.pipeline.run import Run
from cdclog.pipeline.summary import RunSummary, summarise
from cdclog.quality.verdict import Verdict
from cdclog.store import documents
from cdclog.store.ledger import Ledger
from cdclog.store.names import retired_identifier
from cdclog.store.runs import Runs, RunStatus
from cdclog.store.warehouse import Published, Warehouse

logger = logging.getLogger(__name__)


def publish(run: Run) -> RunSummary:
    warehouse, runs = run.warehouse, Runs(run.warehouse)
    with warehouse.locked():
        if run.record.status is not RunStatus.PUBLISHED:
            with run.stage("publish"):
                _require_checks(run)
                published = _commit_tables(run)
            with warehouse.transaction():
                warehouse.publish(published)
                ledger = Ledger(warehouse)
                ledger.record(run.plan.prefixes, consumed=True)
                ledger.record_files(run.plan.finished_files)
                ledger.record_progress(run.plan.progress)
                runs.mark(run.id, RunStatus.PUBLISHED, documents.dumps(summarise(run)).decode())
        remove_folder(run.staging)
        run.forget("plan")
    return documents.loads(RunSummary, run.record.summary or "")


def finish_interrupted(warehouse: Warehouse) -> RunSummary | None:
    with warehouse.locked():
        if not (record := Runs(warehouse).unfinished()):
            return None
        logger.info("Finishing run %d, which was interrupted while publishing", record.id)
        return publish(Run(warehouse, record.id))


def _require_checks(run: Run) -> None:
    for generation in run.intake().generations:
        if not (verdict := run.load(Verdict, f"check-{generation.id}")).passed:
            raise QualityError(f"generation {generation.label} failed its checks:\n{verdict.describe()}")


def _commit_tables(run: Run) -> Published:
    base, intakes = run.base, run.intake().tables
    before = {table.id: table for table in base.schema.tables.values()}
    stored = {id_: base.stored(table) for id_, table in run.tables.items()}

    retired, renames = list(base.retired), {}
    for id_, table in before.items():
        old, survivor = base.stored(table), run.tables.get(id_)
        if old.log and not (survivor and survivor.log_version):
            renames[old.log.identifier] = retired_identifier(table, run.id)
        if old.writes and not survivor:
            retired.append(old.writes.identifier)
        if survivor and survivor.log_since != table.log_since:
            stored[id_] = replace(old, spans={}, log=old.log if survivor.log_version else None)

    changed = [table for id_, table in run.tables.items() if id_ in intakes or table != before.get(id_)]
    if changed or renames:
        from cdclog.pipeline.commit import commit_all, require_unchanged

        logger.info("Publishing")
        if not run.record.is_decided:
            require_unchanged(run, changed, renames)
        Runs(run.warehouse).mark(run.id, RunStatus.PUBLISHING)
        for table, (writes, log) in zip(changed, commit_all(run, changed, before, renames), strict=True):
            old, new = stored[table.id], intakes.get(table.id, TableIntake())
            stored[table.id] = replace(
                old,
                writes=writes,
                log=log,
                spans=merged_spans(old.spans, new.spans),
                needs_upkeep=True,
                provenance=old.provenance | new.provenance,
            )
    for id_, waiting in run.intake().waiting.items():
        stored[id_] = replace(stored[id_], waiting=waiting)
    return Published(run.plan.schema, stored, (*retired, *renames.values()), run.plan.clock)
