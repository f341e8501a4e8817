"""Requests that ScyllaDB and Cassandra treat differently, which the workloads therefore leave out."""

from collections import defaultdict

from tests.model.datatypes import ListOf
from tests.model.statements import Action


def _list_edits(request):
    edits = (edit for statement in request.statements for edit in statement.edits)
    return [edit for edit in edits if edit.column.multicell and isinstance(edit.column.type, ListOf)]


def addresses_a_list_key(request):
    return any(edit.action is Action.PUT for edit in _list_edits(request))


def mixes_conditions_on_a_row(request):
    kinds = defaultdict(set)
    for statement in request.statements:
        if statement.conditions or statement.if_exists is not None:
            kinds[statement.clustering].add(statement.if_exists)
            if any(condition.column.static for condition in statement.conditions):
                kinds[()].add(None)
    return any(len(own) > 1 for own in kinds.values())


_TESTS = [addresses_a_list_key, mixes_conditions_on_a_row]


def of_request(request):
    return any(test(request) for test in _TESTS)
