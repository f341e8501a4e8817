"""`cdc_pipeline` on segments in a bucket, which it deletes once they are published."""

import cdclog as library
from cdclog.filesystem import names_in, write_whole
from tests.live.test_catalogs import s3  # noqa: F401
from tests.support.installed import dags_test
from tests.unit.sources.commitlog.test_real_segments import SAMPLE

LANDING = "s3://cdclog/landing"


def test_the_dag_reads_two_replicas_and_deletes_what_is_completed(s3, tmp_path):  # noqa: F811
    files = sorted((SAMPLE / "cdc_raw").iterdir())  # The completed segment and its index come first.
    for node in ("node1", "node2"):
        for file in files:
            write_whole(f"{LANDING}/{node}/{file.name}", file.read_bytes())
    (tmp_path / "cdclog.toml").write_text("[commitlog]\ndelete = true\n")

    dags_test(tmp_path, {"inputs": [LANDING], "schema": str(SAMPLE / "schema.cql")})

    status = library.status(warehouse=tmp_path / "warehouse")
    counts = status.runs[0].summary.tables["ks.types"]
    writes = (SAMPLE / "writes.cql").read_text().count(" ks.types ")
    assert (counts.logged, counts.duplicates) == (writes, writes)
    assert [names_in(own.folder) for own in status.segments] == [[file.name for file in files[2:]]] * 2
    assert [(own.segments, own.unread_bytes) for own in status.segments] == [(1, 0)] * 2
