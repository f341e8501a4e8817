"""Shares out a run's splits among tasks."""

from __future__ import annotations

from collections.abc import Iterator

from cdclog.sources import splits
from cdclog.sources.formats import parquet
from cdclog.sources.splits import Split

_PARQUET_ROW_BYTES = splits.SPLIT_BYTES // parquet.SPLIT_ROWS + 1  # so that its splits weigh as others
_MAX_PACK_BYTES = 32 * 2**20
_WANTED_PACKS = 16


def _weight(split: Split) -> int:
    if split.scan:  # Its size is unknown, so it gets a task to itself.
        return _MAX_PACK_BYTES + 1
    return split.writes * _PARQUET_ROW_BYTES if split.source.layout.format == "parquet" else split.size


def is_little(all_splits: list[Split]) -> bool:
    """Whether the driver can read them itself, so that a slip in a script is reported before Spark starts."""
    return sum(map(_weight, all_splits)) <= splits.SPLIT_BYTES


def packs(all_splits: list[Split]) -> Iterator[list[Split]]:
    """Each is one task's work."""
    limit = min(max(sum(map(_weight, all_splits)) // _WANTED_PACKS, splits.SPLIT_BYTES), _MAX_PACK_BYTES)
    pack: list[Split] = []
    size = 0
    for split in all_splits:
        if pack and size + _weight(split) > limit:
            yield pack
            pack, size = [], 0
        pack.append(split)
        size += _weight(split)
    if pack:
        yield pack
