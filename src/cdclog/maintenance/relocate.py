"""`cdclog relocate`: adopts a warehouse that was moved, copied or restored, or moves its state to PostgreSQL.

The old place is only ever read. The state store changes last, in one transaction, so a kill leaves
the whole job to be done again.
"""

import logging
import uuid
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from cdclog.config import Settings
from cdclog.errors import PlatformError
from cdclog.execution.errors import explained
from cdclog.filesystem import is_same_place, without_file_scheme
from cdclog.pipeline.runner import restate
from cdclog.state_store import identity
from cdclog.state_store.identity import Identity
from cdclog.state_store.sqlite import STATE_FILE
from cdclog.state_store.store import database_of
from cdclog.state_store.transfer import move_state, require_free
from cdclog.warehouse import Warehouse, has_sqlite

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RelocateSummary:
    changed: bool  # False if the warehouse was in its place already
    storage: str  # where its tables now are


def relocate(settings: Settings) -> RelocateSummary:
    if not (settings.state and has_sqlite(settings)):
        return _adopt(settings)
    with closing(database_of(settings)) as target:
        require_free(target, settings.warehouse)
        local = settings.model_copy(update={"state": None})
        with Warehouse(local, is_relocating=True) as source:
            # Format 1 left its storage unmarked. It becomes this warehouse's, as it would by a run.
            is_unmarked = source.is_in_place and not identity.owner(source.storage)
        if not is_unmarked:
            _adopt(local)
        with Warehouse(local) as source, source.locked():
            identity.claim(source.storage, source.identity)  # The folder alone needed no mark.
            move_state(settings.warehouse, target)
    return _adopt(settings)


def _adopt(settings: Settings) -> RelocateSummary:
    with Warehouse(settings, is_relocating=True) as warehouse, warehouse.locked(), explained(warehouse):
        old, root = warehouse.identity, warehouse.state.place
        # The same on a second attempt, and never the same for two copies.
        new_id = str(uuid.uuid5(uuid.UUID(old.id), f"{warehouse.state.require_unchanged()} {root}"))
        storage = without_file_scheme(warehouse.settings.storage_location)
        if storage != root and is_same_place(storage, warehouse.storage_setting):
            storage += warehouse.storage.removeprefix(without_file_scheme(warehouse.storage_setting))
            storage += f"/copies/{new_id}" if _has_other_owner(warehouse, new_id) else ""
        if storage != warehouse.storage:
            _move_tables(warehouse, storage, new_id)
            restate(warehouse)
            return RelocateSummary(True, storage)
        _claim(warehouse, storage, old.id)
        warehouse.bind(old.id, storage)
        return RelocateSummary(old.root != root, storage)


def _has_other_owner(warehouse: Warehouse, new_id: str) -> bool:
    """Whether the original may still use the storage, or another copy has taken it over."""
    old, here = warehouse.identity, replace(warehouse.identity, root=warehouse.state.place)
    if not (owner := identity.owner(warehouse.storage)):
        # Format 1 did not record its folder, so there is no telling where the original is.
        return bool(warehouse.state.published().refs)
    if owner == here or owner.id == new_id:
        return False
    return owner != old or (Path(old.root, STATE_FILE).exists() and not is_same_place(old.root, here.root))


def _claim(warehouse: Warehouse, storage: str, id_: str) -> None:
    if not warehouse.settings.state:
        _move_airflow_home(Path(warehouse.identity.root), warehouse.root)
        warehouse.copy_reports(str(warehouse.root), storage)  # Up to format 3, they were all in the folder.
    if identity.owner(storage) or not is_same_place(storage, warehouse.state.place):
        identity.claim(storage, Identity(id_, warehouse.state.place))


def _move_tables(warehouse: Warehouse, storage: str, new_id: str) -> None:
    from cdclog.maintenance.table_copies import TableCopies

    runs, before = warehouse.state.runs, warehouse.state.published()
    copies = TableCopies(warehouse, storage, new_id)
    copies.require_own_places(before)
    _claim(warehouse, storage, new_id)
    tables = {id_: copies.of(stored) for id_, stored in before.tables.items()}
    after = replace(before, tables=tables, retired=(), catalog="").after_repair(before, runs.last_published())
    copies.finish(after)
    warehouse.copy_reports(warehouse.storage, storage)
    with warehouse.state.publishing(after):
        if record := runs.unfinished():
            cause = f"run {record.id} had not finished publishing: `cdclog run` reads its input again"
            logger.warning(cause)
            runs.abort(record.id, PlatformError(cause))
        runs.move_rejects(storage)
        warehouse.bind(new_id, storage)


def _move_airflow_home(old: Path, new: Path) -> None:
    """The local Airflow wrote its own paths into its settings."""
    if old != new and (file := new / "airflow" / "airflow.cfg").exists():
        text = file.read_text(encoding="utf-8")
        file.write_text(text.replace(str(old / "airflow"), str(file.parent)), encoding="utf-8")
