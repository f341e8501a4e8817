"""docker-compose.yaml, as `docker-compose config` reads it."""

import re

import pytest

from cdclog.sources.scylla.config import KEYS, VARIABLE_PREFIX
from tests.support.live import compose


def test_it_refuses_to_start_without_secrets(tmp_path):
    done = compose.config(tmp_path)
    assert done.returncode != 0
    assert "run python3 deploy/make_env.py" in done.stderr


def test_ports_are_published_on_loopback_only(tmp_path):
    services = compose.services(tmp_path)
    published = {
        name: [port["host_ip"] for port in s["ports"]] for name, s in services.items() if "ports" in s
    }
    assert published == {name: ["127.0.0.1"] for name in ("api-server", "s3", "spark-master")}


def test_every_secret_comes_from_the_generated_file_and_is_in_no_command(tmp_path):
    services = compose.services(tmp_path)
    found = set()
    for service in services.values():
        for name, value in service["environment"].items():
            if value and name.endswith(("PASSWORD", "SECRET", "KEY", "KEY_ID")):
                found.add(value)
            found.update(re.findall(r"://\w*:(.*)@", value or ""))
    assert found == {*compose.secrets(tmp_path).values()}
    commands = str([(service.get("command"), service.get("healthcheck")) for service in services.values()])
    assert [secret for secret in found if secret in commands] == []
    assert (tmp_path / ".env").stat().st_mode & 0o077 == 0


def test_an_earlier_env_file_keeps_its_secrets_and_gains_the_others(tmp_path):
    (tmp_path / ".env").write_text("POSTGRES_PASSWORD=earlier")
    assert compose.services(tmp_path)["postgres"]["environment"]["POSTGRES_PASSWORD"] == "earlier"
    complete = (tmp_path / ".env").read_text()
    compose.services(tmp_path)
    assert (tmp_path / ".env").read_text() == complete


def test_services_share_nothing_but_the_landing_folder_which_they_only_read(tmp_path):
    mounts = [
        mount for service in compose.services(tmp_path).values() for mount in service.get("volumes", ())
    ]
    written = [mount["source"] for mount in mounts if not mount.get("read_only")]
    assert sorted(written) == ["catalog", "postgres", "s3", *compose.WORKERS]
    assert {mount["source"] for mount in mounts if mount.get("read_only")} == {str(tmp_path / "landing")}


@pytest.mark.parametrize("worker", compose.WORKERS)
def test_workers_get_the_cluster_variables_that_are_set(tmp_path, worker):
    (tmp_path / ".env").write_text("CDCLOG_CLUSTER_HOSTS=db1,db2\n")
    environment = compose.services(tmp_path)[worker]["environment"]
    passed_on = {key: environment[VARIABLE_PREFIX + key.upper()] for key in KEYS}
    assert passed_on == dict.fromkeys(KEYS) | {"hosts": "db1,db2"}
