"""Names in Iceberg's catalog, and their quoting."""

CATALOG = "cdclog"
CATALOG_CONF = f"spark.sql.catalog.{CATALOG}"
PRIVATE_NAMESPACE = "cdclog_private"
HISTORY_SUFFIX = "_cdc_history"
PROBE_TABLE = f"{PRIVATE_NAMESPACE}.probe"

# Those of Iceberg's MetadataColumns, and of Spark's file sources. Other cases of these names are free.
_RESERVED = frozenset(
    {"_file", "_pos", "_deleted", "_spec_id", "_partition", "_row_id", "_last_updated_sequence_number"}
    | {"_change_type", "_change_ordinal", "_commit_snapshot_id", "_metadata"}
)


def stored_name(column: str) -> str:
    """A log column's name in Iceberg. No base column starts with `cdc$`, so this one is free."""
    return f"cdc${column}" if column in _RESERVED else column


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"
