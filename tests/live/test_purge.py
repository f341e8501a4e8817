"""The purge, through a REST catalog and on S3."""

from pyarrow import fs

import cdclog
from cdclog.filesystem import filesystem
from tests.live.test_catalogs import rest, s3, site  # noqa: F401
from tests.support.traces import traces

TABLE = """CREATE TABLE a.t (k int PRIMARY KEY, v int, note text)
    WITH cdc = {'enabled': true, 'preimage': 'full', 'ttl': 0};"""


def test_a_dropped_column_leaves_the_bucket(site, tmp_path):  # noqa: F811
    def found(name):
        system, path = filesystem(site.storage)
        for info in system.get_file_info(fs.FileSelector(path, recursive=True)):
            if info.is_file:
                (copy := tmp_path / name / info.path).parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(system.open_input_stream(info.path, compression=None).read())
        return traces(tmp_path / name, "zz-dropped")

    site.use(storage="s3://cdclog/purged")
    site.run(TABLE, "UPDATE a.t USING TIMESTAMP 20 SET v = 2, note = 'zz-dropped' WHERE k = 0;")
    site.run("UPDATE a.t USING TIMESTAMP 10 SET v = 1 WHERE k = 0;", "ALTER TABLE a.t DROP note;")
    log = site.rows("show", "t")
    assert found("before")
    cdclog.expire(warehouse=site.warehouse)
    assert found("after") == []
    site.require_log(log)
