"""The file source's offsets: consumed prefixes, identified by their hashes so that names do not matter."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, NamedTuple

from cdclog.sources.base import ReadFindings
from cdclog.state_store.source_offsets import Prefix, ScriptMark, SeenFile, SourceOffsets

_MAX_HEAD_BYTES = 2**16
_BLOCK_BYTES = 2**20


@dataclass(frozen=True)
class FileOffsets:
    prefixes: list[Prefix]
    finished_files: list[SeenFile]
    marks: list[ScriptMark] = field(default_factory=list)

    @property
    def has_input(self) -> bool:
        return bool(self.prefixes)

    def commit(self, store: SourceOffsets, run: int, findings: ReadFindings) -> None:
        store.record_prefixes(self.prefixes, consumed=True)
        store.record_files(file._replace(run=run) for file in self.finished_files)
        store.record_marks(self.marks)

    def replayable(self) -> dict[str, str]:
        return {prefix.location: prefix.digest for prefix in self.prefixes if prefix.location}


class KnownPrefixes(NamedTuple):
    """Those of one file, shortest first."""

    consumed: list[Prefix]
    attempted: list[Prefix]  # by runs that failed


@dataclass
class PrefixIndex:
    """Looks up prefixes and script marks: the stored ones, and those of the run that is being planned."""

    store: SourceOffsets
    new_prefixes: dict[tuple[str, str], Prefix] = field(default_factory=dict)  # by digest and scope
    new_marks: dict[str, ScriptMark] = field(default_factory=dict)  # by digest
    _lengths: dict[str, set[int]] = field(default_factory=dict)  # of the prefixes, by their head

    def add(self, prefix: Prefix) -> None:
        self.new_prefixes[prefix.digest, prefix.scope] = prefix
        self._load_lengths(prefix.head)
        self._lengths[prefix.head].add(prefix.length)

    def match(self, stream: IO[bytes], scope: str | None) -> KnownPrefixes:
        """Without a scope, it does not matter which table the file was read for."""
        heads = ["", *_digests(stream, [2**n for n in range(_MAX_HEAD_BYTES.bit_length())])]
        self._load_lengths(*heads)
        lengths = set[int]().union(*(self._lengths[head] for head in heads))
        digests = list(_digests(stream, sorted(lengths)))
        found = self.store.find_prefixes(digests, scope)
        found += [(True, new) for digest in digests if (new := self.new_prefixes.get((digest, scope or "")))]
        found.sort(key=lambda entry: entry[1].length)
        return KnownPrefixes([p for done, p in found if done], [p for done, p in found if not done])

    def add_mark(self, mark: ScriptMark) -> None:
        self.new_marks.setdefault(mark.digest, mark)
        self._mark_lengths.add(mark.statements)

    def script_origin(self, statements: int, digest: str) -> str | None:
        """The file that first delivered these statements."""
        if statements not in self._mark_lengths:
            return None
        new = self.new_marks.get(digest)
        return self.store.script_origin(digest) or (new.location if new else None)

    @cached_property
    def _mark_lengths(self) -> set[int]:
        return self.store.mark_lengths()

    def _load_lengths(self, *heads: str) -> None:
        self._lengths |= self.store.prefix_lengths([head for head in heads if head not in self._lengths])


def fingerprint(stream: IO[bytes], length: int) -> tuple[str, str]:
    """The digest and the head of a prefix, which are empty if the file is shorter.

    The head covers at least half of a small file, so that few prefixes share it.
    """
    found = list(_digests(stream, [min(2 ** (length.bit_length() - 1), _MAX_HEAD_BYTES), length]))
    return (found[1], found[0]) if len(found) == 2 else ("", "")


def _digests(stream: IO[bytes], ascending_lengths: list[int]) -> Iterator[str]:
    """As far as the file goes."""
    stream.seek(0)
    running, done = hashlib.sha256(), 0
    for length in ascending_lengths:
        while done < length:
            if not (block := stream.read(min(_BLOCK_BYTES, length - done))):
                return
            running.update(block)
            done += len(block)
        yield running.hexdigest()
