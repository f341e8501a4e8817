"""The one module that uses scylla-driver. Cells come back as the bytes that the server sent."""

import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import cassandra
from cassandra import protocol
from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import (
    EXEC_PROFILE_DEFAULT,
    Cluster,
    ControlConnectionQueryFallback,
    ExecutionProfile,
    NoHostAvailable,
)
from cassandra.connection import ConnectionException
from cassandra.policies import DCAwareRoundRobinPolicy, FallthroughRetryPolicy, HostFilterPolicy
from cassandra.query import SimpleStatement, tuple_factory

from cdclog.errors import InputError
from cdclog.sources.scylla.client import Page, Request, TransientError, UnauthorizedError, UnreachableError
from cdclog.sources.scylla.config import ClusterSettings

_CONNECT_SECONDS = 10


class _RawResult(protocol.ResultMessage):  # type: ignore[misc]
    """The driver's own objects cannot hold every value: far dates, for one."""

    def recv_results_rows(self, body: Any, _version: int, types: Any, prepared: Any, _policy: Any) -> None:
        self.recv_results_metadata(body, types)
        columns = self.column_metadata or prepared
        self.column_names = [column[2] for column in columns]
        self.column_types = [column[3] for column in columns]
        self.parsed_rows = [self.recv_row(body, len(columns)) for _ in range(protocol.read_int(body))]


class _RawProtocol(protocol.ProtocolHandler):  # type: ignore[misc]
    message_types_by_opcode: ClassVar[dict[int, type]] = {
        **protocol.ProtocolHandler.message_types_by_opcode,
        _RawResult.opcode: _RawResult,
    }


class DriverSession:
    def __init__(self, settings: ClusterSettings) -> None:
        self._settings = settings
        self._prepared: dict[str, Any] = {}
        with self._translated():
            self._connect(uses_peers=False)
            if self._can_use_peers():
                self.close()
                self._connect(uses_peers=True)

    def _connect(self, uses_peers: bool) -> None:
        self._cluster = _cluster(self._settings, uses_peers)
        try:
            self._session = self._cluster.connect()
        except BaseException:
            self.close()
            self._check_datacenter()
            raise
        self._session.client_protocol_handler = _RawProtocol

    def _can_use_peers(self) -> bool:
        """Whether to go to the addresses that the nodes announce, as the driver would by itself.

        Behind a published port or a tunnel they lead nowhere, or to another cluster. Trying them, as the
        driver's `Fallback` does, would cost every task a timeout where packets are dropped.
        """
        announced = {host.endpoint for host in self._cluster.metadata.all_hosts()}
        contact, wanted = self._cluster.get_control_connection_host(), self._settings.datacenter
        is_elsewhere = bool(wanted and contact and contact.datacenter != wanted)
        return is_elsewhere or not announced.isdisjoint(self._cluster.endpoints_resolved)

    def close(self) -> None:
        self._cluster.shutdown()

    @property
    def nodes(self) -> int:
        return len(self._cluster.metadata.all_hosts())

    def fetch(self, request: Request, paging_state: bytes | None) -> Page:
        with self._translated():
            statement = self._statement(request.cql, request.values)
            statement.fetch_size = self._settings.page_size
            level = request.consistency or self._settings.consistency
            statement.consistency_level = cassandra.ConsistencyLevel.name_to_value[level]
            result = self._session.execute(statement, paging_state=paging_state)
            return Page(result.current_rows, result.paging_state)

    def _statement(self, cql: str, values: Sequence[object]) -> Any:
        if not values:
            return SimpleStatement(cql)
        if cql not in self._prepared:
            self._prepared[cql] = self._session.prepare(cql)
        return self._prepared[cql].bind(values)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        """Classifies the driver's errors by whether a retry can help."""
        place = f"the cluster at {self._settings.place}"
        try:
            yield
        except NoHostAvailable as error:
            # If a node answered at first and none accepted a session, the driver lists hosts without causes.
            causes = list(error.errors.values()) if isinstance(error.errors, dict) else []
            for cause in causes:
                if isinstance(cause, cassandra.AuthenticationFailed):
                    raise InputError(f"{place} {self._login_problem()}") from None
                if isinstance(cause, ssl.SSLCertVerificationError) or "CERTIFICATE_VERIFY" in str(cause):
                    raise InputError(
                        f"{place} has a certificate that is not trusted: {_one_line(cause)}"
                    ) from None
            raise UnreachableError(_one_line(causes[0]) if causes else "no node is up") from None
        except cassandra.UnresolvableContactPoints:
            raise UnreachableError("no such host") from None
        except (ConnectionException, OSError) as error:
            raise UnreachableError(_one_line(error)) from None
        except cassandra.RateLimitReached as error:  # The driver counts it among the validation errors.
            raise TransientError(_one_line(error)) from None
        except (cassandra.RequestValidationException, protocol.RequestValidationException) as error:
            kind = UnauthorizedError if isinstance(error, cassandra.Unauthorized) else InputError
            raise kind(f"{place} refused a read: {_one_line(error)}") from None
        except (cassandra.DriverException, protocol.ErrorMessage) as error:
            raise TransientError(_one_line(error)) from None

    def _check_datacenter(self) -> None:
        known = sorted({host.datacenter for host in self._cluster.metadata.all_hosts() if host.datacenter})
        if known and (wanted := self._settings.datacenter) and wanted not in known:
            raise InputError(f"the cluster has no datacenter {wanted}, only {', '.join(known)}") from None

    def _login_problem(self) -> str:
        if name := self._settings.username:
            return f"refused the username {name!r} or its password"
        return "wants a login: set CDCLOG_CLUSTER_USERNAME and CDCLOG_CLUSTER_PASSWORD"


def _cluster(settings: ClusterSettings, uses_peers: bool) -> Cluster:
    """Without peers, every query goes over the control connection, and no announced address is dialled."""
    nodes, fallback = DCAwareRoundRobinPolicy(settings.datacenter), ControlConnectionQueryFallback.Disabled
    if not uses_peers:
        nodes, fallback = (
            HostFilterPolicy(nodes, lambda _: False),
            ControlConnectionQueryFallback.SkipPoolCreation,
        )
    profile = ExecutionProfile(
        load_balancing_policy=nodes,
        retry_policy=FallthroughRetryPolicy(),  # Ours waits between attempts, and keeps to the rate limit.
        request_timeout=settings.timeout,
        row_factory=tuple_factory,
    )
    return Cluster(
        list(settings.hosts),
        settings.port,
        protocol_version=4,
        execution_profiles={EXEC_PROFILE_DEFAULT: profile},
        auth_provider=PlainTextAuthProvider(settings.username, settings.password)
        if settings.username
        else None,
        ssl_context=_tls(settings) if settings.tls else None,
        ssl_options={"server_hostname": settings.server_name} if settings.server_name else None,
        connect_timeout=min(settings.timeout, _CONNECT_SECONDS),
        control_connection_timeout=settings.timeout,
        allow_control_connection_query_fallback=fallback,
        schema_metadata_enabled=False,
        # A task has one request under way, so a connection to each shard would only cost the nodes.
        shard_aware_options={"disable": True},
    )


def _tls(settings: ClusterSettings) -> ssl.SSLContext:
    file = settings.ca_file
    try:
        context = ssl.create_default_context(cafile=file or None)
        if settings.cert_file:
            file = " with ".join(filter(None, (settings.cert_file, settings.key_file)))
            # Given no function for the password, OpenSSL would ask at the terminal.
            context.load_cert_chain(
                settings.cert_file, settings.key_file or None, lambda: settings.key_password
            )
    except OSError as error:
        raise InputError(f"cannot use {file} for TLS: {error.strerror or error}") from None
    return context


def _one_line(error: BaseException) -> str:
    return " ".join(str(error).split())[:300] or type(error).__name__
