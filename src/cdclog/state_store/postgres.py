"""The state store as the schema `cdclog` of a PostgreSQL database. Its locks are leases."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any
from urllib.parse import quote

import psycopg2
from psycopg2.extensions import parse_dsn
from sqlalchemy import Column, Connection, Integer, MetaData, Table, create_engine, func, inspect, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.schema import CreateSchema

from cdclog.errors import InputError, StateStoreError
from cdclog.state_store.database import Database, OnLapse
from cdclog.state_store.leases import Lease, leases
from cdclog.state_store.tables import runs, stage_results

SCHEMA = "cdclog"

_format = Table("format", MetaData(), Column("version", Integer, nullable=False))

_ADVISORY_LOCK = int.from_bytes(b"cdclog")
# Without the timeouts, a server that has gone silent would be waited for without end.
_DEFAULTS = {
    "application_name": "cdclog",
    "client_encoding": "utf8",
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "tcp_user_timeout": "30000",
}
_FOR_JDBC = ("user", "password", "sslmode", "sslrootcert")


class Postgres(Database):
    _insert = staticmethod(insert)

    def __init__(self, url: str, lease_seconds: float) -> None:
        try:
            given = parse_dsn(url)
        except psycopg2.ProgrammingError:  # Its message may quote the password.
            raise InputError(
                "state is no URL that PostgreSQL's client reads: check its parameters, and write % as %25"
            ) from None
        engine = create_engine(
            "postgresql+psycopg2://",
            creator=lambda: psycopg2.connect(**_DEFAULTS | given),
            pool_pre_ping=True,
            isolation_level="AUTOCOMMIT",
            execution_options={"schema_translate_map": {None: SCHEMA}},
        )
        super().__init__(engine, f"the database {given.get('dbname') or 'that state names'}")
        self._lease_seconds, self._leases = lease_seconds, list[Lease]()
        self._has_connected, self._down_since = False, 0.0
        # The server ends the transaction of a process that has been paused, which would block all others.
        self._begin = (
            "BEGIN ISOLATION LEVEL READ COMMITTED; "
            f"SET LOCAL idle_in_transaction_session_timeout = {int(lease_seconds * 1000)}; "
            f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})"
        )

    def connect(self) -> Connection:
        """A server that has answered before is given the length of a lease to come back."""
        while True:
            try:
                connection = super().connect()
            except StateStoreError as error:
                if not self._has_connected:
                    raise StateStoreError(f"{error}: check the setting state, and the server") from None
                self._down_since = self._down_since or time.monotonic()
                if time.monotonic() - self._down_since > self._lease_seconds:
                    raise
                time.sleep(0.25)
            else:
                self._has_connected, self._down_since = True, 0.0
                return connection

    @cached_property
    def place(self) -> str:
        """By the cluster's own id, which its standbys share: workers may know it by different addresses."""
        cluster = func.pg_control_system().table_valued("system_identifier").c.system_identifier
        [(id_, database)] = self.rows(select(cluster, func.current_database()))
        return f"postgresql://{id_}/{database}"

    @cached_property
    def catalog(self) -> dict[str, str]:
        """From the connection, as libpq may have had any of them from its variables and files."""
        with self.connect() as connection:
            driver: Any = connection.connection.driver_connection
            found = {**driver.info.dsn_parameters, "password": driver.info.password}
            host, port = driver.info.host, driver.info.port
        if host.startswith(("/", "@")):
            raise InputError("Iceberg cannot use a Unix socket: give state a host, or set a [catalog]")
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        uri = f"jdbc:postgresql://{address}/{quote(found['dbname'], safe='')}?currentSchema={SCHEMA}"
        return {"uri": uri} | {f"jdbc.{key}": found[key] for key in _FOR_JDBC if found.get(key)}

    def version(self) -> int:
        with self.connected() as connection:
            has_table = inspect(connection).has_table(_format.name, SCHEMA)
        return int(self.value(select(_format)) or 0) if has_table else 0

    def set_version(self, version: int) -> None:
        if not self.change(_format.update().values(version=version)):
            self.change(_format.insert().values(version=version))

    def prepare(self) -> None:
        with self.transaction() as connection:
            if not inspect(connection).has_schema(SCHEMA):  # IF NOT EXISTS would need the right to create it.
                connection.execute(CreateSchema(SCHEMA))
            for table in (_format, leases):
                table.create(connection, checkfirst=True)

    @contextmanager
    def locked(self, name: str, holder: str, on_lapse: OnLapse = None) -> Iterator[None]:
        with (lease := Lease(self, name, self._lease_seconds)).held(holder, on_lapse):
            self._leases.append(lease)
            try:
                yield
            finally:
                self._leases.remove(lease)

    def is_locked(self, name: str) -> bool:
        is_held = (leases.c.name == name) & (leases.c.expires > func.clock_timestamp())
        return bool(self.rows(select(leases.c.name).where(is_held)))

    def require_locks(self) -> None:
        for lease in self._leases:
            lease.require()

    def vacuum(self) -> None:
        """ANALYZE replaces the planner's statistics, which hold samples."""
        with self.connect() as connection:
            for table in (runs, stage_results):
                connection.exec_driver_sql(f"VACUUM (FULL, ANALYZE) {SCHEMA}.{table.name}")
