"""What is known of a catalog without a JVM."""

import pytest

from cdclog import InputError
from cdclog.iceberg.catalog import spark_properties
from tests.support.scripts import command
from tests.support.site import TABLE, put

REST = {"type": "rest", "uri": "http://catalog"}


@pytest.mark.parametrize(
    ("properties", "says"),
    [
        ({"type": "HADOOP"}, "Hadoop"),
        ({"catalog-impl": "org.apache.iceberg.hadoop.HadoopCatalog"}, "Hadoop"),
        ({"type": "rest", "url": "http://catalog"}, "needs a uri"),
        ({"type": "rest", "uri": "catalog:8181"}, "starts with http"),
        ({"type": "jdbc", "uri": "postgresql://db/catalog"}, "starts with jdbc:"),
        ({"type": "jdbc", "uri": "jdbc:sqlite::memory:"}, "in memory"),
        ({"type": "jdbc", "uri": "jdbc:sqlite:file:c?mode=memory"}, "in memory"),
    ],
)
def test_what_cannot_work_on_any_server(properties, says):
    with pytest.raises(InputError, match=says):
        spark_properties(properties, "/storage")


def test_a_refused_run_stages_nothing(tmp_path):
    (config := tmp_path / "cdclog.toml").write_text('[catalog]\ntype = "hadoop"')
    (script := tmp_path / "in.cql").write_text(TABLE + put(1))
    code, _, err = command("run", script, "--config", config)
    assert (code, err.splitlines()[-1].startswith("cdclog: the catalog is Hadoop's")) == (2, True)
    assert not list(tmp_path.rglob("*.parquet"))


def test_the_users_properties_win_over_the_defaults():
    defaults = spark_properties(REST, "s3://bucket/cdc")
    assert defaults["warehouse"] == "s3a://bucket/cdc/tables"
    assert defaults["io-impl"] == "org.apache.iceberg.hadoop.HadoopFileIO"
    own = REST | {"warehouse": "lake", "io-impl": "org.apache.iceberg.aws.s3.S3FileIO"}
    assert spark_properties(own, "s3://bucket/cdc").items() >= own.items()
