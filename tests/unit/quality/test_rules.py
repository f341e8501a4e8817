"""One planted fault trips each rule."""

from dataclasses import replace

import pytest

from cdclog.quality.gx.suite_files import built_in_suites
from tests.support.planted_faults import (
    DELETE,
    FAULTS,
    LATER_FAULTS,
    OPERATIONS,
    TABLE_RULES,
    changed,
    rearranged,
    valid,
)
from tests.support.staging import stage

SUITE_RULES = [expectation.rule for suite in built_in_suites() for expectation in suite.expectations]


def test_the_log_is_valid_until_a_fault_is_planted():
    assert valid().log["cdc$operation"].to_pylist() == OPERATIONS
    assert valid().broken() == {}


@pytest.mark.parametrize(("rule", "plant"), [pytest.param(r, p, id=f"{r}: {what}") for r, what, p in FAULTS])
def test_a_planted_fault_trips_its_rule(rule, plant):
    faulty = plant(valid())
    assert rule in faulty.broken()
    assert rule in faulty.broken(chunk_rows=1)


def test_every_rule_in_the_suites_has_a_planted_fault():
    assert {rule for rule, _, _ in FAULTS} | {*LATER_FAULTS, *TABLE_RULES.values()} == set(SUITE_RULES)


def test_the_code_and_the_suites_have_the_same_rules():
    assert sorted(valid().metrics().counts) == sorted(SUITE_RULES)


def test_a_sample_shows_the_violating_row_within_its_cdc_batch():
    count = changed("ttl pre, ttl post", "v", "first")(valid()).metrics().count("pre_image_continues_history")
    sample = count.samples[0]
    assert sample.note == "The writes leave v as second, but the pre-image has first."
    assert [row[sample.columns.index("cdc$operation")] for row in sample.rows] == ["0", "1", "9"]
    assert (sample.offender, sample.offending) == (0, ["v"])


def test_a_lost_write_is_named_by_its_line():
    count = rearranged(DELETE)(valid()).metrics().count("every_write_is_logged")
    assert (count.checked, count.violations) == (6, 1)
    assert [sample.place for sample in count.samples] == ["writes.cql:9"]


def test_a_wrong_delta_is_shown_with_the_line_of_its_write():
    count = changed("update", "tags", [3])(valid()).metrics().count("deltas_match_writes")
    assert (count.checked, count.violations) == (7, 1)
    [sample] = count.samples
    assert ("writes.cql:5" in sample.note, sample.offender) == (True, 1)


TABLE = """CREATE TABLE ks.t (k int, c int, v int, tags set<int>, PRIMARY KEY (k, c))
    WITH cdc = {'enabled': true, 'preimage': 'full', 'postimage': true};"""
ROW = "WHERE k = 0 AND c = 1;"
SET_V = f"UPDATE ks.t USING TIMESTAMP 1 SET v = 1 {ROW}"
DELETE_AFTER = "DELETE FROM ks.t USING TIMESTAMP 2 WHERE k = 0 AND c >"


@pytest.mark.parametrize(
    ("earlier", "column", "right", "wrong"),
    [
        (f"UPDATE ks.t USING TIMESTAMP 1 SET v = 1 {ROW}", "v", 1, 2),
        (f"{SET_V} {DELETE_AFTER} 1;", "v", 1, None),
        (f"{SET_V} {DELETE_AFTER} 0;", "v", None, 1),
        (f"UPDATE ks.t USING TIMESTAMP 1 AND TTL 1 SET tags = tags + {{1}} {ROW}", "tags", [0], [0, 1]),
        (f"UPDATE ks.t USING TIMESTAMP 1 AND TTL 9 SET tags = tags + {{1}} {ROW}", "tags", [0, 1], [0]),
        (
            f"UPDATE ks.t USING TIMESTAMP 1 SET v = 2 {ROW} UPDATE ks.t USING TIMESTAMP 1 SET v = 1 {ROW}",
            "v",
            2,
            1,
        ),
    ],
    ids=["plain", "beside a range", "in a range", "expired element", "live element", "tie"],
)
def test_a_runs_first_pre_image_is_compared_with_what_earlier_runs_left(earlier, column, right, wrong):
    published = f"{TABLE} {earlier} UPDATE ks.t USING TIMESTAMP 3 SET tags = tags + {{0}} {ROW}"
    staged = stage(f"DELETE FROM ks.t USING TIMESTAMP 2000000 {ROW}", published)["ks.t"]
    assert (staged.log[column][0].as_py(), staged.broken()) == (right, {})

    def spoil(rows):
        rows[0].update({column: wrong, f"cdc$deleted_{column}": wrong is None or None})

    assert list(staged.edited(spoil).broken()) == ["pre_image_continues_history"]


def test_a_conditional_write_must_be_logged_if_and_only_if_it_applies():
    published = f"{TABLE} UPDATE ks.t USING TIMESTAMP 1 SET v = 1 {ROW}"
    staged = stage("UPDATE ks.t SET v = 2 WHERE k = 0 AND c = 1 IF v = 1;", published)["ks.t"]
    assert staged.broken() == {}
    assert "every_write_is_logged" in staged.edited(list.clear).broken()
    assert "every_group_has_a_write" in replace(staged, history=staged.history[:0]).broken()
