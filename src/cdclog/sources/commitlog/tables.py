"""What it takes to decode each table's updates. A segment has ids and column names, but no types."""

import hashlib
import uuid
from dataclasses import dataclass
from functools import cached_property

from cdclog.cql.schema.model import Role, Schema, Table
from cdclog.cql.schema.server_ids import dropped_columns
from cdclog.cql.types import CqlType, is_multi_cell
from cdclog.cql.values.wire import fixed_width
from cdclog.times import BEGINNING, FOREVER

# Of 4.0, 4.1 and 5.0. Their ids follow from their names.
_SYSTEM_TABLES = {
    "system": """IndexInfo available_ranges available_ranges_v2 batches built_views compaction_history local
        paxos paxos_repair_history peer_events peer_events_v2 peers peers_v2 prepared_statements repairs
        size_estimates sstable_activity sstable_activity_v2 table_estimates top_partitions transferred_ranges
        transferred_ranges_v2 view_builds_in_progress""",
    "system_auth": """cidr_groups cidr_permissions identity_to_role network_permissions
        resource_role_permissons_index role_members role_permissions roles""",
    "system_distributed": """auto_repair_history auto_repair_priority parent_repair_history
        partition_denylist repair_history view_build_status""",
    "system_schema": """aggregates column_masks columns dropped_columns functions indexes keyspaces tables
        triggers types views""",
    "system_traces": "events sessions",
}
SYSTEM_IDS = frozenset(
    uuid.UUID(
        bytes=hashlib.md5(f"{keyspace}{name}".encode(), usedforsecurity=False).digest(), version=3
    ).bytes
    for keyspace, names in _SYSTEM_TABLES.items()
    for name in names.split()
)

# Its id, the width of a value that has no length before it or else 0, whether it has many cells, and the
# time up to which its cells no longer count. A plain tuple unpacks several times faster than a named one.
ColumnFormat = tuple[int, int, bool, int]


def _column_format(id_: int, type_: CqlType, dropped_at: int) -> ColumnFormat:
    return id_, 0 if is_multi_cell(type_) else fixed_width(type_), is_multi_cell(type_), dropped_at


@dataclass(frozen=True)
class TableFormat:
    table: Table
    dropped: dict[str, tuple[CqlType, int]]

    @cached_property
    def clustering_widths(self) -> list[int]:
        return [fixed_width(column.type) for column in self.table.current.clustering_key]

    @cached_property
    def statics(self) -> dict[bytes, ColumnFormat]:
        return self._columns(Role.STATIC)

    @cached_property
    def regulars(self) -> dict[bytes, ColumnFormat]:
        return self._columns(Role.REGULAR)

    def _columns(self, role: Role) -> dict[bytes, ColumnFormat]:
        # A dropped user type is described as a tuple, so the type that it had here is the better one.
        types = {name: type_ for name, (type_, _) in self.dropped.items()}
        types |= {column.name: column.type for column in self.table.all_columns if not column.is_key}
        found = {name.encode(): _column_format(-1, type_, FOREVER) for name, type_ in types.items()}
        for column in (column for column in self.table.current.columns if column.role is role):
            time = self.dropped[column.name][1] if column.name in self.dropped else BEGINNING
            found[column.name.encode()] = _column_format(column.id, column.type, time)
        return found


@dataclass(frozen=True)
class Tables:
    """By the 16 bytes of their ids."""

    schema: Schema

    @cached_property
    def formats(self) -> dict[bytes, TableFormat]:
        found = {}
        for table in (table for table in self.schema.tables.values() if table.server_id):
            # A table without CDC may have been made again: it is only ever passed over.
            for id_ in dict.fromkeys((table.server_id, self.latest_ids[table.full_name])):
                dropped = self.schema.server_tables[id_].dropped_columns | dropped_columns(table)
                found[uuid.UUID(id_).bytes] = TableFormat(table, dropped)
        return found

    @cached_property
    def latest_ids(self) -> dict[str, str]:
        """By name."""
        return {own.name: id_ for id_, own in self.schema.server_tables.items()}

    @cached_property
    def with_cdc(self) -> frozenset[bytes]:
        return frozenset(id_ for id_, own in self.formats.items() if own.table.current.cdc.enabled)

    def is_known(self, id_: str) -> bool:
        return id_ in self.schema.server_tables

    def has_cdc(self, id_: str) -> bool:
        return uuid.UUID(id_).bytes in self.with_cdc

    @cached_property
    def digest(self) -> str:
        """Changes with anything that could make a bad record decodable."""
        shapes = [
            (id_, own.table.current.columns, own.dropped, id_ in self.with_cdc)
            for id_, own in self.formats.items()
        ]
        return hashlib.sha256(repr(shapes).encode()).hexdigest()[:16]
