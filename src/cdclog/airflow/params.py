"""The pipeline's trigger form. Its fields are also the keys of a run's `conf`."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from airflow.sdk import Param

from cdclog.config import Settings
from cdclog.options import CHOICES, RunOptions

_IMAGES = {"section": "Images"}
_ROWS = {"section": "Rows and log exports"}
_LASTS = (
    "A choice lasts: it changes the cdc option of every table, or of the one named below, for later runs too."
)
# A switch that was once touched cannot be left empty again, so these are lists.
_OPTIONAL_BOOLEANS = ("postimage", "null_deletes", "header")
# The form draws its list from `enum`, and cannot show a boolean as chosen; but a run's conf may give one.
# In this draft of JSON Schema, the validator follows `$ref` and ignores the `enum` beside it.
_TRUE_OR_FALSE = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "$ref": "#/definitions/accepted",
    "definitions": {"accepted": {"enum": [None, "true", "false", True, False]}},
}
# Each option's title, description and section, in the form's order.
_OPTIONS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "format": ("Format", "How to read every input. By default, each file's format is detected.", {}),
    "on_error": ("On error", "A bad record fails the run, or is quarantined and listed in the report.", {}),
    "keyspace": ("Keyspace", "For statements that name none. By default, that of the table below.", {}),
    "snapshot": ("Snapshot", "The input is earlier state: images build on it, but it is not logged.", {}),
    "preimage": (
        "Pre-images",
        f"None, the changed columns, or the full row. By default, as the table's cdc option says. {_LASTS}",
        _IMAGES,
    ),
    "postimage": (
        "Post-images",
        f"Log each row as it stands after a write. By default, as the table's cdc option says. {_LASTS}",
        _IMAGES,
    ),
    "table": ("Table", "The keyspace.table that they belong to.", _ROWS),
    "timestamp_column": (
        "Timestamp column",
        "The column that holds each row's or record's write time.",
        _ROWS,
    ),
    "null_deletes": (
        "Nulls delete",
        "A null in a row deletes that cell, instead of leaving it as it is.",
        _ROWS,
    ),
    "null_marker": ("Null marker", "What stands for null in CSV, if not the empty field.", _ROWS),
    "columns": ("Columns", "The column of each CSV field, as a,b,c. An underscore skips a field.", _ROWS),
    "delimiter": ("Delimiter", "Between CSV fields: one character, or tab. By default, inferred.", _ROWS),
    "header": ("Header", "Whether CSV files have a header. By default, inferred.", _ROWS),
    "date_order": ("Date order", "In dates such as 01/02/2026. By default, as each column shows.", _ROWS),
    "decimal_mark": ("Decimal mark", "In the numbers of CSV. By default, as each column shows.", _ROWS),
}


def form(configured: RunOptions) -> dict[str, Param]:
    """A field that accepts null is one that Airflow lets the user leave empty."""

    def option(name: str) -> Param:
        title, description, more = _OPTIONS[name]
        value, choices = getattr(configured, name), CHOICES.get(name)
        if name in _OPTIONAL_BOOLEANS:
            value = None if value == getattr(RunOptions(), name) else str(value).lower()
            more, choices = more | _TRUE_OR_FALSE, ("true", "false")
        if choices:
            more = {**more, "enum": [None, *choices], "values_display": {"null": "(default)"}}
        kinds = ["boolean" if name == "snapshot" else "string", "null"]
        value = ",".join(value) if isinstance(value, tuple) else value
        return Param(value, type=kinds, title=title, description=description, **more)

    return {
        "inputs": Param(
            [],
            type=["array", "null"],
            items={"type": "string"},
            title="Inputs",
            description="Files, folders, patterns or URIs, one a line: CQL text, statement records, rows or "
            "ScyllaDB log exports. Or a cluster's table, as scylla:///keyspace.table, "
            "or as cassandra:///keyspace.table for a snapshot. "
            "What has already been consumed is skipped. "
            "Leave empty for the inputs in cdclog.toml.",
        ),
        "schema": Param(
            None,
            type=["string", "null"],
            title="Schema file",
            description="CQL that defines the tables, if the inputs do not. "
            "Or cassandra:/// to ask the cluster. "
            "Leave empty for the schema in cdclog.toml.",
        ),
        **{name: option(name) for name in _OPTIONS},
    }


def follow_form(configured: RunOptions) -> dict[str, Param]:
    fields = {name: field for name, field in form(configured).items() if name != "snapshot"}
    return fields | {
        "every": Param(
            None,
            type=["string", "null"],
            title="Poll every",
            description="Such as 500ms or 10s. By default 1s, or 5s if an input is a URI.",
        ),
        "restart_after": Param(
            "1h",
            type="string",
            title="Restart after",
            description="The task then ends and emits its asset events, and the next DAG run takes over.",
        ),
    }


def dry_run_form() -> dict[str, Param]:
    return {
        "dry_run": Param(
            False, type="boolean", title="Dry run", description="Only log what would be removed."
        )
    }


def removal_form(command: str) -> dict[str, Param]:
    """No field is required, or the DAG would not load. The task says what is missing."""

    def field(kind: str, title: str, description: str, **more: Any) -> Param:
        return Param(None, type=[kind, "null"], title=title, description=description, **more)

    fields = {
        "revert": {
            "run": field("integer", "Run", "The number of a cdclog run, all of whose writes go."),
            "file": field("string", "File", "Or the path or URI of an input file."),
            "reread": Param(
                False, type="boolean", title="Reread", description="Have the next run read the file again."
            ),
        },
        "erase": {
            "table": field("string", "Table", "As keyspace.table."),
            "key": field("array", "Partition key", "COLUMN=VALUE, one a line.", items={"type": "string"}),
        },
    }[command]
    return fields | dry_run_form()


def chosen_inputs(settings: Settings, params: Mapping[str, Any]) -> tuple[Sequence[str], str | None]:
    """With the schema file."""
    inputs = [line for line in params.get("inputs") or () if line.strip()]
    return inputs or settings.inputs, params.get("schema") or settings.schema_file


def chosen_options(configured: RunOptions, params: Mapping[str, Any]) -> RunOptions:
    """A text field that was typed in and emptied again may arrive as an empty string."""
    given = {option.name: params.get(option.name) for option in fields(RunOptions)}
    given |= {name: given[name] == "true" for name in _OPTIONAL_BOOLEANS if given[name] in ("true", "false")}
    return configured.overridden(**{name: value for name, value in given.items() if value != ""})
