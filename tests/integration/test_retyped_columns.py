"""Iceberg cannot change a column's type, so the published log is restated into a new column."""

import pytest

from tests.support.scripts import project

pytestmark = pytest.mark.spark


def test_rows_of_an_earlier_run_are_read_in_the_new_type(site):
    site.run(
        "CREATE TABLE a.t (k int PRIMARY KEY, v int) WITH cdc = {'enabled': true};",
        "INSERT INTO a.t (k, v) VALUES (0, 258);",
    )
    site.run("ALTER TABLE a.t ALTER v TYPE blob;")
    assert project(site.rows("show", "a.t"), "op", "v") == [(2, "0x00000102")]
    assert project(site.rows("state", "a.t"), "v") == [("0x00000102",)]
