"""docker-compose.yaml, as `docker-compose config` reads it."""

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
    assert published == {"api-server": ["127.0.0.1"], "spark-master": ["127.0.0.1"]}


def test_every_secret_comes_from_the_generated_file(tmp_path):
    services = compose.services(tmp_path)
    generated = {line.partition("=")[2] for line in (tmp_path / ".env").read_text().splitlines()}
    secrets = {
        value
        for service in services.values()
        for name, value in service["environment"].items()
        if name.endswith(("PASSWORD", "SECRET", "KEY", "KEY_ID"))
    }
    assert secrets == generated
    assert (tmp_path / ".env").stat().st_mode & 0o077 == 0
