"""Change events in a real Kafka broker. The tests tell one story, in order, about one warehouse."""

import os
import random
import signal
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import psutil
import pytest

import cdclog as library
from cdclog.config import Settings
from cdclog.sinks.offsets import to_topics
from cdclog.warehouse import Warehouse
from tests.support.event_consumer import folded, from_lines, in_any_order
from tests.support.installed import CDCLOG, cdclog, clean_environment, dags_test, last_task_states
from tests.support.live.broker.node import LOGIN, PASSWORD, USER, kafka
from tests.support.live.postgres import Postgres
from tests.support.live.servers import command_lines, family, free_port, running, wait_for
from tests.support.scripts import START, parse_jsonl

TOPIC, EXPORT = "shop.ks.t", ("export", "ks.t", "--to", "debezium")
SECRET = {"KAFKA_PASSWORD": PASSWORD}
# No images, and a log that `expire` finds due at once.
TABLE = """CREATE TABLE ks.t (p int, c int, s text STATIC, v int, w text, tags set<int>, PRIMARY KEY (p, c))
           WITH cdc = {'enabled': true, 'ttl': 1};"""
CONFIG = f"""
[kafka]
brokers = "%s"
prefix = "shop"

[kafka.client]
security.protocol = "SASL_PLAINTEXT"
sasl.mechanism = "PLAIN"
sasl.jaas.config = '{LOGIN} username="{USER}" password="${{KAFKA_PASSWORD}}";'

[airflow]
retries = 0
"""


def statements(count, first, last, partitions=400):
    chance = random.Random(count)
    for n in range(count):
        p, c, using = (
            chance.randrange(partitions),
            chance.randrange(8),
            f"USING TIMESTAMP {chance.randint(first, last)}",
        )
        yield chance.choice(
            [f"INSERT INTO ks.t (p, c, v, w) VALUES ({p}, {c}, {n}, 'é \"{n}\"') {using};"] * 8
            + [f"UPDATE ks.t {using} SET tags = tags + {{{n % 5}}} WHERE p = {p} AND c IN ({c}, {c + 1});"]
            * 4
            + [
                f"UPDATE ks.t {using} SET s = 's{n}' WHERE p = {p};",
                f"DELETE v, tags FROM ks.t {using} WHERE p = {p} AND c = {c};",
                f"DELETE FROM ks.t {using} WHERE p = {p} AND c = {c};",
                f"DELETE FROM ks.t {using} WHERE p = {p} AND c >= {c} AND c < {c + 3};",
                f"DELETE FROM ks.t {using} WHERE p = {p};",
            ]
        )


class Shop:
    def __init__(self, folder, broker):
        self.folder, self.broker = folder, broker
        (folder / "landing").mkdir()
        (folder / "cdclog.toml").write_text(CONFIG % broker.guarded_address)

    def command(self, *words):
        return cdclog(self.folder, *words, env=SECRET)

    def attempt(self, *words, **variables):
        """Returns the exit code and stderr."""
        done = subprocess.run(
            [sys.executable, "-m", "cdclog", *words],
            cwd=self.folder,
            env=clean_environment() | SECRET | variables,
            capture_output=True,
            text=True,
        )
        return done.returncode, done.stderr

    def in_small_pieces(self, *words):
        path = os.pathsep.join(filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]))
        return running(
            [sys.executable, "-m", "tests.support.live.broker.small_pieces", *words],
            self.folder / "pieces.log",
            cwd=self.folder,
            env=clean_environment() | SECRET | {"PYTHONPATH": path},
            start_new_session=True,
        )

    def drop(self, *lines):
        landing = self.folder / "landing"
        (landing / f"{len(list(landing.iterdir()))}.cql").write_text(
            "\n".join(lines) + "\n", encoding="utf-8"
        )

    def run(self, *lines):
        self.drop(*lines)
        self.command("run", "landing")

    def assert_equal_to_state(self, messages=None, at_least=100):
        state = parse_jsonl(self.command("state", "ks.t", "--format", "jsonl"))
        assert len(state) >= at_least
        rows = folded(messages or self.broker.messages(TOPIC), ["p"], ["c"], ["s"])
        assert in_any_order(rows) == in_any_order(state)

    def files_with(self, text):
        return [p for p in self.folder.rglob("*") if p.is_file() and text.encode() in p.read_bytes()]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with kafka(tmp_path_factory.mktemp("kafka")) as broker:
        shop = Shop(tmp_path_factory.mktemp("shop"), broker)
        library.add_generation(START + 500_000, nodes=4, warehouse=shop.folder / "warehouse")
        shop.run(TABLE, *statements(12_000, START, START + 1_000_000))
        yield shop


def history(messages):
    """Each key's events, without what differs from one export to the next."""
    by_key = defaultdict(list)
    for key, value in messages:
        by_key[key].append(value and (value["source"]["ts_us"], value["op"], value["before"], value["after"]))
    return by_key


def test_a_killed_export_goes_on_where_it_stopped(shop):
    def is_in_the_third_piece():
        assert process.poll() is None, (shop.folder / "pieces.log").read_text()
        with Warehouse(Settings(warehouse=shop.folder / "warehouse")) as warehouse:
            return any(delivery.done >= 2 for delivery in to_topics(warehouse).values())

    with shop.in_small_pieces(*EXPORT, "--kafka") as process:
        wait_for("two pieces to be sent", is_in_the_third_piece, pause=0.1)
        members = family(process)
        assert not any(PASSWORD in line for line in command_lines(process))
        os.killpg(process.pid, signal.SIGKILL)
        psutil.wait_procs(members, timeout=30)
    whole, partial = history(from_lines(shop.command(*EXPORT))), history(shop.broker.messages(TOPIC))
    assert 0 < len(partial) < len(whole)

    said = shop.command(*EXPORT, "--kafka")

    events = sum(event is not None for own in whole.values() for event in own)
    assert 0 < int(said.split()[1].replace(",", "")) < 0.7 * events
    sent = history(shop.broker.messages(TOPIC))
    assert {key: own[-len(whole[key]) :] for key, own in sent.items()} == whole
    for own in whole.values():
        assert (times := [event[0] for event in own if event]) == sorted(times)
    assert shop.broker.cleanup_policy(TOPIC) == "compact"
    shop.assert_equal_to_state()


def test_late_writes_are_corrected_though_expire_comes_first(shop):
    before = len(shop.broker.messages(TOPIC))
    shop.run(*statements(600, START, START + 1_000_000))

    code, said = shop.attempt("expire")
    assert (code, "kept past its retention" in said) == (0, True), said
    shop.command(*EXPORT, "--brokers", shop.broker.guarded_address)

    assert 0 < len(shop.broker.messages(TOPIC)) - before < before / 2
    shop.assert_equal_to_state()


def test_a_revert_is_corrected_and_an_erased_partition_gets_its_tombstones(shop):
    shop.run(*statements(2_000, START + 1_100_000, START + 1_200_000))
    shop.command(*EXPORT, "--kafka")
    before = parse_jsonl(shop.command("state", "ks.t", "--format", "jsonl"))
    shop.command(
        "revert", "--file", max((shop.folder / "landing").iterdir(), key=lambda file: int(file.stem))
    )
    state = parse_jsonl(shop.command("state", "ks.t", "--format", "jsonl"))
    assert state != before
    shop.command("erase", "ks.t", "--key", f"p={state[0]['p']}")
    code, _ = shop.attempt("status", "--check")
    assert code == 1 and list(shop.folder.glob("warehouse/erased/*/*"))

    shop.command("expire")
    shop.command(*EXPORT, "--kafka")
    shop.assert_equal_to_state()
    assert not list(shop.folder.glob("warehouse/erased/*"))
    assert shop.attempt("status", "--check")[0] == 0


def test_a_deleted_topic_and_a_new_folder_start_from_what_expire_has_left(shop):
    shop.command("expire")
    shop.broker.delete(TOPIC)

    code, said = shop.attempt(*EXPORT, "--kafka")
    assert (code, "everything is sent again" in said) == (0, True), said
    assert {value["op"] for _, value in shop.broker.messages(TOPIC)} == {"r"}
    shop.assert_equal_to_state()

    with shop.in_small_pieces(*EXPORT, "--output", "out") as process:
        assert process.wait() == 0, (shop.folder / "pieces.log").read_text()
    files = sorted((shop.folder / "out").glob("*.jsonl"))
    shop.assert_equal_to_state(list(from_lines("".join(file.read_text() for file in files))))


def test_the_dag_exports_after_publication_and_catches_up_after_a_failure(shop):
    shop.drop(*statements(50, START + 2_000_000, START + 3_000_000), "ALTER TABLE ks.t DROP w;")
    conf = {"inputs": ["landing"]}

    (shop.folder / "dag.log").write_text(
        dags_test(shop.folder, conf, code=1, env={"KAFKA_PASSWORD": "stale-9"})
    )
    states = last_task_states(shop.folder)
    assert (states["publish"][0], states["export"][0]) == ("success", "failed")
    assert "Authentication failed" in (shop.folder / "dag.log").read_text()
    assert shop.files_with("stale-9") == []

    (shop.folder / "dag.log").write_text(dags_test(shop.folder, conf, env=SECRET))
    states = last_task_states(shop.folder)
    assert (states["publish"][0], states["export"][0]) == ("skipped", "success")
    shop.assert_equal_to_state()
    assert shop.files_with(PASSWORD) == []

    dags_test(shop.folder, conf, env=SECRET)
    assert last_task_states(shop.folder)["export"][0] == "skipped"


def test_follow_exports_after_each_run_and_outlives_a_broker_that_hangs(shop):
    def has_sent(value):
        assert process.poll() is None, log.read_text()
        return any(
            event and (event["after"] or {}).get("v") == value for _, event in shop.broker.messages(TOPIC)
        )

    log, write = shop.folder / "follow.log", "INSERT INTO ks.t (p, c, v) VALUES (1, 1, %d);"
    impatient = "default.api.timeout.ms = 2000\nrequest.timeout.ms = 1000\n[airflow]"
    config = (shop.folder / "cdclog.toml").read_text().replace("[airflow]", impatient)
    (shop.folder / "impatient.toml").write_text(config)
    words = [*CDCLOG, "run", "landing", "--follow", "--config", "impatient.toml"]
    with running(words, log, cwd=shop.folder, env=clean_environment() | SECRET) as process:
        shop.drop(write % -1)
        wait_for("the first event", lambda: has_sent(-1), seconds=300)
        shop.broker.process.send_signal(signal.SIGSTOP)
        try:
            shop.drop(write % -2)
            wait_for("a failed export", lambda: "trying again" in log.read_text(), seconds=300)
        finally:
            shop.broker.process.send_signal(signal.SIGCONT)
        wait_for("the second event", lambda: has_sent(-2), seconds=300)
        process.terminate()
        assert process.wait(120) == 0
    shop.assert_equal_to_state()


def test_truncate_empties_the_topic_and_a_folder_that_expire_overtook_is_refused(shop):
    shop.run("TRUNCATE ks.t;", "INSERT INTO ks.t (p, c, v) VALUES (1, 1, 1) USING TIMESTAMP 5;")
    shop.command(*EXPORT, "--kafka")
    shop.assert_equal_to_state(at_least=1)

    shop.command("expire")
    code, said = shop.attempt(*EXPORT, "--output", "out")
    assert (code, "`expire` has removed changes" in said) == (2, True), said


@pytest.mark.parametrize(
    ("password", "message"),
    [("not-this-one", "Authentication failed"), ('mis"typed-one', "sasl.jaas.config")],
)
def test_a_wrong_password_is_named_but_never_shown(shop, password, message):
    code, said = shop.attempt(*EXPORT, "--kafka", KAFKA_PASSWORD=password)
    assert (code, message in said.splitlines()[-1], "Traceback" in said) == (2, True, False), said
    assert password[4:] not in said
    assert shop.files_with(password[4:]) == []


def test_a_broker_that_is_down_fails_the_export_in_a_way_that_may_be_retried(shop):
    (shop.folder / "down.toml").write_text(
        "[kafka.client]\ndefault.api.timeout.ms = 2000\nrequest.timeout.ms = 1000"
    )
    code, said = shop.attempt(*EXPORT, "--config", "down.toml", "--brokers", f"127.0.0.1:{free_port()}")
    assert (code, "Kafka did not answer" in said.splitlines()[-1]) == (3, True), said


def test_sparks_own_logs_hold_no_secret_even_when_a_task_fails(shop):
    (events := shop.folder / "spark-events").mkdir()
    (logging := shop.folder / "log4j2.properties").write_text(
        "rootLogger.level = info\nrootLogger.appenderRef.out.ref = out\n"
        "appender.out.type = File\nappender.out.name = out\nappender.out.fileName = loud.log\n"
    )
    conf = {
        "driver.extraJavaOptions": f"-Dlog4j2.configurationFile={logging}",
        "eventLog.enabled": "true",
        "eventLog.compress": "false",
        "eventLog.dir": events,
    }
    lines = "".join(f'spark.{key} = "{value}"\n' for key, value in conf.items())
    config = f"{CONFIG % shop.broker.guarded_address}\n[spark.conf]\n{lines}"
    (shop.folder / "loud.toml").write_text(config.replace("[airflow]", "max.request.size = 100\n[airflow]"))

    code, said = shop.attempt(*EXPORT, "--kafka", "--prefix", "loud", "--config", "loud.toml")

    assert (code, "max.request.size" in said.splitlines()[-1]) == (3, True), said
    # The JVM outlives the command by a moment, and renames its event log's marker as it ends.
    wait_for("the end of the event log", lambda: not any(events.rglob("*.inprogress*")), seconds=120)
    mentions = shop.files_with("sasl.jaas.config")
    assert shop.folder / "loud.log" in mentions
    assert any(events in file.parents for file in mentions)
    assert shop.files_with(PASSWORD) == []


def test_in_postgresql_the_offset_is_kept_and_an_export_that_cannot_renew_its_lease_stops(shop):
    def is_sending():
        assert process.poll() is None, log.read_text()
        return "batch 2 of" in log.read_text()

    log, file = shop.folder / "pieces.log", shop.folder / "cdclog.toml"
    with Postgres() as server:
        # Left alone, a task would wait for the broker for a day.
        config = file.read_text().replace(
            "[airflow]", "delivery.timeout.ms = 86400000\nmax.block.ms = 86400000\n[airflow]"
        )
        database = server.new_database()
        file.write_text(f"state = '{server.url(database)}'\nlease = '8s'\n{config}")
        shop.command("relocate")
        assert shop.command(*EXPORT, "--kafka").startswith("ks.t: 0 events")

        later = statements(24_000, START + 4_000_000, START + 5_000_000)
        shop.run(*(text for text in later if not text.startswith("INSERT")))  # Those set the dropped column.
        with shop.in_small_pieces(*EXPORT, "--kafka") as process:
            wait_for("the second batch", is_sending, pause=0.05)
            shop.broker.process.send_signal(signal.SIGSTOP)
            try:
                server.sql(database, "UPDATE cdclog.leases SET holder = 'another export'")
                assert process.wait(300) == 3
            finally:
                shop.broker.process.send_signal(signal.SIGCONT)
        assert "could not renew its lease" in log.read_text().splitlines()[-1]

        shop.command(*EXPORT, "--kafka")
        shop.assert_equal_to_state()
