"""How a run reads its input, and what is kept for each table.

The command line, `cdclog.toml`, Python and the DAG's form share these names.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from cdclog.errors import InputError

CHOICES = {
    "format": (
        *("cql", "statements", "json", "parquet", "commitlog"),
        *("csv", "tsv", "cqlsh", "cqlsh-py39", "dsbulk", "dsbulk-json"),
    ),
    "preimage": ("false", "true", "full"),
    "on_error": ("fail", "quarantine"),
    "date_order": ("dmy", "mdy"),
    "decimal_mark": ("point", "comma"),
}
EXPORT_CHOICES = {
    "to": ("cql", "debezium"),
    "dialect": ("scylla", "cassandra"),
    "ttl": ("original", "remaining"),
}


@dataclass(frozen=True)
class RunOptions:
    table: str | None = None  # that rows and log exports belong to
    format: str | None = None  # by default, each file's is detected
    preimage: str | None = None  # these two override the table's cdc options
    postimage: bool | None = None
    snapshot: bool = False  # the input is the table's earlier state, and is not logged
    on_error: str = "fail"
    timestamp_column: str | None = None
    null_deletes: bool = False
    null_marker: str | None = None  # what stands for null in CSV, if not the empty field
    keyspace: str | None = None  # for statements that name none
    # What a file leaves open. By default, each is inferred from the file.
    columns: tuple[str, ...] | None = None  # of a CSV file's fields, in order
    delimiter: str | None = None
    header: bool | None = None
    date_order: str | None = None
    decimal_mark: str | None = None

    def overridden(self, **given: Any) -> RunOptions:
        """With the given values that are not None."""
        if isinstance(given.get("preimage"), bool):
            given["preimage"] = str(given["preimage"]).lower()
        chosen = {name: value for name, value in given.items() if value is not None}
        for name in chosen.keys() & CHOICES:
            if chosen[name] not in CHOICES[name]:
                raise InputError(f"{name} must be one of {', '.join(CHOICES[name])}, not {chosen[name]!r}")
        if "columns" in chosen:
            names = chosen["columns"].split(",") if isinstance(chosen["columns"], str) else chosen["columns"]
            chosen["columns"] = tuple(name.strip() for name in names) or None
        if "delimiter" in chosen:
            chosen["delimiter"] = _delimiter(chosen["delimiter"])
        return replace(self, **chosen)

    def without_effects(self) -> RunOptions:
        """Only those that say how the input is written, and not what a run does with it."""
        return replace(self, preimage=None, postimage=None, snapshot=False, on_error="fail")

    @property
    def quarantines(self) -> bool:
        return self.on_error == "quarantine"


@dataclass(frozen=True)
class TableOptions:
    """The warehouse remembers them, so that a command which lacks the settings file removes nothing."""

    current: bool = False
    history: bool = False
    decimal: tuple[int, int] | None = None  # the precision and scale in those two tables; None keeps text
    exclude: tuple[str, ...] = ()  # the columns whose values are never stored
    ignore: bool = False  # its writes are counted, and not stored
    # In microseconds.
    retention: int | None = None  # of the log; None follows the cdc option's ttl
    history_retention: int | None = None  # None is for ever


def _delimiter(text: str) -> str:
    text = "\t" if text.lower() in ("tab", "\\t") else text
    if len(text) != 1 or not text.isascii() or text.isalnum() or text in '"\\\r\n\0':
        raise InputError(f"delimiter must be tab, or one ASCII character such as ; or |, not {text!r}")
    return text
