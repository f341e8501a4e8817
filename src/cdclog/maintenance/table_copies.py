"""Makes a warehouse's Iceberg tables anew in other storage, each as one snapshot of its published files.

Iceberg's own `rewrite_table_path` must read the table at its old place, which a move has taken away.
"""

import json
import logging
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import pyarrow as pa
from pyiceberg.io.pyarrow import PyArrowFile
from pyspark.sql import SparkSession

from cdclog import filesystem
from cdclog.errors import InputError
from cdclog.execution.spark_session import session
from cdclog.filesystem import copy_file, exists, for_spark, is_same_place, names_in, size_of
from cdclog.iceberg.identifiers import PRIVATE_NAMESPACE
from cdclog.iceberg.refs import SnapshotRef
from cdclog.iceberg.scan import LiteralFileIO, open_file, open_table, plan_files
from cdclog.iceberg.table import WAREHOUSE_PROPERTY, IcebergTable, catalog_tables
from cdclog.pipeline.deletes import deletes_at
from cdclog.pipeline.outputs import outputs_of
from cdclog.state_store import identity
from cdclog.state_store.published import Published, TableState
from cdclog.state_store.sqlite import STATE_FILE
from cdclog.warehouse import Warehouse

_SCRATCH_TABLE = f"{PRIVATE_NAMESPACE}.relocating"
_HISTORY = ("snapshots", "snapshot-log", "metadata-log", "statistics", "partition-statistics")

logger = logging.getLogger(__name__)


@dataclass
class TableCopies:
    warehouse: Warehouse
    storage: str
    id: str  # the warehouse's, from now on

    @cached_property
    def _spark(self) -> SparkSession:
        return session(self.warehouse)

    def require_own_places(self, published: Published) -> None:
        """Refuses storage or a catalog that another warehouse uses."""
        warehouse, old = self.warehouse, self.warehouse.storage
        if owner := identity.owner(self.storage):
            is_free = owner.id in (warehouse.identity.id, self.id)
        else:  # Any tables there must be a copy of this warehouse's.
            is_free = (
                is_same_place(self.storage, warehouse.state.place)
                or not names_in(f"{self.storage}/tables")
                or any(exists(f"{self.storage}/{_relative(ref, ref.metadata)}") for ref in published.refs)
            )
        if not is_free:
            raise InputError(
                f"the storage {self.storage} belongs to another warehouse: set storage to an empty place, "
                "or to a copy of this warehouse's, and run `cdclog relocate` again"
            )
        is_same_folder = is_same_place(warehouse.identity.root, warehouse.state.place)
        other = identity.owner(old) or (
            replace(warehouse.identity, root=old) if exists(f"{old}/{STATE_FILE}") else None
        )
        is_own = is_same_folder and (not other or is_same_place(other.root, warehouse.state.place))
        own = [self.storage, *([old] if is_own or is_same_place(old, self.storage) else [])]
        for ref in published.refs if warehouse.settings.catalog else ():
            if not IcebergTable(self._spark, ref.identifier).is_debris(*own):
                raise InputError(
                    f"the catalog's table {ref.identifier} is the original's, or another warehouse's: give "
                    "this one an empty catalog under [catalog], and run `cdclog relocate` again"
                )

    def of(self, stored: TableState) -> TableState:
        outputs = {}
        for output, ref in outputs_of(stored):
            try:
                outputs[output.name] = self._table(ref)
            except InputError:
                if not output.is_derived:
                    raise
                logger.warning("%s lacks files, so it is computed again", ref.identifier)
        if pending := stored.pending:
            folder = "/".join(pending.folder.split("/")[-2:])
            self._fetch_folder(folder)
            pending = replace(pending, folder=f"{self.storage}/{folder}")
        return replace(stored.with_outputs(outputs), pending=pending, checkpoint=None, needs_maintenance=True)

    def finish(self, published: Published) -> None:
        """Bring the rejects and the erased rows' keys along. Dropped and unpublished tables stay behind."""
        for folder in ("rejects", "erased"):
            for run in names_in(f"{self.warehouse.storage}/{folder}"):
                self._fetch_folder(f"{folder}/{run}")
        names, folders = {ref.identifier for ref in published.refs}, {ref.folder for ref in published.refs}
        for table in catalog_tables(self._spark, published.schema.tables):
            if table.identifier not in names and table.is_debris(self.warehouse.storage, self.storage):
                table.unregister()
        for namespace in names_in(f"{self.storage}/tables"):
            for name in names_in(f"{self.storage}/tables/{namespace}"):
                if (folder := f"tables/{namespace}/{name}") not in folders:
                    filesystem.remove_folder(f"{self.storage}/{folder}")

    def _table(self, ref: SnapshotRef) -> SnapshotRef:
        folder, deletes, files = f"{self.storage}/{ref.folder}", {}, []
        moved = replace(ref, metadata=self._found(ref, ref.metadata))
        source = open_table(moved, self.warehouse.settings.catalog)
        source.io = _MovedFileIO(source.io.properties, lambda location: self._found(ref, location))
        for scan in plan_files(source, pa.schema([])):
            files.append(self._fetch(_relative(ref, scan.location), scan.size))
            # The old delete files name their data file by its old path.
            positions = scan.deleted_positions(partial(open_file, source.io))
            for written in deletes_at(for_spark(files[-1]), positions, f"{folder}/data"):
                deletes[written.file.location] = written.data_file

        with source.io.new_input(ref.metadata).open() as stream:
            metadata = json.loads(stream.read())
        metadata |= {name: [] for name in _HISTORY} | {"refs": {}, "current-snapshot-id": None}
        metadata |= {"table-uuid": str(uuid.uuid4()), "location": for_spark(folder)}
        metadata["properties"][WAREHOUSE_PROPERTY] = self.id
        empty = f"{folder}/metadata/00000-{uuid.uuid4()}.metadata.json"
        with filesystem.written_whole(empty) as file:
            file.write(json.dumps(metadata).encode())
        # Under its own name, other engines would see the table empty for a moment.
        scratch = IcebergTable(self._spark, _SCRATCH_TABLE)
        scratch.register(for_spark(empty))
        filled = replace(scratch.fill(files, deletes), identifier=ref.identifier)
        scratch.unregister()
        IcebergTable(self._spark, ref.identifier).register(filled.metadata)
        return filled

    def _found(self, ref: SnapshotRef, location: str) -> str:
        return self._place_of(_relative(ref, location))

    def _place_of(self, relative: str) -> str:
        """In the new storage, or else the old."""
        for storage in (self.storage, self.warehouse.storage):
            if exists(f"{storage}/{relative}"):
                return f"{storage}/{relative}"
        raise InputError(
            f"{relative} is neither in {self.storage} nor in {self.warehouse.storage}: copy the storage "
            "as it was when the warehouse folder was copied, and run `cdclog relocate` again"
        )

    def _fetch(self, relative: str, size: int | None = None) -> str:
        target, original = f"{self.storage}/{relative}", f"{self.warehouse.storage}/{relative}"
        if self._place_of(relative) != target or size not in (None, size_of(target)):
            if size not in (None, size_of(original)):
                raise InputError(f"{target} is cut short: copy it again, and run `cdclog relocate` again")
            copy_file(original, target)
        return target

    def _fetch_folder(self, relative: str) -> None:
        for name in names_in(f"{self.warehouse.storage}/{relative}"):
            self._fetch(f"{relative}/{name}")


class _MovedFileIO(LiteralFileIO):
    def __init__(self, properties: dict[str, str], find: Callable[[str], str]) -> None:
        super().__init__(properties)
        self._find = find

    def new_input(self, location: str) -> PyArrowFile:
        return super().new_input(self._find(location))


def _relative(ref: SnapshotRef, location: str) -> str:
    return ref.folder + location.rpartition(ref.folder)[2]
