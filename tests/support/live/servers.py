"""Starts servers on loopback, waits for them, and leaves none behind."""

import select
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import httpx
import psutil

HOST = "127.0.0.1"
_taken = set()


def free_port():
    while True:
        with socket.create_server((HOST, 0)) as server:
            port = server.getsockname()[1]
        if port not in _taken:
            _taken.add(port)
            return port


def wait_for(what, probe, seconds=900, pause=2):
    """The probe's first true result. A server that is not listening yet counts as false."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError, ConnectionError):
            if result := probe():
                return result
        time.sleep(pause)
    raise AssertionError(f"waited {seconds} s for {what}")


@contextmanager
def port_forward(target):
    """A new port whose connections are relayed to the target port."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(ConnectionError), socket.create_connection((HOST, target)) as upstream:
                other = {self.request: upstream, upstream: self.request}
                while data := (ready := select.select(other, [], [])[0][0]).recv(2**16):
                    other[ready].sendall(data)

    with socketserver.ThreadingTCPServer((HOST, 0), Relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def family(process):
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(process.pid)
        return [parent, *parent.children(recursive=True)]
    return []


def command_lines(process):
    """Of its family, but for members that have ended."""
    found = set()
    for member in family(process):
        with suppress(psutil.Error):
            found.add(" ".join(member.cmdline()))
    return found


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def listening_addresses(process):
    found = set()
    for member in family(process):
        with suppress(psutil.NoSuchProcess):
            listeners = [c for c in member.net_connections() if c.status == psutil.CONN_LISTEN]
            found |= {(c.laddr.ip.removeprefix("::ffff:"), c.laddr.port) for c in listeners}
    return found


@contextmanager
def running(command, log, **options):
    with log.open("wb") as output:
        process = subprocess.Popen(
            list(map(str, command)), stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options
        )
    try:
        yield process
    finally:
        members = family(process) if process.poll() is None else []
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
        kill(members)
        process.wait()
