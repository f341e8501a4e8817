"""No rule may object to a valid log, since a false alarm stops a user's pipeline."""

import os
from dataclasses import replace
from random import Random

import pytest

from tests.support import exports
from tests.support.model import SECOND, START, random_scenario
from tests.support.reading import read
from tests.support.real_logs import IMAGES, random_logs
from tests.support.staging import RING, stage

SEEDS = range(int(os.environ.get("CDCLOG_TEST_EXAMPLES", "15")))
OPTIONS = [
    "'enabled': false",
    "'enabled': true",
    "'enabled': true, 'preimage': true",
    "'enabled': true, 'postimage': true",
    "'enabled': true, 'preimage': 'full', 'postimage': true",
    "'enabled': true, 'preimage': true, 'postimage': true, 'delta': 'keys'",
]


def assert_clean(staged, rng):
    for table in staged.values():
        assert table.broken() == {}
        assert table.broken(chunk_rows=rng.choice([1, 5, 12])) == {}


def lines_of(scenario):
    """The schema statements, and the requests."""
    lines = [f"{line}\n" for line in scenario.cql.splitlines()]
    return lines[: -len(scenario.requests)], lines[-len(scenario.requests) :]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_first_run(seed):
    assert_clean(stage(random_scenario(seed).cql, open_bounds=seed % 2 == 1), Random(seed))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_later_run_with_late_and_repeated_writes(seed):
    rng = Random(seed)
    schema, requests = lines_of(random_scenario(10**6 + seed))
    cut = rng.randrange(1, len(requests))
    published, later = schema + requests[:cut], requests[cut:] + rng.sample(requests, 2)
    assert_clean(stage("".join(later), "".join(published)), rng)


@pytest.mark.parametrize("seed", SEEDS)
def test_either_side_of_a_change_of_generation(seed):
    rng, cql = Random(seed), random_scenario(2 * 10**6 + seed).cql
    boundary = START + rng.choice([-SECOND, 0, 0]) + rng.randrange(30)
    assert_clean(stage(cql, end=boundary), rng)
    assert_clean(stage(cql, begin=boundary), rng)


@pytest.mark.parametrize("seed", SEEDS)
def test_schema_changes_between_the_writes(seed):
    rng, scenario = Random(seed), random_scenario(3 * 10**6 + seed)
    schema, requests = lines_of(scenario)
    changes = [
        "TRUNCATE ks.t;\n",
        *([] if "COMPACT" in scenario.cql else ["ALTER TABLE ks.t ADD extra int;\n"]),
        *(f"ALTER TABLE ks.t WITH cdc = {{{options}}};\n" for options in OPTIONS),
    ]
    for change in rng.sample(changes, rng.randint(1, 3)):
        requests.insert(rng.randrange(len(requests)), change)
    cut = rng.choice([0, rng.randrange(len(requests))])
    assert_clean(stage("".join(requests[cut:]), "".join(schema + requests[:cut])), rng)


@pytest.mark.parametrize("seed", SEEDS)
def test_an_enriched_log_from_overlapping_exports(seed):
    schema, (columns, rows), _ = random_logs(seed)
    files = {"1.json": exports.dsbulk_json(columns, rows), "2.json": exports.dsbulk_json(columns, rows[::-1])}
    [staged] = read(schema, files, **IMAGES).staged.values()
    context = replace(staged.context, ring=RING if seed % 2 else None)
    assert_clean({"ks.t": replace(staged, context=context)}, Random(seed))


def test_a_field_of_one_row_change_is_not_mistaken_for_another_field_of_the_next():
    cql = """
        CREATE TYPE ks.pair (a int, b int);
        CREATE TABLE ks.t (k int PRIMARY KEY, v pair) WITH cdc = {'enabled': true, 'postimage': true};
        UPDATE ks.t SET v.b = null WHERE k = 0;
        UPDATE ks.t SET v.a = 1 WHERE k = 0;
    """
    assert stage(cql)["ks.t"].broken() == {}
