"""A consumer of the change feed keeps its place, and its copy right, through all that happens to a log."""

import pytest

import cdclog
from cdclog import times
from tests.support.feed_consumer import applied, brief, by_key
from tests.support.site import TABLE, put

pytestmark = pytest.mark.spark

DAY = 86_400 * times.SECOND  # the log's default ttl


def test_a_consumer_through_compaction_expiry_a_new_generation_and_a_drop(site, monkeypatch):
    def consume(*words):
        return site.rows("changes", "t", "--consumer", "copy", *words)

    def log():
        return by_key(site.rows("show", "t"))

    def refusal(*words):
        code, out, err = site.command("changes", "t", *words)
        assert (code, out) == (2, "")
        return err

    future = times.now() + 100 * DAY
    site.run(TABLE, put(10), put(30), put(10, key=1))
    copy = applied(consume())
    assert site.run(put(20), put(future, "v = 1", key=2)).tables["a.t"].retracted_rows == 2
    whole, second = site.rows("changes", "t"), site.rows("changes", "t", "--after", 1)
    assert [v for _, sign, v in brief(second, "v") if sign == "-"] == [10, 30]
    assert cdclog.expire(warehouse=site.warehouse).tables["a.t"].compacted_files
    assert (site.rows("changes", "t"), applied(whole)) == (whole, log())

    # Both runs are past the ttl, but the consumer has acknowledged only the first.
    monkeypatch.setattr(times, "now", lambda now=times.now: now() + 2 * DAY)
    code, _, err = site.command("expire")
    assert (code, "--forget-consumer copy" in err) == (0, True), err
    assert {row["k"] for row in log().values()} == {0, 2}
    assert "position 0 has expired" in refusal("--after", 0)
    assert applied(site.rows("changes", "t")) == log()
    assert consume() == second
    copy = applied(second, copy.values())
    assert copy == applied(whole)

    cdclog.expire(warehouse=site.warehouse)
    [before] = log().values()
    assert (before["k"], consume()) == (2, [])
    assert "position 1 has expired" in refusal("--after", 1)
    assert applied(site.rows("changes", "t")) == log()

    cdclog.add_generation(future - DAY, nodes=1, warehouse=site.warehouse)
    [after], moves = log().values(), consume()
    streams = [row["cdc$stream_id"] for row in (before, after)]
    assert brief(moves, "cdc$stream_id") == [(3, "-", streams[0]), (3, "+", streams[1])]
    assert (applied(moves, copy.values()), len(set(streams))) == (copy | log(), 2)

    site.run("DROP TABLE a.t;", TABLE, put(40))
    assert "`cdclog changes a.t --consumer copy --reset`" in refusal("--consumer", "copy")
    assert brief(consume("--reset"), "v") == [(4, "+", 40)]
    assert site.command("expire", "--forget-consumer", "copy")[0] == 0
    assert cdclog.status(warehouse=site.warehouse).tables[0].consumers == []
