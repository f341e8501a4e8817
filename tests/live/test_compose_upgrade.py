"""A warehouse of the earlier Compose stack: state in SQLite, and a JDBC catalog. The tests run in order."""

import shutil

import pytest

from tests.support.installed import TABLE, insert
from tests.support.live.compose import Stack
from tests.support.live.servers import HOST

EARLIER = """\
storage = "s3://cdclog/warehouse"
inputs = ["${CDCLOG_LANDING}"]
spark.conf.spark.jars.ivy = "${CDCLOG_DATA}/ivy"

[catalog]
type = "jdbc"
uri = "jdbc:postgresql://%s:%d/catalog"
jdbc.user = "cdclog"
jdbc.password = "%s"
jdbc.schema-version = "V1"
"""
SHOW = ("show", "--format", "jsonl")


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("upgrade"), {"CDCLOG_SPARK_MASTER": "local[*]"}) as stack:
        stack.start_stores()
        postgres = stack.postgres
        postgres.new_database("catalog")
        (stack.home("worker-1") / "earlier.toml").write_text(
            EARLIER % (HOST, postgres.port, postgres.password)
        )
        (stack.folder / "landing" / "first.cql").write_text(TABLE + insert(1, "earlier"))
        earlier(stack, "run")
        yield stack


def earlier(stack, *arguments, config="earlier.toml", code=0):
    return stack.cdclog(*arguments, "--config", config, code=code)


def test_a_copy_needs_a_catalog_of_its_own_and_then_goes_its_own_way(stack):
    before, home = earlier(stack, *SHOW), stack.home("worker-1")
    shutil.copytree(home / "warehouse", home / "copy")
    earlier(stack, "relocate", "--warehouse", "copy", code=2)

    (home / "copy.toml").write_text('warehouse = "copy"\nstorage = "s3://cdclog/warehouse"')
    (home / "more.cql").write_text(insert(1000, "only in the copy"))
    assert "s3://cdclog/warehouse/copies/" in earlier(stack, "relocate", config="copy.toml")
    assert earlier(stack, *SHOW, config="copy.toml") == before
    earlier(stack, "run", "more.cql", config="copy.toml")
    assert "only in the copy" in earlier(stack, "state", config="copy.toml")
    assert earlier(stack, *SHOW) == before


def test_relocate_and_repair_carry_it_over_and_the_folder_can_go(stack):
    before = earlier(stack, *SHOW).splitlines()
    assert stack.start("init").wait(600) == 0  # As on every start of the stack.

    stack.cdclog("relocate")
    stack.cdclog("repair")
    shutil.rmtree(stack.home("worker-1") / "warehouse")

    (stack.folder / "landing" / "second.cql").write_text(insert(2, "later"))
    stack.cdclog("run")
    assert len(added := {*stack.cdclog(*SHOW).splitlines()} ^ {*before}) == 1
    assert "later" in added.pop()
    assert stack.catalog().load_table("ks.t_scylla_cdc_log").scan().count() == 2
    assert stack.s3.get_file_info("cdclog/warehouse/reports/run-1.html").is_file
