"""Checks a write statement or a batch against the schema, and turns it into mutations."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from cdclog.cql.parser import syntax
from cdclog.cql.parser.lexer import CqlError, excerpt
from cdclog.cql.schema.model import MAX_TTL, Column, Role, Schema, Table
from cdclog.cql.types import Value
from cdclog.cql.values import json_values, timeuuids
from cdclog.cql.values.evaluator import Evaluator, Scope
from cdclog.cql.values.sort_keys import BEFORE, Key, position
from cdclog.engine.mutation_schema import Op, plain_type, value_field
from cdclog.engine.reconcile.conditions import LwtCondition
from cdclog.engine.ring.tokens import partition_keys, tokens
from cdclog.sources.statements import assignments
from cdclog.sources.statements.assignments import Action, Edit, Fields, ListKeys, RowBuilder
from cdclog.sources.statements.conditions import bind_condition
from cdclog.sources.statements.restrictions import MAX_ROWS_PER_STATEMENT, Selection, key_value, select


def bind_mutations(
    parsed: syntax.Write | syntax.Batch,
    evaluator: Evaluator,
    schema: Schema,
    keyspace: str | None,
    is_snapshot: bool = False,
    list_keys: ListKeys | None = None,
) -> list[tuple[Table, Fields]]:
    """The evaluator comes with the timestamp for statements that give none."""
    batch = parsed if isinstance(parsed, syntax.Batch) else syntax.Batch(syntax.Using(), [parsed])
    _check_batch(batch)
    clock, list_keys = evaluator.timestamp, list_keys or ListKeys(is_snapshot)
    rows: list[tuple[Table, Fields]] = []
    partitions: set[tuple[int, bytes]] = set()
    is_conditional = any(write.is_conditional for write in batch.writes)
    for write in batch.writes:
        table, at = schema.table(write.table, keyspace), write.table.at
        # A conditional batch has one timestamp, which overrides those of its plain statements.
        given = None if is_conditional else write.using.timestamp or batch.using.timestamp
        evaluator.timestamp = _timestamp(given) if given else clock
        evaluator.scope = Scope(schema, table, _token)
        _check_counters(batch, write, table, schema.table(batch.writes[0].table, keyspace))
        statement = _Statement.of(write, table, evaluator)
        ttl = _ttl(write.using.ttl) if write.using.ttl else table.current.default_ttl
        if is_snapshot and not given:
            if write.using.ttl and ttl:
                raise CqlError("in a snapshot, a TTL needs a timestamp to count from", write.using.ttl.at)
            ttl = 0
        ttl = 0 if isinstance(write, syntax.Delete) else ttl
        shared = {"time": evaluator.timestamp, "op": Op.UPDATE, "ttl": ttl}
        rows += ((table, shared | row) for row in statement.rows(evaluator.timestamp, list_keys))
        if len(rows) > 4 * MAX_ROWS_PER_STATEMENT:
            raise CqlError(f"this write makes more than {4 * MAX_ROWS_PER_STATEMENT:,} changes", at)
        if is_conditional:
            key, selected = table.current.partition_key, statement.selection.partitions
            partitions |= {(table.id, position(values, key, b"")) for values in selected}
            if len(partitions) > 1:
                raise CqlError("a batch with conditions must stay within one partition of one table", at)
    return rows


def _check_batch(batch: syntax.Batch) -> None:
    if batch.using.ttl:
        raise CqlError("a batch takes no TTL: give it to each statement", batch.using.ttl.at)
    own = [write.using.timestamp for write in batch.writes if write.using.timestamp]
    if own and batch.using.timestamp:
        raise CqlError("the timestamp must be set on the batch or on its statements, not on both", own[0].at)
    for write in batch.writes:
        if write.is_conditional and (given := batch.using.timestamp or write.using.timestamp):
            raise CqlError("a conditional write cannot have USING TIMESTAMP", given.at)


def _check_counters(batch: syntax.Batch, write: syntax.Write, table: Table, first_table: Table) -> None:
    is_counter, at = table.current.has_counters, write.table.at
    if batch.kind == "counter" and not is_counter:
        raise CqlError(f"a COUNTER BATCH can write only to counter tables, and {table.full_name} is none", at)
    if is_counter != first_table.current.has_counters:
        raise CqlError("a batch cannot write both to counter tables and to others", at)
    if is_counter and batch.kind == "logged":
        raise CqlError("a batch that writes to a counter table must be a COUNTER BATCH", at)
    if is_counter and (given := write.using.ttl or write.using.timestamp or batch.using.timestamp):
        raise CqlError("a write to a counter table takes neither a TTL nor a timestamp", given.at)


def _token(table: Table, *key: Value) -> int:
    types = [column.type for column in table.current.partition_key]
    values = [pa.array([value], plain_type(type_)) for value, type_ in zip(key, types, strict=True)]
    return int(tokens(partition_keys(values, types))[0])


def _timestamp(given: syntax.Constant) -> int:
    if len(given.text) > 20 or not timeuuids.MIN_MICROS <= int(given.text) <= timeuuids.MAX_MICROS:
        problem = "is outside the years 1582 to 5236, which cdc$time can hold: it must be in microseconds"
        raise CqlError(f"the timestamp {excerpt(given.text)} {problem}", given.at)
    return int(given.text)


def _ttl(given: syntax.Constant) -> int:
    if len(given.text) > 20 or not 0 <= int(given.text) <= MAX_TTL:
        raise CqlError(
            f"a TTL must be 0 to {MAX_TTL} seconds (20 years), not {excerpt(given.text)}", given.at
        )
    return int(given.text)


@dataclass
class _Statement:
    write: syntax.Write
    table: Table
    selection: Selection
    static: list[Edit]
    regular: list[Edit]
    conditions: list[tuple[bool, LwtCondition]]  # each with whether it reads the static row

    @classmethod
    def of(cls, write: syntax.Write, table: Table, evaluator: Evaluator) -> _Statement:
        if isinstance(write, syntax.Insert | syntax.InsertJson):
            selection, changes = _insertion(write, table, evaluator)
        else:
            selection = select(table, write.where, evaluator, write.table.at)
            if isinstance(write, syntax.Update):
                changes = [
                    assignments.assignment(table, given, evaluator, write.is_conditional)
                    for given in write.assignments
                ]
            else:
                changes = [assignments.deletion(table, target, evaluator) for target in write.targets]
        assignments.check_compatible(changes)
        if write.is_conditional:
            changes = assignments.with_increments_summed(changes)
        bound = [bind_condition(table, condition, evaluator) for condition in write.conditions]
        conditions = [(column.role is Role.STATIC, condition) for column, condition in bound]
        static = [edit for edit in changes if edit.column.role is Role.STATIC]
        regular = [edit for edit in changes if edit.column.role is Role.REGULAR]
        statement = cls(write, table, selection, static, regular, conditions)
        if write.must_exist is not None:
            reads_static = bool(static) and not statement.names_rows
            conditions.append((reads_static, LwtCondition("exists" if write.must_exist else "not exists")))
        statement.check()
        return statement

    @property
    def is_insert(self) -> bool:
        return isinstance(self.write, syntax.Insert | syntax.InsertJson)

    @property
    def deletes_rows(self) -> bool:
        return isinstance(self.write, syntax.Delete) and not self.write.targets

    @property
    def names_rows(self) -> bool:
        return self.selection.depth == len(self.table.current.clustering_key)

    def check(self) -> None:
        version, selection, at = self.table.current, self.selection, self.write.table.at
        restricts_clustering = bool(selection.depth or selection.slices)
        reads_row = any(not is_static for is_static, _ in self.conditions)
        has_row_condition = reads_row and self.write.must_exist is None
        is_static_only = bool(self.static) and not self.regular and not has_row_condition
        if self.write.is_conditional and selection.uses_in:
            raise CqlError("a conditional write cannot use IN in its WHERE clause", at)
        if is_static_only and restricts_clustering and not self.is_insert:
            raise CqlError("this changes only static columns, so it must not restrict the clustering key", at)
        may_span = self.deletes_rows and not self.write.is_conditional
        needs_row = reads_row or not (may_span or (is_static_only and not restricts_clustering))
        if needs_row and not self.names_rows:
            missing = version.clustering_key[selection.depth].name
            raise CqlError(f"the clustering column {missing} must be given, with = or IN", at)
        if version.has_counters and (self.is_insert or self.write.is_conditional):
            raise CqlError("a counter table takes neither INSERT nor conditions", at)
        has_values = any(not column.is_key for column in version.columns)
        if version.compact and self.is_insert and has_values and not self.regular:
            raise CqlError("a COMPACT STORAGE row has no marker, so an INSERT must give a value", at)

    def rows(self, timestamp: int, list_keys: ListKeys) -> Iterator[Fields]:
        version = self.table.current
        # Without marker or value, a compact table of keys alone could hold no row at all.
        has_marker = self.is_insert and not (version.compact and self.regular)
        for partition in self.selection.partitions:
            static_key = _keyed(version.partition_key, partition)
            keys = [static_key | _keyed(version.clustering_key, prefix) for prefix in self.selection.prefixes]
            for is_static, condition in self.conditions:
                key = static_key if is_static else keys[0]
                yield key | {"op": Op.CONDITION, "deferred": condition.to_json()}
            if self.deletes_rows:
                yield from (static_key | row for row in self._deletes())
                continue
            for number, key in enumerate(keys):
                # A server runs the whole statement for each row of an IN, which shows in a static list.
                if static := [e for e in self.static if not number or assignments.makes_list_keys(e)]:
                    yield from _written(static_key, static, False, RowBuilder(timestamp, list_keys))
                if self.names_rows and (self.regular or has_marker):
                    yield from _written(key, self.regular, has_marker, RowBuilder(timestamp, list_keys))

    def _deletes(self) -> Iterator[Fields]:
        selection, key = self.selection, self.table.current.clustering_key
        if not selection.depth and not selection.slices:
            yield {"op": Op.PARTITION_DELETE}
            return
        for start, end in selection.ranges(key):
            is_full_key = len(start.prefix) == len(key)
            if is_full_key and position(start.prefix, key, b"") == position(end.prefix, key, b""):
                yield _keyed(key, start.prefix) | {"op": Op.ROW_DELETE}
            else:
                opens = Op.START_INCLUSIVE if start.side == BEFORE else Op.START_EXCLUSIVE
                closes = Op.END_EXCLUSIVE if end.side == BEFORE else Op.END_INCLUSIVE
                yield _keyed(key, start.prefix) | {"op": opens}
                yield _keyed(key, end.prefix) | {"op": closes}


def _keyed(columns: list[Column], values: Key) -> Fields:
    return {value_field(column): value for column, value in zip(columns, values, strict=False)}


def _written(key: Fields, changes: list[Edit], has_marker: bool, builder: RowBuilder) -> Iterator[Fields]:
    for edit in changes:
        builder.add(edit)
    if has_marker:
        builder.main["op"] = Op.INSERT
    if builder.main or not builder.extra:  # A write that changes nothing is still counted.
        yield key | builder.main
    yield from (key | row for row in builder.extra)


def _insertion(
    write: syntax.Insert | syntax.InsertJson, table: Table, evaluator: Evaluator
) -> tuple[Selection, list[Edit]]:
    if isinstance(write, syntax.Insert):
        given = [(table.column(name), term) for name, term in write.values]
        changes = [Edit(c, Action.ASSIGN, evaluator.value(term, c.type), term.at) for c, term in given]
    else:
        changes = _json_values(write, table, evaluator)
    assignments.check_compatible(changes)
    keys = {e.column.id: key_value(e.value, e.column, table, e.at) for e in changes if e.column.is_key}
    version = table.current
    has_static = isinstance(write, syntax.Insert) and any(e.column.role is Role.STATIC for e in changes)
    has_clustering = len(keys) > len(version.partition_key) or not has_static
    clustering_key = version.clustering_key if has_clustering else []
    for column in (*version.partition_key, *clustering_key):
        if column.id not in keys:
            raise CqlError(f"the key column {column.name} must be given", write.table.at)
    partition, row = (tuple(keys[c.id] for c in key) for key in (version.partition_key, clustering_key))
    return Selection([partition], [row], len(row), [], False), [e for e in changes if not e.column.is_key]


def _json_values(write: syntax.InsertJson, table: Table, evaluator: Evaluator) -> list[Edit]:
    at = write.document.at
    values: dict[str, Value] = {}
    try:
        if not isinstance(document := json_values.load(write.document.text, first_wins=True), dict):
            raise ValueError("the JSON must be an object")
        for key, node in document.items():
            column = table.column(syntax.Name(json_values.name_of(key), at))
            try:
                values.setdefault(column.name, evaluator.from_json(node, column.type))
            except ValueError as error:
                raise ValueError(f"column {column.name}: {error}") from None
    except ValueError as error:
        raise CqlError(str(error), at) from None
    # ScyllaDB leaves a static column alone if the document omits it.
    omitted = [c for c in table.current.columns if write.omitted_are_null and c.name not in values]
    evaluator.differs_from_format_1 |= any(column.role is Role.STATIC for column in omitted)
    nulled = (Role.REGULAR, Role.STATIC) if evaluator.as_format_1 else (Role.REGULAR,)
    return [
        Edit(column, Action.ASSIGN, values.get(column.name), at)
        for column in table.current.columns
        if column.name in values or (write.omitted_are_null and column.role in nulled)
    ]
