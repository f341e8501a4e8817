"""Each command of the runbook, as it is printed, on a warehouse that has its symptom."""

import re
import shlex
from pathlib import Path

import pytest

import cdclog
from cdclog import times
from tests.support.manual import ROOT
from tests.support.scripts import command
from tests.support.site import Site
from tests.support.traces import traces

pytestmark = pytest.mark.spark

TABLE = """CREATE TABLE shop.orders (id int PRIMARY KEY, price int, card text)
    WITH cdc = {'enabled': true, 'postimage': true, 'ttl': 3600};\n"""
SETTINGS = 'inputs = ["landing"]\non_error = "quarantine"\n'


def put(id_, change):
    return f"UPDATE shop.orders SET {change} WHERE id = {id_};\n"


def prices():
    return {row["id"]: row["price"] for row in cdclog.state("shop.orders").to_pylist()}


def test_each_command_does_what_the_runbook_says(tmp_path, monkeypatch):
    page = (ROOT / "docs/runbook.md").read_text(encoding="utf-8")
    commands = re.findall(r"(?m)^\|[^|]*\| `cdclog (.*?)` \|", page)

    def next_command(code=0):
        found, out, err = command(*shlex.split(commands.pop(0)))
        assert found == code, err
        return out + err

    def land(name, *statements):
        Path("landing", name).write_text("".join(statements))

    site = Site(tmp_path)
    monkeypatch.chdir(tmp_path)
    Path("cdclog.toml").write_text(SETTINGS)
    bad = put(8, "price = 80, note = 'gift'"), put(9, "price = 'free'")
    land("orders.cql", TABLE, put(7, "price = 70, card = 'planted-card'"), put(42, "price = 4242424"), *bad)
    cdclog.run()
    land("prices.cql", put(1, "price = 1"), put(7, "price = -1"))
    cdclog.run()
    land("wrong.cql", put(2, "price = 2"))
    cdclog.run()
    land("poison.cql", "ALTER TABLE shop.nope ADD x int;\n")
    land("schema.cql", "ALTER TABLE shop.orders ADD note text;\n")
    land("unfinished.cql", put(3, "price = 3")[:-2])
    assert command("run")[0] == 2

    assert f"cdclog revert --file {site.landing / 'poison.cql'}" in next_command(code=1)
    assert re.search(r"unfinished\.cql.*held back as unfinished", next_command())
    assert "Set aside" in next_command()
    assert "1 on the schema" in next_command()
    assert command("status", "--check")[0] == 0

    assert re.search(r" -1 .* 2 +\| .*/prices\.cql:2", next_command())
    assert "Would remove 2 writes of shop.orders." in next_command() and prices()[7] == -1
    assert "Removed 2 writes of shop.orders." in next_command()
    next_command()
    assert prices() == {7: 70, 42: 4242424}

    listed = next_command()
    assert all(text.strip() in listed for text in bad)
    next_command()
    assert (prices()[8], len(cdclog.list_rejects())) == (80, 1)
    next_command()
    assert len(cdclog.list_rejects()) == 0

    assert f"- the input {site.landing / 'orders.cql'}" in next_command() and traces(site.warehouse, 4242424)
    next_command()
    assert (prices(), traces(site.warehouse, 4242424)) == ({7: 70, 8: 80}, [])

    Path("cdclog.toml").write_text(f'{SETTINGS}[tables."shop.orders"]\nexclude = ["card"]\n')
    assert traces(site.warehouse, "planted-card")
    next_command()
    assert traces(site.warehouse, "planted-card") == []

    assert "insert" in next_command()
    assert [own.name for own in cdclog.status().tables[0].consumers] == ["billing"]
    now = times.now
    monkeypatch.setattr(times, "now", lambda: now() + 7200 * times.SECOND)
    next_command()
    assert (cdclog.status().tables[0].consumers, len(cdclog.show("shop.orders"))) == ([], 0)
    # Retention has now passed, for the writes and for those that were taken back.
    assert site.catalog().load_table("cdclog_private.reverted_1").scan().count() == 0
    code, _, err = command("revert", "--run", 1)
    assert (code, prices()) == (2, {7: 70, 8: 80}) and "`expire` has compacted some of its writes" in err

    site.catalog().drop_table("shop.orders_scylla_cdc_log")
    assert "Restored" in next_command()

    monkeypatch.chdir(moved := tmp_path.rename(tmp_path.with_name("moved")))
    assert command("status")[0] == 2
    assert str(moved) in next_command() and prices() == {7: 70, 8: 80}
    assert not commands
