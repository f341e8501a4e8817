"""What ALTER TABLE does to a table's columns."""

from dataclasses import replace

from cdclog.cql.parser import ddl_syntax, syntax
from cdclog.cql.parser.lexer import CqlError, excerpt
from cdclog.cql.schema import compatibility, validation
from cdclog.cql.schema.model import Column, Schema, Table, UnmodelledError, Version, Warn
from cdclog.cql.types import CqlType, quoted


def altered(table: Table, statement: ddl_syntax.Alter, schema: Schema, warn: Warn) -> Version:
    """The table's next version."""
    draft = table.followed_by(table.current)
    for definition in statement.add:
        if not (statement.lenient and _has(draft, definition.name)):
            draft = _revised(draft, _added(draft, definition, schema, warn))
    for name in statement.drop:
        if _has(draft, name) or not statement.lenient:
            draft = _revised(draft, _dropped(draft, name, statement.dropped_at))
    for old, new in statement.rename:
        if _has(draft, old) or not statement.lenient:
            draft = _revised(draft, _renamed(draft, old, new))
    for name, type_name, *_ in statement.retype:
        column, type_ = table.column(name), validation.resolve_type(type_name, schema, table.keyspace)
        if not compatibility.may_become(column, type_):
            problem = f"{column.type} and {type_} are not compatible"
            raise CqlError(f"the type of {excerpt(name.text)} cannot be changed: {problem}", name.at)
        draft = _revised(draft, retyped(table, {column.id: type_}))
    if statement.annotated and not statement.lenient:
        table.column(statement.annotated)
    if statement.expires_by:
        validation.check_expiry_column(table.column(statement.expires_by), statement.expires_by.at)
    if statement.drops_compact:
        if not table.current.compact:
            raise CqlError(f"table {table.full_name} has no COMPACT STORAGE", statement.name.at)
        return replace(table.current, compact=False)
    return draft.current


def retyped(table: Table, types: dict[int, CqlType]) -> Version:
    """Stored mutations never change, so a column whose values must be converted gets a successor."""
    columns, id_ = [], _next_id(table)
    for column in table.current.columns:
        changed = replace(column, type=types.get(column.id, column.type))
        if not compatibility.is_held_alike(column.type, changed.type):
            changed, id_ = replace(changed, id=id_, predecessor=column.id, is_retyped=True), id_ + 1
        columns.append(changed)
    return replace(table.current, columns=tuple(columns))


def _revised(draft: Table, version: Version) -> Table:
    return replace(draft, versions=(*draft.versions[:-1], version))


def _has(table: Table, name: syntax.Name) -> bool:
    return name.text in table.current.by_name or name.text in dict(table.current.unmodelled)


def _next_id(table: Table) -> int:
    return max(column.id for column in table.all_columns) + 1


def _added(draft: Table, definition: ddl_syntax.ColumnDefinition, schema: Schema, warn: Warn) -> Version:
    version, (name, at) = draft.current, definition.name
    if _has(draft, definition.name):
        raise CqlError(f"column {excerpt(name)} already exists", at)
    try:
        column = validation.data_column(definition, _next_id(draft), schema, draft.keyspace)
    except UnmodelledError as error:
        warn(f"column {quoted(name)} of {draft.full_name} is passed over: {error}")
        return replace(version, unmodelled=(*version.unmodelled, (name, str(error))))
    column = replace(column, named_since=len(draft.versions) - 1)
    if (dropped_at := dict(version.dropped_at).get(name)) is not None:
        column = replace(column, newer_than=dropped_at, predecessor=_revived(draft, column))
    return replace(version, columns=(*version.columns, column))


def _revived(table: Table, column: Column) -> int | None:
    """The dropped namesake, if its cells can be read as the new column's."""
    old = next(v.by_name[column.name] for v in reversed(table.versions) if column.name in v.by_name)
    return old.id if old.role is column.role and compatibility.keeps_values(old.type, column.type) else None


def _dropped(draft: Table, name: syntax.Name, timestamp: int | None) -> Version:
    version = draft.current
    if name.text in dict(version.unmodelled):
        return replace(version, unmodelled=tuple(u for u in version.unmodelled if u[0] != name.text))
    if (column := draft.column(name)).is_key:
        raise CqlError(f"key column {excerpt(name.text)} cannot be dropped", name.at)
    times = dict(version.dropped_at)
    earlier = times.pop(name.text, None)
    if timestamp is not None:
        times[name.text] = timestamp if earlier is None else max(timestamp, earlier)
    columns = tuple(other for other in version.columns if other.id != column.id)
    return replace(version, columns=columns, dropped_at=tuple(times.items()))


def _renamed(draft: Table, old: syntax.Name, new: syntax.Name) -> Version:
    if not (column := draft.column(old)).is_key:
        raise CqlError(f"only key columns can be renamed, and {excerpt(old.text)} is not one", old.at)
    if _has(draft, new):
        raise CqlError(f"column {excerpt(new.text)} already exists", new.at)
    renamed = replace(column, name=new.text, named_since=len(draft.versions) - 1)
    return replace(draft.current, columns=tuple(renamed if c is column else c for c in draft.current.columns))
