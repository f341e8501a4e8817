"""Requests as plain objects, and the CQL that they stand for."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from tests.support.model.datatypes import ListOf, Udt
from tests.support.model.values import cql_of, json_of

# The n-th statement of a script, counting from 0, is written at START + 2n unless it says otherwise.
START = 1_700_000_000_000_000


class Action(Enum):
    ASSIGN = auto()  # c = value
    DELETE = auto()  # DELETE c
    ADD = auto()  # c = c + value
    PREPEND = auto()  # c = value + c
    REMOVE_KEYS = auto()  # c = c - {keys}
    REMOVE_VALUES = auto()  # c = c - [values]
    PUT = auto()  # one element or field, by its key; no value removes it
    PUT_AT = auto()  # one list element, by its position; no value removes it
    INCREMENT = auto()  # c = c + value, of an integer or a text, under a condition
    DECREMENT = auto()


def _subscript(column, key):
    if key is None:
        return column.name
    if isinstance(column.type, Udt):
        return f"{column.name}.{Udt.field(key.order)}"
    return f"{column.name}[{key.cql}]"


@dataclass(frozen=True)
class Edit:
    action: Action
    column: object
    value: object = None
    key: object = None

    @property
    def target(self):
        if self.action is Action.PUT and isinstance(self.column.type, ListOf):
            return f"{self.column.name}[SCYLLA_TIMEUUID_LIST_INDEX({self.key.cql})]"
        return _subscript(self.column, self.key)

    @property
    def assignment(self):
        name, value = self.column.name, cql_of(self.value)
        match self.action:
            case Action.ADD | Action.INCREMENT:
                return f"{name} = {name} + {value}"
            case Action.PREPEND:
                return f"{name} = {value} + {name}"
            case Action.REMOVE_KEYS | Action.REMOVE_VALUES | Action.DECREMENT:
                return f"{name} = {name} - {value}"
        return f"{self.target} = {value}"


@dataclass(frozen=True)
class Relation:
    """A WHERE term. Each operand has one value per column; only IN has several operands."""

    columns: tuple
    operator: str
    operands: tuple
    as_tuple: bool = False

    @property
    def is_slice(self):
        return self.operator not in ("=", "IN")

    @property
    def cql(self):
        shape = "({})" if self.as_tuple else "{}"
        left = shape.format(", ".join(column.name for column in self.columns))
        right = ", ".join(shape.format(", ".join(map(cql_of, operand))) for operand in self.operands)
        return f"{left} IN ({right})" if self.operator == "IN" else f"{left} {self.operator} {right}"


@dataclass(frozen=True)
class Condition:
    """An IF term on a column or, given a key, on one of its elements or fields."""

    column: object
    operator: str
    operands: tuple
    key: object = None

    @property
    def cql(self):
        left, right = _subscript(self.column, self.key), ", ".join(map(cql_of, self.operands))
        return f"{left} {self.operator} " + (f"({right})" if self.operator.endswith("IN") else right)


@dataclass(frozen=True)
class Statement:
    verb: str  # INSERT, UPDATE or DELETE
    table: object
    partition: tuple  # relations; an INSERT's key is a list of equalities too
    clustering: tuple = ()
    edits: tuple = ()
    timestamp: int | None = None
    ttl: int | None = None
    if_exists: bool | None = None  # False is IF NOT EXISTS
    conditions: tuple = ()
    json_default: str | None = None  # NULL or UNSET makes an INSERT an INSERT JSON

    @property
    def given(self):
        """The (column, value) pairs that an INSERT spells out."""
        keys = [(term.columns[0], term.operands[0][0]) for term in self.partition + self.clustering]
        return keys + [(edit.column, edit.value) for edit in self.edits]

    @property
    def cql(self):
        where = "WHERE " + " AND ".join(term.cql for term in self.partition + self.clustering)
        using = _using(self.timestamp, self.ttl)
        match self.verb:
            case "INSERT":
                words = ["INSERT INTO", self.table.name, self._values, self._if, using]
            case "UPDATE":
                assignments = ", ".join(edit.assignment for edit in self.edits)
                words = ["UPDATE", self.table.name, using, "SET", assignments, where, self._if]
            case "DELETE":
                targets = ", ".join(edit.target for edit in self.edits)
                words = ["DELETE", targets, "FROM", self.table.name, using, where, self._if]
        return " ".join(filter(None, words)) + ";"

    @property
    def _values(self):
        if self.json_default is None:
            names = ", ".join(column.name for column, _ in self.given)
            return f"({names}) VALUES ({', '.join(cql_of(value) for _, value in self.given)})"
        members = ", ".join(f'"{column.name}": {json_of(value)}' for column, value in self.given)
        return "JSON '{" + members.replace("'", "''") + "}'" + f" DEFAULT {self.json_default}"

    @property
    def _if(self):
        if self.if_exists is not None:
            return "IF EXISTS" if self.if_exists else "IF NOT EXISTS"
        return "IF " + " AND ".join(term.cql for term in self.conditions) if self.conditions else ""


def _using(timestamp, ttl=None):
    options = {"TIMESTAMP": timestamp, "TTL": ttl}
    terms = [f"{name} {value}" for name, value in options.items() if value is not None]
    return "USING " + " AND ".join(terms) if terms else ""


@dataclass(frozen=True)
class Request:
    """One line of a script: a lone statement, or a batch."""

    statements: tuple
    batch: str | None = None  # BATCH or UNLOGGED BATCH
    timestamp: int | None = None

    @property
    def is_timestamped(self):
        return self.timestamp is not None or all(s.timestamp is not None for s in self.statements)

    @property
    def cql(self):
        body = " ".join(statement.cql for statement in self.statements)
        if self.batch is None:
            return body
        return " ".join(filter(None, ["BEGIN", self.batch, _using(self.timestamp), body, "APPLY BATCH;"]))


@dataclass(frozen=True, repr=False)
class Scenario:
    """A script with one statement on each line: first the schema, then the requests."""

    tables: tuple
    requests: tuple
    udts: tuple = ()

    @property
    def ddl(self):
        return "".join(definition.ddl + "\n" for definition in self.udts + self.tables)

    @property
    def cql(self):
        return self.ddl + "".join(request.cql + "\n" for request in self.requests)

    @property
    def lines(self):
        """The requests by line number, counted from 1."""
        return dict(enumerate(self.requests, start=len(self.udts) + len(self.tables) + 1))

    def without(self, line):
        return replace(self, requests=tuple(request for n, request in self.lines.items() if n != line))

    def __repr__(self):
        return self.cql

    def _repr_pretty_(self, printer, cycle):
        # Hypothesis would otherwise print every field, which comes to hundreds of kilobytes.
        printer.text(self.cql)
