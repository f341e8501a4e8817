"""Plans what `simulate` is given, as a run plans its files: CQL text, statement records, and paths."""

import io
import ipaddress
import json
import logging
import os
import re
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field
from datetime import date, time
from decimal import Decimal
from itertools import groupby
from pathlib import Path
from typing import Any
from uuid import UUID

from cdclog.cql.schema.model import Schema
from cdclog.errors import InputError
from cdclog.paths import StrPath
from cdclog.sources.bad_records import FileError
from cdclog.sources.files.compression import open_plain
from cdclog.sources.files.format_selection import check_is_text, detect
from cdclog.sources.files.listing import find_files
from cdclog.sources.split_planner import SplitPlanner
from cdclog.sources.splits import CLOCK_STEP, Content, Layout, Offset, SplitInput

Input = StrPath | Mapping[str, Any]
Delivery = Input | Iterable[Input]

_RECORDS = Layout(Content.STATEMENTS, "statements")
_FILE_NAME = re.compile(r"(?!--|//)[\w.~/:*-]+\.\w+")  # which no CQL statement looks like

logger = logging.getLogger(__name__)


@dataclass
class DeliveryPlan:
    """One run's input, held in memory."""

    planner: SplitPlanner
    start: int  # the timestamp of its first statement, if that gives none
    texts: list[bytes] = field(default_factory=list)  # of each split

    @property
    def clock(self) -> int:
        return self.start + CLOCK_STEP * self.planner.numbered

    def declare(self, schema: StrPath) -> None:
        self.planner.declared = Schema()
        self.add(schema, "schema")
        self.planner.declared = None

    def add(self, delivery: Delivery, label: str) -> None:
        """Errors name text by its label, and count a list's records as lines."""
        is_list = isinstance(delivery, Iterable) and not isinstance(delivery, str | bytes | Mapping)
        inputs: Iterable[Any] = delivery if is_list else [delivery]  # type: ignore[assignment]
        for are_records, group in groupby(enumerate(inputs), lambda item: isinstance(item[1], Mapping)):
            if are_records:
                self._add_records(list(group), f"<{label}>")
                continue
            for index, given in group:
                if _is_path(given):
                    for file in find_files([os.fspath(given)], ignored=Path(os.devnull)):
                        self._add_file(file.location)
                elif isinstance(given, str):
                    name = f"<{label}, item {index + 1}>" if is_list else f"<{label}>"
                    self._keep(self.planner.scan_text(name, given, self.clock))
                else:
                    wanted = "CQL text, a path, a statement record as a dict, or a list of those"
                    raise InputError(f"simulate takes {wanted}, not {type(given).__name__}")

    def _add_records(self, records: list[tuple[int, Any]], name: str) -> None:
        lines = [""] * records[0][0]
        for index, record in records:
            try:
                lines.append(json.dumps(_as_json(record)))
            except TypeError as error:
                raise InputError(f"{name}:{index + 1}: {error}") from None
        self._scan(SplitInput(name, _RECORDS), "\n".join(lines).encode())

    def _add_file(self, location: str) -> None:
        planner, layout, warnings = self.planner, Layout(), list[str]()
        try:
            with open_plain(location) as stream:
                text = stream.read()
            if planner.declared is None:
                layout, warnings = detect(location, io.BytesIO(text), planner.schema, planner.options)
            else:
                check_is_text(text)
        except FileError as error:
            raise InputError(f"{location}:{error.line}:{error.column}: {error}") from None
        if layout.content not in (Content.CQL, Content.STATEMENTS):
            raise InputError(
                f"{location} holds {layout.content}, and simulate reads only CQL and statement records: "
                "give it to `cdclog run`"
            )
        for warning in warnings:
            logger.warning(warning)
        self._scan(SplitInput(location, layout), text)

    def _scan(self, source: SplitInput, text: bytes) -> None:
        self.planner.scan(source, io.BytesIO(text), Offset(), self.clock, is_final=True)
        self._keep(text)

    def _keep(self, text: bytes) -> None:
        for split in self.planner.splits[len(self.texts) :]:
            self.texts.append(text[split.start.offset : split.start.offset + split.size])


def _is_path(given: object) -> bool:
    if isinstance(given, str):
        return os.path.exists(given) or bool(_FILE_NAME.fullmatch(given))  # noqa: PTH110
    return isinstance(given, os.PathLike)


def _as_json(value: Any) -> Any:
    """The values that an application binds, as `INSERT JSON` takes them."""
    match value:
        case None | str() | int() | float():
            return value
        case Mapping():
            keys = (key if isinstance(key, str) else json.dumps(key) for key in map(_as_json, value))
            return dict(zip(keys, map(_as_json, value.values()), strict=True))
        case list() | tuple():
            return list(map(_as_json, value))
        case Set():  # Sorted, as `now()` and `uuid()` are derived from the values.
            return sorted(map(_as_json, value), key=json.dumps)
        case bytes() | bytearray():
            return f"0x{value.hex()}"
        case date() | time():
            return value.isoformat()
        case Decimal() | UUID() | ipaddress.IPv4Address() | ipaddress.IPv6Address():
            return str(value)
    raise TypeError(f"a value of type {type(value).__name__} has no form in JSON: give it as text")
