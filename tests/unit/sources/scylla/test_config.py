"""Addresses and settings, and where a password must not show."""

import socket
import sys
from pathlib import Path

import pytest

from cdclog.config import load_settings
from cdclog.sources.scylla.client import Connection
from cdclog.sources.scylla.config import Address, ClusterSettings
from cdclog.warehouse import Warehouse
from tests.support.fake_cluster import ADDRESS
from tests.support.scripts import command


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch, configure):
    monkeypatch.chdir(tmp_path)


def test_an_address():
    address = Address.parse("scylla://a,[::1]:19042/ks.T_scylla_cdc_log?since=1970-01-01T01:00:01%2B01:00")
    assert address == Address(("a", "::1"), 19042, "ks", "T", 1_000_000)
    assert str(address) == "scylla://a,[::1]:19042/ks.T"


@pytest.mark.parametrize(
    ("given", "toml", "message"),
    [
        ("scylla://me:s3cret@127.0.0.1/ks.t", "", "must not hold a login"),
        ("scylla://127.0.0.1/ks.t?password=s3cret", "", "only ?since=TIME may follow"),
        ("scylla://127.0.0.1/t", "", "scylla://host:9042/keyspace.table"),
        ("scylla://127.0.0.1:0/ks.t", "", "from 1 to 65535"),
        ("scylla://127.0.0.1/ks.t?since=noon", "", "cannot read 'noon' as a time"),
        ("scylla:///ks.t", "", "names no host"),
        (
            "scylla://127.0.0.2/ks.t",
            "hosts = ['127.0.0.1', '::1']",
            "not the configured cluster, 127.0.0.1,::1:9042",
        ),
        ("scylla://127.0.0.1:9043/ks.t", "hosts = '127.0.0.1'", "not the configured cluster"),
        (ADDRESS, "pasword = 's3cret'", "unknown setting cluster.pasword; did you mean password?"),
        (ADDRESS, "password = 's3cret'", "both a username and a password"),
        (ADDRESS, "tasks = 0", "cluster.tasks must be a whole number from 1 to 1024"),
        (ADDRESS, "consistency = 'most'", "must be one of ONE,"),
        (ADDRESS, "tls = false\nca_file = 'ca.pem'", "cluster.tls is false"),
        (ADDRESS, "key_file = 'a.key'", "needs cluster.cert_file"),
    ],
)
def test_a_mistake_is_one_line_and_nothing_is_asked(cluster, given, toml, message):
    Path("cdclog.toml").write_text(f"[cluster]\n{toml}")
    code, _, err = command("run", given)
    [line] = (line for line in err.splitlines() if "Report:" not in line)
    assert (code, cluster.sessions) == (2, 0)
    assert message in line
    assert "s3cret" not in err
    assert not [f for f in Path("warehouse").rglob("*") if f.is_file() and b"s3cret" in f.read_bytes()]


def test_only_a_run_takes_an_address():
    assert command("generations", "import", ADDRESS)[::2] == (
        2,
        "cdclog: a scylla:// address can only be an input of `cdclog run`\n",
    )


def test_variables_win_over_the_file_whose_folder_holds_its_files(configure, tmp_path):
    (tmp_path / "etc").mkdir()
    Path("etc/c.toml").write_text("[cluster]\nusername = 'me'\npassword = 'a'\nca_file = 'ca.pem'\ntasks = 3")
    configure(password="s3cret", consistency="local_one")
    found = ClusterSettings.of(load_settings(config="etc/c.toml"))
    assert found == ClusterSettings(
        username="me",
        password="s3cret",
        tls=True,
        ca_file=str(tmp_path / "etc" / "ca.pem"),
        tasks=3,
        consistency="LOCAL_ONE",
    )
    assert "s3cret" not in repr(found)


def test_a_plan_holds_no_password(cluster, site, configure):
    configure(username="me", password="s3cret")
    site.pull(commits=False)
    with Warehouse(site.settings) as warehouse:
        [plan] = warehouse.state.results.load(1, "plan")
    assert ADDRESS in plan
    assert "s3cret" not in plan


def test_without_the_driver(monkeypatch):
    monkeypatch.setitem(sys.modules, "cassandra", None)
    monkeypatch.delitem(sys.modules, "cdclog.sources.scylla.driver", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as own:
        code, _, err = command("run", f"scylla://127.0.0.1:{own.getsockname()[1]}/ks.t")
    assert code == 2
    assert err.endswith("cdclog: reading a cluster needs scylla-driver: pip install 'cdclog[scylla]'\n")


def test_tasks_share_the_rate_limit(cluster, pauses):
    with Connection(ClusterSettings(rate_limit=20).shared_by(4)) as connection:
        for _ in range(11):
            connection.now()
    assert sum(pauses) == pytest.approx(2)
