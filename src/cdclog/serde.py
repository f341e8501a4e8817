"""Dataclasses to JSON and back, and files that appear whole or not at all.

Field names are part of the stored format. A field that is renamed keeps its key through `Field(alias=...)`.
"""

from __future__ import annotations

import os
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

T = TypeVar("T")


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def dumps(document: object) -> bytes:
    kind: type = type(document)
    return _adapter(kind).dump_json(document, by_alias=True)


def loads(kind: type[T], text: bytes | str) -> T:
    key: type = kind
    document: T = _adapter(key).validate_json(text)
    return document


def write_whole(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    with partial.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
