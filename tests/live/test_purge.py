"""The purge, through a REST catalog and on S3."""

from pyarrow import fs

import cdclog
from cdclog.filesystem import filesystem
from tests.live.test_catalogs import rest, s3, site  # noqa: F401
from tests.support.traces import traces

TABLE = """CREATE TABLE a.t (k int PRIMARY KEY, v int, note text)
    WITH cdc = {'enabled': true, 'preimage': 'full', 'ttl': 0};"""


def found(site, folder):  # noqa: F811
    system, path = filesystem(site.storage)
    for info in system.get_file_info(fs.FileSelector(path, recursive=True)):
        if info.is_file:
            (copy := folder / info.path).parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(system.open_input_stream(info.path, compression=None).read())
    return traces(folder, "zz-planted")


def test_a_dropped_column_leaves_the_bucket(site, tmp_path):  # noqa: F811
    site.use(storage="s3://cdclog/purged")
    site.run(TABLE, "UPDATE a.t USING TIMESTAMP 20 SET v = 2, note = 'zz-planted' WHERE k = 0;")
    site.run("UPDATE a.t USING TIMESTAMP 10 SET v = 1 WHERE k = 0;", "ALTER TABLE a.t DROP note;")
    log = site.rows("show", "t")
    assert found(site, tmp_path / "before")
    cdclog.expire(warehouse=site.warehouse)
    assert found(site, tmp_path / "after") == []
    site.require_log(log)


def test_an_erased_partition_does_too(site, tmp_path):  # noqa: F811
    site.use(storage="s3://cdclog/erased")
    site.run(TABLE, "UPDATE a.t USING TIMESTAMP 20 SET v = 2 WHERE k = 0;")
    log = site.rows("show", "t")
    site.run("UPDATE a.t USING TIMESTAMP 20 SET note = 'zz-planted' WHERE k = 1;")
    wrong = site.run("UPDATE a.t USING TIMESTAMP 10 SET note = 'zz-planted' WHERE k = 1;")
    cdclog.revert(run=wrong.run, warehouse=site.warehouse)
    assert found(site, tmp_path / "before")
    cdclog.erase("a.t", key={"k": 1}, warehouse=site.warehouse)
    assert found(site, tmp_path / "after") == []
    site.require_log(log)
