"""Paths and URIs, as Arrow and Spark each want them."""

from __future__ import annotations

import re
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from cdclog.config import is_uri
from cdclog.errors import InputError


def filesystem(location: str) -> tuple[fs.FileSystem, str]:
    if location.startswith("file://"):
        location = unquote(location.removeprefix("file://"))
    if not is_uri(location):
        return fs.LocalFileSystem(), location
    scheme, _, rest = location.partition("://")
    authority, slash, path = rest.partition("/")
    try:
        system, root = fs.FileSystem.from_uri(f"{'s3' if scheme == 's3a' else scheme}://{authority}")
    except pa.ArrowException as error:
        raise InputError(f"cannot open {location}: {error}") from None
    return system, root.rstrip("/") + slash + path


def remove_folder(location: str) -> None:
    system, path = filesystem(location)
    if system.get_file_info(path).type != fs.FileType.NotFound:
        system.delete_dir(path)


def for_spark(location: str) -> str:
    """Hadoop knows S3 by another scheme, and would look for a bare path on its default file system."""
    return re.sub(r"^s3://", "s3a://", location) if is_uri(location) else f"file:{location}"


def as_spark_glob(location: str) -> str:
    """The pattern that matches just this location, as Spark reads every path as a pattern."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", for_spark(location))
