"""Validates per-rule violation counts with GX, as a frame with a row per table and a column per rule.

A check in GX costs Spark jobs of its own, so the built-in rules count their violations together first.
"""

from collections.abc import Mapping, Sequence

import pandas as pd
from great_expectations import ExpectationSuite
from great_expectations.expectations.expectation import Expectation

from cdclog.paths import StrPath
from cdclog.quality.gx import internals
from cdclog.quality.gx.context import data_sources, validate
from cdclog.quality.gx.suite_files import built_in_suites
from cdclog.quality.metrics import RuleMetrics
from cdclog.quality.results import Profile, RuleResult, RuleStatus, ValidationResult


def validate_metrics(
    metrics: Mapping[str, RuleMetrics],
    results: StrPath,
    extra_suites: Sequence[ExpectationSuite] = (),
    not_checked: Mapping[str, str] | None = None,
) -> ValidationResult:
    """`metrics` are by table. `not_checked` gives the reason for each rule whose counts mean nothing.

    GX's validation results go into the folder `results`, a file for each suite.
    """
    if not metrics:
        return ValidationResult()
    suites, skipped = [*built_in_suites(), *extra_suites], not_checked or {}
    rules = [_rule_of(expectation) for suite in suites for expectation in suite.expectations]
    violations = {rule: [found.count(rule).violations for found in metrics.values()] for rule in rules}
    frame = pd.DataFrame(violations, index=list(metrics))
    asset = data_sources().add_pandas("cdclog").add_dataframe_asset("violations")
    batch = asset.add_batch_definition_whole_dataframe("by table").get_batch({"dataframe": frame})

    outcomes = []
    for suite in suites:
        kept = ExpectationSuite(suite.name, [e for e in suite.expectations if _rule_of(e) not in skipped])
        file = f"{results}/{suite.name}.json"
        validated = {_rule_of(result.expectation): result for result in validate(batch, kept, file)}
        for expectation in suite.expectations:
            rule, description = _rule_of(expectation), expectation.description or ""
            if rule in skipped:
                status, reason, counts = RuleStatus.NOT_CHECKED, skipped[rule], {}
            else:
                status, reason = validated[rule].status, validated[rule].error
                counts = {table: found.count(rule) for table, found in metrics.items()}
            checked = sum(count.checked for count in counts.values())
            broken = {table: count for table, count in counts.items() if count.violations}
            outcomes.append(RuleResult(suite.name, rule, description, status, checked, broken, reason))
    counted = {rule for found in metrics.values() for rule in found.counts}
    for rule in sorted(counted - {*rules, *skipped}):
        reason = "no suite has an expectation for this rule"
        outcomes.append(RuleResult("unjudged", rule, "", RuleStatus.ERRORED, reason=reason))
    profiles = {table: Profile(found.activity, found.load) for table, found in metrics.items()}
    return ValidationResult(outcomes, profiles)


def _rule_of(expectation: Expectation) -> str:
    return str(internals.arguments(expectation)["column"])
