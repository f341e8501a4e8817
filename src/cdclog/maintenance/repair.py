"""`cdclog repair`: puts the Iceberg tables back as they were published."""

import logging
from dataclasses import dataclass, replace

from cdclog.errors import DivergedError
from cdclog.execution.errors import explained
from cdclog.execution.spark_session import session
from cdclog.filesystem import remove_folder
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.publish import roll_back
from cdclog.pipeline.restore import restore_tables
from cdclog.pipeline.runner import recover, redo, restate
from cdclog.warehouse import Warehouse

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RepairSummary:
    """Both lists name Iceberg tables."""

    restored: list[str]  # put back, or taken out of the catalog as they were never published
    rebuilt: list[str]  # logs whose files were gone, computed again from the stored writes


def repair(warehouse: Warehouse) -> RepairSummary:
    with warehouse.locked(), explained(warehouse):
        blocked = None
        try:
            recover(warehouse)
        except DivergedError as error:
            if record := warehouse.state.runs.unfinished():
                roll_back(blocked := RunContext(warehouse, record.id), error)
        found = restore_tables(session(warehouse), warehouse)
        # A checkpoint is only a cache, and may be what is damaged.
        tables = {id_: replace(stored, checkpoint=None) for id_, stored in found.published.tables.items()}
        if (repaired := replace(found.published, tables=tables)) != warehouse.state.published():
            warehouse.state.publish(repaired)
        for ref in found.lost_outputs:
            remove_folder(f"{warehouse.storage}/{ref.folder}")
        for name in found.lost_pending:
            logger.warning("%s: the pending rows of incomplete CDC batches are gone: export them again", name)
        if found.failures:
            raise DivergedError("\n".join(found.failures))
        if blocked:
            redo(blocked)
        restate(warehouse)
        return RepairSummary(found.restored, [ref.identifier for ref in found.lost_outputs])
