"""Syntax trees of the statements about keyspaces, types and tables."""

from dataclasses import dataclass, field
from typing import NamedTuple

from cdclog.cql.parser.syntax import Name, QualifiedName, Term, TypeName


class ColumnDefinition(NamedTuple):
    name: Name
    type: TypeName
    static: bool = False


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
    name: QualifiedName
    fields: list[ColumnDefinition]
    if_absent: bool


@dataclass
class CreateTable:
    name: QualifiedName
    columns: list[ColumnDefinition]
    partition_key: list[Name]
    clustering_key: list[Name]
    options: TableOptions
    if_absent: bool


@dataclass
class Alter:
    """ALTER TABLE or ALTER TYPE. One of the lists, or the options, is filled."""

    what: str
    name: QualifiedName
    if_exists: bool
    lenient: bool = False  # the change has its own IF [NOT] EXISTS
    add: list[ColumnDefinition] = field(default_factory=list)
    drop: list[Name] = field(default_factory=list)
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

    name: QualifiedName  # the table's
    index: str | None
    column: Name
    if_absent: bool


@dataclass
class DropIndex:
    name: QualifiedName


@dataclass
class Truncate:
    name: QualifiedName


SchemaChange = (
    CreateKeyspace | CreateType | CreateTable | CreateLogIndex | Alter | Drop | DropIndex | Truncate
)
