"""Decides, on the driver, which columns of a table are compared, and up to what time."""

from dataclasses import dataclass

from cdclog import times
from cdclog.cql.schema.model import Column, Role, Table
from cdclog.cql.types import CqlType, UserType, frozen, parts, quoted, rebuilt
from cdclog.engine.exclusion import is_named
from cdclog.errors import InputError
from cdclog.sources.registry import SOURCES, source_class
from cdclog.sources.scylla.client import Connection
from cdclog.sources.scylla.config import Address
from cdclog.sources.scylla.describe import base_table
from cdclog.sources.scylla.release import Release, has_element_timestamps
from cdclog.sources.scylla.snapshot import require_murmur3
from cdclog.state_store.erasures import ErasedPartitions
from cdclog.state_store.published import Published
from cdclog.warehouse import Warehouse


@dataclass(frozen=True)
class Comparison:
    """What the tasks need to know of one table."""

    address: Address
    ours: Table
    theirs: Table
    columns: list[Column]  # those of ours that are compared, the key's first
    excluded: list[str]
    schema_differences: list[str]
    has_unread_cells: bool  # the cluster may keep a row alive by a column that is not compared
    cut_off: int  # a row with a later cell is too recent
    erased: ErasedPartitions | None
    is_scylla: bool
    has_element_timestamps: bool

    @property
    def key(self) -> list[Column]:
        return [column for column in self.columns if column.is_key]

    @property
    def values(self) -> list[Column]:
        return [column for column in self.columns if not column.is_key]


def stored_table(warehouse: Warehouse, published: Published, address: Address) -> Table:
    """Refuses one of which the warehouse keeps no state."""
    table = published.schema.find(address.full_name)
    if warehouse.settings.table_options(table.full_name, published.stored(table).options).ignore:
        raise InputError(f"{table.full_name} has ignore = true, so none of its rows are stored to compare")
    if table.current.has_counters:
        raise InputError(f"{table.full_name} is a counter table, so none of its rows are stored to compare")
    return table


def plan_comparison(
    warehouse: Warehouse, published: Published, connection: Connection, address: Address, settle: int
) -> Comparison:
    ours, release = stored_table(warehouse, published, address), Release.of(connection)
    unmodelled = dict(ours.current.unmodelled)
    theirs = base_table(connection, address, release, without=unmodelled)
    require_murmur3(connection, address)
    if _key_shape(ours) != _key_shape(theirs):
        raise InputError(f"{address} has another primary key than the warehouse's table, so no row can match")

    # What the settings exclude from now on is left out, and so is what they have excluded so far.
    remembered = published.stored(ours).options
    hidden = {*remembered.exclude, *warehouse.settings.table_options(ours.full_name, remembered).exclude}
    own, live = ({c.name: c for c in table.current.columns if not c.is_key} for table in (ours, theirs))
    excluded = [name for name in own | live if any(is_named(name, one) for one in hidden)]
    differences = {
        name: f"column {quoted(name)} is {_defined(live.get(name))} on the cluster, "
        f"and {_defined(own.get(name))} in the warehouse"
        for name in own | live
        if name not in excluded and _shape(own.get(name)) != _shape(live.get(name))
    }
    unread = {*excluded, *differences}
    return Comparison(
        address,
        ours,
        theirs,
        [column for column in ours.current.columns if column.is_key or column.name not in unread],
        [*excluded, *unmodelled],
        list(differences.values()),
        bool(unmodelled) or any(c.role is Role.REGULAR for name, c in live.items() if name in unread),
        min(connection.now(), _read_until(warehouse, ours)) - settle if settle else times.FOREVER,
        warehouse.state.erasures.by_table().get(ours.full_name),
        release.is_scylla,
        has_element_timestamps(connection),
    )


def _read_until(warehouse: Warehouse, table: Table) -> int:
    """The table's offset if that is a time, or else when the warehouse last had all of its input."""
    state = warehouse.state
    for name in SOURCES:
        if (until := source_class(name).read_until(state.offsets, table.id)) is not None:
            return until
    poll, run = state.backlog.last_poll(), state.runs.get(state.runs.last_published())
    if poll.time is not None and poll.idle_after == state.runs.next_id() - 1:
        return poll.time
    return run.started if run else times.FOREVER


def _shape(column: Column | None) -> tuple[Role, CqlType, bool] | None:
    """Whether a type is frozen makes no difference to its values."""
    return (column.role, rebuilt(column.type, frozen), column.descending) if column else None


def _key_shape(table: Table) -> list[object]:
    """Key columns go by their places, as they can be renamed."""
    return [_shape(column) for column in table.current.columns if column.is_key]


def _defined(column: Column | None) -> str:
    if not column:
        return "absent"
    fields = [name for part in parts(column.type) if isinstance(part, UserType) for name in part.names]
    static = " static" if column.role is Role.STATIC else ""
    return f"{column.type}{static}" + (f" with the fields {', '.join(fields)}" if fields else "")
