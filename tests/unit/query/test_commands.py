"""`state --key`, and what `run` and `status` say of a table's settings. No JVM starts."""

import pytest

import cdclog
from cdclog import InputError, times
from tests.support.local_site import LocalSite, with_stand_ins
from tests.support.scripts import command
from tests.support.site import TABLE, put

DAY = 86_400 * times.SECOND

pytestmark = pytest.mark.usefixtures("no_jvm")


def test_state_keeps_the_rows_of_a_key(tmp_path):
    (site := LocalSite(tmp_path / "warehouse")).publish(
        "CREATE TABLE a.t (k text, c int, s int STATIC, PRIMARY KEY (k, c));"
        "INSERT INTO a.t (k, c) VALUES ('a', 0); INSERT INTO a.t (k, c, s) VALUES ('a', 1, 5);"
        "INSERT INTO a.t (k, c) VALUES ('b', 0); INSERT INTO a.t (k, s) VALUES ('c', 6);"
    )

    def rows(**key):
        return sorted(
            tuple(row.values()) for row in cdclog.state("t", key=key, warehouse=site.root).to_pylist()
        )

    assert (rows(k="a"), rows(k="a", c=1), rows(k="z")) == ([("a", 0, 5), ("a", 1, 5)], [("a", 1, 5)], [])
    assert rows(c=0) == [("a", 0, 5), ("b", 0, None)]
    code, _, err = command("state", "--key", "s=5", "--warehouse", site.root)
    assert (code, "s is not a key column" in err) == (2, True)


def test_a_run_with_no_input_turns_tables_on_and_status_shows_them(tmp_path):
    site, config = LocalSite(tmp_path / "warehouse"), tmp_path / "cdclog.toml"
    config.write_text("[tables.'a.*']\ncurrent = true\nhistory = true\nretention = '90d'")
    with pytest.raises(InputError, match="there is no input"):
        cdclog.run(warehouse=site.root, config=config)
    site.publish(TABLE + put(10) + put(20))
    with pytest.raises(InputError, match="there is no input"):
        cdclog.run(warehouse=site.root)
    [table] = cdclog.status(warehouse=site.root).tables
    assert (table.retention, table.current_table, table.history_metadata) == (DAY, None, None)

    with with_stand_ins():
        code, out, err = command("run", "--warehouse", site.root, "--config", config)
    assert (code, out.startswith("Run 2 had no new input")) == (0, True), err
    assert command("run", "--warehouse", site.root)[:2] == (0, "Nothing new.\n")

    [table] = cdclog.status(warehouse=site.root).tables
    assert (table.retention, table.history_retention) == (90 * DAY, None)
    lines = command("status", "--warehouse", site.root)[1].splitlines()
    assert [[cell.strip() for cell in line.split("|")] for line in lines if " cdclog." in line] == [
        ["cdclog.`a`.`t_scylla_cdc_log`", "3", "90d", table.log_metadata],
        ["cdclog.`a`.`t`", "1", "-", table.current_metadata],
        ["cdclog.`a`.`t_cdc_history`", "2", "forever", table.history_metadata],
    ]
