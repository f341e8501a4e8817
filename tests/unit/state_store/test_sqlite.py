"""The live tests ask the same of PostgreSQL."""

import sys

import pytest

from cdclog.config import Settings
from tests.support.live.servers import HOST, free_port
from tests.support.scripts import command
from tests.support.store_contract import StoreContract

NOWHERE = f"{HOST}:{free_port()}"


class TestSqlite(StoreContract):
    longer_than_a_lease = 0.5

    @pytest.fixture
    def config(self, tmp_path):
        (file := tmp_path / "cdclog.toml").write_text("warehouse = 'odd?#%20 name'")
        return file


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ("mysql://me:hidden@{}/db", "state must be postgresql://"),
        ("postgresql://me:hid@den@{}/db", "with @ as %40"),
        ("postgresql://me:hid/den@{}/db", "/ as %2F"),
        ("postgresql://me:hidden/db", "state must be postgresql://"),
        ("postgresql://me:hid%den@{}/db?sslmod=x", "check its parameters"),
        ("postgresql://me:hid%zzden@{}/db", "write % as %25"),
    ],
)
def test_a_wrong_url_is_refused_and_not_quoted(tmp_path, state, message):
    (config := tmp_path / "cdclog.toml").write_text(f"state = '{state.format(NOWHERE)}'")
    code, _, err = command("status", "--config", config)
    assert (code, message in err, "hid" in err or "den" in err) == (2, True, False), err


@pytest.mark.parametrize(
    "rest",
    ["", "/db?host=/run/pg", "me@db", "me:a:b?c@[::1]:5432/db", "one:1,two:2/db?target_session_attrs=any"],
)
def test_every_form_of_libpq_s_url_is_accepted(rest):
    assert Settings(state=f"postgres://{rest}").state == f"postgresql://{rest}"


def test_a_missing_driver_is_named(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "cdclog.state_store.postgres", raising=False)
    monkeypatch.setitem(sys.modules, "psycopg2", None)
    (config := tmp_path / "cdclog.toml").write_text(f"state = 'postgresql://{NOWHERE}/db'")
    code, _, err = command("status", "--config", config)
    assert (code, "pip install 'cdclog[postgres]'" in err) == (2, True)


def test_the_demo_stays_out_of_a_database_that_it_was_not_given(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cdclog.toml").write_text(f"state = 'postgresql://{NOWHERE}/db'")
    code, _, err = command("demo")
    assert (code, "give it as --config" in err) == (2, True)
