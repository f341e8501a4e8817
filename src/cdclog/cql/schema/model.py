"""Tables and their schema versions. A write belongs to the version that was current when it was read."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Literal

from cdclog.cql.parser.lexer import CqlError, excerpt
from cdclog.cql.parser.syntax import Name, QualifiedName
from cdclog.cql.types import COUNTER, CqlType, UserType, quoted
from cdclog.errors import InputError, suggestion

LOG_SUFFIX = "_scylla_cdc_log"
MAX_TTL = 20 * 365 * 86_400


class Role(StrEnum):
    PARTITION = "partition key"
    CLUSTERING = "clustering key"
    STATIC = "static"
    REGULAR = "regular"


@dataclass(frozen=True)
class Column:
    id: int  # never reused within a table
    name: str
    type: CqlType
    role: Role
    first_name: str  # before any rename: digests use it
    named_since: int = 0  # the version that gave it this name
    descending: bool = False

    @property
    def is_key(self) -> bool:
        return self.role in (Role.PARTITION, Role.CLUSTERING)


@dataclass(frozen=True)
class CdcOptions:
    enabled: bool = False
    preimage: Literal["false", "true", "full"] = "false"
    postimage: bool = False
    delta: Literal["full", "keys"] = "full"
    ttl: int = 86_400


@dataclass(frozen=True)
class Version:
    """A table's definition between two changes. Key columns come first, in key order."""

    columns: tuple[Column, ...]
    cdc: CdcOptions = CdcOptions()
    default_ttl: int = 0
    compact: bool = False
    epoch: int = 0  # the truncation epoch: how many times the table has been truncated
    may_have_writes: bool = field(default=True, compare=False)

    @cached_property
    def by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}

    @cached_property
    def partition_key(self) -> list[Column]:
        return [column for column in self.columns if column.role is Role.PARTITION]

    @cached_property
    def clustering_key(self) -> list[Column]:
        return [column for column in self.columns if column.role is Role.CLUSTERING]

    @cached_property
    def has_counters(self) -> bool:
        return any(column.type == COUNTER for column in self.columns)


@dataclass(frozen=True)
class Table:
    id: int  # never reused, so a table that is dropped and created again is another table
    keyspace: str
    name: str
    versions: tuple[Version, ...]
    log_since: int = 0  # writes of earlier versions have been truncated from the log
    log_indexes: tuple[str, ...] = ()  # the names of the indexes that need the log
    logs_for_indexes: bool = False  # nothing else asked for the log, so it ends with the last of them

    @property
    def full_name(self) -> str:
        return f"{self.keyspace}.{self.name}"

    @property
    def current(self) -> Version:
        return self.versions[-1]

    @cached_property
    def all_columns(self) -> list[Column]:
        """Every column that the table has ever had, each as last defined."""
        return list({column.id: column for version in self.versions for column in version.columns}.values())

    @cached_property
    def log_version(self) -> Version | None:
        """The version that shapes the log: the last one with CDC on."""
        for number in reversed(range(self.log_since, len(self.versions))):
            if self.versions[number].cdc.enabled:
                return self.versions[number]
        return None

    @cached_property
    def log_columns(self) -> list[Column]:
        """The base columns that the log shows. Changes to user types reach it even while CDC is off."""
        types = {column.id: column.type for column in self.all_columns}
        columns = self.log_version.columns if self.log_version else ()
        return [replace(column, type=types[column.id]) for column in columns]

    def is_logged(self, version: int) -> bool:
        return version >= self.log_since and self.versions[version].cdc.enabled

    def followed_by(self, version: Version) -> Table:
        return replace(self, versions=(*self.versions, version))

    def column(self, name: Name) -> Column:
        columns = self.current.by_name
        if name.text not in columns:
            hint = suggestion(name.text, map(quoted, columns))
            raise CqlError(f"table {self.full_name} has no column {excerpt(name.text)}{hint}", name.at)
        return columns[name.text]


@dataclass(frozen=True)
class Schema:
    """Everything that schema statements have made so far, by `keyspace.name`."""

    tables: dict[str, Table] = field(default_factory=dict)
    types: dict[str, tuple[UserType, ...]] = field(default_factory=dict)  # each type's versions
    keyspaces: tuple[str, ...] = ()
    tables_created: int = 0

    def table(self, name: QualifiedName, keyspace: str | None) -> Table:
        key = full_name(name, keyspace)
        if key in self.tables:
            return self.tables[key]
        if self.base_of_log(key):
            raise CqlError(f"{key} is a CDC log, which only writes to its base table can change", name.at)
        hint = suggestion(key, self.tables) or ": its CREATE TABLE must come first, or be given with --schema"
        raise CqlError(f"unknown table {excerpt(key)}{hint}", name.at)

    def named(self, name: str) -> list[Table]:
        """By a table's name or its log's. The keyspace and the case matter only between namesakes."""
        plain = name.replace('"', "")
        for wanted in (plain, plain.removesuffix(LOG_SUFFIX)):
            if wanted in self.tables:
                return [self.tables[wanted]]
            if found := [
                t for t in self.tables.values() if wanted.lower() in (t.full_name.lower(), t.name.lower())
            ]:
                return found
        return []

    def find(self, name: str) -> Table:
        if len(found := self.named(name)) > 1:
            raise InputError(f"{name} could be {' or '.join(table.full_name for table in found)}")
        if not found:
            raise InputError(f"there is no table {name}{suggestion(name, self.tables)}")
        return found[0]

    def still_has(self, table: Table) -> bool:
        return table.full_name in self.tables and self.tables[table.full_name].id == table.id

    def base_of_log(self, key: str) -> Table | None:
        base = self.tables.get(key.removesuffix(LOG_SUFFIX)) if key.endswith(LOG_SUFFIX) else None
        return base if base and base.log_version else None

    def with_table(self, table: Table) -> Schema:
        return replace(self, tables={**self.tables, table.full_name: table})


def full_name(name: QualifiedName, keyspace: str | None) -> str:
    if not (keyspace := name.keyspace or keyspace):
        raise CqlError(
            f"no keyspace for {excerpt(name.name)}: write keyspace.name, or USE one first", name.at
        )
    return f"{keyspace}.{name.name}"
