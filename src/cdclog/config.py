"""Settings, from `cdclog.toml`, the environment and arguments."""

from __future__ import annotations

import os
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from cdclog import times
from cdclog.errors import InputError, suggestion
from cdclog.options import CHOICES, RunOptions

CONFIG_FILE = "cdclog.toml"

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Settings:
    file: Path | None = None
    warehouse: Path = Path("warehouse")
    storage: str | None = None  # where tables and staging go, if not into the warehouse folder
    inputs: tuple[str, ...] = ()
    schema: str | None = None
    options: RunOptions = field(default_factory=RunOptions)
    open_bounds: str = "omitted"
    max_future: int | None = None  # microseconds; a write dated further ahead is bad input
    suites: str | None = None  # a folder of the user's own expectation suites
    catalog: dict[str, str] = field(default_factory=dict, repr=False)
    cluster: dict[str, str] = field(default_factory=dict, repr=False)  # checked when one is read
    spark_master: str = "local[*]"
    spark_conf: dict[str, str] = field(default_factory=dict, repr=False)
    kafka_brokers: str | None = None
    kafka_prefix: str = "cdclog"
    kafka_tables: tuple[str, ...] = ()  # that the DAG exports; by default, every one with a log
    kafka_client: dict[str, str] = field(default_factory=dict, repr=False)
    airflow_connection: str = "spark_default"
    airflow_cluster_connection: str | None = None
    airflow_schedule: str | None = None  # by default, it depends on whether there are inputs
    airflow_maintenance_schedule: str = "@daily"
    airflow_retries: int = 2
    airflow_parallelism: int = 2
    airflow_port: int = 8080

    @property
    def storage_location(self) -> str:
        return (self.storage or str(self.warehouse)).rstrip("/")


# Each key's type. A dict takes any keys; its values are passed on as text.
_KEYS: dict[str, type] = {
    "warehouse": str,
    "storage": str,
    "inputs": list,
    "schema": str,
    **dict.fromkeys(("table", "format", "preimage", "on_error", "timestamp_column", "null_marker"), str),
    **dict.fromkeys(("postimage", "null_deletes"), bool),
    "open_bounds": str,
    "max_future": str,
    "suites": str,
    "catalog": dict,
    "cluster": dict,
    "spark.master": str,
    "spark.conf": dict,
    "kafka.brokers": str,
    "kafka.prefix": str,
    "kafka.tables": list,
    "kafka.client": dict,
    "airflow.connection": str,
    "airflow.cluster_connection": str,
    "airflow.schedule": str,
    "airflow.maintenance_schedule": str,
    "airflow.retries": int,
    "airflow.parallelism": int,
    "airflow.port": int,
}
_RANGES: dict[str, tuple[int, int]] = {
    "airflow.retries": (0, 100),
    "airflow.parallelism": (1, 1024),
    "airflow.port": (1, 65535),
}
_CHOICES = {"open_bounds": ("omitted", "explicit"), **CHOICES}
_LOCATIONS = ("warehouse", "storage", "inputs", "schema", "suites")
_TYPE_NAMES = {
    str: "a string",
    list: "a list of strings",
    dict: "a table",
    int: "a whole number",
    bool: "true or false",
}


def load_settings(
    warehouse: StrPath | None = None, config: StrPath | None = None, *, secrets: bool = True
) -> Settings:
    """Arguments win over `CDCLOG_WAREHOUSE` and `CDCLOG_CONFIG`, which win over `./cdclog.toml`.

    Without `secrets`, the tables that may hold them are left empty, so their variables need not be set.
    """
    named = config or os.environ.get("CDCLOG_CONFIG")
    file = Path(named or CONFIG_FILE).expanduser().absolute()
    settings = _read(file, secrets) if named or file.exists() else Settings()
    chosen = str(warehouse or os.environ.get("CDCLOG_WAREHOUSE") or settings.warehouse)
    if is_uri(chosen):
        raise InputError(
            f"the warehouse must be a folder, not {chosen}; to keep its tables there, set storage"
        )
    return replace(settings, warehouse=Path(chosen).expanduser().resolve())


def is_uri(location: str) -> bool:
    return re.match(r"[a-z][a-z0-9+.-]+://", location) is not None


def _read(file: Path, secrets: bool) -> Settings:
    try:
        document = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{file}: {error}") from None
    try:
        values = {
            key.replace(".", "_"): _checked(key, value, file.parent)
            for key, value in _entries(document)
            if secrets or _KEYS[key] is not dict
        }
    except ValueError as error:
        raise InputError(f"{file}: {error}") from None
    values["warehouse"] = values.get("warehouse") or file.parent / Settings.warehouse
    options = {option.name: values.pop(option.name) for option in fields(RunOptions) if option.name in values}
    return Settings(file=file, options=RunOptions(**options), **values)


def _entries(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        key = prefix + name
        if isinstance(value, dict) and any(known.startswith(f"{key}.") for known in _KEYS):
            yield from _entries(value, f"{key}.")
        elif key in _KEYS:
            yield key, value
        else:
            sections = {known.rpartition(".")[0] for known in _KEYS} if isinstance(value, dict) else ()
            misplaced = [known for known in _KEYS if known.rpartition(".")[2] == name]
            hint = (
                f"; did you mean {misplaced[0]}?"
                if misplaced
                else suggestion(key, {*_KEYS, *sections} - {""})
            )
            raise ValueError(f"unknown setting {key}{hint}")


def _checked(key: str, value: Any, folder: Path) -> Any:
    wanted: Any = _KEYS[key]
    if key == "preimage" and isinstance(value, bool):
        value = str(value).lower()
    if type(value) is not wanted or (wanted is list and not all(isinstance(item, str) for item in value)):
        raise ValueError(f"{key} must be {_TYPE_NAMES[wanted]}")
    if key in _CHOICES and value not in _CHOICES[key]:
        raise ValueError(f"{key} must be {' or '.join(map(repr, _CHOICES[key]))}, not {value!r}")
    if key in _RANGES and not _RANGES[key][0] <= value <= _RANGES[key][1]:
        raise ValueError("{} must be from {} to {}, not {}".format(key, *_RANGES[key], value))

    def text(item: str) -> str:
        item = _expanded(item, key)
        return str(folder / Path(item).expanduser()) if key in _LOCATIONS and not is_uri(item) else item

    if key == "max_future":
        try:
            return times.duration(text(value))
        except ValueError as error:
            raise ValueError(f"{key} {error}") from None
    if isinstance(value, dict):
        return {name: text(item) for name, item in _flattened(value)}
    if isinstance(value, list):
        return tuple(map(text, value))
    return text(value) if isinstance(value, str) else value


def _flattened(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """TOML reads an unquoted `spark.driver.memory` as nested tables."""
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif isinstance(value, list):
            yield prefix + name, ",".join(map(str, value))
        else:
            yield prefix + name, str(value).lower() if isinstance(value, bool) else str(value)


def _expanded(text: str, key: str) -> str:
    """Replace `${NAME}` from the environment, so that secrets can stay out of the file."""

    def lookup(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise ValueError(f"{key} uses the environment variable {found[1]}, which is not set")
        return os.environ[found[1]]

    return re.sub(r"\$\{(\w+)\}", lookup, text)
