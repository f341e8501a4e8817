"""Tells a file that has grown from a new one that merely starts as a consumed file did."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import IO, NamedTuple

from cdclog.cql.parser.splitter import skip_gap
from cdclog.errors import InputError
from cdclog.filesystem import exists
from cdclog.sources.files.compression import open_plain
from cdclog.sources.files.listing import InputFile
from cdclog.sources.files.offsets import fingerprint
from cdclog.sources.splits import Content
from cdclog.state_store.source_offsets import Prefix, SeenFile, SourceOffsets

_LOOKAHEAD_BYTES = 2**16
_LINE_END_BYTES = 4  # that a file may have after its last statement, and still be found by its size
_TO_READ_ANEW = "If those writes were made again, deliver them in a file that starts differently"


class Resumption(NamedTuple):
    done: Prefix | None  # what need not be read again
    warning: str | None = None


class FileMatcher:
    def __init__(
        self, store: SourceOffsets, files: Iterable[InputFile], seen: Mapping[str, SeenFile]
    ) -> None:
        """`files` are the run's own, among which a consumed file may lie under a new name."""
        self._store, self._seen = store, seen
        self._by_size: defaultdict[int, list[str]] = defaultdict(list)
        self._by_stat: dict[tuple[int, int], str] = {}
        for file in files:
            self._by_stat[file.size, file.modified] = file.location
            self._by_size[file.size].append(file.location)
        self._containers: dict[str, str | None] = {}  # by the prefix's digest
        self._digests: dict[tuple[str, int], str] = {}  # of files that end at a length

    def resume(self, name: str, stream: IO[bytes], content: Content, consumed: list[Prefix]) -> Resumption:
        """`consumed` are the file's consumed prefixes, shortest first."""
        seen = self._seen.get(name)
        changed = f"{name} has changed since it was consumed, so it is read as a new file"
        if not consumed:
            return Resumption(None, changed if seen and seen.digest != "" else None)
        longest, origin = consumed[-1], consumed[-1].location or "a file that was consumed earlier"
        own = next((prefix for prefix in consumed if seen and prefix.digest == seen.digest), None)
        # The name has held another file since this prefix was consumed under it.
        is_replaced = bool(origin == name and seen and not own and self._store.is_whole_file(seen.digest))

        if not has_more(stream, longest.length, content):
            # A real log's rows all have their times, so its duplicate can only be a repeat.
            is_duplicate = not own and content is not Content.LOG and origin != name
            if is_replaced or (
                is_duplicate and self._digest(origin, longest.length, content) == longest.digest
            ):
                return Resumption(longest, f"{name} is skipped, as it repeats {origin}. {_TO_READ_ANEW}")
            return Resumption(longest)
        if seen and own and own.location in (name, ""):
            return self._resume_own(seen, own, content, consumed)
        is_from_format_1 = seen is not None and seen.digest is None
        if is_replaced or (not is_from_format_1 and self._container(longest, content)):
            return Resumption(None, changed if is_replaced else None)
        had_it = own or (seen and is_from_format_1 and seen.size in _sizes(longest))
        warning = (
            f"{name} starts with what was consumed from {origin}, which is gone or has changed. So it is "
            f"treated as that file, grown, and read from line {longest.line} on. {_TO_READ_ANEW}"
        )
        return Resumption(longest, None if had_it else warning)

    def _resume_own(
        self, seen: SeenFile, own: Prefix, content: Content, consumed: list[Prefix]
    ) -> Resumption:
        """The file starts with what its name last held."""
        name = seen.location
        self._digests[name, own.length] = ""
        # Renaming keeps a file's modification time, and copying seldom does.
        moved = self._by_stat.get((seen.size, seen.modified))
        if moved and moved not in self._seen and self._digest(moved, own.length, content) == own.digest:
            return Resumption(None, f"{name} seems to have become {moved}, so it is now read as a new file")
        # A copy may have delivered more of it.
        done = [p for p in consumed if p is own or (p.length > own.length and p.read_from)][-1]
        if not (container := self._container(own, content)):
            return Resumption(done)
        return Resumption(
            done,
            f"{name} starts with what {container} holds, and held that itself. So it is assumed to have "
            f"grown, and read from line {done.line} on. {_TO_READ_ANEW}",
        )

    def _container(self, prefix: Prefix, content: Content) -> str | None:
        """A file that holds the prefix and no more."""
        if prefix.digest not in self._containers:
            sizes = _sizes(prefix)
            names = [prefix.location, *self._store.seen_with(prefix, sizes)]
            names += [name for size in sizes for name in self._by_size.get(size, ())]
            found = (name for name in names if self._digest(name, prefix.length, content) == prefix.digest)
            self._containers[prefix.digest] = next(found, None)
        return self._containers[prefix.digest]

    def _digest(self, name: str, length: int, content: Content) -> str:
        """Empty unless the file ends at this length."""
        if (name, length) not in self._digests:
            self._digests[name, length] = _digest_if_ending(name, length, content) if exists(name) else ""
        return self._digests[name, length]


def _sizes(prefix: Prefix) -> range:
    return range(prefix.length, prefix.length + _LINE_END_BYTES + 1)


def _digest_if_ending(name: str, length: int, content: Content) -> str:
    try:
        with open_plain(name) as stream:
            digest, _ = fingerprint(stream, length)
            return "" if not digest or has_more(stream, length, content) else digest
    except InputError:  # It is no input of this run, so its errors do not matter.
        return ""


def has_more(stream: IO[bytes], offset: int, content: Content) -> bool:
    """Whether anything but blanks and comments follows."""
    stream.seek(offset)
    rest = stream.read(_LOOKAHEAD_BYTES)
    is_blank = skip_gap(rest, 0) == len(rest) if content is Content.CQL else not rest.strip()
    return not is_blank or len(rest) == _LOOKAHEAD_BYTES
