"""A table's outputs."""

from __future__ import annotations

from typing import NamedTuple

from cdclog.cql.schema.model import LOG_SUFFIX, Schema
from cdclog.iceberg.identifiers import PRIVATE_NAMESPACE
from cdclog.state_store.published import Published


class Folders(NamedTuple):
    """Of a table's Iceberg tables. Relative to the storage, so that a copy never reaches the original."""

    writes: str
    log: str


def table_folders(schema: Schema, base: Published, label: str) -> dict[int, Folders]:
    """A new Iceberg table gets a folder that is named after the run, so nothing else can have used it."""
    found = {}
    for table in schema.tables.values():
        stored, ending = base.stored(table), f"{table.id}-{label}"
        found[table.id] = Folders(
            stored.writes.folder if stored.writes else f"tables/{PRIVATE_NAMESPACE}/writes-{ending}",
            stored.log.folder if stored.log else f"tables/{table.keyspace}/{table.name}{LOG_SUFFIX}-{ending}",
        )
    return found
