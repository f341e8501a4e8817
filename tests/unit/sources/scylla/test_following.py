"""What each run asks a cluster for. By default it stops 30 s short of now, and goes back 60 s."""

from dataclasses import replace

import pytest

import cdclog
from cdclog import InputError, PlatformError
from cdclog.sources.scylla import reader
from cdclog.sources.scylla.client import TransientError, UnreachableError
from tests.support.fake_cluster import ADDRESS, DAY, NOON, SECOND
from tests.support.ring import Ring

EATEN = "the log's TTL has run out on rows that were not read"


def at(seconds):
    return NOON + seconds * SECOND


def ring_at(seconds, size=8, **more):
    return Ring(at(seconds) // 1000, size, **more)


def test_a_run_stops_short_of_now_and_the_next_overlaps_it(cluster, site):
    for seconds in (-91, -90, -31, -30):
        cluster.write(at(seconds), -seconds, str(seconds))
    assert site.pull() == ["-31", "-90", "-91"]
    assert site.pull() is None

    cluster.now = at(1)
    cluster.write(at(-50), 1, "straggler")
    assert site.pull() == ["-30", "-31", "-90", "straggler"]


def test_a_run_that_does_not_publish_moves_no_progress(cluster, site):
    cluster.write(at(-1000), 1, "a")
    assert site.pull(commits=False) == ["a"]
    assert site.pull() == ["a"]
    assert cdclog.status(warehouse=site.settings.warehouse).tables[0].read_until == at(-30)


def test_a_cold_start_asks_once_for_each_vnode_of_the_generations_that_can_have_rows(
    cluster, site, configure
):
    configure(tasks=1)
    cluster.rings += [ring_at(-200 * 86_400, size=4), ring_at(-3600), ring_at(120, size=16)]
    cluster.write(NOON - 100 * DAY, 1, "written lately, with an old timestamp")
    cluster.write(at(-3600), 1, "on the boundary")

    assert len(site.pull()) == 2

    asked = [
        (len(streams), begin * 1000, end * 1000) for _, (streams, begin, end), _ in cluster.log_requests()
    ]
    assert asked == [(2, NOON - 200 * DAY, at(-3600))] * 4 + [(2, at(-3600), at(-30))] * 8
    assert [g.streams for g in cdclog.list_generations(warehouse=site.settings.warehouse)] == [8, 16, 32]


@pytest.mark.parametrize("tasks", [1, 3, 1000])
def test_tasks_share_the_tablets_in_groups_that_the_server_accepts(cluster, site, configure, tasks):
    configure(tasks=tasks)
    cluster.rings = [ring_at(-3600, size=128, is_tablets=True)]
    site.pull()
    groups = [request.values[0] for request in cluster.log_requests()]
    assert max(map(len, groups)) <= 100
    assert sorted(id_ for group in groups for id_ in group) == sorted(
        id_ for [id_] in cluster.rings[0].ranges().values()
    )


def test_a_generation_that_is_announced_too_late_is_read_from_its_start(cluster, site):
    site.pull()
    cluster.rings.append(ring_at(-500))
    cluster.write(at(-400), 1, "before the overlap")
    cluster.now = at(1)
    assert site.pull() == ["before the overlap"]


def test_a_backlog_is_read_stream_by_stream_after_the_first_page(cluster, site, configure):
    configure(tasks=1)
    cluster.page_size, cluster.rings = 5, [ring_at(-3600, size=16, is_tablets=True)]
    for pk in range(400):
        cluster.write(at(-1000 + pk), pk, str(pk))

    assert site.pull() == sorted(map(str, range(400)))

    # Paging through the IN would have the server read about eight times the log.
    assert cluster.log_rows_read <= 400 + 16 * 5


@pytest.mark.parametrize("page_size", range(1, 14))
def test_each_row_is_read_once_wherever_the_first_page_ends(cluster, site, configure, page_size):
    configure(tasks=1)
    cluster.page_size, cluster.rings = page_size, [ring_at(-3600, size=8, is_tablets=True)]
    for pk in range(12):
        cluster.write(at(-100), pk, str(pk))
    assert site.pull() == sorted(map(str, range(12)))
    assert (len(cluster.log_requests()) == 1) == (page_size >= 12)


@pytest.mark.parametrize("is_tablets", [False, True])
def test_a_generation_without_streams_is_left_out_with_a_warning(cluster, site, is_tablets):
    cluster.rings = [ring_at(seconds, is_tablets=is_tablets) for seconds in (-7200, -3600, -1800, -900)]
    cluster.written_ranges = {cluster.rings[0].start: 0, cluster.rings[2].start: 0}
    cluster.write(at(-3000), 1, "a")
    cluster.write(at(-500), 1, "b")

    assert site.pull() == ["a", "b"]

    for warning, start in zip(site.warnings, ("11:30", "10:00"), strict=True):
        assert f"starts at 2026-03-02T{start}:00Z is announced, but has no streams" in warning
    cluster.now = at(1)
    assert (site.pull(), site.warnings) == (None, [])


def test_the_newest_generation_is_read_from_its_start_once_it_has_streams(cluster, site):
    cluster.rings.append(ring_at(-900))
    cluster.written_ranges = {cluster.rings[1].start: 0}
    cluster.write(at(-800), 1, "a")
    assert (site.pull(), len(site.warnings)) == ([], 1)
    cluster.now = at(300)
    assert (site.pull(), len(site.warnings)) == (None, 1)
    cluster.now, cluster.written_ranges = at(600), {}
    assert (site.pull(), site.warnings) == (["a"], [])


def test_a_generation_with_some_of_its_streams_stops_only_a_run_that_needs_it(cluster, site):
    cluster.rings.append(ring_at(60))
    cluster.written_ranges = {cluster.rings[1].start: 5}
    assert site.pull() == []
    assert "does not need it yet" in site.warnings[0]
    cluster.now = at(120)
    cluster.write(at(70), 1, "a")
    with pytest.raises(InputError, match="is incomplete"):
        site.pull()
    cluster.written_ranges = {}
    assert site.pull() == ["a"]


def test_a_cdc_batch_is_not_cut_between_raw_batches(cluster, site, monkeypatch):
    monkeypatch.setattr(reader, "BATCH_ROWS", 4)
    cluster.columns = "pk int, ck int, v text, PRIMARY KEY (pk, ck)"
    for n in range(5):
        cluster.write(at(-100 + n), 1, "a", "b", "c")
    assert site.pull() == sorted("abc" * 5)
    assert [(len(batch.rows), batch.is_incomplete) for batch in site.batches] == [(3, False)] * 5


def test_a_bad_record_says_which_row_it_is_in(cluster, site):
    cluster.write(at(-100), 1, b"\xff")
    stream = cluster.rings[0].stream(1).hex()
    with pytest.raises(
        InputError, match=rf"column v: byte 0xff .*cdc\$stream_id = 0x{stream}, cdc\$time = \w+-"
    ):
        site.pull()


def test_the_ttl_may_run_out_only_on_rows_that_were_read(cluster, site):
    site.pull()
    cluster.write(at(0), 1, "unread")
    cluster.now = at(-30 + 86_400 - 10)
    assert site.pull(commits=False) == ["unread"]
    cluster.now = at(-30 + 86_400)
    with pytest.raises(InputError, match=EATEN):
        site.pull()

    # Rows keep the TTL that they were written with.
    cluster.cdc = "'enabled': 'true', 'ttl': '0'"
    with pytest.raises(InputError, match=EATEN):
        site.pull()

    cluster.write(at(7199), 1, "unwanted")
    cluster.write(at(7200), 1, "wanted")
    assert site.pull(f"{ADDRESS}?since=2026-03-02T14:00:00Z") == ["wanted"]


def test_the_ttl_can_run_out_in_mid_read(cluster, site):
    site.pull()
    cluster.write(at(0), 1, "a")
    cluster.now, cluster.seconds_a_read = at(86_000), 100
    with pytest.raises(InputError, match=EATEN):
        site.pull()


def test_a_first_read_since_a_time_that_has_expired(site):
    with pytest.raises(InputError, match=EATEN):
        site.pull(f"{ADDRESS}?since=2026-01-01")


def test_unread_tablets_that_the_cluster_has_forgotten(cluster, site):
    cluster.cdc, cluster.rings = "'enabled': 'true', 'ttl': '0'", [ring_at(-3600, is_tablets=True)]
    site.pull()
    cluster.now, cluster.rings = at(3600), [ring_at(1800, is_tablets=True)]
    with pytest.raises(InputError, match="the streams before 2026-03-02T12:30:00Z are gone"):
        site.pull()


def test_the_overlap_keeps_out_of_history_that_has_been_compacted(cluster, site):
    for seconds in (-50, -40):
        cluster.write(at(seconds), 1, str(seconds))
    site.pull()
    with site.open() as warehouse:
        published = warehouse.state.published()
        warehouse.state.publish(
            published.with_stored(
                site.table, replace(published.stored(site.table), compaction_watermark=at(-50))
            )
        )
    cluster.now = at(1)
    assert site.pull() == ["-40"]


def test_nothing_is_read_again_after_a_truncate(cluster, site):
    cluster.write(at(-40), 1, "a")
    site.pull()
    site.apply("TRUNCATE ks.t;")
    cluster.now = at(1)
    assert site.pull() == []


def test_another_log_of_the_same_name_is_refused_until_the_table_is_dropped(cluster, site):
    site.pull()
    cluster.log_id = type(cluster.log_id)(int=1)
    cluster.write(at(-1000), 1, "a")
    with pytest.raises(InputError, match="not the log that the warehouse has read"):
        site.pull()
    site.apply("DROP TABLE ks.t;")
    assert site.pull() == ["a"]


def test_a_generation_from_elsewhere_is_refused(site):
    cdclog.add_generation(at(-100), nodes=1, warehouse=site.settings.warehouse)
    with pytest.raises(InputError, match="is not this cluster's"):
        site.pull()


@pytest.mark.parametrize(
    ("given", "cdc", "message"),
    [
        (ADDRESS + "t", "'enabled': 'true'", "no such table; did you mean t?"),
        (ADDRESS.replace("ks", "k"), "'enabled': 'true'", "none in the keyspace k"),
        (ADDRESS, "'enabled': 'false'", "keeps no CDC log of this table"),
        (ADDRESS, "'enabled': 'true', 'delta': 'keys'", "does not say what was written"),
    ],
)
def test_a_table_that_cannot_be_followed(cluster, site, given, cdc, message):
    cluster.cdc = cdc
    with pytest.raises(InputError, match=message):
        site.pull(given)


def test_the_definition_follows_the_cluster_and_the_images_stay(cluster, site):
    cluster.types = ("u (a int)",)
    cluster.columns = "pk int, ck int, v text, gone int, retyped int, place u, PRIMARY KEY (pk, ck)"
    site.pull(preimage="full")
    cluster.now, cluster.types = at(1), ("inner (x int)", "u (b int, c frozen<inner>)")
    cluster.columns = "pk int, no int, v text, retyped text, s int static, place u, PRIMARY KEY (pk, no)"

    site.pull()

    version = site.table.current
    assert {column.name: str(column.type) for column in version.columns} == {
        "pk": "int",
        "no": "int",
        "v": "text",
        "retyped": "text",
        "s": "int",
        "place": "u",
    }
    assert (version.by_name["place"].type.names, version.by_name["s"].role) == (("b", "c"), "static")
    assert version.cdc.preimage == "full"

    cluster.now, versions = at(2), site.table.versions
    site.pull()
    assert site.table.versions == versions

    cluster.columns = "pk int, no text, PRIMARY KEY (pk, no)"
    with pytest.raises(InputError, match="it has another primary key there"):
        site.pull()


def test_a_read_backs_off_and_goes_on_from_the_same_page(cluster, site, configure, pauses):
    configure(tasks=1)
    cluster.rings = [ring_at(-3600, size=1)]
    for n in range(5):
        cluster.write(at(-100 + n), 1, str(n))
    cluster.errors = [None, TransientError("timeout"), UnreachableError("down"), TransientError("timeout")]

    assert site.pull() == list("01234")

    assert cluster.sessions == 3  # the plan's, the task's, and one after the node was down
    for pause, longest in zip(pauses, (0.5, 1, 2), strict=True):
        assert longest / 2 < pause <= longest


def test_retries_run_out(cluster, site, configure, pauses):
    configure(retries=2)
    cluster.errors = [TransientError("overloaded")] * 3
    with pytest.raises(PlatformError, match=r"^cannot read the cluster at 127\.0\.0\.1:9042: overloaded$"):
        site.pull()
    assert len(pauses) == 2
