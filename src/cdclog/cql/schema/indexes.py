"""ScyllaDB feeds its vector and full-text indexes from the table's CDC log, so they keep that log on."""

from dataclasses import replace
from itertools import count

from cdclog.cql.parser import ddl_syntax
from cdclog.cql.schema.model import Table


def with_index(table: Table, statement: ddl_syntax.CreateLogIndex) -> Table:
    stem = f"{table.name}_{table.column(statement.column).name}_idx"
    defaults = (f"{stem}_{number}" if number else stem for number in count())
    name = statement.index or next(n for n in defaults if statement.if_absent or n not in table.log_indexes)
    if name in table.log_indexes:
        return table
    table = replace(table, log_indexes=(*table.log_indexes, name))
    return table if table.current.cdc.enabled else _switched(table, on=True)


def without_index(table: Table, name: str) -> Table:
    table = replace(table, log_indexes=tuple(index for index in table.log_indexes if index != name))
    return _switched(table, on=False) if table.logs_for_indexes and not table.log_indexes else table


def _switched(table: Table, on: bool) -> Table:
    version = replace(table.current, cdc=replace(table.current.cdc, enabled=on))
    return replace(table, logs_for_indexes=on).followed_by(version)
