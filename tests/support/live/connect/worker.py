"""A standalone Kafka Connect worker on loopback, with Debezium's JDBC sink."""

from contextlib import contextmanager
from dataclasses import dataclass

import httpx

from tests.support.live.broker.node import java_with
from tests.support.live.servers import HOST, free_port, listening_addresses, running, wait_for

_JSON = "org.apache.kafka.connect.json.JsonConverter"


@dataclass
class Worker:
    api: httpx.Client

    def start(self, name, config):
        answer = self.api.put(f"/connectors/{name}/config", json=config)
        assert answer.is_success, answer.text

    def require_no_failure(self):
        for connector in self.api.get("/connectors", params={"expand": "status"}).json().values():
            for part in (connector["status"]["connector"], *connector["status"]["tasks"]):
                assert part["state"] != "FAILED", part["trace"]


@contextmanager
def connect(folder, broker):
    url, file, log = f"http://{HOST}:{free_port()}", folder / "worker.properties", folder / "connect.log"
    settings = {
        "bootstrap.servers": broker.open_address,
        "listeners": url,
        "key.converter": _JSON,
        "value.converter": _JSON,
        "offset.storage.file.filename": folder / "offsets",
        "plugin.discovery": "service_load",
        "consumer.metadata.max.age.ms": 1000,  # A sink may start before its topic is made.
    }
    file.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    command = [*java_with("connect"), "org.apache.kafka.connect.cli.ConnectStandalone", file]
    with running(command, log, cwd=folder) as process, httpx.Client(base_url=url, timeout=120) as api:

        def has_started():
            assert process.poll() is None, log.read_text()[-3000:]
            return api.get("/health").is_success

        wait_for("Kafka Connect", has_started, seconds=300, pause=0.5)
        assert {host for host, _ in listening_addresses(process)} == {HOST}
        yield Worker(api)
