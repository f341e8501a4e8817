"""Runs a user's own suite on the Spark DataFrame of a table's rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from great_expectations.datasource.fluent.interfaces import Batch
from great_expectations.expectations.expectation import Expectation

from cdclog.cql.schema.model import Table
from cdclog.errors import InputError, suggestion
from cdclog.quality.gx import internals
from cdclog.quality.gx.checkpoint import Checkpoints, ExpectationResult
from cdclog.quality.gx.rule_expectation import RuleExpectation, counts_in
from cdclog.quality.gx.suite_files import QUERY, ROWS, UserSuite
from cdclog.quality.log_batch.digests import shortened
from cdclog.quality.log_batch.format import OPERATION, SEQUENCE, TIME
from cdclog.quality.metrics import Count, Sample
from cdclog.quality.results import RuleResult, RuleStatus, ValidationResult
from cdclog.quality.violations import MAX_SAMPLE_ROWS

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_COLUMN_ARGUMENTS = ("column", "column_A", "column_B")
_MAX_ARGUMENT_CHARACTERS = 2000


def run_suite(
    checkpoints: Checkpoints, user: UserSuite, rows: DataFrame, key: Sequence[str]
) -> ValidationResult:
    """`key` names the base table's key columns, which are shown beside an unexpected value."""
    if operations := ROWS[user.rows]:
        rows = rows.where(rows[OPERATION].isin(operations))
        if rows.isEmpty():  # An expectation of a mean or a count would fail on nothing.
            return ValidationResult()
    definition = checkpoints.dataframe(user.table, rows)
    try:
        found = checkpoints.of_dataframe(definition, rows, user.suite, f"user-{user.file}")
    except internals.GxError as error:  # such as a parameter without a value
        raise InputError(f"{user.file}: {error}") from None
    batch = definition.get_batch({"dataframe": rows})
    outcomes = []
    for name, result in zip(_names(user), found, strict=True):
        is_broken = result.status in (RuleStatus.FAILED, RuleStatus.WARNED)
        checked = result.observed.get("element_count", 0)
        broken = {user.table: _violations(batch, user, result, key)} if is_broken else {}
        description = _description(result.expectation)
        outcome = RuleResult(user.suite.name, name, description, result.status, checked, broken, result.error)
        outcomes.append(replace(outcome, expects=_expects(user, result.expectation)))
    return ValidationResult(outcomes)


def unusable(user: UserSuite, tables: Mapping[str, Table]) -> str | None:
    """Why the suite could never see a row, if so. `tables` are those that have a log."""
    if not (table := tables.get(user.table)):
        return (
            f"{user.file} is for {user.table}, which is no table with a log{suggestion(user.table, tables)}"
        )
    options = [version.cdc for version in table.versions]
    is_on = {
        "pre_images": any(o.preimage != "false" for o in options),
        "post_images": any(o.postimage for o in options),
    }
    return (
        None if is_on.get(user.rows, True) else f"{user.file} is for {user.rows}, which {user.table} has off"
    )


def without_rows(checkpoints: Checkpoints, user: UserSuite, reason: str) -> ValidationResult:
    """A suite that would block must not pass by a slip in a table's name."""
    blocks = not user.is_optional and any(own.severity == "critical" for own in user.suite.expectations)
    if blocks:
        checkpoints.without_batch(user.suite, f"user-{user.file}", reason)
        reason += '. If that is meant, add "optional": true to its meta'
    status = RuleStatus.ERRORED if blocks else RuleStatus.NOT_CHECKED
    outcomes = [
        RuleResult(user.suite.name, name, _description(expectation), status, reason=reason)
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


def _expects(user: UserSuite, expectation: Expectation) -> list[str]:
    """Values are quoted, and parameters filled in."""
    kind = expectation.expectation_type.removeprefix("expect_").replace("_", " ")
    words = "a query to return no rows" if QUERY in internals.arguments(expectation) else kind
    lines = [f"{expectation.description or ''} The rule expects {words}:".lstrip()]
    for name, value in internals.arguments(expectation).items():
        if isinstance(value, dict) and "$PARAMETER" in value:
            value = (user.suite.suite_parameters or {}).get(value["$PARAMETER"], value)
        is_code = name in (QUERY, "row_condition", *_COLUMN_ARGUMENTS) or name.startswith("regex")
        lines.append(shortened(f"{name} = {value if is_code else repr(value)}", _MAX_ARGUMENT_CHARACTERS))
    return lines


def _violations(batch: Batch, user: UserSuite, result: ExpectationResult, key: Sequence[str]) -> Count:
    observed = result.observed
    if isinstance(result.expectation, RuleExpectation):
        return sum(counts_in(observed).values(), Count())
    arguments = internals.arguments(result.expectation)
    tested = [*(arguments.get(name) for name in _COLUMN_ARGUMENTS), *arguments.get("column_list", ())]
    if QUERY in arguments:
        count = observed["observed_value"]
        # For a query, this format holds 200 rows at most.
        rows = _revalidate(batch, user, result, "COMPLETE").get("details", {}).get("unexpected_rows", [])
        return Count(0, count, [_sample("The query returns these rows.", rows, count)])
    values = [{"value": value} for value in observed.get("partial_unexpected_list", [])]
    if (count := observed.get("unexpected_count")) and "element_count" not in observed:
        return Count(0, count, [_sample("These values break the rule.", values, count, ["value"])])
    if count:
        with_keys = {
            "result_format": "SUMMARY",
            "partial_unexpected_count": MAX_SAMPLE_ROWS,
            "unexpected_index_column_names": [TIME, SEQUENCE, OPERATION, *key],
        }
        rows = _revalidate(batch, user, result, with_keys).get("partial_unexpected_index_list") or values
        sample = _sample("These rows break the rule.", rows, count, ["value"] if rows is values else tested)
        return Count(observed["element_count"], count, [sample])
    return Count(0, 1, [Sample(f"The observed value is {_text(observed.get('observed_value'))}.")])


def _revalidate(batch: Batch, user: UserSuite, result: ExpectationResult, format_: Any) -> dict[str, Any]:
    """Samples cost Spark jobs, so only a failure pays for them. If they cannot be had, this is empty."""
    parameters = user.suite.suite_parameters
    again = batch.validate(result.expectation, result_format=format_, expectation_parameters=parameters)
    return dict(again.result)


def _sample(note: str, rows: list[dict[str, Any]], count: int, tested: Sequence[object] = ()) -> Sample:
    rows = rows[:MAX_SAMPLE_ROWS]
    columns = list(dict.fromkeys(name for row in rows for name in row))
    cells = [[_text(row.get(name)) for name in columns] for row in rows]
    return Sample(
        note,
        columns=columns,
        rows=cells,
        offender=None,
        omitted=count - len(rows),
        offending=[name for name in columns if name in tested],
        times=[_text(row.get(TIME)) for row in rows],
    )


def _text(value: object) -> str | None:
    if value is None:
        return None
    return shortened(f"0x{value.hex()}" if isinstance(value, bytes | bytearray) else str(value))
