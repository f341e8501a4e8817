"""A write whose result was corrected keeps its digest, so that it is a duplicate after an upgrade."""

import pytest

from tests.support.scripts import START, log_rows

SCHEMA = """CREATE TABLE ks.t (k int, c int, s int STATIC, m map<int, int>, l list<int>, PRIMARY KEY (k, c))
  WITH cdc = {'enabled': true};"""
AT = f"USING TIMESTAMP {START}"


@pytest.mark.parametrize(
    ("write", "as_format_1_read_it", "as_scylla_reads_it"),
    [
        (
            f"""INSERT INTO ks.t JSON '{{"k": 1, "c": 2}}' {AT}""",
            f"INSERT INTO ks.t (k, c, s, m, l) VALUES (1, 2, null, null, null) {AT}",
            f"INSERT INTO ks.t (k, c, m, l) VALUES (1, 2, null, null) {AT}",
        ),
        tuple(
            f"UPDATE ks.t {AT} SET m = {{{entries}}} WHERE k = 1 AND c IN (2, 3)"
            for entries in ("1: 10, 2: 5, 1: 20", "1: 20, 2: 5", "1: 10, 2: 5")
        ),
    ],
    ids=["a static column that JSON omits", "a repeated key"],
)
def test_its_time_is_as_before_and_its_rows_are_corrected(write, as_format_1_read_it, as_scylla_reads_it):
    found, before, right = (
        log_rows(SCHEMA + cql)["ks.t"] for cql in (write, as_format_1_read_it, as_scylla_reads_it)
    )
    assert found == [row | {"cdc$time": before[0]["cdc$time"]} for row in right]
