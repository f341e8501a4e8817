"""Segments that Cassandra 5.0.9 wrote give the log of the statements that it was sent."""

import re
from collections import Counter
from pathlib import Path

import pytest

from tests.support.scripts import log_rows, micros
from tests.support.segment_site import SegmentSite

SAMPLE = Path(__file__).parents[3] / "data" / "commitlog"
IMAGES = "cdc = {'enabled': true, 'preimage': 'full', 'postimage': true}"


def comparable(rows):
    """List keys and the last bits of `cdc$time` are Cassandra's in one, and digests in the other."""

    def plain(name, value):
        if name == "cdc$deleted_elements_l" and value:
            return len(value)
        return list(value.values()) if name == "l" and value else value

    own = (
        {name: plain(name, value) for name, value in row.items()} | {"cdc$time": micros(row)} for row in rows
    )
    return Counter(
        repr(sorted((k, v) for k, v in row.items() if k not in ("cdc$stream_id", "cdc$table"))) for row in own
    )


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = SegmentSite(tmp_path_factory.mktemp("sample"), (SAMPLE / "schema.cql").read_text())
    site.now = 1_772_352_100_000_000
    site.run(SAMPLE / "cdc_raw")
    return site


@pytest.fixture(scope="module")
def as_cql():
    schema = re.sub(r"ALTER TABLE.*", "", (SAMPLE / "schema.cql").read_text())
    schema = re.sub(r"CREATE TABLE ks\.counts.*?;", "", schema, flags=re.DOTALL).replace("cdc = true", IMAGES)
    writes = (SAMPLE / "writes.cql").read_text().splitlines()
    return log_rows(
        "\n".join([schema, *(own for own in writes if not re.search(r"ks\.counts|system_auth", own))])
    )


@pytest.mark.parametrize("table", ["ks.types", "ks.collections", "ks.events", "ks.altered"])
def test_the_log_is_that_of_the_statements(site, as_cql, table):
    assert len(as_cql[table]) > 3
    assert comparable(site.log(table)) == comparable(as_cql[table])


def test_other_tables_leave_no_trace(site):
    assert site.state("ks.quiet") == site.state("ks.counts") == []
