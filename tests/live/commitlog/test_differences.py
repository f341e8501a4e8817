"""Each comparison catches a planted difference, and the listed ones are as the manual says."""

import pytest

import cdclog
from cdclog.errors import QualityError
from tests.support.live.commitlog import logs, parts
from tests.support.live.commitlog.nodes import cdc_node
from tests.support.live.commitlog.workloads import START, Step, Trait, Workload, scripted
from tests.support.local_site import without_jvm
from tests.support.model import SECOND
from tests.support.scripts import command, project

NOW = START * SECOND
COLUMNS = "k int, c int, v int, l list<int>, PRIMARY KEY (k, c)"


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with cdc_node(tmp_path_factory.mktemp("node")) as own:
        yield own


def read(node, folder, keyspace):
    node.order("sync")
    (folder / "schema.cql").write_text(node.describe(keyspace), encoding="utf-8")
    (reader := logs.Reader(folder / "warehouse", folder / "schema.cql")).run(node)
    return reader


def test_verify_fails_on_writes_that_were_not_read(node, tmp_path):
    rows = [[f"INSERT INTO planted.t (k, c, v, l) VALUES ({k}, 0, 1, [1, 2]) USING @"] for k in range(4)]
    workload = scripted("planted", COLUMNS, rows)
    workload.create(node.client)
    workload.send(node.client)
    reader = read(node, tmp_path, "planted")
    assert logs.matching_rows(reader.verify(node, "planted.t")) == 4

    using = f"USING TIMESTAMP {NOW + 10 * SECOND}"
    for statement in [
        f"UPDATE planted.t {using} SET v = 2 WHERE k = 0 AND c = 0",
        f"UPDATE planted.t {using} SET l = [2, 1] WHERE k = 1 AND c = 0",
        f"DELETE FROM planted.t {using} WHERE k = 2",
        f"INSERT INTO planted.t (k, c) VALUES (9, 0) {using}",
    ]:
        node.client.execute(statement, START)
    found = (verified := reader.verify(node, "planted.t")).tables["planted.t"]
    assert not verified.passed
    assert (found.matching, found.differing, found.missing, found.extra) == (1, 2, 1, 1)
    with without_jvm():
        code, out, _ = command(
            "verify", node.url("planted.t"), "--settle", "0", "--warehouse", reader.warehouse
        )
    assert code == QualityError.exit_code
    assert "v is 1, and 2 on the cluster" in out

    node.order("sync")
    reader.run(node)
    assert logs.matching_rows(reader.verify(node, "planted.t")) == 4


@pytest.fixture(scope="module")
def compared(node, tmp_path_factory):
    requests = [
        ["UPDATE compared.t USING @ AND TTL 101 SET v = 1, l = l + [1, 2] WHERE k = 1 AND c = 1"],
        ["UPDATE compared.t USING @ SET v = 2 WHERE k = 1 AND c = 1"],
    ]
    workload = scripted("compared", COLUMNS, requests)
    workload.lists = frozenset("l")
    workload.create(node.client)
    workload.send(node.client)
    return workload, read(node, tmp_path_factory.mktemp("compared"), "compared")


def changed(rows, number, **cells):
    return [row | cells if n == number else row for n, row in enumerate(rows)]


# Its rows are an update, a post-image, a pre-image, an update and a post-image.
PLANTED = {
    "a post-image's value": (lambda rows: changed(rows, 4, v=3), set(Trait)),
    "a list's order": (lambda rows: changed(rows, 1, l=rows[1]["l"][::-1]), set(Trait)),
    "a missing post-image": (lambda rows: rows[:-1], {Trait.ONE_KEY_RANGE, Trait.SEVERAL_TIMES}),
    "a pre-image's value": (lambda rows: changed(rows, 2, v=None), {Trait.SEVERAL_TIMES}),
    "a delta's TTL": (lambda rows: changed(rows, 0, **{"cdc$ttl": 100}), set()),
    "a write logged twice": (lambda rows: rows + rows[:2], {Trait.ONE_KEY_RANGE, Trait.SEVERAL_TIMES}),
}


@pytest.mark.parametrize("name", PLANTED)
def test_the_comparison_of_logs_catches(compared, name):
    """Whatever the request, if it is plain; and with each allowance, all that this does not cover."""
    (workload, reader), (plant, caught_with) = compared, PLANTED[name]
    rows, from_cql = reader.log("compared.t"), logs.read_as_cql(workload)
    assert logs.compare(workload, rows, from_cql)[0] == []
    for traits in [(), *([trait] for trait in caught_with)]:
        steps = [Step(step.timestamp, step.requests, frozenset(traits)) for step in workload.accepted]
        allowing = Workload("compared", workload.ddl, [], workload.lists, steps)
        assert logs.compare(allowing, plant(rows), from_cql)[0], traits


@pytest.mark.parametrize("field", parts.Part._fields)
def test_the_comparison_of_readers_catches_a_change_of(node, compared, field):
    [file] = node.indexes()
    theirs = [part for part in parts.read_by_cassandra(node, file) if part.table == "compared.t"]
    ours = parts.read_by_decoder(parts.tables_of(compared[1].schema), file)
    assert parts.differences(ours, theirs) == []
    assert parts.differences(ours[:-1], theirs)
    at = next(n for n, part in enumerate(ours) if part.path)
    ours[at] = ours[at]._replace(**{field: getattr(ours[at], field) * 2})
    assert parts.differences(ours, theirs)


def at(micros):
    return f"USING TIMESTAMP {NOW + micros}"


def batch(*statements):
    return f"BEGIN BATCH {'; '.join(statements)}; APPLY BATCH"


def put(micros, change, more=""):
    return f"UPDATE listed.t {at(micros)} {more} SET {change} WHERE k = ? AND c = 1"


# The requests, and the operation and `v` of each row of the log: from segments, and from CQL.
LISTED = {
    "two requests at one timestamp are one write": (
        [put(0, "v = 1"), put(0, "v = 1, l = [1]")],
        [(1, 1), (9, 1)],
        [(1, 1), (9, 1), (0, 1), (1, 1), (9, 1)],
    ),
    "a row that its own batch deletes is not logged": (
        [batch(put(0, "v = 1"), f"DELETE FROM listed.t {at(1)} WHERE k = ?")],
        [(4, None)],
        [(1, 1), (9, 1), (4, None)],
    ),
    "a range of one key stays a range": (
        [put(0, "v = 1"), f"DELETE FROM listed.t {at(1)} WHERE k = ? AND c >= 1 AND c <= 1"],
        [(1, 1), (9, 1), (5, None), (7, None)],
        [(1, 1), (9, 1), (0, 1), (3, None)],
    ),
    "a TTL counts from the server's clock": (
        [put(-100 * SECOND, "v = 1", "AND TTL 5"), put(0, "v = 2")],
        [(1, 1), (9, 1), (0, 1), (1, 2), (9, 2)],
        [(1, 1), (9, 1), (1, 2), (9, 2)],
    ),
}
ORDERED = [put(1, "l = l + [1]"), put(0, "l = l + [2]")]
TIED = [put(0, "v = 1", "AND TTL 86400"), put(0, "v = null")]
CONDITIONAL = [f"INSERT INTO listed.t (k, c, v) VALUES (?, 1, {v}) IF NOT EXISTS" for v in (1, 2)]


@pytest.fixture(scope="module")
def both_logs(node, tmp_path_factory):
    """Gives the two logs of some requests, which have had a partition to themselves."""
    cases = [*(requests for requests, _, _ in LISTED.values()), ORDERED, TIED, CONDITIONAL]
    statements = [own.replace("?", str(k)) for k, requests in enumerate(cases) for own in requests]
    workload = scripted("listed", COLUMNS, [])
    workload.create(node.client)
    for statement in statements:
        node.client.execute(statement, START)
    from_segments = read(node, tmp_path_factory.mktemp("listed"), "listed").log("listed.t")
    script = workload.script + "".join(f"{statement};\n" for statement in statements)
    both = from_segments, cdclog.simulate(script, **logs.IMAGES)["listed.t"].to_pylist()
    return lambda requests: [[row for row in rows if row["k"] == cases.index(requests)] for rows in both]


@pytest.mark.parametrize("name", LISTED)
def test_listed_difference(both_logs, name):
    requests, *expected = LISTED[name]
    assert [project(rows, "op", "v") for rows in both_logs(requests)] == expected


def test_a_list_is_in_the_order_of_arrival(both_logs):
    assert [[value for _, value in rows[-1]["l"]] for rows in both_logs(ORDERED)] == [[1, 2], [2, 1]]


def test_a_delete_that_looks_like_a_compacted_cell_is_ignored(node, both_logs):
    from_segments, from_cql = both_logs(TIED)
    assert project(from_segments, "op", "v") == [(1, 1), (9, 1)]
    assert project(from_cql, "op", "v")[-1] == (9, None)
    assert node.client.select(f"SELECT v FROM listed.t WHERE k = {from_cql[0]['k']}", START) == []


def test_only_a_condition_that_holds_is_logged(both_logs):
    assert [project(rows, "op", "v") for rows in both_logs(CONDITIONAL)] == [[(2, 1), (9, 1)]] * 2
