"""Applies a schema file, which says how things are: the stored schema may know all of it, or more.

The file is first applied on its own. Each table or type that is also stored is then compared by history.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from cdclog.cql.parser import ddl_syntax
from cdclog.cql.parser.lexer import CqlError
from cdclog.cql.schema import diff, evolution, server_ids, validation
from cdclog.cql.schema.model import LOG_SUFFIX, Schema, ServerTable, Table, UnmodelledError, Warn, full_name
from cdclog.cql.schema.options import has_cdc_flag
from cdclog.cql.schema.ordering import in_dependency_order
from cdclog.cql.schema.sync import applied
from cdclog.cql.types import quoted
from cdclog.cql.values.literals import identifier


@dataclass(frozen=True, eq=False)
class Declaration:
    statement: ddl_syntax.SchemaChange
    keyspace: str | None
    warn: Warn
    fail: Callable[[CqlError], None]

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except CqlError as error:
            self.fail(error)


class _Subject(NamedTuple):
    what: str  # "table" or "type"
    key: str

    def history(self, schema: Schema) -> Sequence[object]:
        if self.what == "type":
            return schema.types.get(self.key, ())
        return schema.tables[self.key].versions if self.key in schema.tables else ()

    def differences(self, stored: Schema, old: int, given: Schema, new: int) -> list[diff.Difference]:
        """Between the definitions with these numbers in each history."""
        if self.what == "type":
            return diff.between_types(stored.types[self.key][old], given.types[self.key][new])
        table = stored.tables[self.key]
        return diff.between_tables(table, given.tables[self.key].versions[new], table.versions[old])


class _Step(NamedTuple):
    declaration: Declaration
    subject: _Subject | None  # None for a statement that can be applied any number of times
    number: int = 0  # of the definition that it leaves, in the subject's declared history


def declare(stored: Schema, declared: Schema, declarations: Sequence[Declaration]) -> tuple[Schema, Schema]:
    """`declared` is what the run's schema files have created so far. Returns both schemas, updated."""
    own = replace(stored, tables=stored.tables | declared.tables, types=stored.types | declared.types)
    reading = _Reading(own, declared)
    by_statement = {id(one.statement): one for one in declarations}
    for statement in in_dependency_order(one.statement for one in declarations):
        with (declaration := by_statement[id(statement)]).reporting():
            reading.read(declaration)
    for reset in reading.resets:
        with reset.reporting():
            _check_reset(reset, stored, reading.declared)

    for step in reading.steps:
        statement, table = (
            step.declaration.statement,
            step.subject and reading.own.tables.get(step.subject.key),
        )
        if (
            isinstance(statement, ddl_syntax.CreateTable)
            and has_cdc_flag(statement.options)
            and table
            and table.server_id
        ):
            stored = _with_options_of(stored, table, step.declaration.warn)
    schema, followers = stored, dict[_Subject, Callable[[Schema, _Step], Schema]]()
    for step in reading.steps:
        if step.subject and step.subject not in followers:
            followers[step.subject] = _follower(stored, reading.own, step.subject, reading.steps)
        with step.declaration.reporting():
            schema = (followers[step.subject] if step.subject else _apply)(schema, step)
    return server_ids.with_described(schema, reading.own), reading.declared


def _with_options_of(schema: Schema, theirs: Table, warn: Warn) -> Schema:
    """Follows what the server has changed since its last description, and leaves what an input has set."""
    version, known = theirs.current, schema.server_tables.get(theirs.server_id)
    options = f"cdc = {version.cdc.enabled}", f"default_time_to_live = {version.default_ttl}"
    changed = [option for option in options if known and known.options and option not in known.options]
    if changed and (ours := schema.tables.get(theirs.full_name)) and ours.server_id == theirs.server_id:
        with suppress(CqlError):  # The difference is then reported like any other.
            name = identifier(ours.keyspace, ours.name)
            schema = applied(schema, [f"ALTER TABLE {name} WITH {' AND '.join(changed)};"])
        if ours.current.cdc.enabled and not schema.tables[ours.full_name].current.cdc.enabled:
            warn(f"CDC is now off for {ours.full_name}, so its writes that are still unread stay so")
    return server_ids.with_id(schema, theirs.server_id, ServerTable(theirs.full_name, options=options))


class _Reading:
    """The file on its own: what it creates hides the stored definition, and the rest is there to build on."""

    def __init__(self, own: Schema, earlier: Schema) -> None:
        self.own, self._earlier = own, earlier
        self.steps: list[_Step] = []
        self.resets: list[Declaration] = []
        self._created: set[_Subject] = set()

    @property
    def declared(self) -> Schema:
        def is_declared(what: str, key: str) -> bool:
            subject = _Subject(what, key)
            return subject in self._created or bool(subject.history(self._earlier))

        tables = {key: table for key, table in self.own.tables.items() if is_declared("table", key)}
        return Schema(tables, {key: t for key, t in self.own.types.items() if is_declared("type", key)})

    def read(self, declaration: Declaration) -> None:
        statement, keyspace, own = declaration.statement, declaration.keyspace, self.own
        if isinstance(statement, ddl_syntax.Drop | ddl_syntax.Truncate):
            if gone := _reached(declaration, self.declared):
                if isinstance(statement, ddl_syntax.Truncate) or not gone <= self._created:
                    raise _reset_error()
                # A migration drops what an earlier one made, so that need never be stored.
                self.own, self._created = evolution.apply(own, statement, keyspace), self._created - gone
                self.steps = [step for step in self.steps if step.subject not in gone]
            self.resets.append(declaration)
            return
        if _describes_a_log(own, statement, keyspace):
            return
        if isinstance(statement, ddl_syntax.CreateLogIndex):
            declaration = replace(declaration, statement=replace(statement, if_absent=True))
        subject = None
        if isinstance(statement, ddl_syntax.Create | ddl_syntax.Alter):
            subject = _Subject(statement.what, full_name(statement.name, keyspace))
            if isinstance(statement, ddl_syntax.Create) and subject not in self._created:
                if isinstance(statement, ddl_syntax.CreateTable) and (table := own.tables.get(subject.key)):
                    modelled = _without_new_custom_columns(statement, table, own, declaration.warn)
                    declaration = replace(declaration, statement=modelled)
                own = own.without(*subject)
        self.own = evolution.apply(own, declaration.statement, keyspace, declaration.warn)
        if subject and isinstance(statement, ddl_syntax.Create):
            self._created.add(subject)
        self.steps.append(_Step(declaration, subject, len(subject.history(self.own)) - 1 if subject else 0))


def _without_new_custom_columns(
    statement: ddl_syntax.CreateTable, stored: Table, schema: Schema, warn: Warn
) -> ddl_syntax.CreateTable:
    """As with ALTER, a stored table that gains such a column stays ours."""
    needed = {*stored.current.by_name, *(n.text for n in statement.partition_key + statement.clustering_key)}
    columns = []
    for column in statement.columns:
        try:
            # A compact table may show a hidden column of the type empty, which is not one to warn of.
            if column.name.text not in needed and not statement.options.compact:
                validation.resolve_type(column.type, schema, stored.keyspace)
            columns.append(column)
        except UnmodelledError as error:
            warn(f"column {quoted(column.name.text)} of {stored.full_name} is passed over: {error}")
    return replace(statement, columns=columns)


def _describes_a_log(own: Schema, statement: ddl_syntax.SchemaChange, keyspace: str | None) -> bool:
    """DESCRIBE prints a log table's options after its base table, and once printed its whole definition."""
    if isinstance(statement, ddl_syntax.CreateTable):
        if [name.text for name in statement.partition_key] != ["cdc$stream_id"]:
            return False
    elif not (isinstance(statement, ddl_syntax.Alter) and statement.options):
        return False
    key = full_name(statement.name, keyspace)
    base = key.removesuffix(LOG_SUFFIX)
    return (
        key not in own.tables
        and base != key
        and bool(base in own.tables or own.why_passed_over("table", base))
    )


def _reached(reset: Declaration, schema: Schema) -> set[_Subject]:
    """What a DROP or TRUNCATE would act on."""
    statement = reset.statement
    assert isinstance(statement, ddl_syntax.Drop | ddl_syntax.Truncate)
    if statement.what == "keyspace":
        return {_Subject("table", k) for k, t in schema.tables.items() if t.keyspace == statement.name.name}
    key = full_name(statement.name, reset.keyspace)
    subject = _Subject(statement.what, base.full_name if (base := schema.base_of_log(key)) else key)
    return {subject} if subject.history(schema) else set()


def _check_reset(reset: Declaration, stored: Schema, declared: Schema) -> None:
    """Applications often drop what they are about to create."""
    if reached := _reached(reset, stored):
        if isinstance(reset.statement, ddl_syntax.Truncate) or not reached & _reached(reset, declared):
            raise _reset_error()
        reset.warn("a DROP in a schema file is passed over, and what is stored stays: use an input file")


def _reset_error() -> CqlError:
    return CqlError("a schema file can be read again, so it must not DROP or TRUNCATE: use an input file")


def _follower(
    stored: Schema, own: Schema, subject: _Subject, steps: list[_Step]
) -> Callable[[Schema, _Step], Schema]:
    """How the file's statements about one table or type are to act on the stored one."""
    if not subject.history(stored):
        return _apply
    if not subject.history(own):
        return _keep
    steps = [step for step in steps if step.subject == subject]
    reached = _last_known(stored, own, subject, steps)
    if reached is None:
        return lambda schema, step: _extend(schema, own, subject, steps) if step is steps[-1] else schema

    def resume(schema: Schema, step: _Step) -> Schema:
        if step.number > reached and not isinstance(step.declaration.statement, ddl_syntax.Create):
            schema = _apply(schema, step)
        if step is steps[-1] and subject.what == "table":
            key = subject.key
            _warn_of_earlier_options(schema.tables[key], own.tables[key], steps[0].declaration.warn)
        return schema

    return resume


def _last_known(stored: Schema, own: Schema, subject: _Subject, steps: list[_Step]) -> int | None:
    """The number of the last declared definition that the stored history has, in their order."""
    drops = {step.number: step for step in steps if _dropped(step)}
    reached, place, missed = None, 0, []
    for number in range(len(subject.history(own))):
        later = range(place, len(subject.history(stored)))
        found = next((old for old in later if not subject.differences(stored, old, own, number)), None)
        if found is None and number in drops:
            statement = drops[number].declaration.statement
            # Only DESCRIBE gives a timestamp. Any other DROP that comes next in the history is news.
            if (
                reached == number - 1
                and isinstance(statement, ddl_syntax.Alter)
                and statement.dropped_at is None
            ):
                break
            missed.append(drops[number])
        elif found is not None:
            reached, place = number, found
    if subject.what == "table" and reached is not None:
        _warn_of_missed_drops(stored, subject.key, [step for step in missed if step.number < reached])
    return reached


def _warn_of_missed_drops(stored: Schema, key: str, missed: list[_Step]) -> None:
    for step in missed:
        for column in filter(None, map(stored.tables[key].current.by_name.get, _dropped(step))):
            if not column.named_since:
                step.declaration.warn(
                    f"column {quoted(column.name)} of {key} keeps its stored cells: if it was dropped and "
                    "added again after they were written, run these two statements as an input"
                )


def _warn_of_earlier_options(stored: Table, given: Table, warn: Warn) -> None:
    """An older dump looks like one of a table that has gone back. For options, no later write would tell."""
    found = diff.between_tables(stored, given.current)
    if options := [difference for difference in found if difference.kind in ("ttl", "cdc")]:
        warn(
            f"this is taken for an earlier definition of {stored.full_name}: {'; '.join(map(str, options))}. "
            f"If the table has gone back to it, run an input that says: {' '.join(diff.mends(options))}"
        )


def _dropped(step: _Step) -> list[str]:
    statement = step.declaration.statement
    return [name.text for name in statement.drop] if isinstance(statement, ddl_syntax.Alter) else []


def _apply(schema: Schema, step: _Step) -> Schema:
    return evolution.apply(schema, step.declaration.statement, step.declaration.keyspace)


def _keep(schema: Schema, step: _Step) -> Schema:
    if step.subject and isinstance(step.declaration.statement, ddl_syntax.Create):
        step.declaration.warn(f"{' '.join(step.subject)} keeps its stored definition")
    return schema


def _extend(schema: Schema, own: Schema, subject: _Subject, steps: list[_Step]) -> Schema:
    """To the file's last definition, which may add columns or fields, and lack those that it drops."""
    dropped = {name: step for step in steps for name in _dropped(step)}
    if subject.what == "table":
        ours, theirs = (one.tables[subject.key].current.by_name for one in (schema, own))
        for name, step in dropped.items():
            if name in ours and (name not in theirs or str(ours[name].type) != str(theirs[name].type)):
                statement = step.declaration.statement
                assert isinstance(statement, ddl_syntax.Alter)
                only = replace(statement, drop=[one for one in statement.drop if one.text == name])
                schema = evolution.apply(schema, only, step.declaration.keyspace)
    differences = subject.differences(schema, -1, own, -1)
    if any(difference.kind != "addition" for difference in differences):
        steps[0].declaration.fail(diff.refusal(" ".join(subject), differences, _at(steps[0])))
        return schema
    try:
        return applied(schema, diff.mends(differences))
    except CqlError as error:
        raise CqlError(str(error), _at(steps[-1])) from None


def _at(step: _Step) -> int:
    return step.declaration.statement.name.at
