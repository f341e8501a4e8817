"""The pipeline's trigger form. Its fields are also the keys of a run's `conf`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from airflow.sdk import Param

from cdclog.options import CHOICES, RunOptions

_IMAGES = "Images"
_ROWS = "Rows and log exports"


def form(configured: RunOptions) -> dict[str, Param]:
    """A field that accepts null is one that Airflow lets the user leave empty."""

    def option(
        name: str, title: str, description: str, kind: str = "string", **more: Any
    ) -> dict[str, Param]:
        if name in CHOICES:
            more |= {"enum": [None, *CHOICES[name]], "values_display": {"null": "(default)"}}
        default = getattr(configured, name)
        return {name: Param(default, type=[kind, "null"], title=title, description=description, **more)}

    return {
        "inputs": Param(
            [],
            type=["array", "null"],
            items={"type": "string"},
            title="Inputs",
            description="Files, folders, patterns or URIs, one a line: CQL text, statement records, rows or "
            "ScyllaDB log exports. Or a cluster's table, as scylla:///keyspace.table. "
            "What has already been consumed is passed over. "
            "Leave empty for the inputs in cdclog.toml.",
        ),
        "schema": Param(
            None,
            type=["string", "null"],
            title="Schema file",
            description="CQL that defines the tables, if the inputs do not. "
            "Leave empty for the schema in cdclog.toml.",
        ),
        **option("format", "Format", "How to read every input. By default, each file's format is detected."),
        **option(
            "on_error",
            "On error",
            "Input that cannot be understood fails the run, or is quarantined and listed in the report.",
        ),
        **option(
            "snapshot",
            "Snapshot",
            "The input is earlier state: images build on it, but it is not logged.",
            "boolean",
        ),
        **option(
            "preimage",
            "Pre-images",
            "None, the changed columns, or the full row. By default, as the table's cdc option says.",
            section=_IMAGES,
        ),
        **option(
            "postimage",
            "Post-images",
            "Log each row as it stands after a write. Left untouched, as the table's cdc option says.",
            "boolean",
            section=_IMAGES,
        ),
        **option("table", "Table", "The keyspace.table that they belong to.", section=_ROWS),
        **option(
            "timestamp_column",
            "Timestamp column",
            "The column that holds each row's write time.",
            section=_ROWS,
        ),
        **option(
            "null_deletes",
            "Nulls delete",
            "A null in a row deletes that cell, instead of leaving it as it is.",
            "boolean",
            section=_ROWS,
        ),
        **option(
            "null_marker",
            "Null marker",
            "What stands for null in CSV, if not the empty field.",
            section=_ROWS,
        ),
    }


def chosen_options(configured: RunOptions, params: Mapping[str, Any]) -> RunOptions:
    """A text field that was typed in and emptied again may arrive as an empty string."""
    given = {option.name: params.get(option.name) for option in fields(RunOptions)}
    return configured.overridden(**{name: value for name, value in given.items() if value != ""})
