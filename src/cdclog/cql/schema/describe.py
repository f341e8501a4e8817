"""The CREATE statements for a table's current version."""

from cdclog.cql.schema.model import CdcOptions, Column, Role, Table
from cdclog.cql.types import UserType, parts
from cdclog.cql.values.literals import identifier, type_name


def create_statements(table: Table, with_cdc: bool) -> list[str]:
    """Its user types, each after those that it contains, and then the table."""
    used = (part for column in table.current.columns for part in reversed(list(parts(column.type))))
    user_types = {part.name: part for part in used if isinstance(part, UserType)}
    return [*map(_create_type, user_types.values()), _create_table(table, with_cdc)]


def column_definition(column: Column) -> str:
    definition = f"{identifier(column.name)} {type_name(column.type)}"
    return f"{definition} STATIC" if column.role is Role.STATIC else definition


def _create_type(type_: UserType) -> str:
    fields = (f"{identifier(n)} {type_name(t)}" for n, t in zip(type_.names, type_.items, strict=True))
    return f"CREATE TYPE IF NOT EXISTS {identifier(type_.keyspace, type_.name)} ({', '.join(fields)});"


def _create_table(table: Table, with_cdc: bool) -> str:
    version = table.current
    partition_key = f"({', '.join(identifier(column.name) for column in version.partition_key)})"
    key = [partition_key, *(identifier(column.name) for column in version.clustering_key)]
    body = ",\n    ".join([*map(column_definition, version.columns), f"PRIMARY KEY ({', '.join(key)})"])

    options = []
    if version.compact:
        options.append("COMPACT STORAGE")
    if any(column.descending for column in version.clustering_key):
        order = (f"{identifier(c.name)} {'DESC' if c.descending else 'ASC'}" for c in version.clustering_key)
        options.append(f"CLUSTERING ORDER BY ({', '.join(order)})")
    if version.default_ttl:
        options.append(f"default_time_to_live = {version.default_ttl}")
    if with_cdc and version.cdc.enabled:
        options.append(f"cdc = {cdc_option(version.cdc)}")
    ending = f" WITH {' AND '.join(options)}" if options else ""
    return f"CREATE TABLE IF NOT EXISTS {identifier(table.keyspace, table.name)} (\n    {body}\n){ending};"


def cdc_option(cdc: CdcOptions) -> str:
    return (
        f"{{'enabled': '{str(cdc.enabled).lower()}', 'preimage': '{cdc.preimage}', "
        f"'postimage': '{str(cdc.postimage).lower()}', 'delta': '{cdc.delta}', 'ttl': '{cdc.ttl}'}}"
    )
