"""When a cluster needs no run. By default a poll stops 30 s short of now, and goes back 60 s."""

import logging
from unittest import mock

import pytest

import cdclog
from cdclog import InputError, PlatformError
from cdclog.options import RunOptions
from cdclog.pipeline.plan import NothingNew, plan
from cdclog.pipeline.runner import run_stages
from cdclog.sources.scylla import client, probe
from cdclog.sources.scylla.client import UnreachableError
from tests.support.fake_cluster import ADDRESS, NOON, SECOND, FakeCluster
from tests.support.local_site import with_stand_ins, without_jvm
from tests.support.ring import Ring


def at(seconds):
    return NOON + seconds * SECOND


@pytest.fixture
def cluster(cluster):
    cluster.columns = "pk int, ck int, v text, PRIMARY KEY (pk, ck)"
    return cluster


@pytest.fixture
def warehouse(site):
    with (
        without_jvm(),
        with_stand_ins(),
        site.open() as opened,
    ):
        yield opened


@pytest.fixture
def poll(cluster, warehouse):
    def at_second(seconds, inputs=(ADDRESS,), **options):
        """The summary of the run that it takes through every stage, or None if there is none."""
        cluster.now = at(seconds)
        run = plan(warehouse, inputs, None, RunOptions(**options))
        return None if isinstance(run, NothingNew) else run_stages(run)

    return at_second


def read_until(site):
    return [table.read_until for table in cdclog.status(warehouse=site.settings.warehouse).tables]


def script(site, cql):
    (file := site.folder / "script.cql").write_text(cql)
    return str(file)


def test_an_idle_poll_moves_the_offset_and_leaves_no_other_trace(cluster, site, warehouse, poll, caplog):
    cluster.write(at(-40), 1, "a", "b")
    cluster.write(at(-35), 2, "c")
    assert poll(0).run == 1
    revision, files = warehouse.state.revision, set(site.folder.rglob("*"))

    caplog.clear()
    with caplog.at_level(logging.INFO, "cdclog"):
        assert poll(5) is None

    assert caplog.messages == []
    assert (warehouse.state.revision, warehouse.state.runs.next_id()) == (revision, 2)
    assert set(site.folder.rglob("*")) == files
    assert read_until(site) == [at(-25)]


def test_an_empty_table_is_created_and_polls_keep_it_ahead_of_the_ttl(site, poll):
    assert poll(0).run == 1
    assert [poll(hours * 3600) for hours in (20, 40, 60)] == [None] * 3
    assert read_until(site) == [at(60 * 3600 - 30)]


@pytest.mark.parametrize("pk", [1, 2])
@pytest.mark.parametrize("micros", [at(-85), at(-40) - 1, at(-40) + 1, at(-25) - 1, at(-25), at(-20) - 1])
def test_a_late_or_new_write_among_stored_ones_starts_one_run(cluster, poll, micros, pk):
    cluster.write(at(-40), 1, "stored")
    poll(0)
    assert poll(5) is None
    cluster.write(micros, pk, "not stored")
    assert poll(10).tables["ks.t"].logged == 1
    assert poll(15) is None


def test_a_late_write_with_the_stream_and_microsecond_of_a_stored_one(cluster, poll):
    cluster.write(at(-40), 1, "stored")
    poll(0)
    ring = cluster.rings[0]
    cluster.write(at(-40), next(pk for pk in range(2, 100) if ring.stream(pk) == ring.stream(1)), "late")
    assert poll(5).tables["ks.t"].logged == 1


def test_an_incomplete_batch_starts_runs_until_it_is_whole(cluster, poll):
    cluster.write(at(-40), 1, "a", "b")
    last_row = cluster.log.pop()
    assert poll(0) and poll(5)
    cluster.log.append(last_row)
    assert poll(10).tables["ks.t"].logged == 1
    assert poll(15) is None


def test_a_quarantined_row_starts_runs_until_it_leaves_the_overlap(cluster, poll):
    cluster.write(at(-40), 1, b"\xff")
    assert [poll(seconds, on_error="quarantine").rejected for seconds in (0, 51)] == [1, 1]
    assert poll(52, on_error="quarantine") is None


def test_a_bad_row_is_never_passed_over(cluster, site, poll):
    poll(0)
    cluster.write(at(-40), 1, b"\xff")
    for seconds in (5, 500):
        with pytest.raises(InputError, match="byte 0xff"):
            poll(seconds)
    assert read_until(site) == [at(-30)]


def test_a_truncate_takes_one_run_and_brings_nothing_back(cluster, site, poll):
    cluster.write(at(-40), 1, "a")
    poll(0)
    poll(0, [script(site, "TRUNCATE ks.t;")])
    assert poll(5).input.records == 0
    assert poll(10) is None


@pytest.mark.parametrize("seconds", [0, 5])
def test_a_new_column_is_published(cluster, warehouse, poll, seconds):
    poll(0)
    cluster.columns = f"added int, {cluster.columns}"
    assert poll(seconds)
    assert "added" in warehouse.state.published().schema.tables["ks.t"].current.by_name
    assert poll(10) is None


def test_other_images_are_published(warehouse, poll):
    poll(0)
    assert poll(5, preimage="full")
    assert warehouse.state.published().schema.tables["ks.t"].current.cdc.preimage == "full"
    assert poll(10, preimage="full") is None


def test_a_new_generation_takes_one_run(cluster, poll):
    poll(0)
    cluster.rings.append(Ring(at(60) // 1000, size=8))
    assert poll(5)
    assert poll(120) is None
    cluster.write(at(100), 1, "a")
    assert poll(150).tables["ks.t"].logged == 1


def test_a_run_scans_only_the_tables_that_are_not_idle(cluster, site, poll, monkeypatch):
    busy = FakeCluster(name="u")
    monkeypatch.setattr(client, "open_session", lambda settings: cluster if settings.port == 9042 else busy)
    inputs = [ADDRESS, "scylla://127.0.0.1:9043/ks.u"]
    cluster.write(at(-40), 1, "stored")
    poll(0, inputs)
    busy.now = at(5)
    busy.write(at(-28), 1, "new")

    summary = poll(5, inputs)

    assert (summary.input.records, list(summary.tables)) == (1, ["ks.u"])
    assert read_until(site) == [at(-25), at(-25)]


def test_a_run_between_its_stages_publishes_and_leaves_the_later_offset(
    cluster, site, warehouse, poll, monkeypatch
):
    poll(0)
    cluster.now = at(5)
    with monkeypatch.context() as patch:
        patch.setattr(probe, "MAX_STREAMS", 0)
        scheduled = plan(warehouse, [ADDRESS])

    assert poll(100) is None

    assert run_stages(scheduled).run == 2
    assert read_until(site) == [at(70)]


def test_a_poll_does_not_pass_rows_that_an_unpublished_run_has_planned(cluster, warehouse, poll):
    poll(0)
    cluster.write(at(-28), 1, "a")
    cluster.now = at(5)
    plan(warehouse, [ADDRESS])
    assert poll(500).tables["ks.t"].logged == 1


def test_an_idle_log_costs_one_request_for_64_streams(cluster, poll):
    cluster.rings = [Ring(at(-3600) // 1000, size=128)]
    poll(0)
    cluster.requests.clear()
    assert poll(5) is None
    assert [len(request.values[0]) for request in cluster.log_requests()] == [64] * 4


def test_a_busy_log_costs_two_rows(cluster, warehouse, poll):
    cluster.rings = [Ring(at(-3600) // 1000, size=128)]
    poll(0)
    for pk in range(200):
        cluster.write(at(-50 + pk % 30), pk, "a")
    cluster.now, cluster.requests, cluster.log_rows_read = at(10), [], 0
    assert not isinstance(plan(warehouse, [ADDRESS]), NothingNew)
    assert (len(cluster.log_requests()), cluster.log_rows_read) == (2, 2)


@pytest.mark.parametrize(("limit", "needed"), [("MAX_STREAMS", 8), ("MAX_OVERLAP_ROWS", 5)])
def test_beyond_a_limit_a_run_starts(cluster, poll, monkeypatch, limit, needed):
    for pk in range(5):
        cluster.write(at(-40), pk, "a")
    poll(0)
    monkeypatch.setattr(probe, limit, needed)
    assert poll(5) is None
    monkeypatch.setattr(probe, limit, needed - 1)
    assert poll(10)


def test_a_probe_that_the_ttl_overtakes_moves_no_offset(cluster, site, poll):
    poll(0)
    cluster.seconds_a_read = 400
    with pytest.raises(InputError, match="TTL has run out"):
        poll(86_000)
    assert read_until(site) == [at(-30)]


@pytest.mark.parametrize("when", ["connecting", "probing"])
def test_a_cluster_that_is_down_fails_soon_and_stores_no_run(
    cluster, site, warehouse, poll, pauses, monkeypatch, when
):
    poll(0)
    if when == "connecting":
        monkeypatch.setattr(client, "open_session", mock.Mock(side_effect=UnreachableError("down")))
    cluster.errors = [UnreachableError("down")] * 3
    with pytest.raises(PlatformError, match="down"):
        poll(5)
    assert len(pauses) == 2
    assert (warehouse.state.runs.next_id(), read_until(site)) == (2, [at(-30)])
