"""The home and the environment of the local Airflow, which lives inside the warehouse."""

from __future__ import annotations

import json
import logging
import os
import secrets
import subprocess
import sys
import sysconfig
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from cdclog.config import Settings
from cdclog.errors import InputError, PlatformError
from cdclog.paths import bundled

HOST = "127.0.0.1"
USER = "admin"
AIRFLOW = (sys.executable, "-m", "airflow")

# Set in the caller's shell, these would point our migration and our tasks at somebody's real Airflow.
_FOREIGN = ("AIRFLOW__DATABASE__", "AIRFLOW__CORE__SQL_ALCHEMY", "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE")

logger = logging.getLogger(__name__)


class Home:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.folder = settings.warehouse / "airflow"
        self.url = f"http://{HOST}:{settings.airflow_port}"
        self.passwords = self.folder / "passwords.json"

    def environment(self) -> dict[str, str]:
        settings = self.settings
        connection = {"conn_type": "spark", "host": settings.spark_master}
        defaults = {
            f"AIRFLOW_CONN_{settings.airflow_connection.upper()}": json.dumps(connection),
            "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
            # The executor forks this many workers at once.
            "AIRFLOW__CORE__PARALLELISM": str(settings.airflow_parallelism + 1),
        }
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(_FOREIGN)}
        fixed = {
            "CDCLOG_WAREHOUSE": str(settings.warehouse),
            **({"CDCLOG_CONFIG": str(settings.file)} if settings.file else {}),
            # For spark-submit, when the virtual environment has not been activated.
            "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]),
            "AIRFLOW_HOME": str(self.folder),
            "AIRFLOW_CONFIG": str(self.folder / "airflow.cfg"),
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{self.folder / 'airflow.db'}",
            "AIRFLOW__CORE__DAGS_FOLDER": str(bundled("dags")),
            "AIRFLOW__CORE__PLUGINS_FOLDER": str(bundled("plugins")),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            "AIRFLOW__CORE__EXECUTOR": "LocalExecutor",
            "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
            "AIRFLOW__CORE__AUTH_MANAGER": (
                "airflow.api_fastapi.auth.managers.simple.simple_auth_manager.SimpleAuthManager"
            ),
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": f"{USER}:admin",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(self.passwords),
            "AIRFLOW__API__HOST": HOST,
            "AIRFLOW__API__PORT": str(settings.airflow_port),
            "AIRFLOW__API__BASE_URL": self.url,
            "AIRFLOW__SCHEDULER__ENABLE_HEALTH_CHECK": "False",  # it would listen on every interface
        }
        return defaults | inherited | fixed

    def prepare(self) -> None:
        """Create or upgrade Airflow's database, unless that was done for these versions."""
        versions = f"airflow {version('apache-airflow-core')}, cdclog {version('cdclog')}"
        if self.settings.warehouse.is_file():
            raise InputError(f"{self.settings.warehouse} is a file, so it cannot be the warehouse")
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        ready = self.folder / "ready"
        with FileLock(self.folder / "setup.lock"):
            if ready.exists() and ready.read_text() == versions and (self.folder / "airflow.db").exists():
                return
            logger.info("Setting Airflow up in %s (once)", self.folder)
            self._run("db", "migrate")
            self._run("dags", "reserialize")
            ready.write_text(versions)

    def password(self) -> str:
        if not self.passwords.exists():
            self.passwords.touch(mode=0o600)
            self.passwords.write_text(json.dumps({USER: secrets.token_urlsafe(12)}))
        return str(json.loads(self.passwords.read_text())[USER])

    def log_file(self, name: str) -> Path:
        return self.folder / f"{name}.log"

    def _run(self, *arguments: str) -> None:
        log = self.log_file("setup")
        with log.open("ab") as output:
            done = subprocess.run(
                [*AIRFLOW, *arguments],
                env=self.environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        if done.returncode:
            raise PlatformError(f"`airflow {' '.join(arguments)}` failed: see {log}")
