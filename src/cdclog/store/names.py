"""What a warehouse's Iceberg tables are called."""

from __future__ import annotations

from cdclog.cql.schema import LOG_SUFFIX, Table

CATALOG = "cdclog"
PRIVATE_NAMESPACE = "cdclog_private"


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def log_identifier(table: Table) -> str:
    return f"{quoted(table.keyspace)}.{quoted(table.name + LOG_SUFFIX)}"


def writes_identifier(table: Table) -> str:
    return f"{PRIVATE_NAMESPACE}.writes_{table.id}"


def retired_identifier(table: Table, run: int) -> str:
    return f"{PRIVATE_NAMESPACE}.dropped_{table.id}_{run}"
