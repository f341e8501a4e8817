"""Debezium's JDBC sink in a real Kafka Connect worker. The tests tell one story, in order."""

import itertools
import json
import math
import random
from collections import Counter
from contextlib import suppress
from datetime import date, datetime, time
from ipaddress import ip_address

import psycopg2
import pytest

from tests.support.event_consumer import compacted, connect_data, in_any_order, retracting
from tests.support.installed import CDCLOG, cdclog, clean_environment
from tests.support.live.broker.node import kafka
from tests.support.live.connect.worker import connect
from tests.support.live.postgres import Postgres
from tests.support.live.servers import HOST, running, wait_for
from tests.support.manual import blocks
from tests.support.scripts import START, parse_jsonl

CONFIG = """
expiry_interval = "2s"

[kafka]
brokers = "%s"
schemas = true
operations = "debezium"
"""
# A log that `expire` finds due at once.
TABLE = """CREATE TABLE ks.t (p int, c int, s text STATIC, v int, w text, tags set<int>, PRIMARY KEY (p, c))
           WITH cdc = {'enabled': true, 'ttl': 1};"""
UUID = "123e4567-e89b-12d3-a456-426614174000"
# A CQL type and a literal, then PostgreSQL's type and value.
TYPES = [
    ("tinyint", "-128", "smallint", -128),
    ("smallint", "300", "smallint", 300),
    ("int", "-7", "integer", -7),
    ("bigint", str(2**63 - 1), "bigint", 2**63 - 1),
    ("boolean", "true", "boolean", True),
    ("float", "0.5", "real", 0.5),
    ("double", "0.1", "double precision", 0.1),
    ("double", "-Infinity", "double precision", -math.inf),
    ("double", "NaN", "double precision", None),
    ("text", "'é \"a\"\\'", "text", 'é "a"\\'),
    ("decimal", "12345678901234567890.10", "text", "12345678901234567890.10"),
    ("varint", str(10**40), "text", str(10**40)),
    ("duration", "90m", "text", "1h30m"),
    ("uuid", UUID, "uuid", UUID),
    ("inet", "'2001:db8:0:0:0:0:0:1'", "inet", str(ip_address("2001:db8:0:0:0:0:0:1"))),
    ("blob", "0xfbff", "bytea", b"\xfb\xff"),
    ("date", "'1969-12-30'", "date", date(1969, 12, 30)),
    ("time", "'13:00:01.500001'", "time(6) without time zone", time(13, 0, 1, 500001)),
    ("timestamp", "86400120", "timestamp(6) without time zone", datetime(1970, 1, 2, 0, 0, 0, 120000)),
    ("list<text>", "['b', 'a']", "text[]", ["b", "a"]),
    ("set<bigint>", "{2, 1}", "bigint[]", [1, 2]),
    ("list<tinyint>", "[1]", "smallint[]", [1]),
    ("list<boolean>", "[false]", "boolean[]", [False]),
    ("list<double>", "[0.1, Infinity, NaN]", "double precision[]", [0.1, math.inf, None]),
    ("vector<float, 2>", "[0.5, 2]", "real[]", [0.5, 2]),
    ("set<uuid>", f"{{{UUID}}}", "uuid[]", f"{{{UUID}}}"),
    ("list<inet>", "['10.0.0.1']", "inet[]", ["10.0.0.1"]),
    ("list<date>", "['1970-01-03']", "jsonb", [2]),
    ("map<text, int>", "{'a\"': 1}", "jsonb", [{"key": 'a"', "value": 1}]),
    ("frozen<point>", "{x: 1}", "jsonb", {"x": 1, "y": None}),
]
NAMES = [f"v{n}" for n in range(len(TYPES))]
KEY = f"{UUID}, '2026-03-01 08:00:00.120Z', (%d, 'a')"
EVERY_TYPE = f"""
CREATE TYPE ks.point (x int, y int);
CREATE TABLE ks.types (p uuid, at timestamp, k tuple<int, text>, PRIMARY KEY (p, at, k),
    {", ".join(f"{name} {own[0]}" for name, own in zip(NAMES, TYPES, strict=True))})
    WITH cdc = {{'enabled': true}};
INSERT INTO ks.types (p, at, k, {", ".join(NAMES)}) VALUES ({KEY % 1}, {", ".join(own[1] for own in TYPES)});
INSERT INTO ks.types (p, at, k) VALUES ({KEY % 2});
INSERT INTO ks.types (p, at, k) VALUES ({KEY % 3});
DELETE FROM ks.types WHERE p = {UUID} AND at = '2026-03-01 08:00:00.120Z' AND k > (2, 'a');
"""
NO_STATICS, ONLY_STATICS = (json.loads(text) for text in blocks("docs/kafka.md", "json")[-2:])


def statements(count, first, last):
    chance = random.Random(count)
    for n in range(count):
        p, c = chance.randrange(40), chance.randrange(8)
        using = f"USING TIMESTAMP {chance.randint(first, last)}"
        ttl, row = f"{using} AND TTL {chance.choice([0, 0, 0, 1])}", f"p = {p} AND c = {c}"
        yield chance.choice(
            [
                *[f"INSERT INTO ks.t (p, c, v, w) VALUES ({p}, {c}, {n}, 'é \"{n}\"') {ttl};"] * 6,
                *[f"UPDATE ks.t {ttl} SET tags = tags + {{{n % 5}}} WHERE {row};"] * 3,
                f"UPDATE ks.t {ttl} SET s = 's{n}' WHERE p = {p};",
                f"DELETE FROM ks.t {using} WHERE {row};",
                f"DELETE FROM ks.t {using} WHERE p = {p} AND c >= {c} AND c < {c + 3};",
            ]
        )


class Shop:
    def __init__(self, folder, broker, worker, server):
        self.folder, self.broker, self.worker, self.server = folder, broker, worker, server
        self.database, self._files = server.new_database(), itertools.count()
        (folder / "landing").mkdir()
        (folder / "cdclog.toml").write_text(CONFIG % broker.open_address)

    def drop(self, *lines):
        text = "\n".join(lines) + "\n"
        (self.folder / "landing" / f"{next(self._files)}.cql").write_text(text, encoding="utf-8")

    def sink(self, table, config):
        """As the manual configures it, but for the database and the table's name."""
        own = {
            "connection.url": f"jdbc:postgresql://{HOST}:{self.server.port}/{self.database}",
            "connection.username": self.server.user,
            "connection.password": self.server.password,
            "collection.name.format": table,
        }
        self.worker.start(table, NO_STATICS | config | own)

    def sql(self, query):
        """No rows while the sink has not made a table."""
        self.worker.require_no_failure()
        with suppress(psycopg2.errors.UndefinedTable):
            return self.server.sql(self.database, query)
        return []

    def wait_until_equal_to_state(self, table="t"):
        state = in_any_order(parse_jsonl(cdclog(self.folder, "state", "ks.t", "--format", "jsonl")))
        query = f"SELECT p, t.c, statics.s, t.v, t.w, t.tags FROM {table} t FULL JOIN statics USING (p)"

        def copied():
            rows = self.sql(query)
            return in_any_order(dict(zip(("p", "c", "s", "v", "w", "tags"), r, strict=True)) for r in rows)

        assert len(state) > 100
        with suppress(AssertionError):
            wait_for("the sink", lambda: copied() == state, seconds=180)
        assert copied() == state


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with (
        Postgres() as server,
        kafka(tmp_path_factory.mktemp("kafka")) as broker,
        connect(tmp_path_factory.mktemp("connect"), broker) as worker,
    ):
        yield Shop(tmp_path_factory.mktemp("shop"), broker, worker, server)


def test_the_sinks_table_equals_the_state_after_late_writes_a_range_delete_and_an_expiry(shop):
    def partition(p):
        assert process.poll() is None, log.read_text()
        return shop.sql(f"SELECT c, v FROM t WHERE p = {p} ORDER BY c")

    log, write = shop.folder / "follow.log", "INSERT INTO ks.t (p, c, v) VALUES (%d, %d, 1)"
    shop.drop(TABLE, EVERY_TYPE, *statements(1000, START, START + 2_000_000))
    shop.drop(*(f"{write % (-1, c)};" for c in range(4)))
    words = [*CDCLOG, "run", "landing", "--follow"]
    with running(words, log, cwd=shop.folder, env=clean_environment()) as process:
        shop.sink("t", {})
        shop.sink("statics", ONLY_STATICS)
        wait_for("the first rows", lambda: partition(-1), seconds=300)
        shop.wait_until_equal_to_state()

        shop.drop(
            *statements(300, START, START + 2_000_000),
            "DELETE FROM ks.t WHERE p = -1 AND c > 1;",
            f"{write % (-1, 9)} USING TTL 45;",
            "UPDATE ks.t USING TTL 45 SET v = 2 WHERE p = -1 AND c = 0;",
        )
        wait_for("the rows with a TTL", lambda: partition(-1) == [(0, 2), (1, 1), (9, 1)], seconds=300)
        wait_for("their expiry, with no input", lambda: partition(-1) == [(0, None), (1, 1)], seconds=300)
        process.terminate()
        assert process.wait(120) == 0
    shop.wait_until_equal_to_state()


def test_it_still_does_after_compaction_and_each_before_image_is_the_row_that_was_sent(shop):
    cdclog(shop.folder, "expire")
    cdclog(shop.folder, "state", "ks.t", "--as-of", START + 1_000_000, code=2)  # That history is gone.
    shop.drop(*statements(200, START + 3_000_000, START + 5_000_000))
    cdclog(shop.folder, "run", "landing")
    cdclog(shop.folder, "export", "ks.t", "--to", "debezium", "--kafka")
    shop.wait_until_equal_to_state()

    events = [(key, value and connect_data(value)) for key, value in shop.broker.messages("cdclog.ks.t")]
    assert len(retracting(events)) == len(compacted(events))


def test_each_type_gets_a_column_that_holds_its_values(shop):
    shop.sink("types", {"topics": "cdclog.ks.types"})
    query = f"SELECT k->'field_0', {', '.join(NAMES)} FROM types ORDER BY k"
    wait_for("two rows", lambda: [row[0] for row in shop.sql(query)] == [1, 2], seconds=180)

    full, empty = ([bytes(v) if type(v) is memoryview else v for v in row[1:]] for row in shop.sql(query))
    assert (full, empty) == ([own[3] for own in TYPES], [None] * len(TYPES))
    catalog = "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute"
    columns = dict(shop.sql(f"{catalog} WHERE attrelid = 'types'::regclass"))
    assert [columns[name] for name in NAMES] == [own[2] for own in TYPES]


def test_debeziums_transform_unwraps_the_events(shop):
    unwrap = {
        "transforms": "static,unwrap",
        "transforms.unwrap.type": "io.debezium.transforms.ExtractNewRecordState",
        "transforms.unwrap.add.fields": "op,table",
    }
    shop.sink("unwrapped", unwrap)
    shop.wait_until_equal_to_state("unwrapped")
    assert set(shop.sql("SELECT __op, __table FROM unwrapped")) == {("c", "t"), ("u", "t")}


def test_icebergs_transform_takes_every_event(shop):
    appended = {
        "transforms": "tombstones,iceberg,flatten",
        "transforms.tombstones.type": "org.apache.kafka.connect.transforms.Filter",
        "transforms.tombstones.predicate": "tombstone",
        "transforms.iceberg.type": "org.apache.iceberg.connect.transforms.DebeziumTransform",
        "transforms.flatten.type": "org.apache.kafka.connect.transforms.Flatten$Value",
        "transforms.flatten.delimiter": "_",
        "predicates": "tombstone",
        "predicates.tombstone.type": "org.apache.kafka.connect.transforms.predicates.RecordIsTombstone",
        "insert.mode": "insert",
        "primary.key.mode": "none",
        "delete.enabled": "false",
    }
    shop.sink("appended", appended)
    ops = Counter(value["payload"]["op"] for _, value in shop.broker.messages("cdclog.ks.t") if value)
    wait_for(
        "every event", lambda: shop.sql("SELECT count(*) FROM appended") == [(ops.total(),)], seconds=180
    )
    found = shop.sql("SELECT _cdc_source, _cdc_op, count(*) FROM appended GROUP BY 1, 2")
    assert set(found) == {("ks.t", "I", ops["c"]), ("ks.t", "U", ops["u"]), ("ks.t", "D", ops["d"])}
