"""`cdclog airflow`: Airflow's command line, or its servers, on one warehouse and with no set-up."""

import json
import logging
import os
import secrets
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock, Timeout

from cdclog.config import Settings
from cdclog.errors import InputError, PlatformError
from cdclog.execution import spark_launch
from cdclog.paths import bundled

HOST = "127.0.0.1"
USER = "admin"
AIRFLOW = (sys.executable, "-m", "airflow")

# Set in the caller's shell, these would point our migration and our tasks at somebody's real Airflow.
_FOREIGN = ("AIRFLOW__DATABASE__", "AIRFLOW__CORE__SQL_ALCHEMY", "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE")
_START_SECONDS = 300
_STOP_SECONDS = 20

logger = logging.getLogger(__name__)


class Home:
    """The home and the environment of the local Airflow, which lives inside the warehouse."""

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


def run_airflow(settings: Settings, args: Sequence[str]) -> int:
    home = Home(settings)
    with _stoppable():
        if not args:
            return _serve(home)
        home.prepare()
        with _process([*AIRFLOW, *args], home) as command:
            code = command.wait()
        return code if code >= 0 else 128 - code


def _serve(home: Home) -> int:
    """Unlike `airflow standalone`, this listens only on loopback. No task defers, so no triggerer runs."""
    spark_launch.check_java()
    home.prepare()
    password = home.password()
    with _only_server(home), suppress(KeyboardInterrupt), ExitStack() as stack:
        _require_free_port(home.settings.airflow_port)
        logger.info("Starting Airflow; its logs are in %s", home.folder)
        servers: dict[str, subprocess.Popen[bytes]] = {}

        def start(name: str, *options: str) -> None:
            servers[name] = stack.enter_context(_server(home, name, *options))

        def require_alive() -> None:
            for name, server in servers.items():
                if server.poll() is not None:
                    raise PlatformError(f"Airflow's {name} has stopped: see {home.log_file(name)}")

        start("api-server")
        start("dag-processor")
        deadline = time.monotonic() + _START_SECONDS
        while not _is_healthy(home.settings.airflow_port):
            require_alive()
            if time.monotonic() > deadline:
                raise PlatformError(f"Airflow did not start in time: see {home.log_file('api-server')}")
            time.sleep(0.5)
        # Only now, as a task that starts before the API server answers fails.
        start("scheduler", "--skip-serve-logs")
        stack.callback(logger.info, "Stopping Airflow")
        print(
            f"Airflow is at {home.url}\nUser: {USER}\nPassword: {password}\nStop it with Ctrl-C.", flush=True
        )
        while True:
            require_alive()
            time.sleep(1)
    return 0


@contextmanager
def _stoppable() -> Iterator[None]:
    """Treat `kill` and a closed terminal like Ctrl-C, so that no server is left behind."""
    numbers = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) is not signal.SIG_IGN]
    saved = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        yield
    finally:
        for number, handler in saved.items():
            signal.signal(number, handler)


@contextmanager
def _only_server(home: Home) -> Iterator[None]:
    try:
        lock = FileLock(home.folder / "server.lock").acquire(timeout=0)
    except Timeout:
        raise PlatformError(f"Airflow is already running for {home.settings.warehouse}") from None
    with lock:
        yield


def _require_free_port(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise PlatformError(
            f"cannot listen on port {port} ({os.strerror(error.errno or 0)}): set airflow.port in cdclog.toml"
        ) from None


def _is_healthy(port: int) -> bool:
    with suppress(OSError, HTTPException), closing(HTTPConnection(HOST, port, timeout=5)) as connection:
        connection.request("GET", "/api/v2/monitor/health")
        return connection.getresponse().status == 200
    return False


@contextmanager
def _process(command: list[str], home: Home, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    process = subprocess.Popen(command, env=home.environment(), **options)
    try:
        yield process
    finally:
        _stop(process)


@contextmanager
def _server(home: Home, name: str, *options: str) -> Iterator[subprocess.Popen[bytes]]:
    # In a session of its own, Ctrl-C reaches only us, and we stop the servers in the reverse order.
    with home.log_file(name).open("wb") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        with _process([*AIRFLOW, name, *options], home, start_new_session=True, **streams) as server:
            yield server


def _stop(process: subprocess.Popen[bytes]) -> None:
    """End the process and all it started. Tasks leave its process group, so this walks the process tree."""
    if process.poll() is not None:
        return
    descendants = []
    with suppress(psutil.NoSuchProcess):
        descendants = psutil.Process(process.pid).children(recursive=True)
    try:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_STOP_SECONDS)
    finally:  # A second Ctrl-C only cuts the wait short.
        process.kill()
        for descendant in descendants:
            with suppress(psutil.NoSuchProcess):
                descendant.kill()
        process.wait()
