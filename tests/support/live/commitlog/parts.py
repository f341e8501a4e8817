"""A segment's cells and tombstones, as Cassandra's `CommitLogReader` finds them and as the decoder does."""

import json
from itertools import zip_longest
from typing import NamedTuple

from cdclog.engine.mutation_schema import Op
from cdclog.pipeline.simulate import read_script
from cdclog.sources.commitlog import segment
from cdclog.sources.commitlog.decoder import Decoder
from cdclog.sources.commitlog.parts import COLLECTION_TOMBSTONE, DEAD_CELL, LIVE_CELL, MARKER
from cdclog.sources.commitlog.tables import Tables

_KINDS = {op.value: op.name.lower().replace("_", " ") for op in Op} | {
    MARKER: "marker",
    LIVE_CELL: "live cell",
    DEAD_CELL: "dead cell",
    COLLECTION_TOMBSTONE: "collection tombstone",
}


class Part(NamedTuple):
    """Bytes are in hex."""

    table: str
    offset: int  # of its entry, among the segment's plain bytes
    key: str
    clustering: list
    kind: str
    column: str | None
    path: str | None
    value: str | None
    timestamp: int
    ttl: int
    local_time: int  # of a cell or a marker: when it expires, or when it was deleted

    @property
    def write(self):
        return self.table, self.key, self.timestamp + (self.kind == "collection tombstone")


def read_by_cassandra(node, file):
    node.order(f"read {file.relative_to(node.folder)}")
    return [Part(*json.loads(line)) for line in (node.folder / "listing").read_text().splitlines()]


def deliveries(node):
    """Each time that the node has logged all or some of a write: its segment, its offset and the write."""
    return {(file, own.offset, own.write) for file in node.indexes() for own in read_by_cassandra(node, file)}


def read_by_decoder(tables, file):
    with file.open("rb") as stream:
        header = segment.read_header(stream)
        start = segment.Position(header.size, header.size)
        mutations = {
            offset: mutation
            for section in segment.sections(stream, file.stat().st_size, header, start)
            for offset, _, mutation in segment.entries(section, segment.plain_body(section, header), {}, [])
        }
    found = (decoder := Decoder(tables)).decode(mutations)
    assert decoder.errors == {}
    return [part for parts in found for part in listed(parts)]


def listed(parts):
    table = parts.format.table
    names = {column.id: column.name for column in table.current.columns}
    keys, paths, values, *clusterings = (
        [None if raw is None else raw.hex() for raw in own.to_pylist()]
        for own in (parts.keys, parts.paths, parts.values, *parts.clusterings)
    )
    for (row, kind, column, *times), path, value in zip(parts.numbers.T.tolist(), paths, values, strict=True):
        update, clustering = parts.updates[row], [own[row] for own in clusterings if own[row] is not None]
        place = table.full_name, int(parts.offsets[update]), keys[update], clustering
        yield Part(*place, _KINDS[kind], names.get(column), path, value, *times)


def tables_of(schema_file):
    return Tables(read_script("", 0, schema_file=schema_file).schema)


def differences(ours, theirs):
    """In order within an update, but for a range's start, which the decoder holds back until its end."""

    def ordered(parts):
        return sorted(
            parts, key=lambda part: (part.table, part.offset, part.kind.startswith(("start", "end")))
        )

    return [(one, other) for one, other in zip_longest(ordered(ours), ordered(theirs)) if one != other]


def agreed(node, schema_file):
    """Every part of the node's segments, once both readers are found to give the same."""
    tables, found = tables_of(schema_file), []
    for file in node.indexes():
        theirs = read_by_cassandra(node, file)
        assert differences(read_by_decoder(tables, file), theirs)[:1] == [], file.name
        found += theirs
    return found
