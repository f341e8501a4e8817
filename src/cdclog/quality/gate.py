"""Counts each rule's violations in one Spark pass, and has Great Expectations judge the counts."""

from __future__ import annotations

import json
import os
from pathlib import Path

os.environ["GX_ANALYTICS_ENABLED"] = "false"

import great_expectations as gx
from great_expectations.data_context.types.base import ProgressBarsConfig
from pyspark.sql import functions as F

from cdclog.quality.facts import StagedLog, facts
from cdclog.quality.verdict import Finding, Verdict
from cdclog.resources import bundled


def judge(logs: list[StagedLog], results: Path) -> Verdict:
    if not logs:
        return Verdict(0, [])
    suites = [json.loads(path.read_text()) for path in sorted(bundled("expectations").glob("*.json"))]
    rules = {e["kwargs"]["column"]: e for suite in suites for e in suite["expectations"]}
    counters = [F.count_if(F.expr(rule["meta"]["violated_when"])).alias(name) for name, rule in rules.items()]
    counts = facts(logs).groupBy("table").agg(*counters).toArrow().to_pandas()

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("cdclog").add_dataframe_asset("violations")
    batch = asset.add_batch_definition_whole_dataframe("by table").get_batch({"dataframe": counts})
    findings = []
    results.mkdir(parents=True, exist_ok=True)
    for suite in suites:
        result = batch.validate(gx.ExpectationSuite(**suite))
        (results / f"{suite['name']}.json").write_text(json.dumps(result.to_json_dict()))
        for outcome in result.results:
            if not outcome.success:
                name = outcome.expectation_config.kwargs["column"]
                broken = counts[counts[name] > 0]
                description = rules[name]["description"]
                findings += [
                    Finding(t, name, description, int(n))
                    for t, n in zip(broken["table"], broken[name], strict=True)
                ]
                if broken.empty:
                    findings.append(Finding("", name, description, 0, str(outcome.exception_info)))
    return Verdict(len(rules), findings)
