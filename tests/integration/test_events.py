"""Change events from Iceberg, through Spark's tasks."""

import pytest

from tests.support.event_consumer import brief, from_lines
from tests.support.event_site import TABLE, insert

pytestmark = pytest.mark.spark


def test_tasks_write_a_folder_but_kafka_needs_its_connector_from_the_start(site, tmp_path, monkeypatch):
    monkeypatch.setattr("cdclog.execution.selection.DRIVER_COST", 0)
    site.run(TABLE, insert(1, 20, 2), insert(1, 10, 1), "DELETE FROM ks.t USING TIMESTAMP 3 WHERE p = 0;")
    export = ("export", "ks.t", "--to", "debezium")

    assert site.command(*export, "--output", tmp_path / "out")[0] == 0
    [file] = (tmp_path / "out").glob("*.jsonl")
    expected = [("c", 1, None, (10,)), ("c", 2, (10,), (20,)), ("d", 3, (20,), None), None]
    assert brief(from_lines(file.read_text()), "v") == expected

    code, _, err = site.command(*export, "--brokers", "127.0.0.1:1")
    assert (code, "started without its Kafka connector" in err) == (2, True)
