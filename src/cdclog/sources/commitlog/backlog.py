"""Counts the segments that take up room in `cdc_raw` or its copy, and deletes the published ones."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cdclog.errors import InputError
from cdclog.filesystem import remove_file
from cdclog.sources.commitlog.names import SEGMENT_SUFFIX, folder_of, index_of
from cdclog.sources.commitlog.offsets import SegmentOffset, stored_offsets
from cdclog.sources.commitlog.segment import read_index
from cdclog.sources.commitlog.tables import Tables
from cdclog.sources.files.listing import InputFile, find_files, one_file
from cdclog.warehouse import Warehouse

logger = logging.getLogger(__name__)


@dataclass
class SegmentBacklog:
    """Of one folder, as it is now. Segments without an index are Cassandra's to remove, and do not count."""

    folder: str
    segments: int = 0
    bytes: int = 0  # that they take up, which is what Cassandra holds against cdc_total_space
    unread_segments: int = 0
    unread_bytes: int = 0  # that are durable and not published, before compression
    deletable: int = 0  # completed and published
    kept: dict[str, str] = field(default_factory=dict)  # the others that are completed, each with the reason
    error: str | None = None  # why this machine cannot look


def backlogs(warehouse: Warehouse) -> Iterator[SegmentBacklog]:
    """Of the folders that runs have read segments from."""
    stored = stored_offsets(warehouse.state.offsets)
    for folder in sorted(set(map(folder_of, stored))):
        found = SegmentBacklog(folder)
        try:
            for file in find_files([folder], Path(warehouse.root)):
                if file.location.endswith(SEGMENT_SUFFIX) and folder_of(file.location) == folder:
                    _count(found, file, stored.get(file.location, SegmentOffset(file.location)), warehouse)
        except (OSError, InputError) as error:
            found = SegmentBacklog(folder, error=str(error))
        yield found


def _count(found: SegmentBacklog, file: InputFile, done: SegmentOffset, warehouse: Warehouse) -> None:
    if (done.is_complete or done.is_damaged) and done.is_of(file):
        unread = 0
        if reason := done.why_kept(warehouse.settings.commitlog_ignore_ids):
            found.kept[file.location] = reason
        else:
            found.deletable += 1
    elif index := read_index(file.location):
        unread = max(index.offset - done.position.plain, 0)
    else:
        return
    found.segments, found.bytes = found.segments + 1, found.bytes + file.size
    found.unread_segments, found.unread_bytes = (
        found.unread_segments + bool(unread),
        found.unread_bytes + unread,
    )


def delete_published(warehouse: Warehouse) -> None:
    """Goes by the committed offsets alone, so it can be repeated. A later plan forgets them."""
    tables, ignored = Tables(warehouse.state.published().schema), warehouse.settings.commitlog_ignore_ids
    for name, done in stored_offsets(warehouse.state.offsets).items():
        if done.is_complete and not done.why_kept(ignored):
            try:
                # The index goes last, or a segment that a crash left would drop out of the backlog.
                if not (file := one_file(name)[1]) or (
                    done.is_of(file) and not done.may_give_more(file, tables)
                ):
                    remove_file(name)
                    remove_file(index_of(name))
            except OSError as error:
                logger.warning("%s is published, but could not be deleted: %s", name, error)
