"""Expands the inputs of a run into files."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pyarrow import fs

from cdclog.errors import InputError, MissingInputError
from cdclog.filesystem import filesystem
from cdclog.paths import is_uri
from cdclog.sources.registry import scheme_of

_UNFINISHED_ENDINGS = (".tmp", ".temp", ".part", ".partial", ".crdownload", ".inprogress", "._copying_", "~")


@dataclass(frozen=True)
class InputFile:
    location: str  # an absolute path or a URI
    size: int
    modified: int  # nanoseconds


def find_files(inputs: Iterable[str], ignored: Path) -> list[InputFile]:
    """Inputs in the order given, and the files of a folder or pattern by name. `ignored` is not entered."""
    found: dict[str, InputFile] = {}
    for given in inputs:
        for file in _expand(given):
            is_ignored = file.location.startswith(f"{ignored}{os.sep}")
            if not is_ignored or file.location == str(Path(given).absolute()):
                found.setdefault(file.location, file)
    return list(found.values())


def one_file(given: str) -> tuple[str, InputFile | None]:
    """Its location as a run knows it, and the file if it is there."""
    system, prefix, path = _resolved(given)
    if (info := system.get_file_info(path)).type == fs.FileType.Directory or not given:
        raise InputError(f"{given or prefix + path} is a folder: name one file")
    return prefix + path, InputFile(prefix + path, info.size, info.mtime_ns or 0) if info.is_file else None


def _resolved(given: str) -> tuple[fs.FileSystem, str, str]:
    """Its file system, what a URI has in front of the path, and the path."""
    system, path = filesystem(given)
    if isinstance(system, fs.LocalFileSystem):
        return system, "", os.path.realpath(Path(path).expanduser())
    return system, given.removesuffix(path) if is_uri(given) else "", path


def _expand(given: str) -> Iterator[InputFile]:
    if not given:
        raise InputError("an input is an empty string")
    if scheme := scheme_of(given):
        raise InputError(f"a {scheme} address can only be an input of `cdclog run`")
    system, prefix, path = _resolved(given)
    info = system.get_file_info(path)
    if info.type == fs.FileType.File:
        matches = [info]
    elif info.type == fs.FileType.Directory:
        matches = _listing(system, path, "**")
    elif info.type == fs.FileType.NotFound and glob.has_magic(path):
        folder = re.split(r"[*?\[]", path)[0].rpartition("/")[0] or "/"
        matches = _listing(system, folder, path.removeprefix(folder).lstrip("/"))
    else:
        problem = "no such file or folder" if info.type == fs.FileType.NotFound else "not a regular file"
        raise MissingInputError(f"{given}: {problem}")
    return (InputFile(prefix + match.path, match.size, match.mtime_ns or 0) for match in matches)


def _listing(system: fs.FileSystem, folder: str, pattern: str) -> list[fs.FileInfo]:
    """The finished files that match the pattern, or that lie in a folder that does."""
    try:
        infos = system.get_file_info(fs.FileSelector(folder, recursive=True))
    except (FileNotFoundError, NotADirectoryError):
        raise MissingInputError(f"{folder}: no such folder") from None
    wanted = []
    for info in infos:
        parts = info.path.removeprefix(folder).strip("/").split("/")
        if info.is_file and not any(map(_is_unfinished, parts)) and _matches(parts, pattern.split("/")):
            wanted.append(info)
    return sorted(wanted, key=lambda info: _natural_order(info.path))


def _matches(parts: list[str], pattern: list[str]) -> bool:
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_matches(parts[n:], pattern[1:]) for n in range(len(parts) + 1))
    return bool(parts) and fnmatch.fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def _is_unfinished(name: str) -> bool:
    return name.startswith((".", "_")) or name.lower().endswith(_UNFINISHED_ENDINGS)


def _natural_order(path: str) -> list[str | int]:
    """Puts part-9 before part-10."""
    return [int(piece) if n % 2 else piece for n, piece in enumerate(re.split(r"([0-9]+)", path))]
