"""A PostgreSQL server on loopback, which can be stopped and started again."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import psycopg2

from tests.support.live.servers import HOST, free_port, running, wait_for

# PostgreSQL refuses to run as root, and nobody else may enter pytest's folders.
_OWNER = {"user": "nobody"} if os.geteuid() == 0 else {}


class Postgres(ExitStack):
    def __init__(self, user="cdclog", password="kept-from-the-logs"):
        super().__init__()
        self.user, self.password, self.port, self._numbers = user, password, free_port(), itertools.count()

    def __enter__(self):
        self.home = Path(self.enter_context(tempfile.TemporaryDirectory()))
        (self.home / "password").write_text(self.password)
        if _OWNER:
            shutil.chown(self.home, **_OWNER)
        login = ["--username", self.user, "--pwfile", "password", "--auth", "scram-sha-256"]
        command = ["initdb", "--no-sync", "--encoding", "UTF8", *login, "data"]
        subprocess.run(command, cwd=self.home, check=True, capture_output=True, **_OWNER)
        self.start()
        return self

    def start(self):
        command = ["postgres", "-D", "data", "-h", HOST, "-p", self.port, "-k", ""]
        self.process = self.enter_context(running(command, self.home / "log", cwd=self.home, **_OWNER))
        self.callback(self.stop)
        ready = ["pg_isready", "--quiet", "--host", HOST, "--port", str(self.port)]
        wait_for("PostgreSQL", lambda: subprocess.run(ready).returncode == 0, seconds=120, pause=0.1)

    def stop(self):
        """As a crash would: with no checkpoint, and no word to the clients."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait(60)

    def url(self, database):
        return f"postgresql://{self.user}:{self.password}@{HOST}:{self.port}/{database}"

    def sql(self, database, statement):
        with closing(psycopg2.connect(self.url(database))) as connection:
            connection.autocommit = True
            (cursor := connection.cursor()).execute(statement)
            return cursor.fetchall() if cursor.description else []

    def new_database(self, name=None):
        """Returns its name."""
        name = name or f"db{next(self._numbers)}"
        self.sql("postgres", f"CREATE DATABASE {name}")
        return name
