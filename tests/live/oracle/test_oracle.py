"""cdclog and Apache Cassandra agree, but for what docs/replay.md lists."""

import os

import pytest

from tests.live.oracle import constants, differences, verdicts
from tests.live.oracle.mistakes import mistakes
from tests.live.oracle.trial import Trial
from tests.live.oracle.workloads import workload

SEEDS = range(int(os.environ.get("CDCLOG_TEST_EXAMPLES", 60)))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_writes(node, totals, seed):
    trial = Trial(node, workload(seed, statements=400, conditional=seed % 4 == 3)).run()
    totals.update(trial.counts, schemas=1)
    assert trial.differences == []
    assert trial.counts["post-images"] > 0


@pytest.mark.parametrize("seed", SEEDS)
def test_random_mistakes(node, totals, seed):
    found = verdicts.of_scenario(node, mistakes(seed, size=100))
    totals.update(found.counts)
    assert found.differences == {}
    assert found.counts["verdicts"] >= 95
    assert found.counts["refused by both"] > 50


@pytest.mark.parametrize("type_name", constants.TYPES)
def test_constants(node, totals, type_name):
    found = verdicts.of_constants(node, type_name)
    totals.update(found.counts)
    assert set(found.differences) == differences.OF_CONSTANTS.get(type_name, set()), found.differences


def test_schema_statements(node, totals):
    found = verdicts.of_definitions(node)
    totals.update(found.counts)
    assert set(found.differences) == differences.OF_DEFINITIONS, found.differences
