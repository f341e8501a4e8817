"""Compares the log from a node's segments with that from the same statements, read as CQL."""

from collections import Counter, defaultdict

import cdclog
from tests.support.live.commitlog.workloads import Trait
from tests.support.local_site import with_stand_ins, without_jvm
from tests.support.scripts import micros

IMAGES = {"preimage": "full", "postimage": True}
PRE_IMAGE, POST_IMAGE = 0, 9
_PLACE = ("cdc$batch_seq_no", "cdc$end_of_batch")


class Reader:
    """A warehouse that is filled by the real stages and checks, with no Spark."""

    def __init__(self, warehouse, schema):
        self.warehouse, self.schema = warehouse, schema

    def run(self, *nodes):
        with without_jvm(), with_stand_ins():
            folders = [node.cdc_raw for node in nodes]
            return cdclog.run(folders, schema=self.schema, warehouse=self.warehouse, **IMAGES)

    def log(self, table):
        with without_jvm():
            return cdclog.show(table, warehouse=self.warehouse).to_pylist()

    def verify(self, node, *tables):
        with without_jvm():
            return cdclog.verify(list(map(node.url, tables)), settle="0", warehouse=self.warehouse)


def matching_rows(verified):
    """How many rows `verify` has compared, once it is found to have left out none and faulted none."""
    assert {name: own for name, own in verified.tables.items() if not own.passed} == {}
    assert verified.passed
    assert not any(count for own in verified.tables.values() for count in own.left_out.values())
    return sum(own.matching for own in verified.tables.values())


def alike(workloads, log_of):
    """Counts of what was compared, once each log is found to be that of its statements read as CQL."""
    counts = Counter()
    for workload in workloads:
        differences, own = compare(workload, log_of(workload.table), read_as_cql(workload))
        assert differences[:1] == []
        assert own["images"]
        counts += own
    return counts


def read_as_cql(workload):
    return cdclog.simulate(workload.script, **IMAGES)[workload.table].to_pylist()


def _spelled(row, lists):
    """Without the last bits of cdc$time, and without list keys. As text, NaN is NaN and -0.0 is not 0.0."""
    own = {name: value for name, value in row.items() if value is not None and name != "cdc$time"}
    for name in lists:
        if name in own:
            own[name] = [value for _, value in own[name]]
        if (removed := f"cdc$deleted_elements_{name}") in own:
            own[removed] = len(own[removed])
    return {name: value if name == "cdc$operation" else repr(value) for name, value in own.items()}


def _batches(rows, lists):
    """By timestamp and stream. Where partitions share both, their CDC batches are in an order of our own."""
    by_time, found = defaultdict(list), defaultdict(list)
    for row in rows:
        by_time[row["cdc$time"], row["cdc$stream_id"]].append(row)
    for (_, stream), batch in by_time.items():
        found[micros(batch[0]), stream].append([_spelled(row, lists) for row in batch])
    return found


def _only(operations, batches):
    rows = (row for batch in batches for row in batch if row["cdc$operation"] in operations)
    return sorted(([item for item in row.items() if item[0] not in _PLACE] for row in rows), key=repr)


def compare(workload, from_segments, from_cql):
    """The differences, and counts of what was compared. A CDC batch must be the same in every cell, unless:

    - its request deletes something that it writes, which then never reaches a segment. The segments may lack
      post-images, but may give none of their own.
    - its request deletes a range of just one whole key. As CQL, that is a row delete, with a pre-image.
    - its request has several timestamps. It is then several writes, whose deltas may be arranged otherwise.
    """
    ours, theirs = _batches(from_segments, workload.lists), _batches(from_cql, workload.lists)
    traits, differences, counts = workload.traits(), [], Counter()
    for key in sorted(ours.keys() | theirs.keys()):
        one, other = sorted(ours[key], key=repr), sorted(theirs[key], key=repr)
        trait = None if one == other else min(traits.get(key[0], ()), key=list(Trait).index, default=None)
        counts[f"CDC batches {f'that differ as their request {trait.value}' if trait else 'alike'}"] += len(
            other
        )
        if trait:
            kinds = [PRE_IMAGE, POST_IMAGE] if trait is Trait.SEVERAL_TIMES else [POST_IMAGE]
            one, other = _only(kinds, one), _only(kinds, other)
            other = [image for image in other if image in one or trait is not Trait.SHADOWS]
        counts["images"] += len(one if trait else _only([PRE_IMAGE, POST_IMAGE], one))
        if one != other:
            differences.append(
                f"{workload.table} at {key[0]}: the segments give {one}, and CQL gives {other}"
            )
    return differences, counts
