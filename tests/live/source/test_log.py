"""Following a log: images, stragglers, generations, restarts and the TTL."""

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest

import cdclog
from cdclog import PlatformError
from cdclog.pipeline import runner
from cdclog.times import SECOND
from tests.support.installed import CDCLOG
from tests.support.live.servers import running, wait_for
from tests.support.live.stand_in import now
from tests.support.ring import Ring
from tests.support.scripts import project

PRE, UPDATE, INSERT, DELETE, POST = 0, 1, 2, 3, 9
DAY = 86_400 * SECOND
IMAGES = {"preimage": "full", "postimage": True}


def put(text, ck=0, operation=INSERT):
    return operation, {"ck": ck, "v": f"'{text}'"}


def streams(site, table):
    return dict(project(site.rows("show", f"ks.{table}"), "v", "cdc$stream_id"))


def test_a_cold_start_then_a_straggler(cluster, site):
    cluster.create("story", ttl=0)
    cluster.log("story", now() - 300 * DAY, 1, put("first"))
    cluster.log("story", last := now() - SECOND, 1, put("third", operation=UPDATE))

    site.pull("story", **IMAGES)

    # A year of history costs one read of each of the eight streams.
    assert cluster.reads("story") == 8
    assert project(site.rows("show", "ks.story"), "op", "v") == [
        *((INSERT, "first"), (POST, "first")),
        *((PRE, "first"), (UPDATE, "third"), (POST, "third")),
    ]

    cluster.log("story", last - 1, 1, put("second", operation=UPDATE))
    cluster.log("story", now(), 1, (DELETE, {"ck": 0}))
    counts = site.pull("story").tables["ks.story"]

    assert (counts.logged, counts.late, counts.duplicates) == (2, 1, 1)
    assert project(site.rows("show", "ks.story"), "op", "v")[2:] == [
        *((PRE, "first"), (UPDATE, "second"), (POST, "second")),
        *((PRE, "second"), (UPDATE, "third"), (POST, "third")),
        *((PRE, "third"), (DELETE, None)),
    ]


def test_progress_moves_when_every_stream_is_idle_and_stops_short_of_now(cluster, site, configure):
    configure(confidence_window=3600)
    cluster.create("idle")
    cluster.log("idle", now() - 60 * SECOND, 1, put("too recent"))
    for run in (1, None):  # The first creates the table.
        before, summary = now(), site.pull("idle")
        assert (summary.run, summary.input.records) == (run, 0)
        assert before - 1000 <= site.read_until() + 3600 * SECOND <= now()


def test_polls_of_an_overlap_that_is_stored_are_idle_and_leak_nothing(cluster, site, configure, caplog):
    def held():
        return threading.active_count(), psutil.Process().num_fds()

    configure(overlap=3600)
    cluster.create("polled")
    cluster.log("polled", written := now(), 1, put("stored"), put("too", ck=1))
    site.pull("polled")
    assert site.pull("polled").run is None
    threads, files = held()

    caplog.clear()
    with caplog.at_level(logging.INFO, "cdclog"):
        assert {site.pull("polled").run for _ in range(50)} == {None}

    assert not [record for record in caplog.records if record.name.startswith("cdclog")]
    wait_for("the driver to let go", lambda: held()[0] <= threads and held()[1] <= files, pause=0.1)
    cluster.log("polled", written - 1, 2, put("late"))
    assert site.pull("polled").tables["ks.polled"].logged == 1


@contextmanager
def once_planned(action):
    """Does something after a run has planned, and before its tasks read."""

    def ingest(run):
        action()
        return real(run)

    real = runner.ingest
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "ingest", ingest)
        yield


def test_a_generation_change_in_mid_read(cluster, site):
    cluster.create("moves")
    expected = {}

    def write(age):
        expected.update(
            {f"{age} {pk}": cluster.log("moves", now(), pk, put(f"{age} {pk}")) for pk in range(8)}
        )

    def change():
        write("last")
        cluster.announce(Ring(now() // 1000 + 1, size=8))
        write("new")

    write("old")
    with once_planned(change):
        assert site.pull("moves").tables["ks.moves"].logged == 8

    assert site.pull("moves").tables["ks.moves"].logged == 16

    assert streams(site, "moves") == expected
    generations = cdclog.list_generations(warehouse=site.warehouse)
    assert [(g.streams, g.origin) for g in generations] == [(8, "imported"), (16, "imported")]


def test_tablets_that_split(cluster, site):
    cluster.create("tablets")
    expected = {}
    for size, age in ((2, 600), (4, 300)):
        cluster.announce(Ring(now() // 1000 - age * 1000, size, is_tablets=True), "tablets")
        for pk in range(8):
            text = f"{pk} among {size}"
            expected[text] = cluster.log("tablets", now() - (age - 1) * SECOND, pk, put(text))

    site.pull("tablets")

    assert streams(site, "tablets") == expected
    generations = cdclog.list_generations(warehouse=site.warehouse)
    assert [g.streams for g in generations if g.table == "ks.tablets"] == [2, 4]


def test_a_restart_in_mid_read_loses_and_repeats_nothing(cluster, site, configure):
    cluster.create("restarts")
    written = [(pk, ck, f"{pk}.{ck}") for pk in range(60) for ck in range(3)]
    for pk in range(60):
        cluster.log("restarts", now(), pk, *(put(f"{pk}.{ck}", ck) for ck in range(3)))
    configure(page_size=2, rate_limit=8, retries=30)

    with ThreadPoolExecutor(1) as pool:
        pull = pool.submit(site.pull, "restarts")
        wait_for("the first pages", lambda: pull.done() or cluster.reads("restarts") > 10, pause=0.1)
        cluster.close()
        cluster.start()
        summary = pull.result()

    assert cluster.reads("restarts") > 10, "the read was over before the restart"
    assert summary.input.records == len(written)
    assert sorted(project(site.rows("show", "ks.restarts"), "pk", "ck", "v")) == written


def test_a_node_that_stays_down_fails_the_run_and_moves_no_progress(cluster, site, configure):
    cluster.create("down")
    cluster.log("down", now(), 1, put("kept"))
    configure(retries=1, overlap=0)
    try:
        with (
            once_planned(cluster.close),
            pytest.raises(PlatformError, match=r"^cannot read the cluster at .*$"),
        ):
            site.pull("down")
        with pytest.raises(PlatformError, match="cannot read the cluster") as while_planning:
            site.pull("down")
        assert while_planning.value.run is None
    finally:
        cluster.start()

    assert site.pull("down").tables["ks.down"].logged == 1


def test_follow_outlives_a_restart_of_the_node(cluster, site, configure):
    def has_published(runs):
        assert process.poll() is None, log.read_text()
        return log.read_text().count("Report: ") >= runs

    cluster.create("followed")
    cluster.log("followed", now(), 1, put("before"))
    configure(retries=0, overlap=3600)
    words = [*CDCLOG, "run", site.address("followed"), "--follow", "--every", "1s", *site.options]
    with running(words, log := site.root / "follow.log") as process:
        wait_for("the first run", lambda: has_published(1), seconds=300)
        cluster.close()
        try:
            wait_for("a failed poll", lambda: "trying again" in log.read_text(), seconds=300)
        finally:
            cluster.start()
        cluster.log("followed", now(), 2, put("after"))
        wait_for("the second run", lambda: has_published(2), seconds=300)
        process.terminate()
        assert process.wait(120) == 0
    assert sorted(project(site.rows("show", "ks.followed"), "pk", "v")) == [(1, "before"), (2, "after")]


def test_a_consistency_level_that_one_node_cannot_meet(cluster, site, configure):
    cluster.create("strict")
    configure(consistency="TWO", retries=0)
    with pytest.raises(PlatformError, match="Cannot achieve consistency level TWO"):
        site.pull("strict")


def test_rows_that_the_ttl_has_eaten_fail_the_run(cluster, site):
    cluster.create("eaten")
    site.pull("eaten")
    position = site.read_until()
    cluster.set_ttl("eaten", 2)
    cluster.log("eaten", now(), 1, put("lost"))
    wait_for("the row to expire", lambda: not cluster.select_json("eaten_scylla_cdc_log"), pause=0.2)

    code, _, err = site.command("run", site.address("eaten"))

    assert code == 2
    assert "the log's TTL has run out on rows that were not read" in err
    assert site.read_until() == position

    cluster.set_ttl("eaten", 86_400)
    cluster.log("eaten", since := now(), 2, put("after the gap"))
    time.sleep(0.01)
    site.pull(f"eaten?since={since}")
    assert project(site.rows("show", "ks.eaten"), "v") == [("after the gap",)]


def test_a_renamed_key_empties_a_range_delete_and_the_partition_stays(cluster, site):
    cluster.create("renamed")
    cluster.log("renamed", now(), 1, put("kept", ck=9))
    site.pull("renamed")
    cluster.log("renamed", now(), 1, (5, {"ck": 1}), (7, {"ck": 2}))
    cluster.execute(
        "ALTER TABLE ks.renamed RENAME ck TO place",
        "ALTER TABLE ks.renamed_scylla_cdc_log DROP ck",
        "ALTER TABLE ks.renamed_scylla_cdc_log ADD place int",
    )
    cluster.log("renamed", now(), 1, (INSERT, {"place": 10, "v": "'new'"}))

    with pytest.raises(cdclog.InputError, match=r"no bound on either side.* --on-error quarantine"):
        site.pull("renamed")
    assert site.pull("renamed", on_error="quarantine").rejected == 2

    assert project(site.rows("state", "ks.renamed"), "place", "v") == [(9, "kept"), (10, "new")]


def test_the_schema_follows_the_cluster(cluster, site):
    cluster.execute('CREATE TYPE ks."Place" (town text)')
    cluster.create(
        "grows",
        'v text, "At" "Place"',
        'v text, "cdc$deleted_v" boolean, "At" frozen<"Place">, "cdc$deleted_At" boolean, '
        '"cdc$deleted_elements_At" frozen<set<smallint>>',
    )
    cluster.log("grows", now(), 1, (UPDATE, {"ck": 0, "v": "'a'", "At": "{town: 'Ely'}"}))
    site.pull("grows", **IMAGES)
    cluster.execute(
        'ALTER TYPE ks."Place" ADD zip int',
        "ALTER TABLE ks.grows DROP v",
        "ALTER TABLE ks.grows ADD w int",
        'ALTER TABLE ks.grows_scylla_cdc_log DROP (v, "cdc$deleted_v")',
        'ALTER TABLE ks.grows_scylla_cdc_log ADD (w int, "cdc$deleted_w" boolean)',
    )
    cluster.log("grows", now(), 1, (UPDATE, {"ck": 0, "w": 7, "At": "{zip: 5}"}))

    site.pull("grows")

    last = site.rows("show", "ks.grows")[-1]
    assert "v" not in last
    assert project([last], "op", "w", "At") == [(POST, 7, {"town": "Ely", "zip": 5})]
