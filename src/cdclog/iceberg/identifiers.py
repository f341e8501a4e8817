"""What a warehouse's Iceberg tables are called."""

from __future__ import annotations

from cdclog.cql.schema.model import LOG_SUFFIX, Table

CATALOG = "cdclog"
PRIVATE_NAMESPACE = "cdclog_private"

# Iceberg's metadata columns, and Spark's.
_RESERVED = frozenset(
    {"_file", "_pos", "_deleted", "_spec_id", "_partition", "_row_id", "_last_updated_sequence_number"}
    | {"_change_type", "_change_ordinal", "_commit_snapshot_id", "_metadata"}
)


def stored_name(column: str) -> str:
    """A log column's name in Iceberg. No base column starts with `cdc$`, so this one is free."""
    return f"cdc${column}" if column in _RESERVED else column


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def log_identifier(table: Table) -> str:
    return f"{quoted(table.keyspace)}.{quoted(table.name + LOG_SUFFIX)}"


def writes_identifier(table: Table) -> str:
    return f"{PRIVATE_NAMESPACE}.writes_{table.id}"


def retired_identifier(table: Table, run: int) -> str:
    return f"{PRIVATE_NAMESPACE}.dropped_{table.id}_{run}"
