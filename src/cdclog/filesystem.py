"""Paths and URIs, as Arrow and Spark each want them."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import IO
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from cdclog.errors import InputError, MissingInputError
from cdclog.paths import StrPath, is_uri

_from_uri = cache(fs.FileSystem.from_uri)  # It asks for a bucket's region.


def filesystem(location: str) -> tuple[fs.FileSystem, str]:
    if not is_uri(location := without_file_scheme(location)):
        return fs.LocalFileSystem(), location
    scheme, _, rest = location.partition("://")
    if is_s3(location) and (region := _s3_region()):
        return _s3(region, _s3_endpoint()), rest
    authority, slash, path = rest.partition("/")
    try:
        system, root = _from_uri(f"{'s3' if scheme == 's3a' else scheme}://{authority}")
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"cannot open {location}: {error}") from None
    return system, root.rstrip("/") + slash + path


def without_file_scheme(location: str) -> str:
    return unquote(location.removeprefix("file://")) if location.startswith("file://") else location


def is_same_place(one: str, other: str) -> bool:
    """However each is written, and through any symbolic link."""
    plain = map(without_file_scheme, (one, other))
    return len({for_spark(place) if is_uri(place) else os.path.realpath(place) for place in plain}) == 1


def absolute(location: StrPath) -> str:
    text = os.fspath(location)
    return text.rstrip("/") if is_uri(text) else str(Path(text).absolute())


def remove_folder(location: str) -> None:
    system, path = filesystem(location)
    if system.get_file_info(path).type != fs.FileType.NotFound:
        with suppress(FileNotFoundError):  # Some S3 services list a folder for a while after it is gone.
            system.delete_dir(path)


def remove_file(location: str) -> None:
    system, path = filesystem(location)
    if system.get_file_info(path).is_file:
        system.delete_file(path)


def size_of(location: str) -> int | None:
    """None if there is no such file."""
    system, path = filesystem(location)
    info = system.get_file_info(path)
    return int(info.size) if info.is_file else None


def exists(location: str) -> bool:
    return size_of(location) is not None


def names_in(folder: str) -> list[str]:
    """Of its files and folders, but for hidden ones."""
    system, path = filesystem(folder)
    found = system.get_file_info(fs.FileSelector(path, allow_not_found=True))
    return sorted(info.base_name for info in found if not info.base_name.startswith((".", "_")))


def sizes_in(folder: str) -> dict[str, int]:
    """Of its files, by name."""
    system, path = filesystem(folder)
    found = system.get_file_info(fs.FileSelector(path, allow_not_found=True))
    return {info.base_name: info.size for info in found if info.is_file}


def empty_folders(folder: str) -> list[str]:
    """Those directly in it."""
    system, path = filesystem(folder)
    found = system.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
    inside = [info.path.removeprefix(path).split("/")[1:] for info in found]
    used = {parts[0] for parts, info in zip(inside, found, strict=True) if info.is_file}
    return [f"{folder}/{name}" for name in {parts[0] for parts in inside} - used]


def is_empty(location: str) -> bool:
    """Whether nothing is there, or a folder with nothing but dot files."""
    system, path = filesystem(location)
    found = [] if exists(location) else system.get_file_info(fs.FileSelector(path, allow_not_found=True))
    return not exists(location) and all(info.base_name.startswith(".") for info in found)


@contextmanager
def written_whole(location: str, durable: bool = False) -> Iterator[IO[bytes]]:
    """A file that appears, or is replaced, only once it is complete."""
    system, path = filesystem(location)
    folder, _, name = path.rpartition("/")
    system.create_dir(folder)
    partial = f"{folder}/.{name}.{uuid.uuid4().hex}"
    with system.open_output_stream(partial, compression=None) as stream:
        yield stream
    if durable and isinstance(system, fs.LocalFileSystem):
        _fsync(partial)
    system.move(partial, path)


def write_whole(location: StrPath, data: bytes) -> None:
    """It is on the disk before it appears."""
    with written_whole(os.fspath(location), durable=True) as file:
        file.write(data)


def copy_file(source: str, target: str) -> None:
    system, path = filesystem(source)
    with system.open_input_stream(path, compression=None) as stream, written_whole(target) as copy:
        shutil.copyfileobj(stream, copy, 2**23)


def copy_missing(source: str, target: str) -> None:
    """Copies each file in and below a folder that the other folder lacks."""
    for name in sorted(files_below(source) - files_below(target)):
        copy_file(source + name, target + name)


def files_below(folder: str) -> set[str]:
    """Their paths from it, each with a leading slash."""
    system, path = filesystem(folder)
    found = system.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
    return {info.path.removeprefix(path) for info in found if info.is_file}


def flush(location: str, since: str | None = None) -> None:
    """Put on the disk what a local folder has gained, in all or since a file was written."""
    if is_uri(location):  # A remote file is stored once it is closed.
        return
    top, start = Path(location), Path(since).stat().st_mtime_ns if since and exists(since) else 0

    def is_new(path: Path) -> bool:
        return path.stat().st_mtime_ns >= start

    # No file is written twice, so a folder that has not changed has none that is new.
    folders = (Path(folder) for folder, _, _ in os.walk(top))
    files = (file for folder in filter(is_new, folders) for file in folder.iterdir())
    for path in chain(files, [top], top.parents):
        # Some file systems refuse to flush a folder.
        with suppress(OSError if path.is_dir() else FileNotFoundError):
            if is_new(path):
                _fsync(path)


def _fsync(path: StrPath) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def for_spark(location: str) -> str:
    """Hadoop knows S3 by another scheme, and would look for a bare path on its default file system."""
    return re.sub(r"^s3://", "s3a://", location) if is_uri(location) else f"file:{location}"


def from_spark(location: str) -> str:
    return re.sub(r"^file:/+", "/", location)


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


def open_input(location: str) -> IO[bytes]:
    system, path = filesystem(location)
    try:
        stream: IO[bytes] = system.open_input_file(path)
    except (FileNotFoundError, PermissionError) as error:
        kind = MissingInputError if isinstance(error, FileNotFoundError) else InputError
        raise kind(f"{location}: {os.strerror(error.errno or 0)}") from None
    return stream
