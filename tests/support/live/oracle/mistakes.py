"""Valid random requests with one random change, which most often makes them invalid."""

import itertools
from dataclasses import replace

from tests.support.live.oracle import differences
from tests.support.live.oracle.workloads import random_table
from tests.support.model import START, Scenario
from tests.support.model.datatypes import ListOf, MapOf, Scalar, SetOf, TupleOf, Udt
from tests.support.model.schema import Column
from tests.support.model.statements import Action, Condition, Edit, Relation, Request
from tests.support.model.values import SCALARS, integer

_COMPARISONS = ["=", "<", "<=", ">", ">=", "!=", "IN"]
_INT = Scalar("int")


def mistakes(seed, size):
    makers = (random_table(f"{seed} {attempt}", by_index=False) for attempt in itertools.count())
    # Cassandra takes stray text in an inet for a host name, and would look it up.
    maker = next(m for m in makers if not any(differences.holds(c.type, "inet") for c in m.table.all_columns))
    source, requests = _Mistakes(maker), {}
    while len(requests) < size:
        request = source.request()
        if not differences.of_mistake(request):
            requests[request.cql] = request
    return Scenario((maker.table,), tuple(requests.values()), tuple(maker.values.udts))


class _Mistakes:
    def __init__(self, maker):
        self._maker, self._rng, self._table = maker, maker.rng, maker.table

    def request(self):
        if self._rng.random() < 0.08:
            statements = tuple(replace(self._valid(), timestamp=self._timestamp()) for _ in range(2))
            return Request(statements, "BATCH", self._timestamp())
        change = self._rng.choice([self._where, self._where, self._edits, self._edits, self._if, self._using])
        return Request((change(self._valid()),))

    def _valid(self):
        return replace(self._maker.statement(conditional=self._rng.random() < 0.2), json_default=None)

    def _timestamp(self):
        return self._rng.choice([None, None, START])

    def _column(self):
        return self._rng.choice([*self._table.all_columns * 4, Column("unknown", _INT)])

    def _value(self, datatype):
        """Most often of the type, or of one that looks like it."""
        rng, part = self._rng, self._rng.choice(datatype.children or [datatype])
        other = Scalar(rng.choice(list(SCALARS)))
        near = [part, other, ListOf(part), TupleOf((part, other)), SetOf(_INT), MapOf(_INT, part)]
        if isinstance(datatype, TupleOf):  # Cassandra would read a constant as its own notation for one.
            near = near[2:]
        return self._maker.values.pick(datatype if rng.random() < 0.6 else rng.choice(near), nulls=0.12)

    def _key(self, column):
        """Of an element or a field."""
        if isinstance(column.type, Udt):
            return integer(self._rng.randrange(3), size=2)
        return self._value(getattr(column.type, "key", _INT)) or integer(0)

    def _relation(self, verb, column):
        rng = self._rng
        if verb == "INSERT":
            return Relation((column,), "=", ((self._value(column.type),),))
        as_tuple, operator = rng.random() < 0.25, rng.choice(_COMPARISONS)
        columns = (column, *(self._column() for _ in range(as_tuple * rng.randrange(2))))
        count = rng.randrange(3) if operator == "IN" else 1
        operands = tuple(tuple(self._value(c.type) for c in columns) for _ in range(count))
        return Relation(columns, operator, operands, as_tuple)

    def _where(self, statement):
        relations = list(statement.partition + statement.clustering)
        kind = self._rng.choice(["drop", "replace", "add"])
        column = self._column()
        if kind != "add":
            column = relations.pop(self._rng.randrange(len(relations))).columns[0]
        if kind != "drop":
            relations.append(self._relation(statement.verb, column))
        return replace(statement, partition=tuple(relations), clustering=())

    def _edits(self, statement):
        rng, column = self._rng, self._column()
        actions = {
            "INSERT": [Action.ASSIGN],
            "UPDATE": [Action.ASSIGN, Action.ADD, Action.PREPEND, Action.REMOVE_KEYS, Action.PUT],
            "DELETE": [Action.DELETE, Action.PUT],
        }
        action = rng.choice(actions[statement.verb])
        edit = Edit(
            action, column, self._value(column.type), self._key(column) if action is Action.PUT else None
        )
        if action is Action.PUT and isinstance(column.type, ListOf) and not column.multicell:
            edit = replace(edit, action=Action.PUT_AT, key=integer(0))
        return replace(statement, edits=(*statement.edits[: rng.randrange(3)], edit))

    def _if(self, statement):
        rng, column = self._rng, self._column()
        if rng.random() < 0.3:
            return replace(statement, if_exists=rng.random() < 0.7)
        operator = rng.choice([*_COMPARISONS, "CONTAINS", "CONTAINS KEY"])
        operands = tuple(self._value(column.type) for _ in range(rng.randrange(3) if operator == "IN" else 1))
        condition = Condition(column, operator, operands, self._key(column) if rng.random() < 0.3 else None)
        return replace(statement, if_exists=None, conditions=(condition,))

    def _using(self, statement):
        ttl = self._rng.choice([None, -1, 0, 1, 630_720_001, 2**31, 1.5, "'1'"])
        return replace(statement, ttl=ttl, timestamp=self._rng.choice([None, START, -1, 2**63, 1.5]))
