"""Runs a suite in Great Expectations, offline and quietly, and reads its results."""

import json
import logging
from dataclasses import dataclass
from typing import Any

import great_expectations as gx
from great_expectations.core import ExpectationValidationResult
from great_expectations.data_context.types import base as configs
from great_expectations.datasource.fluent.interfaces import Batch
from great_expectations.datasource.fluent.sources import DataSourceManager
from great_expectations.expectations.expectation import Expectation

from cdclog.filesystem import written_whole
from cdclog.quality.gx import internals
from cdclog.quality.log_batch.digests import shortened
from cdclog.quality.results import RuleStatus

MAX_ERROR_CHARACTERS = 400

_POSITION = "position_in_suite"


@dataclass(frozen=True)
class ExpectationResult:
    expectation: Expectation
    status: RuleStatus
    observed: dict[str, Any]
    error: str


def data_sources() -> DataSourceManager:
    """Those of a new context in memory."""
    # Whatever goes wrong is in the results as well, and is reported from there.
    logging.getLogger("great_expectations").setLevel(logging.CRITICAL)
    config = configs.DataContextConfig(
        store_backend_defaults=configs.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        analytics_enabled=False,
        progress_bars=configs.ProgressBarsConfig(globally=False),
    )
    return gx.get_context(config, mode="ephemeral").data_sources


def validate(batch: Batch, suite: gx.ExpectationSuite, file: str) -> list[ExpectationResult]:
    """A result for each expectation, in the suite's order. The file gets GX's own results, as JSON."""
    # GX returns results in another order. Its own `copy` is deep, and takes in the expectation's whole suite.
    expectations = [
        expectation.copy(update={"id": None, "meta": (expectation.meta or {}) | {_POSITION: position}})
        for position, expectation in enumerate(suite.expectations)
    ]
    numbered = gx.ExpectationSuite(suite.name, expectations, meta=suite.meta)
    whole = batch.validate(numbered, expectation_parameters=suite.suite_parameters)
    with written_whole(file) as stream:
        stream.write(json.dumps(internals.as_json(whole), indent=2).encode())
    found = {r.expectation_config.meta[_POSITION]: r for r in whole.results if r.expectation_config}
    return [_result(expectation, found[position]) for position, expectation in enumerate(suite.expectations)]


def _result(expectation: Expectation, result: ExpectationValidationResult) -> ExpectationResult:
    if error := _error_of(result):
        status = RuleStatus.ERRORED
    elif result.success:
        status = RuleStatus.PASSED
    else:
        status = RuleStatus.FAILED if expectation.severity == "critical" else RuleStatus.WARNED
    return ExpectationResult(expectation, status, result.result, error)


def _error_of(result: ExpectationValidationResult) -> str:
    """GX raises nothing for a broken check. It notes the exception, directly or under the metric's id."""
    notes = result.exception_info or {}
    for note in [notes] if "raised_exception" in notes else notes.values():
        if note["raised_exception"]:
            message = str(note["exception_message"]).strip().partition("\n")[0]
            return shortened(message or "Great Expectations gave no cause", MAX_ERROR_CHARACTERS)
    return ""
