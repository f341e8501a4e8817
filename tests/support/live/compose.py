"""Runs the services of docker-compose.yaml as plain processes.

Commands and environments are taken from `docker-compose config`. Only host names, ports and mount points
are replaced, and PostgreSQL is set up as its image would do it.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import ExitStack
from pathlib import Path

import httpx

from tests.support.installed import clean_environment
from tests.support.live.airflow_api import Airflow, task_logs
from tests.support.live.servers import HOST, free_port, running, wait_for

CHECKOUT = Path(__file__).parents[3]


def config(folder):
    """What `docker-compose config` makes of the file, with the secrets in the folder's .env."""
    (folder / ".env").touch()
    command = ["docker-compose", "--file", CHECKOUT / "docker-compose.yaml", "--env-file", folder / ".env"]
    return subprocess.run([*command, "config", "--format", "json"], capture_output=True, text=True)


def services(folder):
    subprocess.run([sys.executable, CHECKOUT / "deploy" / "make_env.py"], cwd=folder, check=True)
    done = config(folder)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["services"]


class Stack(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.services = services(folder)
        self.ports = {
            name: free_port() for name in ("postgres", "s3", "spark-master", "spark-ui", "api-server")
        }
        self.processes = {}
        self.workers = []

    def local(self, text):
        for name, port in (("postgres", 5432), ("s3", 8333), ("spark-master", 7077), ("api-server", 8080)):
            text = text.replace(f"{name}:{port}", f"{HOST}:{self.ports[name]}")
        for inside, outside in (("/data", self.folder), ("/opt/cdclog", CHECKOUT), ("0.0.0.0", HOST)):
            text = text.replace(inside, str(outside))
        return text

    def environment(self, name):
        outer = {key: value for key, value in clean_environment().items() if not key.startswith("AWS_")}
        return {
            **outer,
            **{key: self.local(value) for key, value in self.services[name]["environment"].items()},
            "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
            "AWS_EC2_METADATA_DISABLED": "true",
            "AIRFLOW__API__HOST": HOST,
            "AIRFLOW__API__PORT": str(self.ports["api-server"]),
            "SPARK_LOCAL_IP": HOST,
            "SPARK_MASTER_HOST": HOST,
            "SPARK_MASTER_PORT": str(self.ports["spark-master"]),
            "SPARK_MASTER_WEBUI_PORT": str(self.ports["spark-ui"]),
        }

    def start(self, name, *options, label=None):
        command = [*map(self.local, self.services[name]["command"]), *options]
        label = label or name
        self.processes[label] = self.enter_context(
            running(
                ["weed", *command] if name == "s3" else command,
                self.folder / f"{label}.log",
                env=self.environment(name),
                cwd=self.folder,
            )
        )
        return self.processes[label]

    def up(self):
        self._start_postgres()
        private = [f"-{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
        options = [f"{option}={free_port()}" for option in (*private, "-s3.port.grpc")]
        (self.folder / "s3").mkdir()
        self.start("s3", f"-s3.port={self.ports['s3']}", f"-dir={self.folder / 's3'}", *options)
        assert self.start("init").wait(600) == 0, (self.folder / "init.log").read_text()

        self.start("spark-master")
        for number in range(self.services["spark-worker"]["deploy"]["replicas"]):
            options = ("--webui-port", free_port(), "--work-dir", self.folder / f"spark-{number}")
            self.workers.append(self.start("spark-worker", *options, label=f"spark-worker-{number}"))
        self.start("api-server")
        self.start("dag-processor")
        password = self.services["init"]["environment"]["AIRFLOW_ADMIN_PASSWORD"]
        self.airflow = Airflow(f"http://{HOST}:{self.ports['api-server']}", password)
        self.callback(self.airflow.client.close)
        wait_for("both workers", lambda: self.spark_status()["aliveworkers"] == 2)
        self.start("scheduler")

    def task_logs(self):
        return task_logs(self.folder / "airflow")

    def spark_status(self):
        return httpx.get(f"http://{HOST}:{self.ports['spark-ui']}/json/", timeout=60, trust_env=False).json()

    def sql(self, database, *arguments):
        settings = self.services["postgres"]["environment"]
        address = f"postgresql://{settings['POSTGRES_USER']}@{HOST}:{self.ports['postgres']}/{database}"
        return subprocess.run(
            ["psql", "--no-psqlrc", "--tuples-only", "--no-align", address, *arguments],
            env=os.environ | {"PGPASSWORD": settings["POSTGRES_PASSWORD"]},
            capture_output=True,
            text=True,
        )

    def _start_postgres(self):
        settings = self.services["postgres"]["environment"]
        # PostgreSQL refuses to run as root, and nobody else may enter pytest's folders.
        home = Path(self.enter_context(tempfile.TemporaryDirectory()))
        user = {"user": "nobody"} if os.geteuid() == 0 else {}
        (home / "password").write_text(settings["POSTGRES_PASSWORD"])
        if user:
            shutil.chown(home, "nobody")
        login = ["--username", settings["POSTGRES_USER"], "--pwfile", "password", "--auth", "scram-sha-256"]
        subprocess.run(["initdb", "--no-sync", *login, "data"], cwd=home, check=True, **user)
        command = ["postgres", "-D", "data", "-h", HOST, "-p", self.ports["postgres"], "-k", ""]
        server = self.enter_context(running(command, self.folder / "postgres.log", cwd=home, **user))
        self.callback(server.send_signal, signal.SIGINT)  # its fast shutdown
        self.processes["postgres"] = server
        create = f"CREATE DATABASE {settings['POSTGRES_DB']}"
        wait_for("PostgreSQL", lambda: self.sql("postgres", "--command", create).returncode == 0, seconds=60)
        self.sql(settings["POSTGRES_DB"], "--file", CHECKOUT / "deploy" / "catalog.sql").check_returncode()
