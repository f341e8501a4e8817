"""Has Great Expectations judge the evidence: a frame with a row for each table and a column for each rule.

A check in GX costs Spark jobs of its own, so the built-in rules count their violations together first.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd
from great_expectations import ExpectationSuite
from great_expectations.expectations.expectation import Expectation

from cdclog.quality.gx.context import Result, new_context, validate
from cdclog.quality.gx.suite_files import built_in_suites
from cdclog.quality.metrics import RuleMetrics
from cdclog.quality.results import Profile, RuleResult, RuleStatus, ValidationResult


def validate_metrics(
    metrics: Mapping[str, RuleMetrics],
    results: Path,
    extra_suites: Sequence[ExpectationSuite] = (),
    not_checked: Mapping[str, str] | None = None,
) -> ValidationResult:
    """`evidence` is by table. `not_checked` gives the reason for each rule whose counts mean nothing.

    GX's validation results go into the folder `results`, a file for each suite.
    """
    if not metrics:
        return ValidationResult()
    suites, skipped = [*built_in_suites(), *extra_suites], not_checked or {}
    rules = [rule_of(expectation) for suite in suites for expectation in suite.expectations]
    violations = {rule: [found.count(rule).violations for found in metrics.values()] for rule in rules}
    frame = pd.DataFrame(violations, index=list(metrics))
    asset = new_context().data_sources.add_pandas("cdclog").add_dataframe_asset("violations")
    batch = asset.add_batch_definition_whole_dataframe("by table").get_batch({"dataframe": frame})

    outcomes = []
    for suite in suites:
        kept = ExpectationSuite(suite.name, [e for e in suite.expectations if rule_of(e) not in skipped])
        validated = {rule_of(r.expectation): r for r in validate(batch, kept, results / f"{suite.name}.json")}
        for expectation in suite.expectations:
            rule, description = rule_of(expectation), expectation.description or ""
            outcomes.append(
                RuleResult(suite.name, rule, description, RuleStatus.NOT_CHECKED, reason=skipped[rule])
                if rule in skipped
                else _rule_result(suite.name, validated[rule], metrics)
            )
    counted = {rule for found in metrics.values() for rule in found.counts}
    outcomes += [
        RuleResult(
            "unjudged", rule, "", RuleStatus.ERRORED, reason="no suite has an expectation for this rule"
        )
        for rule in sorted(counted - {*rules, *skipped})
    ]
    return ValidationResult(
        outcomes, {table: Profile(found.activity, found.load) for table, found in metrics.items()}
    )


def rule_of(expectation: Expectation) -> str:
    return str(expectation.configuration.kwargs["column"])


def _rule_result(suite: str, result: Result, metrics: Mapping[str, RuleMetrics]) -> RuleResult:
    rule = rule_of(result.expectation)
    counts = {table: found.count(rule) for table, found in metrics.items()}
    return RuleResult(
        suite,
        rule,
        result.expectation.description or "",
        result.status,
        checked=sum(count.checked for count in counts.values()),
        offences={table: count for table, count in counts.items() if count.violations},
        reason=result.error,
    )
