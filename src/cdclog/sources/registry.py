"""The list of sources, and the choice among them by an input's scheme or format."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cdclog.sources.base import Source

FILES, REJECTS, COMMIT_LOG, CASSANDRA = "files", "rejects", "commitlog", "cassandra"
# Each source's class and URI scheme, in planning order: a cluster may define the tables that files write to.
# The name is the `Layout.format` of its splits, and selects it as a --format. Other formats are files'.
SOURCES = {
    "cluster": ("cdclog.sources.scylla.source:ScyllaSource", "scylla://"),
    CASSANDRA: ("cdclog.sources.scylla.cassandra_source:CassandraSource", "cassandra://"),
    FILES: ("cdclog.sources.files.source:FileSource", None),
    REJECTS: ("cdclog.sources.rejects.source:RejectSource", "rejects://"),
    COMMIT_LOG: ("cdclog.sources.commitlog.source:CommitLogSource", None),
}


def scheme_of(given: str) -> str | None:
    """The input's scheme, if that selects a source."""
    return next((scheme for _, scheme in SOURCES.values() if scheme and given.startswith(scheme)), None)


def source_name(format_: str | None, given: str = "") -> str:
    if scheme := scheme_of(given):
        return next(name for name, (_, own) in SOURCES.items() if own == scheme)
    return format_ if format_ in SOURCES else FILES


def inputs_of(name: str, format_: str | None, inputs: Sequence[str]) -> list[str]:
    """Segments are known by their names, so their source is given the files' folders too."""
    wanted = (name, FILES) if name == COMMIT_LOG else (name,)
    return [given for given in inputs if source_name(format_, given) in wanted]


def brings_only_schema(inputs: Sequence[str]) -> bool:
    """Unless the run is a snapshot."""
    return bool(inputs) and all(source_name(None, given) == CASSANDRA for given in inputs)


@cache
def source_class(name: str) -> type[Source]:
    """Imported on first use, as the sources build on modules that consult this one."""
    found: type[Source] = resolve_name(SOURCES[name][0])
    return found
