"""Tries on a table of its own what publishing asks of a catalog, so that no run finds out too late.

The table stays, as the record of which settings have passed. Later runs only change one of its properties,
which shows that the catalog is still there and may still be written to.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.sql import SparkSession

from cdclog.errors import InputError
from cdclog.filesystem import exists, remove_folder
from cdclog.iceberg import catalog
from cdclog.iceberg.field_ids import numbered
from cdclog.iceberg.identifiers import PRIVATE_NAMESPACE, PROBE_TABLE
from cdclog.iceberg.manifests import Change
from cdclog.iceberg.table import IcebergTable, Parent, catalog_tables

_SETTINGS_PROPERTY, _NONCE_PROPERTY = "cdclog.probe.settings", "cdclog.probe.nonce"
# Nested, as that is where catalogs could differ in how they number fields.
_EMPTY = Change(numbered(pa.schema({"list": pa.list_(pa.int32()), "int": pa.int32()}), {}, None))


def require_usable(spark: SparkSession, storage: str, warehouse: str, settings: str) -> None:
    """`warehouse` is its id, and `settings` their fingerprint."""
    record, nonce = IcebergTable(spark, PROBE_TABLE), uuid.uuid4().hex

    table = None
    with suppress(Py4JJavaError):  # A damaged record is replaced, and any other fault shows again below.
        table = record.load()
    if not table or table.properties().get(_SETTINGS_PROPERTY) != settings:
        scratch = IcebergTable(spark, f"{PROBE_TABLE}_{nonce}")  # Two runs may probe at once.
        folder = f"{storage}/tables/{PRIVATE_NAMESPACE}/probe-{nonce}"
        with _removed_on_failure(scratch, folder):
            _try_commits(scratch, Parent(warehouse, None), folder)
            with record.attempting("list, drop and rename the catalog's tables"):
                catalog_tables(spark)
                old_folder = record.folder_in(storage) if table else None
                record.unregister()
                scratch.rename(record)
                table = record.load(strict=True)
        if old_folder:
            remove_folder(f"{storage}/{old_folder}")
    with record.attempting("commit to the catalog"):
        update = table.updateProperties().set("write.metadata.previous-versions-max", "1")
        update.set(_SETTINGS_PROPERTY, settings).set(_NONCE_PROPERTY, nonce).commit()


def _try_commits(table: IcebergTable, parent: Parent, folder: str) -> None:
    with table.attempting("create a table in the catalog"):
        table.create_namespace()
        ref = table.commit(_EMPTY, parent, folder)
    if not exists(f"{folder}/metadata/{ref.metadata.rpartition('/')[2]}"):
        raise InputError(
            f"the catalog did not write a table's metadata to {folder}/metadata, where readers look: "
            "its server must reach the storage at the same path, and must not set write.metadata.path"
        )
    with table.attempting("commit to the catalog"):
        stale = table.load().newTransaction()
        if str(stale.table().properties().get("gc.enabled")).lower() == "false":
            raise InputError(
                "the catalog makes tables with gc.enabled = false, so `cdclog expire` could never delete a "
                "file: turn that off for this warehouse's tables, or use another catalog"
            )
        table.commit(_EMPTY, Parent(parent.warehouse, ref), folder)
        stale.newAppend().commit()
        try:
            stale.underlyingOps().commit(stale.startMetadata(), stale.currentMetadata())
        except Py4JJavaError as error:
            if error.java_exception.getClass().getSimpleName() != "CommitFailedException":
                raise
        else:
            raise catalog.unusable("lets a commit overwrite a newer one")


@contextmanager
def _removed_on_failure(table: IcebergTable, folder: str) -> Iterator[None]:
    try:
        yield
    except Exception:
        with suppress(Exception):  # `repair` takes out what is left.
            table.unregister()
        remove_folder(folder)
        raise
