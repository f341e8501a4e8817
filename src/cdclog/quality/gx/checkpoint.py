"""Runs suites through GX Checkpoints, in a context in memory, and reads their results."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import great_expectations as gx
from great_expectations.core import ExpectationValidationResult, RunIdentifier
from great_expectations.core.batch_definition import BatchDefinition
from great_expectations.data_context import EphemeralDataContext
from great_expectations.data_context.types import base as configs

from cdclog.filesystem import write_whole
from cdclog.quality.gx import internals
from cdclog.quality.gx.datasource import Log, LogDatasource
from cdclog.quality.gx.project import UserProject
from cdclog.quality.log_batch.digests import shortened
from cdclog.quality.results import MAX_ERROR_CHARACTERS, RuleStatus

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_POSITION = "position_in_suite"


@dataclass(frozen=True)
class ExpectationResult:
    expectation: Any
    status: RuleStatus
    observed: dict[str, Any]
    error: str


@contextmanager
def checkpoints(folder: str, run_name: str, project: UserProject | None = None) -> Iterator[Checkpoints]:
    """Each suite's results go into the folder. At the end, the project is given them all at once."""
    # Whatever goes wrong is in the results as well, and is reported from there.
    logging.getLogger("great_expectations").setLevel(logging.CRITICAL)
    config = configs.DataContextConfig(
        store_backend_defaults=configs.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        analytics_enabled=False,
        progress_bars=configs.ProgressBarsConfig(globally=False),
    )
    with internals.current_context(context := EphemeralDataContext(config)):
        yield (own := Checkpoints(context, folder, RunIdentifier(run_name)))
    if project and own.results:
        project.deliver(own.run_id, own.results)


class Checkpoints:
    """One for each batch, as a Checkpoint gives all its suites the same."""

    def __init__(self, context: EphemeralDataContext, folder: str, run_id: RunIdentifier) -> None:
        self._context, self._folder, self.run_id = context, folder, run_id
        self.results: internals.RunResults = {}

    def of_log(self, log: Log, suites: Sequence[gx.ExpectationSuite]) -> list[list[ExpectationResult]]:
        source = internals.add_source(self._context, LogDatasource(name="cdclog"))
        definition = source.add_cdc_log_asset("log").add_batch_definition("staged rows")
        return self._run(definition, log, {f"{suite.name}.json": suite for suite in suites})

    def dataframe(self, name: str, rows: DataFrame) -> BatchDefinition[Any]:
        source = self._context.data_sources.add_spark(f"cdclog {len(self.results)}", persist=False)
        definition = source.add_dataframe_asset(name).add_batch_definition_whole_dataframe("staged rows")
        internals.use_session(source, rows.sparkSession)
        return definition

    def of_dataframe(
        self, definition: BatchDefinition[Any], rows: DataFrame, suite: gx.ExpectationSuite, file: str
    ) -> list[ExpectationResult]:
        return self._run(definition, rows, {file: suite}, suite.suite_parameters)[0]

    def without_batch(self, suite: gx.ExpectationSuite, file: str, reason: str) -> None:
        """Records that none of its expectations could be validated."""
        self._keep(*internals.unvalidated(suite, self.run_id, reason), file)

    def _run(
        self,
        definition: BatchDefinition[Any],
        data: object,
        suites: dict[str, gx.ExpectationSuite],
        parameters: Any = None,
    ) -> list[list[ExpectationResult]]:
        """Takes suites by the files for their results, and gives those in the suites' own order."""
        context = self._context
        validations = [
            context.validation_definitions.add(
                gx.ValidationDefinition(
                    name=suite.name, data=definition, suite=context.suites.add(_numbered(suite))
                )
            )
            for suite in suites.values()
        ]
        checkpoint = gx.Checkpoint(name=validations[0].name, validation_definitions=validations)
        whole, found = checkpoint.run({"dataframe": data}, parameters, self.run_id), []
        for (file, suite), (key, result) in zip(suites.items(), whole.run_results.items(), strict=True):
            self._keep(key, result, file)
            placed = {r.expectation_config.meta[_POSITION]: r for r in result.results if r.expectation_config}
            found.append(
                [_result(expectation, placed[n]) for n, expectation in enumerate(suite.expectations)]
            )
        return found

    def _keep(self, key: Any, result: Any, file: str) -> None:
        self.results[key] = result
        write_whole(f"{self._folder}/{file}", json.dumps(internals.as_json(result), indent=2).encode())


def _numbered(suite: gx.ExpectationSuite) -> gx.ExpectationSuite:
    """GX returns results in another order. A plain `copy` would take in the expectation's whole suite."""
    expectations = [
        expectation.copy(update={"id": None, "meta": (expectation.meta or {}) | {_POSITION: position}})
        for position, expectation in enumerate(suite.expectations)
    ]
    return gx.ExpectationSuite(suite.name, expectations, meta=suite.meta)


def _result(expectation: Any, result: ExpectationValidationResult) -> ExpectationResult:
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
