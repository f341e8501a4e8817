"""Gives single statements to both, and lists those that only one refuses, or that they read differently."""

import re
from collections import Counter

from tests.support.live.oracle import definitions, ours, rows
from tests.support.live.oracle.client import Refused, ServerFault
from tests.support.live.oracle.trial import start_afresh, without_cdc
from tests.support.model import SECOND, START
from tests.support.model.datatypes import Scalar

_NOW = START // SECOND


class Verdicts:
    def __init__(self, node, ddl):
        self._node, self._ddl = node, ddl
        self.counts, self.differences = Counter(), {}
        start_afresh(node, without_cdc(ddl))

    def both_accept(self, cql, label=None):
        own, theirs = ours.refusal(self._ddl, cql), None
        try:
            self._node.execute(cql, _NOW)
        except Refused as error:
            theirs = str(error) or "refused"
        except ServerFault:
            self.counts["statements on which Cassandra failed inside"] += 1
            return False
        self.counts.update({"verdicts": 1, "refused by both": bool(own and theirs)})
        if bool(own) != bool(theirs):
            self.differences[label or cql] = (
                f"only {'cdclog' if own else 'Cassandra'} refuses: {own or theirs}"
            )
        return not own and not theirs


def of_statements(node, ddl, statements):
    verdicts = Verdicts(node, ddl)
    for statement in statements:
        verdicts.both_accept(statement)
    return verdicts


def of_scenario(node, scenario):
    return of_statements(node, scenario.ddl, (request.cql for request in scenario.requests))


def of_definitions(node):
    verdicts = Verdicts(node, definitions.DDL)
    for statement in definitions.statements():
        verdicts.both_accept(statement, re.sub(r"CREATE (\w+) ks\.t\d+", r"\1", statement))
    return verdicts


def of_terms(node, type_name, terms):
    ddl = f"CREATE TABLE ks.t (k int PRIMARY KEY, v {type_name});"
    verdicts = Verdicts(node, ddl)
    for key, constant in enumerate(terms):
        if verdicts.both_accept(cql := f"INSERT INTO ks.t (k, v) VALUES ({key}, {constant});", constant):
            texts = [
                ours.row_after(ddl, cql),
                *node.select_json(f"SELECT JSON * FROM ks.t WHERE k = {key}", _NOW),
            ]
            own, theirs = (rows.value(rows.load(text)["v"], Scalar(type_name)) for text in texts)
            if own != theirs:
                verdicts.differences[constant] = f"cdclog has {own}, Cassandra {theirs}"
    return verdicts
