"""A reference to a published snapshot. It is stored as JSON, so its field names are part of the format."""

import json
from dataclasses import dataclass

from cdclog.filesystem import from_spark
from cdclog.iceberg.identifiers import stored_name


@dataclass(frozen=True)
class SnapshotRef:
    """An Iceberg table as it stood when it was last published."""

    identifier: str
    metadata: str
    rows: int
    schema: str  # Iceberg's JSON
    last_column_id: int
    snapshot: int | None = None  # format 1 left it to be read from the metadata

    @property
    def location(self) -> str:
        return from_spark(self.metadata).rpartition(self.folder)[0] + self.folder

    def has_fields(self, schema: str) -> bool:
        return bool(json.loads(self.schema) == json.loads(schema))

    @property
    def has_reserved_names(self) -> bool:
        """Format 1 left some columns under names that Iceberg reserves, and so cannot read in Spark."""
        return any(field["name"] != stored_name(field["name"]) for field in json.loads(self.schema)["fields"])

    @property
    def folder(self) -> str:
        """The table's folder, relative to the storage."""
        return "/".join(self.metadata.split("/")[-5:-2])
