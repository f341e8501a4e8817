"""A warehouse: its folder, its storage, its state store and its lock."""

import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self
from urllib.parse import quote

from filelock import FileLock

from cdclog.config import Settings
from cdclog.errors import InputError
from cdclog.filesystem import holding, is_same_place, without_file_scheme
from cdclog.state_store import identity
from cdclog.state_store.identity import Identity
from cdclog.state_store.store import Binding, StateStore

DATABASE = "cdclog.db"

logger = logging.getLogger(__name__)


class Warehouse:
    """Opens only where it was made or last relocated, unless it `is_relocating`."""

    def __init__(self, settings: Settings, create: bool = False, is_relocating: bool = False) -> None:
        self.settings, self.root, self._is_relocating = settings, settings.warehouse, is_relocating
        if not (file := self.root / DATABASE).exists():
            if not create:
                raise InputError(
                    f"{self.root} is no warehouse: give --warehouse, or start one with `cdclog run`"
                )
            if self.root.is_file():
                raise InputError(f"{self.root} is a file, so it cannot be the warehouse")
            identity.require_unused(settings.storage_location)
            self.root.mkdir(parents=True, exist_ok=True)
        self._lock, self.state = FileLock(self.root / "lock"), StateStore(file, settings)
        try:
            self.state.migrate()
            self._refresh()
            if not (is_relocating or self.is_in_place):
                self._rebind_if_empty()
        except BaseException:
            self.state.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.state.close()

    def _refresh(self) -> None:
        self.state.refresh()
        self.identity, self.storage_setting, self.storage = self.state.binding()

    @property
    def is_in_place(self) -> bool:
        return is_same_place(self.identity.root, str(self.root)) and is_same_place(
            self.storage_setting, self.settings.storage_location
        )

    def _rebind_if_empty(self) -> None:
        """Until a table is published, nothing holds an absolute path."""
        storage = self.settings.storage_location
        if self.state.published().refs or self.state.runs.unfinished() or identity.owner(storage):
            was = self.identity.root if is_same_place(self.storage_setting, storage) else self.storage
            raise InputError(
                f"the warehouse {self.root}, with the storage {storage}, was written at {was}. If it was "
                "moved, copied or restored, run `cdclog relocate`; if not, check --warehouse and --config"
            )
        if self.settings.storage:
            identity.require_unused(storage)
        with self.state.transaction():
            self.state.publish(self.state.published())  # A run that was planned for the old place is stale.
            self.bind(str(uuid.uuid4()), without_file_scheme(storage))

    def bind(self, id_: str, storage: str) -> None:
        """Record that the warehouse lives where the settings now say."""
        self.state.bind(Binding(Identity(id_, str(self.root)), self.settings.storage_location, storage))
        self.identity, self.storage_setting, self.storage = self.state.binding()

    def require_storage(self) -> None:
        """Call this before writing there. Storage that is not yet marked becomes this warehouse's."""
        if self._is_relocating or is_same_place(self.storage, str(self.root)):
            return
        if not (owner := identity.owner(self.storage)):
            if self.state.published().refs:
                logger.warning(
                    "the storage %s had no owner on record, and now belongs to this warehouse: any copy "
                    "of it needs `cdclog relocate`",
                    self.storage,
                )
            identity.claim(self.storage, self.identity)
        elif owner != self.identity:
            raise InputError(
                f"the storage {self.storage} belongs to the warehouse {owner.root} ({owner.id}), not to "
                f"{self.root}. To go on with this one as a copy, run `cdclog relocate`"
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other writers out. Should one get in all the same, the holder's next change fails."""
        is_outermost = not self._lock.is_locked
        with holding(self._lock, f"another cdclog process that is using {self.root}"):
            if is_outermost:
                self._refresh()
                self.require_storage()
            yield

    @property
    def is_locked_here(self) -> bool:
        return self._lock.is_locked

    @property
    def catalog(self) -> dict[str, str]:
        """The properties of Iceberg's catalog."""
        return self.settings.catalog or {
            "type": "jdbc",
            "uri": f"jdbc:sqlite:file:{quote(str(self.root))}/catalog.db?busy_timeout=60000",
            "jdbc.schema-version": "V1",
            "clients": "1",
        }

    def run_folder(self, run: int) -> Path:
        return self.root / "runs" / str(run)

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
    def pending(self) -> str:
        return f"{self.storage}/waiting"
