"""The names of segments and of their index files, by which they are told from other inputs."""

import re

SEGMENT_SUFFIX, INDEX_SUFFIX = ".log", "_cdc.idx"

_OURS = re.compile(r"/CommitLog-\d+-\d+(\.log|_cdc\.idx)(\.\w+)?$")


def is_commit_log(location: str) -> bool:
    """A segment or an index, even if it has been packed."""
    return bool(_OURS.search(location))


def index_of(segment: str) -> str:
    return segment.removesuffix(SEGMENT_SUFFIX) + INDEX_SUFFIX


def folder_of(location: str) -> str:
    return location.rpartition("/")[0]
