from unittest import mock

import pytest

import cdclog
from cdclog import times

pytestmark = pytest.mark.spark

SCHEMA = "CREATE TABLE ks.t (k int PRIMARY KEY, card text, l list<int>) WITH cdc = {'enabled': true};\n"


def test_rejects_of_ingest_and_of_emit_are_redacted_retried_and_expired(tmp_path):
    (config := tmp_path / "cdclog.toml").write_text('[tables."ks.t"]\nexclude = ["card"]')
    (script := tmp_path / "a.cql").write_text(
        SCHEMA + "UPDATE ks.t SET card = 'planted', v = 1 WHERE k = 1;\n"
        "UPDATE ks.t SET card = 'planted', l[3] = 1 WHERE k = 2;\n"
        "ALTER TABLE ks.t ADD v int;\n"
    )
    cdclog.run(script, on_error="quarantine", config=config)
    assert cdclog.list_rejects(config=config)["text"].to_pylist() == [
        "UPDATE ks.t SET card = null, v = 1 WHERE k = 1;",
        "UPDATE ks.t SET card = null, l[3] = 1 WHERE k = 2;",
    ]

    summary = cdclog.retry_rejects(config=config)

    assert (summary.retried, summary.rejected) == (2, 1)
    assert cdclog.state("ks.t", config=config).select(["k", "v"]).to_pylist() == [{"k": 1, "v": 1}]
    config.write_text('reject_retention = "1s"')
    assert cdclog.list_rejects(config=config)["line"].to_pylist() == [3]
    with mock.patch.object(times, "now", return_value=times.now() + 2 * times.SECOND):
        assert cdclog.expire(config=config).expired_rejects == 1
    assert cdclog.status(config=config).runs_with_rejects == []
