"""Finds the sections of one segment that are durable and not yet read, and groups them into splits."""

import io
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import IO

from cdclog.filesystem import open_input
from cdclog.sources import splits
from cdclog.sources.commitlog import segment
from cdclog.sources.commitlog.names import index_of
from cdclog.sources.commitlog.offsets import SegmentOffset
from cdclog.sources.commitlog.reader import SCAN_JSON, SectionScan
from cdclog.sources.commitlog.segment import (
    DAMAGED_INDEX,
    CutShortError,
    Header,
    Index,
    Position,
    Section,
    SegmentError,
)
from cdclog.sources.registry import COMMIT_LOG
from cdclog.sources.splits import Content, Layout, Offset, Split, SplitInput

_HEAD_BYTES = 4096
_LEAST_BYTES_PER_WRITE = 2  # a cell's flags and its timestamp
_LAYOUT = Layout(Content.MUTATIONS, COMMIT_LOG)


@dataclass
class SegmentPlan:
    offset: SegmentOffset  # once the splits are read
    index: Index
    splits: list[Split] = field(default_factory=list)
    error: SegmentError | None = None  # that comes after them
    has_crashed: bool = False  # its node, which then puts the file's length in the index

    @property
    def is_torn(self) -> bool:
        """Whether the error is only the end that a crash has left."""
        return self.has_crashed and isinstance(self.error, CutShortError) and self.error.offset > 0

    def walk(self) -> None:
        with open_input(self.offset.location) as raw:
            size = raw.seek(0, io.SEEK_END)
            self.has_crashed = self.index == Index(size, is_complete=True)
            raw.seek(0)
            if self.offset.head != _head(first := raw.read(_HEAD_BYTES), self.offset.position):
                self.offset = SegmentOffset(self.offset.location, self.offset.size, self.offset.modified)
            raw.seek(0)
            try:
                self._walk(io.BufferedReader(raw, 2**20), size)  # type: ignore[type-var]
            except SegmentError as error:
                self.error = error
        self.offset = replace(self.offset, head=_head(first, self.offset.position))

    def _walk(self, stream: IO[bytes], size: int) -> None:
        if self.index == DAMAGED_INDEX:
            name = index_of(self.offset.location).rpartition("/")[2]
            raise SegmentError(0, f"its index, {name}, holds no offset: copy that from the node again")
        header = segment.read_header(stream)
        start = max(self.offset.position, Position(header.size, header.size))
        stream.seek(min(start.in_file, size))
        held: list[Section] = []
        try:
            for section in self._durable(segment.sections(stream, size, header, start), start):
                if held and section.end.plain - held[0].start.plain > splits.SPLIT_BYTES:
                    self._add(header, held)
                    held = []
                held.append(section)
        finally:
            if held:
                self._add(header, held, may_be_torn=self.has_crashed)

    def _durable(self, sections: Iterator[Section], reached: Position) -> Iterator[Section]:
        """Nothing past the index is looked at: it may be half written."""
        while (self.has_crashed or reached.plain < self.index.offset) and (section := next(sections, None)):
            if not self.has_crashed and section.is_cut:
                break
            if not self.has_crashed and section.end.plain > self.index.offset:
                if self.index.is_complete:
                    raise SegmentError(
                        reached.in_file, "this section is damaged: it ends after its index does"
                    )
                return
            yield section
            reached = section.end
        if not self.has_crashed and reached.plain < self.index.offset:
            cause = f"the segment ends here, but its index says that it has {self.index.offset:,} bytes"
            raise CutShortError(reached.in_file, cause)

    def _add(self, header: Header, sections: list[Section], may_be_torn: bool = False) -> None:
        start, end, data = sections[0].start, sections[-1].end, b"".join(own.data for own in sections)
        plain = end.plain - start.plain
        self.splits.append(
            Split(
                SplitInput(self.offset.location, _LAYOUT),
                writes=plain // _LEAST_BYTES_PER_WRITE,
                cost=plain,
                start=Offset(start.in_file),
                size=len(data),
                checksum=zlib.crc32(data),
                is_counted=False,
                scan=SCAN_JSON.dump_python(SectionScan(header, start.plain, may_be_torn)),
            )
        )
        self.offset = replace(self.offset, position=end)


def _head(first: bytes, position: Position) -> int:
    return zlib.crc32(first[: position.in_file])
