"""A warehouse: its folder, its storage, its state store and its lock."""

import logging
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Self

import pyarrow as pa

from cdclog.config import Settings
from cdclog.errors import InputError
from cdclog.filesystem import copy_missing, is_same_place, names_in, without_file_scheme
from cdclog.iceberg.file_scan import FileScan
from cdclog.iceberg.manifests import DeleteFile
from cdclog.iceberg.predicates import Predicate
from cdclog.iceberg.refs import SnapshotRef
from cdclog.state_store import identity
from cdclog.state_store.database import WAREHOUSE_LOCK
from cdclog.state_store.identity import Identity
from cdclog.state_store.sqlite import MOVED, STATE_FILE
from cdclog.state_store.store import Binding, StateStore

logger = logging.getLogger(__name__)


class Warehouse:
    """Opens only where it was made or last relocated, unless it `is_relocating`."""

    def __init__(self, settings: Settings, create: bool = False, is_relocating: bool = False) -> None:
        self.settings, self.root, self._is_relocating = settings, settings.warehouse, is_relocating
        self.state, self.is_locked_here = StateStore(settings), False
        self.resources = ExitStack()  # closed with the warehouse
        self.resources.callback(self.state.close)
        try:
            if not self.state.exists():
                self._require_new(create)
                self.state.create()
            was_older = self.state.migrate()
            self._refresh()
            if not (is_relocating or self.is_in_place):
                self._rebind_if_empty()
            if was_older and self.is_in_place:
                self.copy_reports(str(self.root), self.storage)
        except BaseException:
            self.resources.close()
            raise

    @staticmethod
    def exists(settings: Settings) -> bool:
        with closing(StateStore(settings)) as state:
            return has_sqlite(settings) or state.exists()

    def _require_new(self, create: bool) -> None:
        if self.settings.state and has_sqlite(self.settings):
            raise InputError(
                f"the state of the warehouse {self.root} is still in its folder: `cdclog relocate` moves it "
                f"into {self.state.name}"
            )
        if not self.settings.state and (self.root / f"{STATE_FILE}{MOVED}").exists():
            raise InputError(f"the state of the warehouse {self.root} has moved: set state to its database")
        if not create:
            hint = "check the setting state" if self.settings.state else "give --warehouse"
            raise InputError(f"{self.state.name} is no warehouse: {hint}, or start one with `cdclog run`")
        identity.require_unused(self.settings.storage_location)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.resources.close()

    def _refresh(self) -> None:
        self.state.refresh()
        self.identity, self.storage_setting, self.storage = self.state.binding()

    @property
    def is_in_place(self) -> bool:
        return is_same_place(self.identity.root, self.state.place) and is_same_place(
            self.storage_setting, self.settings.storage_location
        )

    def _rebind_if_empty(self) -> None:
        """Until a table is published, nothing holds an absolute path."""
        storage = self.settings.storage_location
        if self.state.published().refs or self.state.runs.unfinished() or identity.owner(storage):
            if self.settings.state and not is_same_place(self.storage_setting, storage):
                raise InputError(
                    f"{self.state.name} holds the warehouse whose storage is {self.storage_setting}, not "
                    f"{storage}: set storage to that, or give another warehouse a database of its own. Only "
                    "if its tables are to move, run `cdclog relocate`"
                )
            was = self.identity.root if is_same_place(self.storage_setting, storage) else self.storage
            raise InputError(
                f"the warehouse {self.state.place}, with the storage {storage}, was written at {was}. If it "
                "was moved, copied or restored, run `cdclog relocate`; if not, check the settings"
            )
        if not is_same_place(storage, self.state.place):
            identity.require_unused(storage)
        with self.state.publishing(self.state.published()):  # A run planned for the old place is stale.
            self.bind(str(uuid.uuid4()), without_file_scheme(storage))

    def bind(self, id_: str, storage: str) -> None:
        """Record that the warehouse lives where the settings now say."""
        self.state.bind(Binding(Identity(id_, self.state.place), self.settings.storage_location, storage))
        self.identity, self.storage_setting, self.storage = self.state.binding()

    def require_storage(self) -> None:
        """Call this before writing there. Storage that is not yet marked becomes this warehouse's."""
        if self._is_relocating:
            return
        if not (owner := identity.owner(self.storage)):
            if not is_same_place(self.storage, self.state.place):
                self._claim_storage()
        elif owner != self.identity:
            raise InputError(
                f"the storage {self.storage} belongs to the warehouse {owner.root} ({owner.id}), not to "
                f"{self.state.place}. To go on with this one as a copy, run `cdclog relocate`"
            )

    def _claim_storage(self) -> None:
        if self.state.published().refs:
            if not names_in(f"{self.storage}/tables"):
                raise InputError(
                    f"the storage {self.storage} has none of this warehouse's tables: every worker must "
                    "see the same storage. Mount it, or restore it from a backup"
                )
            logger.warning(
                "the storage %s had no owner on record, and now belongs to this warehouse: any copy "
                "of it needs `cdclog relocate`",
                self.storage,
            )
        identity.claim(self.storage, self.identity)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other writers out. Should one get in all the same, the holder's next change fails."""
        if self.is_locked_here:
            yield
            return
        with self.state.locked(WAREHOUSE_LOCK, f"another cdclog process that is using {self.state.name}"):
            self._refresh()
            self.require_storage()
            self.is_locked_here = True
            try:
                yield
            finally:
                self.is_locked_here = False

    @property
    def catalog(self) -> dict[str, str]:
        """The properties of Iceberg's catalog."""
        return self.settings.catalog or self.state.catalog

    def files_of(
        self, ref: SnapshotRef | None, schema: pa.Schema, *where: Predicate, less: Sequence[DeleteFile] = ()
    ) -> list[FileScan]:
        """Plans a scan of a published snapshot, without the rows that a run's own deletes, `less`, remove."""
        from cdclog.iceberg.scan import open_table, plan_files  # PyIceberg is slow to import.

        more = defaultdict[str | None, list[str]](list)
        for entry in less:
            more[entry.data_file].append(entry.file.location)
        files = plan_files(open_table(ref, self.settings.catalog), schema, *where) if ref else ()
        return [
            replace(f, deletes=[*f.deletes, *more[f.location]]) if f.location in more else f for f in files
        ]

    @staticmethod
    def copy_reports(source: str, storage: str) -> None:
        """With GX's results. The warehouse works without them."""
        try:
            for folder in () if is_same_place(source, storage) else ("reports", "runs"):
                copy_missing(f"{source}/{folder}", f"{storage}/{folder}")
        except OSError as error:
            logger.warning(
                "copy the folders reports and runs from %s to %s by hand: %s", source, storage, error
            )

    @property
    def reports(self) -> str:
        return f"{self.storage}/reports"

    def results_folder(self, run: int) -> str:
        return f"{self.storage}/runs/{run}"

    def validations_folder(self, run: int, generation: int) -> str:
        return f"{self.results_folder(run)}/validations/{generation}"

    @property
    def staging(self) -> str:
        return f"{self.storage}/staging"

    @property
    def audit_staging(self) -> str:
        """It has a folder for each audit's unpacked files, named by when it started."""
        return f"{self.staging}/audits"

    def rejects_folder(self, run: int) -> str:
        return f"{self.storage}/rejects/{run}"

    @property
    def erased(self) -> str:
        """It has a folder for the keys of each erasure's rows, whose name starts with its run."""
        return f"{self.storage}/erased"

    @property
    def pending(self) -> str:
        return f"{self.storage}/waiting"


def has_sqlite(settings: Settings) -> bool:
    return (settings.warehouse / STATE_FILE).exists()
