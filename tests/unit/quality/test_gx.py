"""Great Expectations validates the per-rule violation counts."""

import json

import pytest

from cdclog.paths import bundled
from cdclog.quality.gx.builtin import validate_metrics
from cdclog.quality.gx.suite_files import BUILT_IN, read_suite
from cdclog.quality.metrics import Count, RuleMetrics, Sample
from cdclog.quality.results import RuleStatus
from tests.support.planted_faults import changed, valid


def unusual(validation):
    return {o.rule: o.status for o in validation.outcomes if o.status is not RuleStatus.PASSED}


def extra_suite(folder, **changes):
    expectation = {"type": "expect_column_max_to_be_between", "kwargs": {"column": "extra", "max_value": 0}}
    file = folder / "suite.json"
    file.write_text(json.dumps({"name": "more", "expectations": [expectation | changes]}))
    return read_suite(file)


def with_extra(violations):
    return {"ks.t": valid().metrics() + RuleMetrics({"extra": Count(5, violations, [Sample("Wrong.")])})}


def test_a_valid_log_passes_quietly_and_each_suite_leaves_its_result(tmp_path, capfd):
    validation = validate_metrics({"ks.t": valid().metrics()}, tmp_path)
    assert validation.passed
    assert unusual(validation) == {}
    assert capfd.readouterr() == ("", "")
    assert {file.stem for file in bundled("expectations").glob("*.json")} == {*BUILT_IN, "concurrency"}
    for name in BUILT_IN:
        result = json.loads((tmp_path / f"{name}.json").read_text())
        assert (result["suite_name"], result["success"]) == (name, True)


def test_a_violation_fails_its_rule_for_its_table_only(tmp_path):
    faulty = changed("delete", "cdc$ttl", 60)(valid())
    validation = validate_metrics({"ks.good": valid().metrics(), "ks.bad": faulty.metrics()}, tmp_path)
    assert not validation.passed
    assert validation.describe() == (
        "ks.bad: ttl.ttl_only_on_writes: 1 violation in 10: Images and deletes have no TTL."
    )
    assert json.loads((tmp_path / "ttl.json").read_text())["success"] is False


def test_a_rule_can_be_left_unchecked_with_a_reason(tmp_path):
    metrics = {"ks.t": changed("ttl", "cdc$ttl", 0)(valid()).metrics()}
    skipped = ("ttl_in_range", "pre_image_continues_history", "post_image_is_pre_image_plus_delta")
    validation = validate_metrics(metrics, tmp_path, not_checked=dict.fromkeys(skipped, "it is unknown"))
    assert validation.passed
    assert unusual(validation) == dict.fromkeys(skipped, RuleStatus.NOT_CHECKED)
    assert validation.lines(RuleStatus.NOT_CHECKED)[0] == "ttl.ttl_in_range: not checked: it is unknown"


@pytest.mark.parametrize(
    ("severity", "status"), [("critical", RuleStatus.FAILED), ("warning", RuleStatus.WARNED)]
)
def test_an_extra_suite_blocks_or_warns(tmp_path, severity, status):
    validation = validate_metrics(with_extra(1), tmp_path, [extra_suite(tmp_path, severity=severity)])
    assert unusual(validation) == {"extra": status}
    assert validation.passed == (status is RuleStatus.WARNED)


def test_a_check_that_breaks_blocks_even_if_it_would_only_warn(tmp_path):
    kwargs = {"column": "extra", "max_value": "2026-01-01"}
    validation = validate_metrics(
        with_extra(0), tmp_path, [extra_suite(tmp_path, severity="warning", kwargs=kwargs)]
    )
    assert unusual(validation) == {"extra": RuleStatus.ERRORED}
    assert validation.describe().startswith("more.extra: errored: ")


def test_a_rule_that_no_suite_covers_blocks(tmp_path):
    validation = validate_metrics(with_extra(0), tmp_path)
    assert unusual(validation) == {"extra": RuleStatus.ERRORED}
    assert not validation.passed
