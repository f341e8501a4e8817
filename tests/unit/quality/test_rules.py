"""One planted fault trips each rule."""

import json

import pytest

from cdclog.paths import bundled
from cdclog.quality.gx.suite_files import BUILT_IN
from tests.support.planted_faults import DELETE, FAULTS, OPERATIONS, changed, rearranged, valid

SUITE_RULES = [
    expectation["kwargs"]["column"]
    for file in (bundled("expectations") / f"{name}.json" for name in BUILT_IN)
    for expectation in json.loads(file.read_text(encoding="utf-8"))["expectations"]
]


def test_the_log_is_valid_until_a_fault_is_planted():
    assert valid().log["cdc$operation"].to_pylist() == OPERATIONS
    assert valid().broken() == {}


@pytest.mark.parametrize(("rule", "plant"), [pytest.param(r, p, id=f"{r}: {what}") for r, what, p in FAULTS])
def test_a_planted_fault_trips_its_rule(rule, plant):
    faulty = plant(valid())
    assert rule in faulty.broken()
    assert rule in faulty.broken(chunk_rows=1)


def test_every_rule_in_the_suites_has_a_planted_fault():
    assert {rule for rule, _, _ in FAULTS} == set(SUITE_RULES)


def test_the_code_and_the_suites_have_the_same_rules():
    assert sorted(valid().metrics().counts) == sorted(SUITE_RULES)


def test_a_sample_shows_the_violating_row_within_its_cdc_batch():
    count = changed("ttl pre, ttl post", "v", "first")(valid()).metrics().count("pre_image_continues_history")
    sample = count.samples[0]
    assert sample.note == "Earlier CDC batches leave v as second, but the pre-image has first."
    assert [row[sample.columns.index("cdc$operation")] for row in sample.rows] == ["0", "1", "9"]
    assert sample.offender == 0


def test_a_lost_write_is_named_by_its_line():
    count = rearranged(DELETE)(valid()).metrics().count("every_write_is_logged")
    assert (count.checked, count.violations) == (6, 1)
    assert [sample.place for sample in count.samples] == ["writes.cql:9"]
