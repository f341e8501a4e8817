"""Three replicas, of which one is stopped for a while and catches up through hints and a repair."""

from collections import Counter
from types import SimpleNamespace

import pytest

from tests.support.live.commitlog import logs, parts
from tests.support.live.commitlog.nodes import await_each_other, cdc_cluster, compression
from tests.support.live.commitlog.workloads import START, random_workloads, scripted
from tests.support.live.oracle.client import ALL, QUORUM
from tests.support.live.servers import wait_for
from tests.support.model import SECOND

# A third is for all the nodes, a third reaches the last one as hints, and a third only by repair.
REQUESTS = [
    *([f"INSERT INTO worn.t (k, c, v, w) VALUES (0, {c}, 'early', 'early') USING @"] for c in range(6)),
    *([f"UPDATE worn.t USING @ SET v = 'hinted' WHERE k = 0 AND c = {c}"] for c in range(6)),
    ["UPDATE worn.t USING @ AND TTL 3 SET v = 'brief' WHERE k = 1 AND c = 1"],
    ["UPDATE worn.t USING @ SET w = 'meanwhile' WHERE k = 1 AND c = 1"],
    ["INSERT INTO worn.t (k, c, v, w) VALUES (2, 1, 'overwritten', 'kept') USING @"],
    ["UPDATE worn.t USING @ SET v = 'newer' WHERE k = 2 AND c = 1"],
    ["DELETE FROM worn.t USING @ WHERE k = 0 AND c >= 1 AND c <= 4"],
    ["DELETE FROM worn.t USING @ WHERE k = 0 AND c >= 2 AND c <= 3"],
]
EXPIRED, OVERWRITTEN, SPLIT = 12, 14, 16


def writes_of(deliveries):
    return {write for _, _, write in deliveries}


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """One warehouse follows it all, in three runs. Another reads it in one, at the end."""
    folder = tmp_path_factory.mktemp("cluster")
    worn = scripted("worn", "k int, c int, v text, w text, PRIMARY KEY (k, c)", REQUESTS)
    workloads = [worn, *random_workloads(4, statements=300)]
    with cdc_cluster(folder, [compression(None), compression("LZ4"), compression(None)]) as nodes:
        first, second, last = nodes
        for workload in workloads:
            workload.create(first.client, replicas=3)
        await_each_other(nodes)
        schema = first.schema_file(*(workload.keyspace for workload in workloads))
        following, at_once = (logs.Reader(folder / name, schema) for name in ("following", "at-once"))

        def send(third, coordinator, consistency):
            coordinator.client.consistency = consistency
            for workload in workloads:
                workload.send(coordinator.client, third, 3)

        def delivered(*among):
            for node in among:
                node.order("sync")
            return set().union(*map(parts.deliveries, among))

        def run(*running):
            found = delivered(*running)
            return SimpleNamespace(deliveries=found, summary=following.run(*nodes))

        send(0, last, ALL)
        before_stop = delivered(last)
        last.close()
        await_each_other([first, second])
        send(1, first, QUORUM)
        hinted = writes_of(delivered(first))
        second.order("hints off")
        send(2, second, QUORUM)
        while_stopped = run(first, second)
        while_stopped.deliveries |= before_stop
        logs_then = {workload.table: following.log(workload.table) for workload in workloads}

        last.start()
        await_each_other(nodes)
        wait_for("the hints", lambda: writes_of(delivered(last)) >= hinted, seconds=120, pause=1)
        after_hints = run(*nodes)
        missed = writes_of(after_hints.deliveries) - writes_of(delivered(last))
        for workload in workloads:
            for node in (first, second):
                node.order(f"compact {workload.keyspace}")
            last.order(f"repair {workload.keyspace}")
        after_repair = run(*nodes)
        yield SimpleNamespace(
            nodes=nodes,
            workloads=workloads,
            tables=[workload.table for workload in workloads],
            missed=missed,
            runs=[while_stopped, after_hints, after_repair],
            logs_then=logs_then,
            following=following,
            at_once=at_once,
            summary_at_once=at_once.run(*nodes),
        )


def counted(summary):
    tables = summary.tables.values()
    return Counter(logged=sum(own.logged for own in tables), duplicates=sum(own.duplicates for own in tables))


def test_every_write_is_logged_once(story, totals):
    while_stopped, after_hints, after_repair = (run.deliveries for run in story.runs)
    writes = len(writes_of(while_stopped))
    hints, repaired = len(after_hints - while_stopped), len(after_repair - after_hints)
    assert min(hints, repaired, len(story.missed)) > 50
    assert [counted(run.summary) for run in story.runs] == [
        Counter(logged=writes, duplicates=len(while_stopped) - writes),
        Counter(logged=0, duplicates=hints),
        Counter(logged=0, duplicates=repaired),
    ]
    assert counted(story.summary_at_once) == Counter(logged=writes, duplicates=len(after_repair) - writes)
    assert story.summary_at_once.tables["worn.t"].logged == len(REQUESTS)
    totals["three replicas"].update(
        {"writes": writes, "deliveries": len(after_repair), "by hints": hints, "by repair": repaired}
    )


def test_the_repair_sent_what_compaction_had_left(story):
    """Without this, the other tests could pass on whole copies alone."""
    last = story.nodes[-1]
    found = [part for part in parts.agreed(last, story.following.schema) if part.table == "worn.t"]

    def of(request):
        own = (part for part in found if part.timestamp == (START + 2 * request) * SECOND)
        # Each of the other nodes may have sent it.
        return list(dict.fromkeys((part.kind, part.column, int(part.clustering[0], 16)) for part in own))

    assert of(EXPIRED) == [("dead cell", "v", 1)]
    assert of(OVERWRITTEN) == [("marker", None, 1), ("live cell", "w", 1)]
    assert [(kind, c) for kind, _, c in of(SPLIT)] == [
        *(("start inclusive", 1), ("end exclusive", 2)),
        *(("start exclusive", 3), ("end inclusive", 4)),
    ]


@pytest.mark.parametrize("reader", ["following", "at_once"])
def test_copies_and_fragments_change_no_row(story, reader):
    for table in story.tables:
        assert repr(getattr(story, reader).log(table)) == repr(story.logs_then[table]), table


def test_the_log_is_that_of_the_statements_read_as_cql(story, totals):
    totals["three replicas"]["images alike"] = logs.alike(story.workloads, story.following.log)["images"]
    images = [row for row in story.following.log("worn.t") if row["k"] == 1 and row["cdc$operation"] == 9]
    assert [(row["v"], row["w"]) for row in images] == [("brief", None), ("brief", "meanwhile")]


def test_verify_finds_no_difference(story):
    assert logs.matching_rows(story.following.verify(story.nodes[0], *story.tables)) >= 4


def test_the_repaired_node_alone_gives_the_table(story, tmp_path):
    """Its log lacks what was overwritten while it was away, but ends in the same rows."""
    last, alone = story.nodes[-1], logs.Reader(tmp_path / "warehouse", story.following.schema)
    alone.run(last)
    assert logs.matching_rows(alone.verify(last, *story.tables)) >= 4
