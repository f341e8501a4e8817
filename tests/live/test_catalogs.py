"""The catalogs that docs/catalogs.md lists, and the ways in which one is refused."""

import json
import os
from pathlib import Path
from unittest import mock

import httpx
import pytest
from pyarrow import fs
from pyspark import SparkContext

import cdclog
from cdclog import times
from cdclog.config import Settings
from cdclog.execution.spark_session import log_file, session
from cdclog.filesystem import filesystem, names_in, remove_folder
from cdclog.iceberg.table import IcebergTable, catalog_tables
from cdclog.warehouse import Warehouse
from tests.support.live.postgres import Postgres
from tests.support.live.rest_catalog.gateway import gateway
from tests.support.live.rest_catalog.server import rest_catalog
from tests.support.live.s3 import s3_service
from tests.support.live.servers import HOST, free_port
from tests.support.scripts import log_rows, micros
from tests.support.site import TABLE, Site, put

LOG, WRITES, PROBE = "`a`.`t_scylla_cdc_log`", "cdclog_private.writes_1", "cdclog_private.probe"
DAY = 86_400 * times.SECOND
SECRET = "kept-from-the-logs"


def end_jvm():
    if context := SparkContext._active_spark_context:
        context.stop()
    if jvm := SparkContext._gateway:
        jvm.shutdown()
        jvm.proc.stdin.close()
        jvm.proc.wait(60)
    SparkContext._gateway = SparkContext._jvm = None


@pytest.fixture(scope="module")
def postgres():
    with Postgres(password=SECRET) as server:
        yield server


@pytest.fixture(scope="module", autouse=True)
def s3(tmp_path_factory):
    """And one JVM for all the tests, which needs the keys and every jar from its start."""
    folder = tmp_path_factory.mktemp("s3")
    with s3_service(folder / "s3", "cdclog") as environment, mock.patch.dict(os.environ, environment):
        end_jvm()
        catalog = {"type": "jdbc", "uri": f"jdbc:postgresql://{HOST}:{free_port()}/unused"}
        settings = {"storage": "s3://cdclog/unused", "catalog": catalog}
        with Warehouse(Settings(warehouse=folder / "warehouse", **settings), create=True) as warehouse:
            session(warehouse)
        yield environment
        end_jvm()
        assert SECRET not in log_file(warehouse).read_text()


@pytest.fixture(scope="module")
def rest(tmp_path_factory, s3):
    """The server has Amazon's client, as in production, and cdclog has Hadoop's."""
    io = {
        "CATALOG_IO__IMPL": "org.apache.iceberg.io.ResolvingFileIO",
        "CATALOG_S3_ENDPOINT": s3["AWS_ENDPOINT_URL"],
        "CATALOG_S3_PATH__STYLE__ACCESS": "true",
    }
    with rest_catalog(tmp_path_factory.mktemp("rest"), port := free_port(), s3 | io):
        yield f"http://{HOST}:{port}"


class CatalogSite(Site):
    def __init__(self, root):
        super().__init__(root)
        self.config, self.storage, self.properties = root / "cdclog.toml", str(root / "storage"), {}

    def use(self, properties=None, storage=None):
        self.properties, self.storage = properties or self.properties, storage or self.storage
        lines = [f"{json.dumps(key)} = {json.dumps(value)}" for key, value in self.properties.items()]
        self.config.write_text("\n".join([f"storage = {json.dumps(self.storage)}", "[catalog]", *lines]))

    def spark(self):
        settings = Settings(warehouse=self.warehouse, storage=self.storage, catalog=self.properties)
        with Warehouse(settings) as warehouse:
            return session(warehouse)

    def entries(self):
        return {table.identifier for table in catalog_tables(self.spark())}

    def log_folders(self):
        """Those with files, each by its table's name and id."""
        system, path = filesystem(f"{self.storage}/tables/a")
        files = (
            info.path for info in system.get_file_info(fs.FileSelector(path, recursive=True)) if info.is_file
        )
        return {file.removeprefix(f"{path}/").split("/")[0].rsplit("-", 2)[0] for file in files}

    def require_log(self, expected):
        """As cdclog reads it, and as another engine does through the catalog."""
        assert self.rows("show", "t") == expected
        columns = ["cdc$time", "cdc$batch_seq_no", "v"]
        found = self.spark().table(f"cdclog.{LOG}").select(*columns).collect()
        assert sorted(map(tuple, found)) == sorted(tuple(row[c] for c in columns) for row in expected)
        assert len(cdclog.log_dataframe("a.t", warehouse=self.warehouse).collect()) == len(expected)


def empty(rest):
    with httpx.Client(base_url=f"{rest}/v1/namespaces", trust_env=False, timeout=60) as client:
        for [namespace] in client.get(f"{rest}/v1/namespaces").json()["namespaces"]:
            for table in client.get(f"/{namespace}/tables").json()["identifiers"]:
                client.delete(f"/{namespace}/tables/{table['name']}").raise_for_status()
            client.delete(f"/{namespace}").raise_for_status()


@pytest.fixture
def site(tmp_path, monkeypatch, rest):
    empty(rest)
    site = CatalogSite(tmp_path / "it's a [ware] house #1?%41")
    site.use({"type": "rest", "uri": rest})
    monkeypatch.setenv("CDCLOG_CONFIG", str(site.config))
    return site


def jdbc(postgres, database, **more):
    uri = f"jdbc:postgresql://{HOST}:{postgres.port}/{database}"
    return {"type": "jdbc", "uri": uri, "jdbc.user": postgres.user, "jdbc.password": SECRET} | more


def logged(*statements):
    return log_rows("".join(statements))["a.t"]


@pytest.mark.parametrize("kind", ["postgresql", "rest", "rest-s3"])
def test_a_tables_life(site, rest, postgres, monkeypatch, kind):
    def start_an_empty_catalog():
        if kind == "postgresql":
            site.use(jdbc(postgres, postgres.new_database()))
        else:
            empty(rest)

    site.use(storage="s3://cdclog/first" if kind == "rest-s3" else None)
    start_an_empty_catalog()

    # Two runs. The second has a new column, a late write, and a table that takes a dropped one's name.
    other = TABLE.replace("a.t", "a.u")
    first = [TABLE, put(10), put(30), put(5, key=1), other, put(1).replace("a.t", "a.u")]
    second = ["ALTER TABLE a.t ADD w list<int>;", put(20, "v = 2, w = [2]"), "DROP TABLE a.u;", other]
    site.run(*first)
    site.require_log(logged(*first))
    now = times.now() + DAY // 2
    monkeypatch.setattr(times, "now", lambda: now)
    site.run(*second)
    site.require_log(log := logged(*first, *second))
    assert site.rows("show", "u") == []
    assert IcebergTable(site.spark(), "cdclog_private.dropped_2_2").read().count() == 1

    # The first run's writes are due, but one of them follows a write of the second.
    now += DAY * 3 // 4
    assert cdclog.expire(warehouse=site.warehouse).dropped_tables == 2
    site.require_log(log := [row for row in log if micros(row) > 10])
    entries = {LOG, WRITES, "cdclog_private.retracted_1", "`a`.`u_scylla_cdc_log`"}
    assert site.entries() == entries | {PROBE}
    assert site.log_folders() == {"t_scylla_cdc_log-1", "u_scylla_cdc_log-3"}
    assert cdclog.repair(warehouse=site.warehouse).restored == []

    start_an_empty_catalog()
    assert set(cdclog.repair(warehouse=site.warehouse).restored) == entries
    site.require_log(log)

    old = site.storage
    site.use(storage=old.replace("first", "second") if kind == "rest-s3" else f"{old} 2")
    assert cdclog.relocate(warehouse=site.warehouse).changed
    remove_folder(old)
    site.run(last := put(25))
    site.require_log(log := [row for row in logged(*first, *second, last) if micros(row) > 10])
    assert site.entries() == entries | {PROBE}

    [folder] = (
        name for name in names_in(f"{site.storage}/tables/a") if name.startswith("u_scylla_cdc_log-3")
    )
    remove_folder(f"{site.storage}/tables/a/{folder}")
    assert cdclog.repair(warehouse=site.warehouse).rebuilt == ["`a`.`u_scylla_cdc_log`"]
    assert site.entries() >= entries


@pytest.mark.parametrize("kind", ["postgresql", "rest"])
def test_a_commit_that_comes_between_is_not_overwritten(site, postgres, kind):
    site.use(jdbc(postgres, postgres.new_database()) if kind == "postgresql" else None)
    site.run(TABLE, put(10))
    real, log = IcebergTable._add, IcebergTable(site.spark(), LOG)

    def add(table, *arguments):
        if table.identifier == LOG:
            log.load().newAppend().set("by", "another engine").commit()
        real(table, *arguments)

    with mock.patch.object(IcebergTable, "_add", add):
        assert site.command("run", site.drop(put(20)))[0] == 3
    assert log.load().currentSnapshot().summary()["by"] == "another engine"
    site.require_log(logged(TABLE, put(10)))
    assert "`cdclog repair`" in site.command("run", site.landing)[2]
    cdclog.repair(warehouse=site.warehouse)
    site.require_log(logged(TABLE, put(10), put(20)))


def staged(site):
    return {file for name in ("tables", "staging") for file in Path(site.storage, name).rglob("*.*")}


def require_refusal(site, code, *words, at_publication=False):
    """Of a run, which leaves the password nowhere. Returns the files that it has staged."""
    before = staged(site)
    found, out, err = site.command("run", site.drop(TABLE.replace("TABLE", "TABLE IF NOT EXISTS"), put(99)))
    message, *more = (line for line in err.splitlines() if not line.startswith("["))
    assert (found, [word for word in words if word not in message], more) == (code, [], []), err
    assert (staged(site) != before) == at_publication
    kept = [file.read_bytes() for file in site.config.parent.glob("*/**/*") if file.is_file()]
    assert SECRET.encode() not in b"".join([out.encode(), err.encode(), *kept])
    return staged(site) - before


@pytest.mark.parametrize(
    ("properties", "code", "says"),
    [
        ({"type": "hadoop"}, 2, "Hadoop"),
        ({"type": "glue", "glue.endpoint": "CLOSED", "client.region": "us-east-1"}, 2, "glue"),
        ({"type": "rset"}, 2, "Unknown catalog type: rset"),
        ({"catalog-impl": "com.example.Catalog"}, 2, "com.example.Catalog"),
        ({"catalog-impl": "org.apache.iceberg.inmemory.InMemoryCatalog"}, 2, "did not write"),
        ({"type": "jdbc", "uri": f"jdbc:mysql://{HOST}/c?password={SECRET}"}, 2, "No suitable driver"),
        ({"type": "rest", "uri": "CLOSED", "rest.client.max-retries": "1"}, 3, "Connection refused"),
        ({"type": "rest", "uri": "REST", "io-impl": "com.example.IO"}, 2, "com.example.IO"),
        ({"type": "rest", "uri": "REST", "table-default.gc.enabled": "false"}, 2, "gc.enabled"),
        ({"type": "rest", "uri": "REST", "table-override.format-version": "3"}, 2, "format version"),
    ],
)
def test_settings_that_cannot_work(site, rest, properties, code, says):
    places = {"REST": rest, "CLOSED": f"http://{HOST}:{free_port()}"}
    site.use({key: places.get(value, value) for key, value in properties.items()})
    require_refusal(site, code, says)

    site.use({"type": "rest", "uri": rest})
    assert site.entries() == set()


def wants_another_token(request):
    return (401, f"{request.authorization} has expired") if request.authorization != "Bearer new" else None


def is_read_only(request):
    return (403, "read-only") if request.method in ("POST", "DELETE") else None


def cannot_rename(request):
    return (501, "no renames") if request.path.endswith("/rename") else None


def chooses_locations(request):
    if request.body and request.body.get("location"):
        request.body["location"] += "-managed"


def ignores_requirements(request):
    """A stale snapshot would still fail on its sequence number, unless it has no parent."""
    if "assert-ref-snapshot-id" in json.dumps(request.body):
        request.body["requirements"] = []
        for update in request.body["updates"]:
            update.get("snapshot", {}).pop("parent-snapshot-id", None)


@pytest.mark.parametrize(
    ("rule", "says"),
    [
        (wants_another_token, "Bearer *** has expired): check the credentials"),
        (is_read_only, "read-only): cdclog must be allowed"),
        (cannot_rename, "no renames"),
        (chooses_locations, "the location"),
        (ignores_requirements, "overwrite a newer one"),
    ],
)
def test_servers_that_cannot_work(site, rest, rule, says):
    with gateway(rest, rule) as uri:
        site.use({"type": "rest", "uri": uri, "token": SECRET})
        require_refusal(site, 2, says)


def test_postgresql_that_cannot_work(site, postgres):
    database = postgres.new_database()
    site.use(jdbc(postgres, database) | {"jdbc.user": "nobody"})
    require_refusal(site, 2, "check the credentials")
    site.use(jdbc(postgres, f"missing?password={SECRET}"))
    require_refusal(site, 2, '"missing" does not exist')
    postgres.sql("postgres", f"ALTER DATABASE {database} SET default_transaction_read_only = on")
    site.use(jdbc(postgres, database))
    require_refusal(site, 2, "read-only")


def test_later_runs_ask_little_and_notice_a_change(site, rest):
    requests, rules = [], [lambda _: None]
    with gateway(rest, lambda request: requests.append(request) or rules[-1](request)) as uri:
        site.use({"type": "rest", "uri": uri, "token": SECRET, "rest.client.max-retries": "1"})
        site.run(TABLE, put(10))
        requests.clear()
        site.use(site.properties | {"token": f"{SECRET}-renewed"})
        site.run(put(20))
        assert [request.method for request in requests if "probe" in request.path] == ["GET", "GET", "POST"]

        [record] = Path(site.storage).glob("tables/cdclog_private/probe-*")
        remove_folder(str(record))
        site.run(put(25))

        rules.append(is_read_only)
        refused = require_refusal(site, 2, "read-only", at_publication=True)
        rules.append(lambda _: (503, "restarting"))
        refused |= require_refusal(site, 3, "restarting", at_publication=True)

        # What depends on a table's name shows only later, but before the decision to publish.
        rules.append(lambda request: (403, "not yours") if "/b/" in request.path and request.body else None)
        code, _, err = site.command("run", site.drop(put(30), TABLE.replace("a.t", "b.t")))
        assert (code, "could not create `b`.`t_scylla_cdc_log`" in err) == (2, True), err
        assert cdclog.status(warehouse=site.warehouse).runs[0].status == "failed"
        cdclog.run(site.drop(put(40)), warehouse=site.warehouse)
        site.require_log(logged(TABLE, put(10), put(20), put(25), put(40)))
        assert not refused & staged(site)
