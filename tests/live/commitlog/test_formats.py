"""Each release, compression and version of the format, in segments that are read as they grow."""

import struct
from typing import NamedTuple

import pytest

from tests.support.live.commitlog import logs, parts, samples
from tests.support.live.commitlog.nodes import RESTARTABLE, cdc_node, compression
from tests.support.live.commitlog.workloads import (
    START,
    many_clustering_columns,
    many_columns,
    random_workloads,
    scripted,
)
from tests.support.scripts import project


class Format(NamedTuple):
    release: str
    compressor: str | None
    version: int = 7

    def __str__(self):
        return f"{self.release}-{self.compressor or 'plain'}-version-{self.version}"


def node_of(own, folder, properties=None):
    mode = {"storage_compatibility_mode": "NONE"} if own.version == 8 else {}
    return cdc_node(folder, compression(own.compressor) | mode, properties, own.release)


FORMATS = [
    Format("5.0", "LZ4"),
    Format("5.0", "Zstd", 8),
    Format("4.1", None),
    Format("4.1", "Snappy"),
    Format("4.0", "Deflate"),
]


@pytest.mark.parametrize("own", FORMATS, ids=str)
def test_a_segment_is_read_as_it_grows(own, tmp_path, totals):
    is_5 = own.release == "5.0"
    workloads = [
        *random_workloads(3, statements=200, vectors=is_5),
        many_columns(),
        many_clustering_columns(),
    ]
    tables = [workload.table for workload in workloads]
    with node_of(own, tmp_path / "node") as node:
        for workload in workloads:
            workload.create(node.client)
        samples.write(node, vectors=is_5)
        reader = logs.Reader(tmp_path / "warehouse", node.schema_file("ks", *(w.keyspace for w in workloads)))

        seen, offsets = set(), []
        for half in range(2):
            for workload in workloads:
                workload.send(node.client, half, 2)
            node.order("sync")
            (completed, (_, mark)), (_, (offset,)) = node.indexes().items()
            offsets.append(int(offset))
            new = {one for one in parts.deliveries(node) if one[2][0] in tables} - seen
            seen |= new
            summary = reader.run(node).tables
            writes = len({write for _, _, write in new})
            assert sum(summary[name].logged for name in tables) == writes
            assert sum(summary[name].duplicates for name in tables) == len(new) - writes
        assert (mark, offsets[0] < offsets[1]) == ("COMPLETED", True)
        assert reader.run(node).run is None

        header = completed.read_bytes()[:200]
        assert struct.unpack_from(">i", header) == (own.version,)
        assert (f"{own.compressor}Compressor".encode() if own.compressor else b"{}") in header

        counts = totals["formats"]
        counts[f"{own}: cells and tombstones read alike"] = len(parts.agreed(node, reader.schema))
        counts[f"{own}: images alike"] = logs.alike(workloads, reader.log)["images"]
        sampled = [f"ks.{name}" for name in ("types", "collections", "events", "altered")]
        counts[f"{own}: rows verified"] = logs.matching_rows(reader.verify(node, *tables, *sampled))


@pytest.mark.parametrize("own", [Format("5.0", None, 8), Format("4.1", "LZ4")], ids=str)
def test_a_node_is_killed_and_started_again(own, tmp_path):
    """Its replay marks the segment as completed, and puts the file's length in the index."""
    inserts = [[f"INSERT INTO crash.t (k, v) VALUES ({n}, {n}) USING @"] for n in range(4)]
    workload = scripted("crash", "k int PRIMARY KEY, v int", inserts)
    with node_of(own, tmp_path / "node", RESTARTABLE) as node:
        workload.create(node.client)
        node.order("complete")
        reader = logs.Reader(tmp_path / "warehouse", node.schema_file("crash"))
        workload.send(node.client, 0, 4)
        node.order("sync")
        assert reader.run(node).tables["crash.t"].logged == 1

        workload.send(node.client, 1, 4)
        node.order("sync")
        [(segment, index)] = node.indexes().items()
        workload.send(node.client, 2, 4)
        if not own.compressor:  # A compressed section is in the node's memory until it is synced.
            node.order("mark")
        node.kill()
        assert node.indexes() == {segment: index}

        node.start()
        assert node.indexes() == {segment: [str(segment.stat().st_size), "COMPLETED"]}
        workload.send(node.client, 3, 4)
        node.order("sync")
        survivors = [0, 1, 3] if own.compressor else [0, 1, 2, 3]
        assert sorted(row["k"] for row in node.client.select("SELECT k FROM crash.t", START)) == survivors

        summary = reader.run(node)
        assert summary.warnings == []
        assert (summary.tables["crash.t"].logged, summary.tables["crash.t"].duplicates) == (
            len(survivors) - 1,
            0,
        )
        assert sorted(project(reader.log("crash.t"), "k", "op")) == [
            (k, op) for k in survivors for op in (2, 9)
        ]
        assert logs.matching_rows(reader.verify(node, "crash.t")) == len(survivors)
