"""`cdclog airflow`: Airflow's command line, or its servers, on one warehouse and with no set-up."""

from __future__ import annotations

import logging
import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from typing import Any

import psutil
from filelock import FileLock, Timeout

from cdclog.cli.airflow_home import AIRFLOW, HOST, USER, Home
from cdclog.config import Settings
from cdclog.errors import PlatformError
from cdclog.execution import spark_launch

_START_SECONDS = 300
_STOP_SECONDS = 20

logger = logging.getLogger(__name__)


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
