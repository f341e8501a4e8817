"""Tables and their schema versions. A write belongs to the version that was current when it was read."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Literal, TypeVar

from cdclog.cql.parser.lexer import CqlError, excerpt
from cdclog.cql.parser.syntax import Name, QualifiedName
from cdclog.cql.types import COUNTER, CqlType, UserType, quoted
from cdclog.errors import InputError, suggestion

T = TypeVar("T")

LOG_SUFFIX = "_scylla_cdc_log"
MAX_TTL = 20 * 365 * 86_400

Warn = Callable[[str], None]


class UnmodelledError(CqlError):
    """A server takes this definition, but cdclog cannot represent it."""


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
    predecessor: int | None = None  # the column whose cells it takes over
    is_retyped: bool = False  # it is its predecessor in another type, and so takes its place in the log too
    newer_than: int | None = None  # a namesake was dropped USING this TIMESTAMP, which hides older cells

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
    # As statements gave them, before a run's options or an index changed `cdc`. None in earlier releases.
    stated_cdc: CdcOptions | None = None
    dropped_at: tuple[tuple[str, int], ...] = ()  # the columns that were last dropped USING TIMESTAMP
    unmodelled: tuple[tuple[str, str], ...] = ()  # added columns that are passed over, each with the cause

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
    def has_hidden_cell(self) -> bool:
        """A compact table of keys alone has one, in place of a row marker."""
        return self.compact and all(column.is_key for column in self.columns)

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
    server_id: str = ""  # the UUID by which a commit log names it, if its definition has said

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
    def heirs(self) -> list[tuple[Column, int]]:
        """The columns whose cells are not simply their own, each with the first version that has it."""
        since = {c.id: n for n, version in reversed(list(enumerate(self.versions))) for c in version.columns}
        return [(c, since[c.id]) for c in self.all_columns if c.is_retyped or c.newer_than is not None]

    @cached_property
    def logged_versions(self) -> tuple[Version, ...]:
        """The versions as the log shows them, where a change of type reaches earlier rows too."""
        versions = self.versions
        for heir in (heir for heir, _ in self.heirs if heir.is_retyped):
            versions = tuple(_with_heir(version, heir) for version in versions)
        return versions

    @cached_property
    def log_version(self) -> Version | None:
        """The version that shapes the log: the last one with CDC on."""
        for number in reversed(range(self.log_since, len(self.versions))):
            if self.versions[number].cdc.enabled:
                return self.logged_versions[number]
        return None

    @cached_property
    def log_columns(self) -> list[Column]:
        """The base columns that the log shows. Changes of type reach it even while CDC is off."""
        types = {column.id: column.type for column in self.all_columns}
        columns = self.log_version.columns if self.log_version else ()
        return [replace(column, type=types[column.id]) for column in columns]

    def retypes_log_of(self, earlier: Table) -> bool:
        """Whether a column of the log has changed its type since then."""
        types = {column.id: str(column.type) for column in earlier.log_columns}
        for heir in (heir for heir, _ in self.heirs if heir.is_retyped and heir.predecessor in types):
            types[heir.id] = ""
        return any(types.get(column.id, str(column.type)) != str(column.type) for column in self.log_columns)

    def is_logged(self, version: int) -> bool:
        return version >= self.log_since and self.versions[version].cdc.enabled

    def followed_by(self, version: Version) -> Table:
        return replace(self, versions=(*self.versions, version))

    def column(self, name: Name) -> Column:
        columns = self.current.by_name
        if name.text not in columns:
            if cause := dict(self.current.unmodelled).get(name.text):
                raise CqlError(f"column {quoted(name.text)} was passed over: {cause}", name.at)
            hint = suggestion(name.text, map(quoted, columns))
            raise CqlError(f"table {self.full_name} has no column {excerpt(name.text)}{hint}", name.at)
        return columns[name.text]


def _with_heir(version: Version, heir: Column) -> Version:
    columns = (replace(c, id=heir.id) if c.id == heir.predecessor else c for c in version.columns)
    return replace(version, columns=tuple(columns))


@dataclass(frozen=True)
class ServerTable:
    """A table that a server has described with its id. It may since have been dropped, or passed over."""

    name: str  # empty for a view
    # Segments may still hold their cells. Each has the type that it had, and the time of its DROP.
    dropped_columns: dict[str, tuple[CqlType, int]] = field(default_factory=dict)
    options: tuple[str, ...] = ()  # Cassandra's cdc and default TTL, as it last described them


@dataclass(frozen=True)
class Schema:
    """Everything that schema statements have made so far, by `keyspace.name`."""

    tables: dict[str, Table] = field(default_factory=dict)
    types: dict[str, tuple[UserType, ...]] = field(default_factory=dict)  # each type's versions
    keyspaces: tuple[str, ...] = ()
    tables_created: int = 0
    # What cdclog cannot model, with the cause: by "table" or "type", and then by name.
    passed_over: dict[str, dict[str, str]] = field(default_factory=dict)
    server_tables: dict[str, ServerTable] = field(default_factory=dict)  # by id, oldest first

    def table(self, name: QualifiedName, keyspace: str | None) -> Table:
        key = full_name(name, keyspace)
        if key in self.tables:
            return self.tables[key]
        if self.base_of_log(key):
            raise CqlError(f"{key} is a CDC log, which only writes to its base table can change", name.at)
        if cause := self.why_passed_over("table", key):
            raise CqlError(f"table {key} was passed over: {cause}", name.at)
        hint = suggestion(key, self.tables) or ": its CREATE TABLE must come first, or be given with --schema"
        raise CqlError(f"unknown table {excerpt(key)}{hint}", name.at)

    def named(self, name: str) -> list[Table]:
        """By a table's name or its log's. The keyspace and the case matter only between namesakes."""
        return [self.tables[key] for key in _matching(name, self.tables)]

    def find(self, name: str) -> Table:
        if len(found := self.named(name)) > 1:
            raise InputError(f"{name} could be {' or '.join(table.full_name for table in found)}")
        if not found:
            self.check_modelled(name)
            raise InputError(f"there is no table {name}{suggestion(name, self.tables)}")
        return found[0]

    def check_modelled(self, name: str) -> None:
        causes = self.passed_over.get("table", {})
        if not self.named(name) and (keys := _matching(name, causes)):
            raise InputError(f"table {keys[0]} was passed over: {causes[keys[0]]}")

    def why_passed_over(self, what: str, key: str) -> str | None:
        return self.passed_over.get(what, {}).get(key)

    def still_has(self, table: Table) -> bool:
        return table.full_name in self.tables and self.tables[table.full_name].id == table.id

    def base_of_log(self, key: str) -> Table | None:
        base = self.tables.get(key.removesuffix(LOG_SUFFIX)) if key.endswith(LOG_SUFFIX) else None
        return base if base and base.log_version else None

    def with_table(self, table: Table) -> Schema:
        return replace(self, tables={**self.tables, table.full_name: table})

    def with_keyspace(self, keyspace: str) -> Schema:
        return self if keyspace in self.keyspaces else replace(self, keyspaces=(*self.keyspaces, keyspace))

    def passing_over(self, what: str, key: str, cause: str) -> Schema:
        causes = {**self.passed_over.get(what, {}), key: cause}
        return replace(self, passed_over={**self.passed_over, what: causes})

    def without(self, what: str, name: str) -> Schema:
        """`what` is "table", "type", or "keyspace" for one with all that it holds."""

        def kept(kind: str, entries: dict[str, T]) -> dict[str, T]:
            if what == "keyspace":
                return {key: entry for key, entry in entries.items() if not key.startswith(f"{name}.")}
            return {key: entry for key, entry in entries.items() if (kind, key) != (what, name)}

        return replace(
            self,
            tables=kept("table", self.tables),
            types=kept("type", self.types),
            keyspaces=tuple(other for other in self.keyspaces if (what, name) != ("keyspace", other)),
            passed_over={kind: left for kind, own in self.passed_over.items() if (left := kept(kind, own))},
        )


def _matching(name: str, keys: Collection[str]) -> list[str]:
    plain = name.replace('"', "")
    for wanted in (plain, plain.removesuffix(LOG_SUFFIX)):
        if wanted in keys:
            return [wanted]
        if found := [key for key in keys if wanted.lower() in (key.lower(), key.lower().partition(".")[2])]:
            return found
    return []


def full_name(name: QualifiedName, keyspace: str | None) -> str:
    if not (keyspace := name.keyspace or keyspace):
        remedy = "write keyspace.name, USE one first, or give --keyspace or --table keyspace.table"
        raise CqlError(f"no keyspace for {excerpt(name.name)}: {remedy}", name.at)
    return f"{keyspace}.{name.name}"
