"""Passwords, TLS, and an Airflow connection whose password shows nowhere."""

import json
import subprocess
import time

import pytest

import cdclog
from tests.support.installed import CDCLOG, airflow_rows, clean_environment, last_task_states
from tests.support.live.servers import HOST, command_lines
from tests.support.live.stand_in import PASSWORD, USER, now
from tests.support.ring import Ring
from tests.support.scripts import project


@pytest.fixture(scope="module")
def table(node):
    node.create("guarded")
    return "guarded"


def refusal(site, table):
    code, out, err = site.command("run", site.address(table))
    [message] = (line for line in err.splitlines() if line.startswith("cdclog:"))
    assert "Traceback" not in out + err
    return code, message.removeprefix("cdclog: ")


def files_holding(folder, text):
    return [file for file in folder.rglob("*") if file.is_file() and text.encode() in file.read_bytes()]


def test_a_wrong_or_missing_password_is_not_retried(cluster, site, configure, table):
    place = f"the cluster at {HOST}:{cluster.port}"
    configure(password="a-wrong-guess", retries=100)
    assert refusal(site, table) == (2, f"{place} refused the username 'reader' or its password")
    assert files_holding(site.warehouse, "refused the username")
    assert not files_holding(site.warehouse, "a-wrong-guess")

    configure(username="", password="")
    code, message = refusal(site, table)
    assert code == 2
    assert message.startswith(f"{place} wants a login")


def test_a_role_that_may_not_read_the_log(cluster, site, configure, table):
    cluster.execute("CREATE ROLE nobody WITH LOGIN = true AND PASSWORD = 'nothing'")
    configure(username="nobody", password="nothing")
    code, message = refusal(site, table)
    assert code == 2
    assert "no SELECT permission" in message


@pytest.mark.parametrize(
    ("name", "generation_tables"),
    [
        ("on_vnodes", ["cdc_generation_timestamps", "cdc_streams_descriptions_v2"]),
        ("on_tablets", ["cdc_timestamps", "cdc_streams"]),
    ],
)
def test_the_documented_grants_are_enough(cluster, site, configure, name, generation_tables):
    cluster.create(name)
    if name == "on_tablets":
        cluster.announce(Ring(now() // 1000 - 60_000, is_tablets=True), name)
    cluster.log(name, now(), 1, (2, {"ck": 0}))
    tables = [f"ks.{name}_scylla_cdc_log", *(f"scylla.{table}" for table in generation_tables)]
    cluster.execute(
        f"CREATE ROLE {name} WITH LOGIN = true AND PASSWORD = 'least'",
        *(f"GRANT SELECT ON {table} TO {name}" for table in tables),
    )
    configure(username=name, password="least")
    assert site.pull(name).input.records == 1


def test_a_node_behind_a_port_forward(cluster, site, configure):
    cluster.create("forwarded")
    cluster.execute("INSERT INTO ks.forwarded (pk, ck, v) VALUES (1, 0, 'before')")
    configure(retries=0, page_size=2)
    with cluster.forwarded() as port:
        address = f"scylla://{HOST}:{port}/ks.forwarded"
        cdclog.run(address, warehouse=site.warehouse, snapshot=True)
        cluster.log("forwarded", now(), 1, *((2, {"ck": ck, "v": "'after'"}) for ck in range(1, 6)))
        configure(datacenter="datacenter1")
        cdclog.run(address, warehouse=site.warehouse)
    assert project(site.rows("state", "ks.forwarded"), "v") == [("before",), *[("after",)] * 5]


def test_a_datacenter_that_the_cluster_lacks(site, configure, table):
    configure(datacenter="nowhere")
    assert refusal(site, table) == (2, "the cluster has no datacenter nowhere, only datacenter1")


def test_tls_with_a_certificate_on_each_side(cluster, site, configure):
    cluster.create("private")
    cluster.log("private", now(), 1, (2, {"ck": 0, "v": "'sealed'"}))
    files = cluster.folder
    configure(cert_file=files / "client.crt", key_file=files / "client.key", retries=0)

    for wrong in (
        {"ca_file": files / "stranger.crt"},
        {"ca_file": files / "node.crt", "server_name": "other.test"},
    ):
        configure(**wrong)
        code, message = refusal(site, "private")
        assert code == 2
        assert "has a certificate that is not trusted" in message

    configure(server_name="node.test", cert_file=files / "stranger.crt", key_file=files / "stranger.key")
    assert refusal(site, "private")[0] == 3

    configure(server_name="", cert_file=files / "client.crt", key_file=files / "client.key")
    site.pull("private")
    assert project(site.rows("show", "ks.private"), "v") == [("sealed",)]


def test_the_dag_reads_through_a_connection_and_its_password_shows_nowhere(cluster, site):
    cluster.create("scheduled")
    cluster.log("scheduled", now(), 1, (2, {"ck": 0, "v": "'by airflow'"}))
    (site.root / "cdclog.toml").write_text(
        "inputs = ['scylla:///ks.scheduled']\npostimage = true\nairflow.cluster_connection = 'scylla'\n"
    )
    connection = {"conn_type": "generic", "host": HOST, "port": cluster.port, "login": USER}
    connection |= {"password": PASSWORD, "extra": {"confidence_window": 0, "tasks": 2}}
    environment = clean_environment() | {"AIRFLOW_CONN_SCYLLA": json.dumps(connection)}

    seen, output = set(), site.root / "output.log"
    with output.open("wb") as sink:
        command = [*CDCLOG, "airflow", "--", "dags", "test", "cdc_pipeline"]
        process = subprocess.Popen(command, cwd=site.root, env=environment, stdout=sink, stderr=sink)
        while process.poll() is None:
            seen |= command_lines(process)
            time.sleep(0.2)

    assert process.returncode == 0, output.read_text()[-6000:]
    assert last_task_states(site.root)["publish"] == ("success", 1)
    assert project(site.rows("show", "ks.scheduled"), "op", "v") == [(2, "by airflow"), (9, "by airflow")]
    assert any("ingest.py" in line for line in seen)
    assert not [line for line in seen if PASSWORD in line]
    # The folder holds the tasks' output, the reports, the run's records, and Airflow's database of XComs.
    assert airflow_rows(site.root, "SELECT * FROM xcom")
    assert files_holding(site.root / "warehouse" / "reports", "1 cluster table")
    assert not files_holding(site.root, PASSWORD)
