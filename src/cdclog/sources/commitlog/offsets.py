"""How far each segment has been read, and whether it may be deleted."""

from dataclasses import dataclass, field, replace

from cdclog.sources.base import ReadFindings
from cdclog.sources.commitlog.segment import Position
from cdclog.sources.commitlog.tables import Tables
from cdclog.sources.files.listing import InputFile
from cdclog.state_store.source_offsets import SourceOffsets


@dataclass(frozen=True)
class SegmentOffset:
    location: str
    size: int = 0  # of the file, when it was last read
    modified: int = 0
    position: Position = field(default_factory=Position)
    head: int = 0  # a checksum of its first bytes: ids collide between nodes, so another may take its place
    is_complete: bool = False  # and read to its end
    damaged_under: int | None = None  # the index's offset, if damage at that position hides all that follows
    has_rejects: bool = False
    schema: str = ""  # the digest of the definitions with which they were rejected
    # The tables whose updates were passed over: by id, whether the schema had the table then.
    skipped: dict[str, bool] = field(default_factory=dict)

    @property
    def is_damaged(self) -> bool:
        return self.damaged_under is not None

    def is_of(self, file: InputFile | None) -> bool:
        return file is not None and (file.size, file.modified) == (self.size, self.modified)

    def may_give_more(self, file: InputFile, tables: Tables) -> bool:
        """Whether to read it from its start again. What it gave before is then known for a duplicate."""
        if self.has_rejects and (self.schema != tables.digest or (self.is_complete and not self.is_of(file))):
            return True
        return any(
            tables.has_cdc(id_) or (tables.is_known(id_) and not was_known)
            for id_, was_known in self.skipped.items()
        )

    def why_kept(self, ignored_ids: frozenset[str]) -> str | None:
        """It may be the only copy of writes that are not stored."""
        if self.is_damaged or self.has_rejects:
            return "it has quarantined records"
        unknown = sorted(
            id_ for id_, is_known in self.skipped.items() if not is_known and id_ not in ignored_ids
        )
        return f"it writes to the table {unknown[0]}, which is not in the schema" if unknown else None


@dataclass(frozen=True)
class SegmentOffsets:
    segments: list[SegmentOffset] = field(default_factory=list)

    @property
    def has_input(self) -> bool:
        return bool(self.segments)

    def commit(self, store: SourceOffsets, run: int, findings: ReadFindings) -> None:
        store.record_segments({own.location: _with_findings(own, findings) for own in self.segments})

    def replayable(self) -> dict[str, str]:
        return {own.location: "" for own in self.segments}


def _with_findings(own: SegmentOffset, findings: ReadFindings) -> SegmentOffset:
    has_rejects = own.has_rejects or own.location in findings.with_rejects
    return replace(own, has_rejects=has_rejects, skipped=own.skipped | findings.skipped.get(own.location, {}))


def stored_offsets(store: SourceOffsets) -> dict[str, SegmentOffset]:
    return store.segments(SegmentOffset)
