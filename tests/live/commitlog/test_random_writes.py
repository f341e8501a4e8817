"""Random statements go to a node, and the real commands, on Spark, read them back from its segments."""

import subprocess
from collections import Counter
from functools import partial
from types import SimpleNamespace

import pytest

import cdclog
from tests.support.live.commitlog import logs, parts
from tests.support.live.commitlog.nodes import cdc_node
from tests.support.live.commitlog.workloads import random_workloads
from tests.support.site import CDCLOG


def command(*words):
    return subprocess.run([*CDCLOG, *map(str, words)], capture_output=True, text=True)


@pytest.fixture(scope="module")
def counts(totals):
    return totals["random statements"]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    workloads = random_workloads(50, statements=460)
    with cdc_node(tmp_path_factory.mktemp("node")) as node:
        for workload in workloads:
            workload.create(node.client)
        for workload in workloads:
            workload.send(node.client)
        node.order("sync")
        schema = node.schema_file(*(workload.keyspace for workload in workloads))
        yield SimpleNamespace(node=node, workloads=workloads, schema=schema)


@pytest.fixture(scope="module")
def warehouse(written, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run") / "warehouse"
    options = ["--schema", written.schema, "--preimage", "full", "--postimage", "--warehouse", folder]
    done = command("run", written.node.cdc_raw, *options)
    assert done.returncode == 0, done.stderr
    return folder


def log_of(warehouse, table):
    return cdclog.show(table, warehouse=warehouse).to_pylist()


def test_the_decoder_agrees_with_cassandras_reader(written, counts):
    found = parts.agreed(written.node, written.schema)
    counts["cells and tombstones that CommitLogReader reads alike"] = len(found)
    assert {part.table for part in found} == {workload.table for workload in written.workloads}
    assert {part.kind for part in found} == {
        *("marker", "live cell", "dead cell", "collection tombstone", "row delete", "partition delete"),
        *("start inclusive", "start exclusive", "end inclusive", "end exclusive"),
    }


def test_the_log_is_that_of_the_statements_read_as_cql(written, warehouse, counts):
    counts.update(sum((own.counts for own in written.workloads), Counter()), schemas=len(written.workloads))
    counts.update(logs.alike(written.workloads, partial(log_of, warehouse)))
    assert counts["statements"] >= 20_000
    assert counts["images"] >= 20_000
    assert counts["CDC batches alike"] > 0.85 * sum(n for name, n in counts.items() if "CDC batches" in name)


def test_each_write_is_one_cdc_batch(written, warehouse):
    writes = {write for _, _, write in parts.deliveries(written.node)}
    tables = [workload.table for workload in written.workloads]
    logged = {name: sum(row["cdc$batch_seq_no"] == 0 for row in log_of(warehouse, name)) for name in tables}
    assert logged == Counter(table for table, _, _ in writes)


def test_verify_finds_no_difference(written, warehouse, counts):
    tables = [workload.table for workload in written.workloads]
    verified = cdclog.verify(list(map(written.node.url, tables)), settle="0", warehouse=warehouse)
    counts["rows that verify finds alike"] = logs.matching_rows(verified)
    assert set(verified.tables) == set(tables)
    assert counts["rows that verify finds alike"] >= 100
