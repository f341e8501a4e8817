"""The state store in a real PostgreSQL, and its leases. No JVM starts."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cdclog import PlatformError
from cdclog.api import open_warehouse
from cdclog.sinks import plan
from cdclog.sinks.destinations.files import Folder
from cdclog.state_store.published import Published
from tests.support.event_consumer import folded, in_any_order
from tests.support.event_site import TABLE, EventSite, insert
from tests.support.local_site import without_jvm
from tests.support.scripts import command
from tests.support.store_contract import WAIT, StoreContract, holder

SECONDS = 3


@pytest.fixture
def config(site):
    site.configure(site.state, storage="storage", lease=f"{SECONDS}s")
    return site.config


class TestPostgres(StoreContract):
    longer_than_a_lease = 2 * SECONDS


@pytest.mark.parametrize(
    ("body", "error"),
    [
        # It changes no revision, so only the fence can stop it.
        (f"{WAIT}; warehouse.state.results.save(1, 'plan', 'stale')", "another has taken over"),
        (f"with warehouse.state.publishing(Published(clock=1)): {WAIT}", "the state store in"),
    ],
    ids=["between transactions", "in one"],
)
def test_a_holder_that_is_paused_past_its_lease_is_fenced_out(config, body, error):
    with holder(config, body) as process, open_warehouse(None, config) as warehouse:
        process.send_signal(signal.SIGSTOP)
        with warehouse.locked():
            process.send_signal(signal.SIGCONT)
            assert error in process.communicate("\n", timeout=60)[1].splitlines()[-1]
            assert (warehouse.state.published().clock, warehouse.state.results.load(1, "plan")) == (0, [])
            warehouse.state.publish(Published(clock=2))  # Its lease has not gone with the other's.


def test_a_restart_is_waited_out_and_an_outage_is_not(server, site):
    with open_warehouse(None, site.config, create=True) as warehouse, warehouse.locked():
        server.stop()
        with ThreadPoolExecutor() as pool:
            pool.submit(server.start)
            warehouse.state.publish(Published(clock=1))
        server.stop()
        try:
            with pytest.raises(PlatformError, match=r"the database db\d+ failed: .*refused"):
                warehouse.state.publish(Published(clock=2))
        finally:
            server.start()
        assert warehouse.state.published().clock == 1
        warehouse.state.publish(Published(clock=3))  # Nobody has taken its lease.


def test_a_holder_is_told_when_it_cannot_renew_its_lease_and_not_before(server, config):
    lapsed = threading.Event()
    with (
        open_warehouse(None, config, create=True) as warehouse,
        warehouse.state.locked("export", "another export", on_lapse=lapsed.set),
    ):
        assert not lapsed.wait(2 * SECONDS)
        server.stop()
        try:
            assert lapsed.wait(60)
        finally:
            server.start()


def test_a_wrong_password_is_one_line_without_it(site):
    site.configure(site.state.replace("plain:", "plain:wrong-"))
    code, _, err = site.command("status")
    assert (code, err.count("\n"), "authentication failed" in err, "wrong-" in err) == (3, 1, True, False)


def test_an_export_that_was_taken_over_sends_and_records_no_more(tmp_path, server, site, monkeypatch):
    def send(folder, batch, attempt, real=Folder.send):
        attempts.append(attempt)
        count = real(folder, batch, attempt)
        if attempts == [1]:
            server.sql(site.state.rpartition("/")[2], "DELETE FROM cdclog.leases")
            (other := threading.Thread(target=events.resume)).start()
            other.join()
        return count

    events, attempts = EventSite(site.warehouse, state=site.state, storage=str(tmp_path / "storage")), []
    monkeypatch.setenv("CDCLOG_CONFIG", str(site.config))
    monkeypatch.setattr("cdclog.iceberg.probe.require_usable", lambda *_: None)
    monkeypatch.setattr(plan, "MUTATIONS_PER_BATCH", 10)
    monkeypatch.setattr(Folder, "send", send)
    with without_jvm():
        events.run(TABLE, *(insert(1, p, 10, p) for p in range(40)))
        code, _, err = command("export", "ks.t", "--to", "debezium", "--output", tmp_path / "out")
        assert (code, "another has taken over" in err) == (3, True), err
        assert attempts == sorted(set(attempts))
        assert events.resume() == []
        assert in_any_order(folded(events.topic(), ["p"], ["c"], ["s"])) == in_any_order(events.state())
    assert not site.warehouse.exists()
