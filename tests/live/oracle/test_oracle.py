"""cdclog and Apache Cassandra agree, but for what docs/log.md lists."""

import os
from unittest import mock

import pytest

from cdclog.sources.statements.vectorized.reader import VectorizedReader
from tests.support.live.oracle import clauses, constants, differences, expressions, verdicts
from tests.support.live.oracle.mistakes import mistakes
from tests.support.live.oracle.trial import Trial
from tests.support.live.oracle.workloads import workload
from tests.support.scripts import in_bulk

SEEDS = range(int(os.environ.get("CDCLOG_TEST_EXAMPLES", 60)))


@pytest.fixture(params=[False, True], ids=["grammar", "bulk"])
def is_bulk(request):
    """Each reader of CQL in turn."""
    with in_bulk(request.param):
        yield request.param


@pytest.fixture
def counts(totals, is_bulk):
    return totals["the bulk reader" if is_bulk else "the grammar"]


@pytest.fixture
def taken_in_bulk():
    """For each text that the bulk reader sees, how many statements it does not leave to the grammar."""
    read, taken = VectorizedReader.read, []

    def counting(*arguments):
        found, is_left = read(*arguments)
        taken.append(int((~is_left).sum()))
        return found, is_left

    with mock.patch.object(VectorizedReader, "read", counting):
        yield taken


@pytest.mark.parametrize("seed", SEEDS)
def test_random_writes(node, counts, is_bulk, taken_in_bulk, seed):
    trial = Trial(node, workload(seed, statements=400, conditional=seed % 4 == 3)).run()
    counts.update(trial.counts, schemas=1)
    counts["requests read in bulk"] += max(taken_in_bulk, default=0)
    assert trial.differences == []
    assert trial.counts["post-images"] > 0
    assert bool(taken_in_bulk) == is_bulk


def test_the_bulk_reader_takes_a_share(node, taken_in_bulk):
    """Not of every workload: some have a set with a repeated element in every key, which it leaves."""
    with in_bulk():
        Trial(node, workload(0, statements=400, conditional=False)).run()
    assert max(taken_in_bulk) >= 20


@pytest.mark.parametrize("seed", SEEDS)
def test_random_mistakes(node, counts, seed):
    found = verdicts.of_scenario(node, mistakes(seed, size=100))
    counts.update(found.counts)
    assert found.differences == {}
    assert found.counts["verdicts"] >= 95
    assert found.counts["refused by both"] > 50


@pytest.mark.parametrize("type_name", constants.TYPES)
def test_constants(node, counts, type_name):
    found = verdicts.of_terms(node, type_name, constants.constants(type_name))
    counts.update(found.counts)
    assert set(found.differences) == differences.OF_CONSTANTS.get(type_name, set()), found.differences


@pytest.mark.parametrize("type_name", expressions.TYPES)
def test_expressions(node, totals, type_name):
    found = verdicts.of_terms(node, type_name, expressions.expressions(0, type_name, 10 * len(SEEDS)))
    totals["the grammar"].update({f"expressions: {name}": count for name, count in found.counts.items()})
    assert {term: text for term, text in found.differences.items() if not differences.of_term(text)} == {}
    assert found.counts["refused by both"] < 0.8 * found.counts["verdicts"]


def test_write_statements(node, counts):
    found = verdicts.of_statements(node, clauses.DDL, clauses.STATEMENTS)
    counts.update(found.counts)
    assert set(found.differences) == differences.OF_CLAUSES, found.differences


def test_schema_statements(node, totals):
    found = verdicts.of_definitions(node)
    totals["the grammar"].update(found.counts)
    assert set(found.differences) == differences.OF_DEFINITIONS, found.differences
