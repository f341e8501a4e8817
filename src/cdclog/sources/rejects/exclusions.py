"""Says which tables' and columns' values a reject must not hold. A reject's names may well be misspelt."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property

from cdclog.config import Settings
from cdclog.cql.schema.model import Schema, Table
from cdclog.cql.values.json_values import name_of
from cdclog.engine.exclusion import excluded_columns
from cdclog.engine.log_schema import DELETED_ELEMENTS
from cdclog.errors import suggestion
from cdclog.options import TableOptions
from cdclog.sources.rejects.stored import Omission
from cdclog.sources.tabular.raw_batch import normalized
from cdclog.warehouse import Warehouse

_NO_VALUE = re.compile(r"cdc\$.*|(?:writetime|ttl)\(.*|.*_(?:writetime|ttl)")


@dataclass(frozen=True)
class TableExclusions:
    name: str
    table: Table | None = None  # None if the schema lacks it
    is_ignored: bool = False
    excluded: frozenset[str] = frozenset()
    dropped: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return self.is_ignored or bool(self.excluded or self.dropped)

    def hidden(self, given: str) -> str | None:
        """The column that a statement or a header names so, if its values must go."""
        columns, barred = self.table.current.by_name if self.table else {}, self.excluded | self.dropped
        if given in columns:
            return given if given in barred and not columns[given].is_key else None
        name = normalized(given).removeprefix(DELETED_ELEMENTS)
        if known := next((c for c in (*sorted(barred), *columns) if normalized(c) == name), None):
            return self.hidden(known) if known in columns else known
        if _NO_VALUE.fullmatch(name) or not name:
            return None
        excluded = [normalized(column) for column in self.excluded]
        is_like = suggestion(name, excluded) or any(name in own or own in name for own in excluded)
        return given if is_like else None

    def may_be_in(self, text: str) -> bool:
        """For a record that names its columns, but cannot be parsed."""
        return self.is_ignored or bool(self.excluded) or any(mentions(text, name) for name in self.dropped)


@dataclass(frozen=True)
class Exclusions:
    schema: Schema = field(default_factory=Schema)
    # By a table's name or, for tables that the schema lacks, by a pattern of the settings.
    options: dict[str, TableOptions] = field(default_factory=dict)
    with_dropped: bool = False  # columns

    @classmethod
    def of(
        cls,
        schema: Schema,
        options_of: Callable[[Table], TableOptions],
        settings: Settings,
        with_dropped: bool = False,
    ) -> Exclusions:
        patterns = {pattern: settings.table_options(pattern, TableOptions()) for pattern in settings.tables}
        known = {name: options_of(table) for name, table in schema.tables.items()}
        return cls(schema, patterns | known, with_dropped)

    @classmethod
    def of_warehouse(cls, warehouse: Warehouse, schema: Schema | None = None) -> Exclusions:
        """By default with the published schema, for the rejects that it has stored."""
        published, settings = warehouse.state.published(), warehouse.settings

        def options_of(table: Table) -> TableOptions:
            return settings.table_options(table.full_name, published.stored(table).options)

        return cls.of(schema or published.schema, options_of, settings, with_dropped=True)

    @cached_property
    def tables(self) -> list[TableExclusions]:
        """Those that have any."""
        return [own for name in self.options if (own := self._own(name))]

    @cached_property
    def known_names(self) -> set[str]:
        tables = self.schema.tables.values()
        names = {n for t in tables for n in (t.keyspace, t.name, *(c.name for c in t.all_columns))}
        return {name.lower() for name in names}

    def of_table(self, name: str, columns: Collection[str] = ()) -> TableExclusions | None:
        """None if there is no such table, and the name or the record's columns suit one that is ignored."""
        if len(found := self.schema.named(name)) == 1:
            return self._own(found[0].full_name)
        if (own := self._own(name)).is_ignored:
            return own
        ignored = [other for other in self.tables if other.is_ignored]
        given = {normalized(column) for column in columns if not column.startswith("cdc$")}
        suits = (
            given <= set(map(normalized, other.table.current.by_name)) for other in ignored if other.table
        )
        if suggestion(_bare(name), (_bare(other.name) for other in ignored)) or (given and any(suits)):
            return None
        excluded = frozenset[str]().union(*(other.excluded for other in self.tables))
        dropped = frozenset[str]().union(*(self._own(table.full_name).dropped for table in found))
        return TableExclusions(name, None, False, excluded, dropped)

    def still_omits(self, omission: Omission) -> bool:
        """If so, the record means the same without what was redacted."""
        name, column = omission
        own = self._own(found[0].full_name if len(found := self.schema.named(name)) == 1 else name)
        return own.is_ignored or column in own.excluded | own.dropped

    def _own(self, name: str) -> TableExclusions:
        patterns = (name, f"{name.partition('.')[0]}.*", "*")
        options = next((self.options[p] for p in patterns if p in self.options), TableOptions())
        table, dropped = self.schema.tables.get(name), set[str]()
        if table and self.with_dropped:
            dropped = {column.name for column in table.all_columns if not column.is_key}
            dropped -= table.current.by_name.keys()
        excluded = set(map(name_of, options.exclude))
        excluded |= {column.name for column in (excluded_columns(table, options) if table else ())}
        return TableExclusions(name, table, options.ignore, frozenset(excluded), frozenset(dropped))


def mentions(text: str, name: str) -> bool:
    return normalized(name) in re.sub(r"[\s_-]+", "_", text.lower())


def _bare(name: str) -> str:
    return name.rpartition(".")[2]
