"""Reads expectation suites from JSON files in Great Expectations' own format."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from great_expectations import ExpectationSuite
from great_expectations.expectations.expectation import Expectation
from pyarrow import fs

from cdclog.errors import InputError, suggestion
from cdclog.filesystem import filesystem
from cdclog.paths import bundled
from cdclog.quality.gx import internals, rules  # noqa: F401 (GX registers the rules on import)
from cdclog.quality.log_batch.format import IMAGES, LogOperation
from cdclog.quality.results import BUILT_IN

QUERY = "unexpected_rows_query"
# What `meta.rows` may say, with the values of `cdc$operation` that each keeps. A real log's may be negative.
ROWS = {
    "all": None,
    "deltas": [sign * op for op in LogOperation if op not in IMAGES for sign in (1, -1)],
    "pre_images": [LogOperation.PRE_IMAGE.value],
    "post_images": [LogOperation.POST_IMAGE.value],
}

_SUITE_KEYS = ("name", "expectations", "suite_parameters", "meta", "notes", "id")
_EXPECTATION_KEYS = ("type", "kwargs", "description", "severity", "meta", "notes", "id", "rendered_content")


@dataclass(frozen=True)
class UserSuite:
    file: str  # without its folder
    table: str
    suite: ExpectationSuite
    rows: str = "all"
    is_optional: bool = False  # its table may be missing


def built_in_suites() -> list[ExpectationSuite]:
    return [read_suite(bundled("expectations") / f"{name}.json") for name in BUILT_IN]


def read_suite(file: Path) -> ExpectationSuite:
    return _parsed(str(file), file.read_bytes())


def user_suites(folder: str) -> list[UserSuite]:
    system, path = filesystem(folder)
    if system.get_file_info(path).type != fs.FileType.Directory:
        raise InputError(f"the setting suites names {folder}, which is not a folder")
    found: dict[str, UserSuite] = {}
    for info in sorted(system.get_file_info(fs.FileSelector(path)), key=lambda info: info.path):
        if info.is_file and info.extension.lower() == "json" and not info.base_name.startswith("."):
            source = f"{folder.rstrip('/')}/{info.base_name}"
            with system.open_input_stream(info.path) as stream:
                suite = _parsed(source, stream.read())
            if not isinstance(table := suite.meta.get("table"), str):
                example = '"meta": {"table": "keyspace.name"}'
                raise InputError(f"{source}: name the table to check, as {example}")
            if suite.name in BUILT_IN or suite.name in found:
                owner = found[suite.name].file if suite.name in found else "a built-in suite"
                raise InputError(f"{source}: the name {suite.name} is taken by {owner}")
            rows, is_optional = suite.meta.get("rows", "all"), suite.meta.get("optional", False)
            if not isinstance(rows, str) or rows not in ROWS:
                raise InputError(f"{source}: meta.rows must be {' or '.join(map(repr, ROWS))}, not {rows!r}")
            if not isinstance(is_optional, bool):
                raise InputError(f"{source}: meta.optional must be true or false")
            found[suite.name] = UserSuite(info.base_name, table, suite, rows, is_optional)
    return list(found.values())


def _parsed(source: str, text: bytes) -> ExpectationSuite:
    try:
        document = _with_known_keys(json.loads(text), _SUITE_KEYS)
        if not isinstance(entries := document.get("expectations"), list) or not entries:
            raise ValueError("expectations must be a list of at least one")
        if not isinstance(document.get("meta") or {}, dict):
            raise ValueError("meta must be a JSON object")
        expectations = [_expectation(number, entry) for number, entry in enumerate(entries, 1)]
        document.update(expectations=expectations, id=None)
        return ExpectationSuite(**document)
    except json.JSONDecodeError as error:
        raise InputError(f"{source}:{error.lineno}:{error.colno}: not JSON: {error.msg}") from None
    except ValueError as error:
        raise InputError(f"{source}: {error}") from None


def _expectation(number: int, entry: object) -> Expectation:
    try:
        fields: dict[str, Any] = {"kwargs": {}} | _with_known_keys(entry, _EXPECTATION_KEYS) | {"id": None}
        if (type_ := fields.get("type")) not in (known := internals.expectation_types()):
            raise ValueError(f"unknown type {type_}{suggestion(str(type_), known)}")
        if QUERY in fields["kwargs"] and "{batch}" not in fields["kwargs"][QUERY]:
            raise ValueError("the query must select from {batch}")
        return internals.parse_expectation(fields)
    except (ValueError, TypeError, internals.GxError) as error:
        raise ValueError(f"expectation {number}: {' '.join(str(error).split())}") from None


def _with_known_keys(document: object, known: tuple[str, ...]) -> dict[str, Any]:
    if not isinstance(document, dict):
        raise ValueError("expected a JSON object")
    for key in document:
        if key not in known:
            raise ValueError(f"unknown key {key}{suggestion(key, known)}")
    return document
