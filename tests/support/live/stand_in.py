"""A Cassandra node with tables shaped like ScyllaDB's. The tests write the log rows that ScyllaDB would."""

import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import Cluster, NoHostAvailable

from tests.support.live.oracle.node import Node, jars
from tests.support.live.servers import HOST, port_forward, wait_for
from tests.support.ring import timeuuid
from tests.support.scripts import parse_jsonl

USER, PASSWORD = "reader", "n0-one-may-see-this"
_NOWHERE = "127.0.0.2"
_KEYSPACE = "CREATE KEYSPACE {} WITH replication = {{'class': 'SimpleStrategy', 'replication_factor': 1}}"
_SET_UP = [
    _KEYSPACE.format("scylla"),
    _KEYSPACE.format("ks"),
    """CREATE TABLE scylla.cdc_generation_timestamps (
        key text, time timestamp, expired timestamp, PRIMARY KEY (key, time)
    ) WITH CLUSTERING ORDER BY (time DESC)""",
    """CREATE TABLE scylla.cdc_streams_descriptions_v2 (
        time timestamp, range_end bigint, streams frozen<set<blob>>, PRIMARY KEY (time, range_end))""",
    """CREATE TABLE scylla.cdc_timestamps (
        keyspace_name text, table_name text, timestamp timestamp,
        PRIMARY KEY ((keyspace_name, table_name), timestamp)) WITH CLUSTERING ORDER BY (timestamp DESC)""",
    """CREATE TABLE scylla.cdc_streams (
        keyspace_name text, table_name text, timestamp timestamp, stream_state tinyint, stream_id blob,
        PRIMARY KEY ((keyspace_name, table_name), timestamp, stream_state, stream_id))""",
    f"CREATE ROLE {USER} WITH LOGIN = true AND PASSWORD = '{PASSWORD}'",
    # So every test shows that cdclog only reads.
    f"GRANT SELECT ON ALL KEYSPACES TO {USER}",
]


def now():
    return time.time_ns() // 1000


def _blob(data):
    return f"0x{data.hex()}"


def _insert(table, row):
    names, values = ", ".join(f'"{name}"' for name in row), ", ".join(map(str, row.values()))
    return f"INSERT INTO {table} ({names}) VALUES ({values});"


def certificate(folder, name):
    """A self-signed one for loopback, as NAME.crt and NAME.key, and both in NAME.pem."""
    key, cert = folder / f"{name}.key", folder / f"{name}.crt"
    subject = ["-subj", f"/CN={name}", "-addext", f"subjectAltName=IP:{HOST},DNS:{name}.test"]
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", cert]
    subprocess.run([*command, *subject], check=True, capture_output=True)
    (folder / f"{name}.pem").write_text(key.read_text() + cert.read_text())


class StandIn:
    """It wants a password. On the same port it speaks TLS, and then wants a certificate too."""

    def __init__(self, folder):
        self.folder, self._cluster, self._rings = folder, None, {}
        for name in ("node", "client", "stranger"):
            certificate(folder, name)
        compiler = ["java", "-jar", next(jars().glob("ecj-*.jar")), "-8", "-nowarn", "-proc:none"]
        libraries = ":".join(map(str, jars().glob("*.jar")))
        source = Path(__file__).with_name("ScyllaNames.java")
        subprocess.run([*compiler, "-cp", libraries, "-d", folder, source], check=True)
        settings = {
            "authenticator": "PasswordAuthenticator",
            "authorizer": "CassandraAuthorizer",
            "client_encryption_options": {
                "enabled": True,
                "optional": True,
                "require_client_auth": True,
                "ssl_context_factory": {
                    "class_name": "org.apache.cassandra.security.PEMBasedSslContextFactory"
                },
                "keystore": str(folder / "node.pem"),
                "truststore": str(folder / "client.crt"),
            },
        }
        properties = {
            "cassandra.custom_query_handler_class": "ScyllaNames",
            "cassandra.superuser_setup_delay_ms": 0,
            "cassandra.auth_bcrypt_gensalt_log2_rounds": 4,
            "cassandra.unsafesystem": "false",
        }
        self._node = Node(folder, settings, properties)
        self.port = self._node.port

    def set_up(self):
        self.start()
        self.execute(*_SET_UP)

    def start(self):
        self._node.start()
        self._session = wait_for("the superuser", self._connect, seconds=120, pause=0.5)
        self._session.default_timeout = 120

    def _connect(self):
        self._cluster = Cluster(
            [HOST],
            self.port,
            auth_provider=PlainTextAuthProvider("cassandra", "cassandra"),
            protocol_version=4,
            schema_metadata_enabled=False,
        )
        with suppress(NoHostAvailable):
            return self._cluster.connect()
        return None

    def close(self):
        if self._cluster:
            self._cluster.shutdown()
        self._node.close()

    def execute(self, *statements):
        return [list(self._session.execute(statement)) for statement in statements][-1]

    def select_json(self, table):
        return parse_jsonl("\n".join(text for [text] in self.execute(f"SELECT JSON * FROM ks.{table}")))

    def reads(self, table):
        """How many partitions of the table's log the node has read since it started."""
        place = f"keyspace_name = 'ks' AND table_name = '{table}_scylla_cdc_log'"
        return self.execute(f"SELECT count FROM system_views.local_read_latency WHERE {place}")[0][0]

    def forget_generations(self):
        self.execute("DELETE FROM scylla.cdc_generation_timestamps WHERE key = 'timestamps'")
        for table in filter(None, self._rings):
            self.execute(
                f"DELETE FROM scylla.cdc_timestamps WHERE keyspace_name = 'ks' AND table_name = '{table}'"
            )
        self._rings = {}

    @contextmanager
    def forwarded(self):
        """A port that leads to the node, while the node announces an address that refuses connections."""
        announce = "UPDATE system.local SET rpc_address = '{}' WHERE key = 'local'"
        with port_forward(self.port) as port, socket.socket() as nowhere:
            nowhere.bind((_NOWHERE, port))  # The driver takes the contact point's port for the node's.
            self.execute(announce.format(_NOWHERE))
            try:
                yield port
            finally:
                self.execute(announce.format(HOST))

    def announce(self, ring, table=None):
        """In ScyllaDB's order: the streams, and then the timestamp."""
        if ring.is_tablets:
            key = {"keyspace_name": "'ks'", "table_name": f"'{table}'", "timestamp": ring.start}
            closed = [id_ for old in self._rings.get(table, [])[-1:] for [id_] in old.ranges().values()]
            current = [id_ for [id_] in ring.ranges().values()]
            for state, ids in enumerate((current, closed, current)):
                rows = (key | {"stream_state": state, "stream_id": _blob(id_)} for id_ in ids)
                for row in rows:
                    self.execute(_insert("scylla.cdc_streams", row))
            self.execute(_insert("scylla.cdc_timestamps", key))
        else:
            for end, ids in ring.ranges().items():
                row = {"time": ring.start, "range_end": end, "streams": f"{{{', '.join(map(_blob, ids))}}}"}
                self.execute(_insert("scylla.cdc_streams_descriptions_v2", row))
            row = {"key": "'timestamps'", "time": ring.start}
            self.execute(_insert("scylla.cdc_generation_timestamps", row))
        self._rings.setdefault(table, []).append(ring)

    def create(self, table, columns="v text", in_log='v text, "cdc$deleted_v" boolean', ttl=86_400):
        """Its key is (pk int, ck int)."""
        self.execute(
            f"CREATE TABLE ks.{table} (pk int, ck int, {columns}, PRIMARY KEY (pk, ck))",
            f"""CREATE TABLE ks.{table}_scylla_cdc_log (
                "cdc$stream_id" blob, "cdc$time" timeuuid, "cdc$batch_seq_no" int, "cdc$end_of_batch" boolean,
                "cdc$operation" tinyint, "cdc$ttl" bigint, pk int, ck int, {in_log},
                PRIMARY KEY ("cdc$stream_id", "cdc$time", "cdc$batch_seq_no"))""",
        )
        self.set_ttl(table, ttl)

    def set_ttl(self, table, ttl):
        cdc = {"delta": "full", "enabled": "true", "postimage": "false", "preimage": "false", "ttl": str(ttl)}
        self.execute(
            f"ALTER TABLE ks.{table} WITH comment = $${cdc}$$",
            f"ALTER TABLE ks.{table}_scylla_cdc_log WITH default_time_to_live = {ttl}",
        )

    def log(self, table, micros, pk, *deltas):
        """One CDC batch. Each delta is an operation, and CQL literals by column. Returns its stream."""
        rings = self._rings.get(table) or self._rings[None]
        stream = [ring for ring in rings if ring.start * 1000 <= micros][-1].stream(pk)
        inserts = []
        for number, (operation, cells) in enumerate(deltas):
            row = {
                "cdc$stream_id": _blob(stream),
                "cdc$time": timeuuid(micros, pk),
                "cdc$batch_seq_no": number,
                "cdc$end_of_batch": "true" if number == len(deltas) - 1 else "null",
                "cdc$operation": operation,
                "pk": pk,
                **cells,
            }
            inserts.append(_insert(f"ks.{table}_scylla_cdc_log", row))
        self.execute(f"BEGIN UNLOGGED BATCH {' '.join(inserts)} APPLY BATCH")
        return _blob(stream)
