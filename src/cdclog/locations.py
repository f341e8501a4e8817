"""Paths and URIs, as Arrow and Spark each want them."""

from __future__ import annotations

import os
import re
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from cdclog.config import StrPath, is_uri
from cdclog.errors import InputError


def filesystem(location: str) -> tuple[fs.FileSystem, str]:
    if location.startswith("file://"):
        location = unquote(location.removeprefix("file://"))
    if not is_uri(location):
        return fs.LocalFileSystem(), location
    scheme, _, rest = location.partition("://")
    if is_s3(location) and (region := _s3_region()):
        return _s3(region, _s3_endpoint()), rest
    authority, slash, path = rest.partition("/")
    try:
        system, root = fs.FileSystem.from_uri(f"{'s3' if scheme == 's3a' else scheme}://{authority}")
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"cannot open {location}: {error}") from None
    return system, root.rstrip("/") + slash + path


def absolute(location: StrPath) -> str:
    text = os.fspath(location)
    return text.rstrip("/") if is_uri(text) else str(Path(text).absolute())


def remove_folder(location: str) -> None:
    system, path = filesystem(location)
    if system.get_file_info(path).type != fs.FileType.NotFound:
        system.delete_dir(path)


def files_in(folder: str) -> dict[str, int]:
    """The size of each finished file, by its name, in the order of their numbers."""
    system, path = filesystem(folder)
    found = system.get_file_info(fs.FileSelector(path, allow_not_found=True))
    visible = [info for info in found if info.is_file and not info.base_name.startswith((".", "_"))]
    visible.sort(key=lambda info: (len(info.base_name), info.base_name))
    return {info.base_name: info.size for info in visible}


def move_files(targets: dict[str, str]) -> None:
    """Takes each file's new location by its old one. An object store copies them, several at a time."""

    def move(source: str, target: str) -> None:
        system, path = filesystem(target)
        system.create_dir(path.rpartition("/")[0])
        system.move(filesystem(source)[1], path)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(move, targets, targets.values()))


def for_spark(location: str) -> str:
    """Hadoop knows S3 by another scheme, and would look for a bare path on its default file system."""
    return re.sub(r"^s3://", "s3a://", location) if is_uri(location) else f"file:{location}"


def from_spark(location: str) -> str:
    return location.removeprefix("file:")


def as_spark_glob(location: str) -> str:
    """The pattern that matches just this location, as Spark reads every path as a pattern."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", for_spark(location))


def is_s3(location: str) -> bool:
    return location.startswith(("s3://", "s3a://"))


# Three clients reach S3: Arrow's, Hadoop's and PyIceberg's. Each finds its keys in the standard AWS
# variables, but not its endpoint and region, so those are read here and handed to all three.


def _s3_endpoint() -> str | None:
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or None


def _s3_region() -> str | None:
    """Given none, a client asks Amazon where the bucket is, even when the endpoint is somebody else's."""
    named = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return named or ("us-east-1" if _s3_endpoint() else None)


@cache
def _s3(region: str, endpoint: str | None) -> fs.FileSystem:
    return fs.S3FileSystem(region=region, endpoint_override=endpoint)


def s3_spark_conf() -> dict[str, str]:
    conf = {"endpoint.region": _s3_region(), "endpoint": _s3_endpoint()}
    if _s3_endpoint():
        conf["path.style.access"] = "true"
    return {f"spark.hadoop.fs.s3a.{key}": value for key, value in conf.items() if value}


def s3_iceberg_properties() -> dict[str, str]:
    properties = {"s3.region": _s3_region(), "s3.endpoint": _s3_endpoint()}
    return {key: value for key, value in properties.items() if value}
