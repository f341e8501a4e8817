"""Settings, from `cdclog.toml`, the environment and arguments.

pydantic is slow to import, so `import cdclog` and `--help` must not import this module.
"""

from __future__ import annotations

import os
import re
import tomllib
import uuid
from collections.abc import Callable, Collection, Container, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, PlainValidator, ValidationInfo

from cdclog import times
from cdclog.credentials import secrets_in
from cdclog.decoding import file_text
from cdclog.errors import InputError, suggestion
from cdclog.options import CHOICES, RunOptions, TableOptions
from cdclog.paths import StrPath, is_uri

CONFIG_FILE = "cdclog.toml"

_SECTIONS = ("spark", "kafka", "airflow", "gx", "commitlog")
_MAY_HOLD_SECRETS = ("state", "catalog", "cluster", "spark.conf", "kafka.client")
_TYPE_ERRORS = {
    "string_type": "must be a string",
    "tuple_type": "must be a list of strings",
    "dict_type": "must be a table",
    "int_type": "must be a whole number",
    "bool_type": "must be true or false",
}


class SettingsModel(pydantic.BaseModel):
    """The base of the settings models. Their errors leave out the input, which may be a secret."""

    model_config = ConfigDict(
        strict=True, extra="forbid", frozen=True, hide_input_in_errors=True, defer_build=True
    )

    @classmethod
    def parse(cls, values: dict[str, Any], message: Callable[[str, str], str], folder: Path = Path()) -> Self:
        """Raises `message(key, problem)` for the first wrong key. Relative paths start at `folder`."""
        try:
            return cls.model_validate(values, context=folder)
        except pydantic.ValidationError as error:
            first = min(error.errors(), key=lambda found: list(values).index(str(found["loc"][0])))
        key, *item = first["loc"]
        problem = _TYPE_ERRORS.get("tuple_type" if item and "ctx" not in first else first["type"])
        raise InputError(message(str(key), problem or first["msg"].removeprefix("Value error, ")))


def _text(value: Any) -> str:
    """Replaces `${NAME}` from the environment, so that secrets can stay out of the file."""
    if not isinstance(value, str):
        raise ValueError(_TYPE_ERRORS["string_type"])
    try:
        return re.sub(r"\$\{(\w+)\}", lambda found: os.environ[found[1]], value)
    except KeyError as error:
        raise ValueError(f"uses the environment variable {error.args[0]}, which is not set") from None


def _location(value: Any, info: ValidationInfo) -> Any:
    if info.context is None:  # Only a file's values need resolving.
        return value
    return text if is_uri(text := _text(value)) else str(info.context / Path(text).expanduser())


def _postgresql_url(url: str) -> str:
    """libpq would take part of a misplaced password for the host or the port, and quote it in its error."""
    host = r"(?:\[[^\]@]*\]|[^:/?,@\[]*)(?::\d*)?"
    rest = rf"(?:[^@/]*@)?{host}(?:,{host})*(?:[/?][^@]*)?"
    if not (found := re.fullmatch(rf"postgres(?:ql)?(?:\+psycopg2)?://({rest})", url)):
        raise ValueError("must be postgresql://USER:PASSWORD@HOST/DATABASE, with @ as %40 and / as %2F")
    return f"postgresql://{found[1]}"


def _lease(value: Any) -> int:
    if not times.SECOND <= (micros := times.duration(_text(value))) <= 3600 * times.SECOND:
        raise ValueError(f"must be from 1s to 1h, not {value!r}")
    return micros


def _bool_as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


def _flattened(table: dict[str, Any], only: Container[str] = (), at: str = "") -> Iterator[tuple[str, Any]]:
    """The entries by dotted key: TOML reads an unquoted `spark.driver.memory` as nested tables."""
    for name, value in table.items():
        if isinstance(value, dict) and (not only or at + name in only):
            yield from _flattened(value, only, f"{at}{name}.")
        else:
            yield at + name, value


def _properties(table: dict[str, Any]) -> dict[str, str]:
    return {
        key: _text(",".join(map(str, value)) if isinstance(value, list) else str(_bool_as_text(value)))
        for key, value in _flattened(table)
    }


def _among(allowed: range | tuple[str, ...]) -> AfterValidator:
    is_range = isinstance(allowed, range)
    wanted = f"from {allowed[0]} to {allowed[-1]}" if is_range else " or ".join(map(repr, allowed))

    def check(value: Any) -> Any:
        if value not in allowed:
            raise ValueError(f"must be {wanted}, not {value!r}")
        return value

    return AfterValidator(check)


def _uuid(text: str) -> str:
    try:
        return str(uuid.UUID(text))
    except ValueError:
        raise ValueError(f"must be a list of UUIDs, and {text!r} is none") from None


_Text = Annotated[str, AfterValidator(_text)]
_Duration = BeforeValidator(lambda value: times.duration(_text(value)))
_Location = Annotated[str, AfterValidator(_location)]
_Properties = Annotated[dict[str, Any], AfterValidator(_properties)]


def _retention(**words: int | None) -> PlainValidator:
    def read(value: Any) -> int | None:
        if (text := _text(value)) in words:
            return words[text]
        try:
            return times.duration(text)
        except ValueError as error:
            raise ValueError(f"{error}; or else {' or '.join(map(repr, words))}") from None

    return PlainValidator(read)


def _precision(value: Any) -> tuple[int, int] | None:
    if value == "text":
        return None
    found = re.fullmatch(r" *([0-9]{1,2}) *, *([0-9]{1,2}) *", str(value))
    if not found or not max(int(found[2]), 1) <= int(found[1]) <= 38:
        wanted = "a precision of up to 38 and a scale within it, such as '18,2', or else 'text'"
        raise ValueError(f"must be {wanted}, not {value!r}")
    return int(found[1]), int(found[2])


class TableSettings(SettingsModel):
    """One entry of `[tables]`. Only the keys that it gives count: see `TableOptions`."""

    current: bool = False
    history: bool = False
    exclude: tuple[_Text, ...] = Field(default=(), strict=False)
    ignore: bool = False
    decimal: Annotated[tuple[int, int] | None, PlainValidator(_precision)] = None
    retention: Annotated[int | None, _retention(forever=times.FOREVER, ttl=None)] = None
    history_retention: Annotated[int | None, _retention(forever=None)] = None


def _tables(entries: dict[str, Any]) -> dict[str, TableSettings]:
    found = {}
    for pattern, values in entries.items():
        if not isinstance(values, dict) or not re.fullmatch(r"\*|\w+\.(\*|\w+)", pattern):
            forms = '[tables."keyspace.table"], [tables."keyspace.*"] or [tables."*"], with the quotes'
            raise ValueError(f"must be written as {forms}, not with {pattern!r}")

        def message(key: str, problem: str, entry: str = f'"{pattern}"') -> str:
            known = TableSettings.model_fields
            return f"{entry}: {key} {problem if key in known else f'is unknown{suggestion(key, known)}'}"

        try:
            found[pattern] = TableSettings.parse(values, message)
        except InputError as error:
            raise ValueError(str(error)) from None
    return found


class Settings(SettingsModel):
    """Each field is a key of the file: `kafka_prefix` is `prefix` under `[kafka]`."""

    model_config = ConfigDict(alias_generator=lambda name: re.sub(f"^({'|'.join(_SECTIONS)})_", r"\1.", name))

    file: Path | None = None  # that these were read from; not a key
    warehouse: Annotated[Path, PlainValidator(_location)] = Path("warehouse")
    storage: _Location | None = None  # where tables and staging go, if not into the warehouse folder
    state: Annotated[_Text, AfterValidator(_postgresql_url)] | None = Field(default=None, repr=False)
    lease: Annotated[int, BeforeValidator(_lease)] = 60 * times.SECOND  # of a lock, with `state`
    inputs: tuple[_Location, ...] = Field(default=(), strict=False)
    schema_file: _Location | None = Field(default=None, alias="schema")  # pydantic has a `schema` of its own
    table: _Text | None = None  # from here to decimal_mark, the defaults for RunOptions
    format: Annotated[str, _among(CHOICES["format"])] | None = None
    preimage: Annotated[str, BeforeValidator(_bool_as_text), _among(CHOICES["preimage"])] | None = None
    postimage: bool | None = None
    on_error: Annotated[str, _among(CHOICES["on_error"])] | None = None
    timestamp_column: _Text | None = None
    null_deletes: bool | None = None
    null_marker: _Text | None = None
    keyspace: _Text | None = None
    columns: tuple[_Text, ...] | None = Field(default=None, strict=False)
    delimiter: _Text | None = None
    header: bool | None = None
    date_order: Annotated[str, _among(CHOICES["date_order"])] | None = None
    decimal_mark: Annotated[str, _among(CHOICES["decimal_mark"])] | None = None
    open_bounds: Annotated[str, _among(("omitted", "explicit"))] = "omitted"
    # In microseconds. A write dated further ahead is a bad record.
    max_future: Annotated[int | None, _Duration] = None
    checkpoint_lag: Annotated[int, _Duration] = 120 * times.SECOND  # behind a table's newest write
    snapshot_retention: Annotated[int, _Duration] = 900 * times.SECOND  # while following
    expiry_interval: Annotated[int, _Duration] = 3600 * times.SECOND  # between runs for TTLs alone
    report_retention: Annotated[int | None, _retention(forever=None)] = None  # with GX's results
    reject_retention: Annotated[int | None, _retention(forever=None)] = None
    tables: Annotated[dict[str, Any], AfterValidator(_tables)] = {}  # `TableSettings`, by pattern
    suites: _Location | None = None  # a folder of the user's own expectation suites
    gx_project: _Location | None = None  # the user's own, whose store and actions get the results
    gx_checkpoint: _Text | None = None
    gx_imports: tuple[_Text, ...] = Field(default=(), strict=False)  # modules with custom actions
    catalog: _Properties = Field(default={}, repr=False)
    cluster: _Properties = Field(default={}, repr=False)  # validated when a cluster is read
    commitlog_delete: bool = False  # each completed segment, once it is published
    commitlog_ignore_ids: frozenset[Annotated[_Text, AfterValidator(_uuid)]] = Field(
        default=frozenset(), strict=False
    )
    spark_master: _Text = "local[*]"
    spark_conf: _Properties = Field(default={}, repr=False)
    kafka_brokers: _Text | None = Field(default=None, repr=False)  # a wrong one may hold a password
    kafka_prefix: _Text = "cdclog"
    kafka_tables: tuple[_Text, ...] = Field(default=(), strict=False)  # for the DAG; by default, all
    kafka_schemas: bool = False
    kafka_operations: Annotated[str, _among(("scylla", "debezium"))] = "scylla"
    kafka_ttl_events: bool = False
    kafka_client: _Properties = Field(default={}, repr=False)
    airflow_connection: _Text = "spark_default"
    airflow_cluster_connection: _Text | None = None
    airflow_schedule: _Text | None = None  # by default, it depends on whether there are inputs
    airflow_maintenance_schedule: _Text = "@daily"
    airflow_retries: Annotated[int, _among(range(101))] = 2
    airflow_parallelism: Annotated[int, _among(range(1, 1025))] = 2
    airflow_port: Annotated[int, _among(range(1, 65536))] = 8080

    @property
    def options(self) -> RunOptions:
        return RunOptions().overridden(**self.model_dump(include={*vars(RunOptions())}))

    def table_options(self, table: str, remembered: TableOptions) -> TableOptions:
        """For `keyspace.name`. The most specific entry that gives a key decides it."""
        for pattern in ("*", f"{table.partition('.')[0]}.*", table):
            if entry := self.tables.get(pattern):
                remembered = replace(remembered, **{k: getattr(entry, k) for k in entry.model_fields_set})
        return remembered

    def unused_table_entries(self, tables: Collection[str]) -> Iterator[str]:
        """A warning for each, as a slip there would leave a table with the default retention."""
        known = {"*", *tables, *(f"{name.partition('.')[0]}.*" for name in tables)}
        for pattern in sorted(self.tables.keys() - known):
            yield f'[tables."{pattern}"] matches no table{suggestion(pattern, known)}'

    @property
    def secrets(self) -> set[str]:
        state = {"state": self.state or ""}
        return secrets_in(state, self.catalog, self.cluster, self.spark_conf, self.kafka_client)

    @property
    def storage_location(self) -> str:
        return (self.storage or str(self.warehouse)).rstrip("/")


_KEYS = [field.alias or name for name, field in Settings.model_fields.items() if name != "file"]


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
    return settings.model_copy(update={"warehouse": Path(chosen).expanduser().resolve()})


def _read(file: Path, secrets: bool) -> Settings:
    try:
        document = tomllib.loads(file_text(file.read_bytes()))
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{file}: {error}") from None
    values = {k: v for k, v in _flattened(document, _SECTIONS) if secrets or k not in _MAY_HOLD_SECRETS}
    values.setdefault("warehouse", "warehouse")  # beside the file

    def message(key: str, problem: str) -> str:
        if key in _KEYS:
            return f"{file}: {key} {problem}"
        misplaced = [known for known in _KEYS if known.rpartition(".")[2] == key.rpartition(".")[2]]
        known = [*_KEYS, *_SECTIONS] if isinstance(values[key], dict) else _KEYS
        hint = f"; did you mean {misplaced[0]}?" if misplaced else suggestion(key, known)
        return f"{file}: unknown setting {key}{hint}"

    return Settings.parse(values, message, file.parent).model_copy(update={"file": file})
