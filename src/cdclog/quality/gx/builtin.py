"""Validates a log with the built-in suites."""

from collections.abc import Mapping, Sequence
from typing import cast

from great_expectations import ExpectationSuite

from cdclog.quality.gx.checkpoint import Checkpoints
from cdclog.quality.gx.datasource import Log
from cdclog.quality.gx.rule_expectation import RuleExpectation, counts_in
from cdclog.quality.gx.suite_files import built_in_suites
from cdclog.quality.results import Profile, RuleResult, RuleStatus, ValidationResult


def validate_log(
    checkpoints: Checkpoints,
    log: Log,
    extra_suites: Sequence[ExpectationSuite] = (),
    not_checked: Mapping[str, str] | None = None,
) -> ValidationResult:
    """`not_checked` gives the reason for each rule that cannot be applied."""
    suites, skipped = [*built_in_suites(), *extra_suites], not_checked or {}
    kept = [ExpectationSuite(s.name, [e for e in _rules(s) if e.rule not in skipped]) for s in suites]
    found = checkpoints.of_log(log, kept)
    metrics = log.metrics()  # GX makes a failure of the pass look like that of a rule. This raises it.

    outcomes = []
    for suite, results in zip(suites, found, strict=True):
        by_rule = {result.expectation.rule: result for result in results}
        for expectation in _rules(suite):
            named = suite.name, expectation.rule, expectation.description or ""
            if result := by_rule.get(expectation.rule):
                counts = result.observed.get("element_count", 0), counts_in(result.observed)
                outcomes.append(RuleResult(*named, result.status, *counts, result.error))
            else:
                outcomes.append(RuleResult(*named, RuleStatus.NOT_CHECKED, reason=skipped[expectation.rule]))
    counted = {rule for own in metrics.values() for rule in own.counts}
    for rule in sorted(counted - {outcome.rule for outcome in outcomes} - {*skipped}):
        reason = "no suite has an expectation for this rule"
        outcomes.append(RuleResult("unjudged", rule, "", RuleStatus.ERRORED, reason=reason))
    return ValidationResult(
        outcomes, {table: Profile(own.activity, own.load) for table, own in metrics.items()}
    )


def _rules(suite: ExpectationSuite) -> list[RuleExpectation]:
    return cast(list[RuleExpectation], suite.expectations)
