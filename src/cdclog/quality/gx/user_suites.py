"""Runs a user's own suite on the Spark DataFrame of a table's rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from great_expectations.datasource.fluent.interfaces import Batch
from great_expectations.expectations.expectation import Expectation

from cdclog.errors import InputError, suggestion
from cdclog.quality.gx import internals
from cdclog.quality.gx.context import ExpectationResult, data_sources, validate
from cdclog.quality.gx.suite_files import QUERY, UserSuite
from cdclog.quality.log_batch.digests import shortened
from cdclog.quality.log_batch.format import OPERATION, SEQUENCE, TIME
from cdclog.quality.metrics import Count, Sample
from cdclog.quality.results import RuleResult, RuleStatus, ValidationResult
from cdclog.quality.violations import MAX_SAMPLE_ROWS

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_COLUMN_ARGUMENTS = ("column", "column_A", "column_B")


def run_suite(user: UserSuite, rows: DataFrame, key: Sequence[str], results: str) -> ValidationResult:
    """`key` names the base table's key columns, which are shown beside an unexpected value."""
    source = data_sources().add_spark("cdclog", persist=False)
    internals.use_session(source, rows.sparkSession)
    definition = source.add_dataframe_asset(user.table).add_batch_definition_whole_dataframe("staged rows")
    batch = definition.get_batch({"dataframe": rows})

    try:
        found = validate(batch, user.suite, f"{results}/user-{user.file}")
    except internals.GxError as error:  # such as a parameter without a value
        raise InputError(f"{user.file}: {error}") from None
    outcomes = []
    for name, result in zip(_names(user), found, strict=True):
        is_broken = result.status in (RuleStatus.FAILED, RuleStatus.WARNED)
        checked = result.observed.get("element_count", 0)
        broken = {user.table: _violations(batch, user, result, key)} if is_broken else {}
        description = _description(result.expectation)
        outcome = RuleResult(user.suite.name, name, description, result.status, checked, broken, result.error)
        outcomes.append(outcome)
    return ValidationResult(outcomes)


def without_table(user: UserSuite, tables: Sequence[str]) -> ValidationResult:
    """The table may be yet to come, so this does not block."""
    reason = f"{user.file} is for {user.table}, which is no table with a log{suggestion(user.table, tables)}"
    outcomes = [
        RuleResult(user.suite.name, name, _description(expectation), RuleStatus.NOT_CHECKED, reason=reason)
        for name, expectation in zip(_names(user), user.suite.expectations, strict=True)
    ]
    return ValidationResult(outcomes)


def _names(user: UserSuite) -> list[str]:
    """Each expectation's `meta.name`, or else its type and columns, made distinct."""
    names, uses = [], Counter[str]()
    for expectation in user.suite.expectations:
        arguments = internals.arguments(expectation)
        columns = ", ".join(str(arguments[name]) for name in _COLUMN_ARGUMENTS if name in arguments)
        default = f"{expectation.expectation_type}({columns})" if columns else expectation.expectation_type
        name = str((expectation.meta or {}).get("name", default))
        uses[name] += 1
        names.append(name if uses[name] == 1 else f"{name} #{uses[name]}")
    return names


def _description(expectation: Expectation) -> str:
    arguments = ", ".join(f"{name} = {value}" for name, value in internals.arguments(expectation).items())
    return expectation.description or f"With {shortened(arguments)}."


def _violations(batch: Batch, user: UserSuite, result: ExpectationResult, key: Sequence[str]) -> Count:
    observed = result.observed
    if QUERY in internals.arguments(result.expectation):
        count = observed["observed_value"]
        # For a query, this format holds 200 rows at most.
        rows = _revalidate(batch, user, result, "COMPLETE").get("details", {}).get("unexpected_rows", [])
        return Count(0, count, [_sample("The query returns these rows.", rows, count)])
    values = [{"value": value} for value in observed.get("partial_unexpected_list", [])]
    if (count := observed.get("unexpected_count")) and "element_count" not in observed:
        return Count(0, count, [_sample("These values break the rule.", values, count)])
    if count:
        with_keys = {
            "result_format": "SUMMARY",
            "partial_unexpected_count": MAX_SAMPLE_ROWS,
            "unexpected_index_column_names": [TIME, SEQUENCE, OPERATION, *key],
        }
        rows = _revalidate(batch, user, result, with_keys).get("partial_unexpected_index_list") or values
        return Count(observed["element_count"], count, [_sample("These rows break the rule.", rows, count)])
    return Count(0, 1, [Sample(f"The observed value is {_text(observed.get('observed_value'))}.")])


def _revalidate(batch: Batch, user: UserSuite, result: ExpectationResult, format_: Any) -> dict[str, Any]:
    """Samples cost Spark jobs, so only a failure pays for them. If they cannot be had, this is empty."""
    parameters = user.suite.suite_parameters
    again = batch.validate(result.expectation, result_format=format_, expectation_parameters=parameters)
    return dict(again.result)


def _sample(note: str, rows: list[dict[str, Any]], count: int) -> Sample:
    rows = rows[:MAX_SAMPLE_ROWS]
    columns = list(dict.fromkeys(name for row in rows for name in row))
    cells = [[_text(row.get(name)) for name in columns] for row in rows]
    return Sample(note, columns=columns, rows=cells, offender=None, omitted=count - len(rows))


def _text(value: object) -> str | None:
    if value is None:
        return None
    return shortened(f"0x{value.hex()}" if isinstance(value, bytes | bytearray) else str(value))
