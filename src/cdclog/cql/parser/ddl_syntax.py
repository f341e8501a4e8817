"""Syntax trees of the statements about keyspaces, types and tables."""

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from cdclog.cql.parser.syntax import Name, NotAWrite, QualifiedName, Term, TypeName


class ColumnDefinition(NamedTuple):
    name: Name
    type: TypeName
    static: bool = False
    expires_row: bool = False  # ScyllaDB's TTL column


@dataclass
class TableOptions:
    values: dict[str, Term] = field(default_factory=dict)
    clustering_order: list[tuple[Name, bool]] = field(default_factory=list)  # with "is descending"
    compact: bool = False


@dataclass
class CreateKeyspace:
    name: Name


@dataclass
class CreateType:
    what: ClassVar = "type"
    name: QualifiedName
    fields: list[ColumnDefinition]
    if_absent: bool


@dataclass
class CreateTable:
    what: ClassVar = "table"
    name: QualifiedName
    columns: list[ColumnDefinition]
    partition_key: list[Name]
    clustering_key: list[Name]
    options: TableOptions
    if_absent: bool


@dataclass
class CopyTable:
    """Cassandra's CREATE TABLE ... LIKE."""

    what: ClassVar = "table"
    name: QualifiedName
    source: QualifiedName
    options: TableOptions
    if_absent: bool


@dataclass
class Alter:
    """ALTER TABLE or ALTER TYPE, with at most one kind of change."""

    what: str
    name: QualifiedName
    if_exists: bool
    lenient: bool = False  # the change has its own IF [NOT] EXISTS
    add: list[ColumnDefinition] = field(default_factory=list)
    drop: list[Name] = field(default_factory=list)
    dropped_at: int | None = None
    retype: list[ColumnDefinition] = field(default_factory=list)
    annotated: Name | None = None  # a column whose mask or constraint changes
    expires_by: Name | None = None  # the new TTL column
    drops_compact: bool = False
    rename: list[tuple[Name, Name]] = field(default_factory=list)
    options: TableOptions | None = None


@dataclass
class Drop:
    what: str  # "keyspace", "type" or "table"
    name: QualifiedName
    if_exists: bool


@dataclass
class CreateLogIndex:
    """An index that is fed from its table's log. No other kind matters here."""

    what: ClassVar = "table"
    name: QualifiedName  # the table's
    index: str | None
    column: Name
    if_absent: bool


@dataclass
class DropIndex:
    name: QualifiedName


@dataclass
class Truncate:
    what: ClassVar = "table"
    name: QualifiedName


@dataclass
class Foreign(NotAWrite):
    """It changes data, but in something that is no table."""

    subject: str


Create = CreateType | CreateTable | CopyTable
Change = Alter | Drop | Truncate | CreateLogIndex
SchemaChange = CreateKeyspace | Create | Change | DropIndex
