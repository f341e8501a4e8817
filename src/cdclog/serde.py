"""Dataclasses to JSON and back.

Field names are part of the stored format. A field that is renamed keeps its key through `Field(alias=...)`.
"""

from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter

from cdclog.filesystem import exists, filesystem, write_whole
from cdclog.paths import StrPath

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


def save(location: StrPath, document: object) -> None:
    write_whole(location, dumps(document))


def load(kind: type[T], location: str) -> T | None:
    """None if there is no such file."""
    system, path = filesystem(location)
    if not exists(location):
        return None
    with system.open_input_stream(path) as file:
        return loads(kind, file.read())
