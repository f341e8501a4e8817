"""The settings `exclude` and `ignore`: when they are refused, and which columns they have left in no file."""

from collections.abc import Iterator
from dataclasses import replace

from cdclog.config import Settings
from cdclog.cql.schema.model import Schema, Table
from cdclog.engine.exclusion import columns_read, excluded_columns, is_named
from cdclog.engine.mutation_schema import Op
from cdclog.errors import InputError, suggestion
from cdclog.filesystem import names_in, remove_folder
from cdclog.iceberg.predicates import Predicate
from cdclog.options import TableOptions
from cdclog.pipeline.context import RunContext, unpacked_folder
from cdclog.state_store.published import Published, TableState
from cdclog.times import BEGINNING, FOREVER
from cdclog.warehouse import Warehouse


def refusal(warehouse: Warehouse, table: Table, stored: TableState) -> InputError | None:
    """Why the table cannot have the `exclude` that the settings give it, if it cannot."""
    options = warehouse.settings.table_options(name := table.full_name, stored.options)
    if not options.exclude or options.ignore:
        return None
    columns, known = excluded_columns(table, options), _names(table)
    if key := next((column for column in columns if column.is_key), None):
        return InputError(
            f"{name}: {key.name} cannot be excluded, as it is in the primary key. "
            f'Under [tables."{name}"], give an exclude without it, or ignore = true'
        )
    if (unknown := next(_unmatched(warehouse.settings, name, known), None)) is not None:
        return InputError(
            f"{name}: exclude names {unknown}, which is no column{suggestion(unknown, known) or '.'}"
            f' One that is yet to be added can be excluded under [tables."{table.keyspace}.*"]'
        )
    # Once the setting is remembered, no such condition is let in.
    if columns and with_exclusions(stored.options, options) != stored.options:
        tested = read_columns(warehouse, stored, Op.CONDITION)
        if column := next((column for column in columns if column.id in tested), None):
            return InputError(
                f"{name}: {column.name} cannot be excluded, as the IF of a stored write needs its value. "
                "Exclude it once `cdclog expire` has compacted that write, at the end of its retention"
            )
    return None


def first_refusal(warehouse: Warehouse, published: Published, schema: Schema) -> InputError | None:
    found = (refusal(warehouse, table, published.stored(table)) for table in schema.tables.values())
    return next(filter(None, found), None)


def with_exclusions(options: TableOptions, given: TableOptions) -> TableOptions:
    return replace(options, exclude=given.exclude, ignore=given.ignore)


def _names(*tables: Table) -> set[str]:
    passed_over = (name for table in tables for version in table.versions for name, _ in version.unmodelled)
    return {*passed_over, *(column.name for table in tables for column in table.all_columns)}


def _unmatched(settings: Settings, pattern: str, columns: set[str]) -> Iterator[str]:
    names = entry.exclude if (entry := settings.tables.get(pattern)) else ()
    return (name for name in names if not any(is_named(column, name) for column in columns))


def read_columns(warehouse: Warehouse, stored: TableState, op: Op, since: int = BEGINNING) -> set[int]:
    """The ids of those that the stored conditions, or deferred edits, read."""
    if not stored.writes:
        return set()
    from cdclog.iceberg.scan import scan  # PyIceberg is slow to import.

    where: list[Predicate] = [("op", "=", op.value), ("time", ">=", since)]
    found = scan(stored.writes, warehouse.settings.catalog, ["deferred"], where)
    return {id_ for rows in found for id_ in columns_read(rows).tolist()}


def unused_exclusions(settings: Settings, schema: Schema) -> Iterator[str]:
    """A warning for each name under a wildcard that none of its tables has, as a slip there would leak."""
    for pattern in (p for p, entry in settings.tables.items() if p.endswith("*") and entry.exclude):
        known = _names(*(table for name, table in schema.tables.items() if name.startswith(pattern[:-1])))
        for name in _unmatched(settings, pattern, known):
            yield f'[tables."{pattern}"]: exclude names {name}, which is no column{suggestion(name, known)}'


def exclusion_warnings(settings: Settings, published: Published, schema: Schema) -> Iterator[str]:
    yield from unused_exclusions(settings, schema)
    for name, table in published.schema.tables.items():
        if (stored := published.stored(table)).writes and unpurged(table, stored, stored.options):
            what = "its earlier writes" if stored.options.ignore else "the earlier values of excluded columns"
            yield f"{name}: {what} are still stored and shown, until `cdclog expire`"


def _kept_out(table: Table, options: TableOptions) -> set[int]:
    return {c.id for c in (table.all_columns if options.ignore else excluded_columns(table, options))}


def unpurged(table: Table, stored: TableState, options: TableOptions) -> set[int]:
    """The ids of the columns that are kept out, and that files may still hold."""
    return {id_ for id_ in _kept_out(table, options) if stored.purged.get(id_) != FOREVER}


def purged_after(run: RunContext, table: Table) -> dict[int, int]:
    """`TableState.purged`, once the run is published."""
    stored, before = run.base.stored(table), run.before(table)
    kept_out = _kept_out(table, run.plan.options_of(table))
    written = {column.id for column in before.current.columns} - kept_out
    had_values = {column.id for column in before.all_columns} if stored.writes or stored.pending else set()
    still = {id_: until for id_, until in stored.purged.items() if id_ not in written}
    return still | dict.fromkeys(kept_out - had_values, FOREVER)


def remove_plain_input(warehouse: Warehouse, run: int) -> None:
    """Of a run that has failed. It would stay for a retry, but not with values that are to be kept out."""
    if not names_in(folder := unpacked_folder(warehouse, run)):
        return
    remembered = (stored.options for stored in warehouse.state.published().tables.values())
    if any(own.exclude or own.ignore for own in (*warehouse.settings.tables.values(), *remembered)):
        remove_folder(folder)
