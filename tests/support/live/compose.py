"""Runs the services of docker-compose.yaml as plain processes, each in a home folder of its own.

Commands and environments are taken from `docker-compose config`. Only host names, ports and paths are
replaced, and PostgreSQL and the catalog are started as their images would do it.
"""

import json
import os
import re
import subprocess
import sys
import sysconfig
from contextlib import ExitStack
from pathlib import Path

import httpx
from pyarrow import fs
from pyiceberg.catalog.rest import RestCatalog

from tests.support.installed import cdclog, clean_environment
from tests.support.live.airflow_api import Airflow, task_logs
from tests.support.live.postgres import Postgres
from tests.support.live.rest_catalog.server import rest_catalog
from tests.support.live.servers import HOST, free_port, running, wait_for

CHECKOUT = Path(__file__).parents[3]
WORKERS = ("worker-1", "worker-2")
_PORTS = {
    "postgres": 5432,
    "redis": 6379,
    "s3": 8333,
    "catalog": 8181,
    "spark-master": 7077,
    "api-server": 8080,
}


def config(folder):
    """What `docker-compose config` makes of the file, as if it and its .env were in the folder."""
    (folder / ".env").touch()
    command = ["docker-compose", "--file", CHECKOUT / "docker-compose.yaml", "--project-directory", folder]
    return subprocess.run(
        [*command, "config", "--format", "json"], env=clean_environment(), capture_output=True, text=True
    )


def services(folder):
    subprocess.run([sys.executable, CHECKOUT / "deploy" / "make_env.py"], cwd=folder, check=True)
    done = config(folder)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.replace("$$", "$"))["services"]


def secrets(folder):
    return dict(line.split("=", 1) for line in (folder / ".env").read_text().splitlines())


class Stack(ExitStack):
    def __init__(self, folder, overrides=None):
        """The overrides are added to every service's environment."""
        super().__init__()
        self.folder, self.overrides = folder, overrides or {}
        self.services, self.secrets = services(folder), secrets(folder)
        login = self.services["postgres"]["environment"]
        self.postgres = Postgres(login["POSTGRES_USER"], login["POSTGRES_PASSWORD"])
        self.ports = {name: free_port() for name in (*_PORTS, "spark-ui")} | {"postgres": self.postgres.port}
        self.processes = {}

    def home(self, name):
        (home := self.folder / name).mkdir(exist_ok=True)
        return home

    def local(self, name, text):
        """The text of a service's container, for its process."""
        mounts = self.services[name].get("volumes", ())
        places = {
            **{mount["target"]: mount["source"] for mount in mounts if mount["type"] == "bind"},
            **{f"{host}:{port}": f"{HOST}:{self.ports[host]}" for host, port in _PORTS.items()},
            "port 6379": f"port {self.ports['redis']}",
            "0.0.0.0": HOST,
            "/data": self.home(name),
            "/home/iceberg": self.home(name),
            "/opt/cdclog": CHECKOUT,
        }
        return re.sub("|".join(map(re.escape, places)), lambda found: str(places[found[0]]), text)

    def environment(self, name):
        outer = {key: value for key, value in clean_environment().items() if not key.startswith("AWS_")}
        own = self.services[name]["environment"]
        return {
            **outer,
            **{key: self.local(name, value) for key, value in own.items() if value is not None},
            "HOME": str(self.home(name)),
            "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
            "AWS_EC2_METADATA_DISABLED": "true",
            "AIRFLOW__API__HOST": HOST,
            "AIRFLOW__API__PORT": str(self.ports["api-server"]),
            "SPARK_LOCAL_IP": HOST,
            "SPARK_MASTER_HOST": HOST,
            "SPARK_MASTER_PORT": str(self.ports["spark-master"]),
            "SPARK_MASTER_WEBUI_PORT": str(self.ports["spark-ui"]),
            **self.overrides,
        }

    def start(self, name, *options, label=None):
        command = [*(self.local(name, part) for part in self.services[name]["command"]), *options]
        if name in (*WORKERS, "scheduler"):
            command.append("--skip-serve-logs")  # Airflow's log server binds every interface.
        if name in WORKERS:
            command += ["--celery-hostname", self.services[name]["hostname"]]
        label = label or name
        if (log := self.folder / f"{label}.log").exists():
            log.rename(log.with_suffix(f".{self.processes[label].pid}.log"))
        self.processes[label] = self.enter_context(
            running(
                ["weed", *command] if name == "s3" else command,
                log,
                env=self.environment(name),
                cwd=self.home(name),
            )
        )
        return self.processes[label]

    def restart_stopped(self):
        """What `restart: unless-stopped` does for Airflow's services."""
        for name in ("api-server", "dag-processor", "scheduler", *WORKERS):
            if self.processes[name].poll() is not None:
                assert self.services[name]["restart"] == "unless-stopped"
                self.start(name)

    def start_stores(self):
        """PostgreSQL, S3 and the catalog, as `init` leaves them."""
        self.enter_context(self.postgres)
        self.postgres.new_database(self.services["postgres"]["environment"]["POSTGRES_DB"])
        private = [f"-{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
        options = [f"{option}={free_port()}" for option in (*private, "-s3.port.grpc")]
        self.start("s3", f"-s3.port={self.ports['s3']}", *options)
        init = self.start("init")
        self.enter_context(
            rest_catalog(self.home("catalog"), self.ports["catalog"], self.environment("catalog"))
        )
        assert init.wait(600) == 0, (self.folder / "init.log").read_text()
        self.s3 = fs.S3FileSystem(
            access_key=self.secrets["S3_ACCESS_KEY"],
            secret_key=self.secrets["S3_SECRET_KEY"],
            endpoint_override=f"http://{HOST}:{self.ports['s3']}",
            region="us-east-1",
        )

    def start_spark(self):
        self.start("spark-master")
        self.spark_workers = []
        for number in range(self.services["spark-worker"]["deploy"]["replicas"]):
            label = f"spark-worker-{number}"
            options = ("--webui-port", free_port(), "--work-dir", self.home(label))
            self.spark_workers.append(self.start("spark-worker", *options, label=label))
        wait_for("Spark's workers", lambda: self.spark_status()["aliveworkers"] == len(self.spark_workers))

    def start_airflow(self):
        for name in ("redis", "api-server", "dag-processor"):
            self.start(name)
        self.airflow = self.log_in("admin", self.secrets["AIRFLOW_ADMIN_PASSWORD"])
        self.airflow.wait_for_dags()
        for name in (*WORKERS, "scheduler"):
            self.start(name)

    def log_in(self, user, password):
        airflow = Airflow(f"http://{HOST}:{self.ports['api-server']}", password, user)
        self.callback(airflow.client.close)
        return airflow

    def catalog(self):
        """As another engine sees it."""
        s3 = {
            "s3.endpoint": f"http://{HOST}:{self.ports['s3']}",
            "s3.region": "us-east-1",
            "s3.access-key-id": self.secrets["S3_ACCESS_KEY"],
            "s3.secret-access-key": self.secrets["S3_SECRET_KEY"],
        }
        return RestCatalog("reader", uri=f"http://{HOST}:{self.ports['catalog']}", **s3)

    def upload(self, path, text):
        with self.s3.open_output_stream(path) as file:
            file.write(text.encode())

    def cdclog(self, *arguments, code=0, **variables):
        """As `docker compose exec worker-1 cdclog` would."""
        return cdclog(
            self.home("worker-1"), *arguments, code=code, env=self.environment("worker-1") | variables
        )

    def task_logs(self):
        return task_logs(*(self.home(name) / "airflow" for name in WORKERS))

    def spark_status(self):
        return httpx.get(f"http://{HOST}:{self.ports['spark-ui']}/json/", timeout=60, trust_env=False).json()
