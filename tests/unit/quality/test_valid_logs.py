"""No rule may object to a valid log, since a false alarm stops a user's pipeline."""

import os
import re
from contextlib import suppress
from itertools import groupby
from random import Random

import pytest

from cdclog import InputError
from cdclog.options import RunOptions
from cdclog.pipeline.plan import plan
from cdclog.pipeline.runner import run_stages
from tests.support import exports
from tests.support.live.oracle.workloads import workload
from tests.support.local_site import LocalSite, with_stand_ins, without_jvm
from tests.support.many_runs import Runs, any_time
from tests.support.model import SECOND, START, random_scenario
from tests.support.reading import read
from tests.support.real_logs import IMAGES, random_logs
from tests.support.staging import RING, in_chunks_of, stage

SEEDS = range(int(os.environ.get("CDCLOG_TEST_EXAMPLES", "10")))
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
    staged = read(schema, files, **IMAGES).staged
    assert bool(staged) == bool(rows)
    assert_clean(
        {n: own.with_context(ring=RING if seed % 2 else None) for n, own in staged.items()}, Random(seed)
    )


def column_changes(rng, table):
    """Each with the key column that it renames, if any."""
    key = rng.choice([*table.partition_key, *table.clustering_key]).name
    yield f"ALTER TABLE ks.t RENAME {key} TO {key}x;", key
    yield "TRUNCATE ks.t;", None
    yield f"ALTER TABLE ks.t WITH cdc = {{{rng.choice(OPTIONS)}}};", None
    yield f"ALTER TABLE ks.t ALTER {rng.choice(table.all_columns).name} TYPE blob;", None
    for column in rng.choices(table.columns, k=2) if table.columns else ():
        using = rng.choice(["", *[f" USING TIMESTAMP {any_time(rng)}"] * 3])
        yield f"ALTER TABLE ks.t DROP {column.name}{using}; ALTER TABLE ks.t ADD {column.ddl};", None


@pytest.mark.parametrize("seed", SEEDS)
def test_many_runs_with_checkpoints_and_changes_of_columns(seed):
    """Each run asserts that no rule objects, and each checkpoint that it agrees with its history."""
    rng, scenario = Random(seed), random_scenario(4 * 10**6 + seed)
    changes, requests = list(column_changes(rng, scenario.tables[0])), [own.cql for own in scenario.requests]
    rng.shuffle(changes)
    with without_jvm(), in_chunks_of(rng.choice([1, 4, 1000])):
        runs, written = Runs(scenario.ddl), 0
        while requests:
            size = rng.randint(1, 6)
            metrics, requests = runs.run(requests[:size], on_error="quarantine"), requests[size:]
            written += metrics.logged + metrics.unlogged + metrics.no_ops
            if rng.random() < 0.5:
                runs.site.checkpoint(any_time(rng))
            if changes and rng.random() < 0.5:
                statement, renamed = changes.pop()
                with suppress(InputError):  # Not every table allows every change.
                    runs.run([statement])
                    if renamed and len(scenario.tables) == 1:
                        requests = [re.sub(rf"\b{renamed}\b", f"{renamed}x", own) for own in requests]
    assert written


@pytest.mark.parametrize("seed", SEEDS)
def test_a_real_log_that_comes_out_of_order_among_statements(seed, tmp_path):
    rng, (schema, (columns, rows), _) = Random(seed), random_logs(seed)
    batches = [list(own) for _, own in groupby(rows, lambda row: row["cdc$time"])]
    rng.shuffle(batches)
    requests = random_scenario(seed).requests
    with without_jvm(), with_stand_ins():
        site = LocalSite(tmp_path / "warehouse")
        site.publish(schema)
        for number in range(3):
            own = [row for batch in batches[number::3] for row in batch]
            (file := tmp_path / f"{number}.json").write_bytes(exports.dsbulk_json(columns, own))
            with site.open() as warehouse:
                if own:
                    assert run_stages(plan(warehouse, [str(file)], None, RunOptions(**IMAGES))).run
            # At another time, or it would be a write that the log has too.
            statement = re.sub(
                r"(?i)(?<=TIMESTAMP )\d{16}", lambda t: str(int(t[0]) + 100), rng.choice(requests).cql
            )
            site.publish(statement, START + 100, on_error="quarantine")
            if number == 1:
                with suppress(InputError):
                    site.publish("ALTER TABLE ks.t RENAME p0 TO p0x; ALTER TABLE ks.t RENAME p0x TO p0;")


@pytest.mark.parametrize("seed", range(3, 3 + len(SEEDS) // 5))
def test_the_workloads_that_are_compared_with_cassandra(seed):
    rng, scenario = Random(seed), workload(seed, statements=400, conditional=seed % 4 == 3)
    with without_jvm():
        runs, requests = Runs(scenario.ddl), [request.cql for request in scenario.requests]
        for number in range(3):
            assert runs.run(requests[number::3], clock=START + 1000 * number, on_error="quarantine").logged
            runs.site.checkpoint(any_time(rng))


def test_a_field_of_one_row_change_is_not_mistaken_for_another_field_of_the_next():
    cql = """
        CREATE TYPE ks.pair (a int, b int);
        CREATE TABLE ks.t (k int PRIMARY KEY, v pair) WITH cdc = {'enabled': true, 'postimage': true};
        UPDATE ks.t SET v.b = null WHERE k = 0;
        UPDATE ks.t SET v.a = 1 WHERE k = 0;
    """
    assert stage(cql)["ks.t"].broken() == {}
