"""The topology of docker-compose.yaml: two Celery workers, Spark, state in PostgreSQL, a REST catalog and S3.

One stack serves all tests, which run in order.
"""

import re
import threading
import time
from contextlib import closing, contextmanager
from functools import partial
from urllib.parse import quote

import httpx
import jwt
import psutil
import psycopg2
import pytest
from playwright.sync_api import expect

from cdclog.sources.splits import SPLIT_BYTES
from tests.support.installed import CDCLOG, TABLE, cdclog, insert
from tests.support.live import browser
from tests.support.live.compose import WORKERS, Stack
from tests.support.live.servers import (
    HOST,
    command_lines,
    family,
    kill,
    listening_addresses,
    running,
    wait_for,
)

START = 1_700_000_000_000_000
# More text than the driver reads alone, so that the executors parse it and write to S3 themselves.
PADDING = "x" * (SPLIT_BYTES // 200)
FILES = {
    "first.cql": TABLE + "".join(insert(n % 50, f"{n} {PADDING}", START + 10 * n) for n in range(300)),
    "second.cql": insert(50, "from the bucket", START),
    "interrupted.cql": insert(51, "recovered", START),
    "late.cql": insert(7, "late", START + 75) + insert(52, "new", START),
}
PAGES = "/cdclog/dags/cdc_pipeline"
CLUSTER_PASSWORD = "for-a-cluster-that-is-never-read"
SHORT_WAITS = {
    "AIRFLOW__CORE__MAX_TASK_RETRY_DELAY": "1",
    "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": "20",
    "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT_DETECTION_INTERVAL": "1",
    "CDCLOG_LEASE": "20s",
}
# The result that each task saves once its work is done: for a publication, once Iceberg has every commit.
# The two tasks that only read have none.
RESULTS = {
    "recover": "timing-publish-0",
    "plan": "plan",
    "ingest": "ingest",
    "generations": None,
    "generation.emit": "emit-1",
    "generation.check": "check-1",
    "publish": "timing-publish-0",
    "report": None,
}


@pytest.fixture(scope="module")
def sampled_commands():
    """Of every process that the tests start, sampled until they end."""
    seen, ended = set(), threading.Event()

    def watch():
        while not ended.wait(0.5):
            seen.update(command_lines(psutil.Process()))

    threading.Thread(target=watch).start()
    yield seen
    ended.set()


@pytest.fixture(scope="module")
def stack(tmp_path_factory, sampled_commands):
    folder = tmp_path_factory.mktemp("cluster")
    login = f"CDCLOG_CLUSTER_USERNAME=reader\nCDCLOG_CLUSTER_PASSWORD={CLUSTER_PASSWORD}\n"
    (folder / ".env").write_text(f"SPARK_WORKER_CORES=1\n{login}")
    with Stack(folder, SHORT_WAITS) as stack:
        stack.start_stores()
        (folder / "landing" / "first.cql").write_text(FILES["first.cql"])
        stack.upload("cdclog/landing/second.cql", FILES["second.cql"])
        stack.start_spark()
        stack.start_airflow()
        yield stack


@pytest.fixture(scope="module")
def first_run(stack):
    """The scheduled run. It loses a Spark worker in the middle of a task, and PostgreSQL while publishing."""
    run = stack.airflow.run_with_input()
    kill(family(wait_for("a task on a Spark worker", lambda: busy_spark_worker(stack), pause=0.05)))

    with held(stack, RESULTS["publish"]) as wait_until_held:
        wait_until_held()
        stack.postgres.stop()
    time.sleep(3)
    stack.postgres.start()

    def has_ended():
        stack.restart_stopped()
        return stack.postgres.sql("airflow", "SELECT end_date FROM dag_run ORDER BY id")[0][0]

    wait_for("the run's end", has_ended)
    assert stack.airflow.final_state(run) == "success", stack.task_logs()[-8000:]
    return run


@pytest.fixture(scope="module")
def killed_run(stack, first_run):
    """Each task's first worker is killed. The run starts with a publication for `recover` to finish."""
    airflow = stack.airflow
    wait_for("the scheduled runs", lambda: all(run["end_date"] for run in airflow.runs()))
    airflow.pause("cdc_pipeline", True)
    stack.upload("cdclog/landing/interrupted.cql", FILES["interrupted.cql"])
    env = stack.environment("worker-1") | {"CDCLOG_SPARK_MASTER": "local[1]"}
    with running([*CDCLOG, "run", *elsewhere(stack)], stack.folder / "interrupted.log", env=env) as process:
        wait_for(
            "its plan",
            lambda: stack.postgres.sql("cdclog", "SELECT id FROM cdclog.runs WHERE id = 2"),
            pause=0.2,
        )
        with held(stack, RESULTS["publish"]) as wait_until_held:
            wait_until_held()
            kill(family(process))

    stack.upload("cdclog/landing/late.cql", FILES["late.cql"])
    airflow.trigger("cdc_pipeline")
    airflow.pause("cdc_pipeline", False)
    # That one, or a scheduled one if it comes first.
    [run] = wait_for("a run", lambda: [run for run in airflow.runs() if run["state"] == "running"], pause=0.2)
    for task, result in RESULTS.items():
        worker = wait_for(task, lambda task=task: worker_of(stack, run, task, attempt=1), pause=0.02)
        with held(stack, result) as wait_until_held:
            wait_until_held()
            kill(family(stack.processes[worker]))
        wait_for(f"the retry of {task}", lambda task=task: worker_of(stack, run, task, attempt=2), pause=0.2)
        stack.restart_stopped()
    assert airflow.final_state(run) == "success", stack.task_logs()[-8000:]
    return run


@contextmanager
def held(stack, result):
    """Keeps the newest run, or the next, from saving that result. Given none, no result can be read.

    Yields a function that returns once a task is waiting.
    """
    runs = "SELECT max(id) + 1 FROM cdclog.runs" if result == "plan" else "SELECT max(id) FROM cdclog.runs"
    uncommitted = f"""INSERT INTO cdclog.stage_results VALUES (({runs}), '{result}', '')
                      ON CONFLICT (run, name) DO UPDATE SET result = ''"""
    with closing(psycopg2.connect(stack.postgres.url("cdclog"))) as connection:
        connection.cursor().execute(uncommitted if result else "LOCK TABLE cdclog.stage_results")
        own = connection.info.backend_pid
        waiting = f"SELECT pid FROM pg_stat_activity WHERE {own} = ANY(pg_blocking_pids(pid))"
        yield partial(wait_for, "a task to wait", lambda: stack.postgres.sql("cdclog", waiting), pause=0.5)


def busy_spark_worker(stack):
    """An executor starts Python only once it has a task."""
    for worker in stack.spark_workers:
        if any("pyspark.daemon" in line for line in command_lines(worker)):
            return worker
    return None


def worker_of(stack, run, task, attempt):
    """The one whose home has that attempt's log."""
    folder = f"airflow/logs/dag_id={run['dag_id']}/run_id={run['dag_run_id']}/task_id={task}"
    return next((w for w in WORKERS if any(stack.home(w).glob(f"{folder}/**/attempt={attempt}.log"))), None)


def elsewhere(stack):
    """The command line writes its logs into the warehouse folder, which no task may be taken to have made."""
    return "--warehouse", stack.folder / "command-line"


def log_of(stack):
    return stack.cdclog("show", "--format", "jsonl", *elsewhere(stack)).splitlines()


def new_user(stack, name, dag_id):
    """One who may read that DAG alone."""
    resources = [f"DAG:{dag_id}", "DAG Runs", "Task Instances", "Task Logs", "XComs", "Website"]
    actions = [{"action": {"name": "can_read"}, "resource": {"name": resource}} for resource in resources]
    user = dict.fromkeys(("username", "first_name", "last_name"), name)
    user |= {"email": f"{name}@example.com", "password": f"{name}'s password", "roles": [{"name": name}]}
    for path, body in (("roles", {"name": name, "actions": actions}), ("users", user)):
        stack.airflow.client.post(f"/auth/fab/v1/{path}", json=body).raise_for_status()
    return stack.log_in(name, user["password"])


@pytest.fixture(scope="module")
def reader(stack):
    return new_user(stack, "reader", "cdc_pipeline")


def report_paths(run):
    return [
        f"{PAGES}/reports/index.html",
        f"{PAGES}/reports/run-1.html",
        f"{PAGES}/runs/{quote(run['dag_run_id'])}",
    ]


def test_a_task_survives_a_killed_spark_worker_without_a_retry(stack, first_run):
    assert stack.spark_status()["aliveworkers"] == 1
    assert "Lost executor" in stack.task_logs()
    assert stack.airflow.tasks(first_run)["ingest"]["try_number"] == 1


def test_a_run_publishes_once_across_a_restart_of_postgresql(stack, first_run):
    assert "automatic recovery in progress" in (stack.postgres.home / "log").read_text()
    assert stack.postgres.sql("cdclog", "SELECT id, status FROM cdclog.runs") == [(1, "published")]
    # A delta for each write, and a pre-image for all but each key's first.
    assert len(log_of(stack)) == 301 + 250


def test_a_browser_shows_the_report_from_the_bucket(stack, first_run):
    assert stack.s3.get_file_info("cdclog/warehouse/reports/run-1.html").is_file
    with browser.logged_in(stack.airflow) as page:
        report = browser.report_tab(page, first_run)
        expect(report).to_contain_text("Run 1")
        expect(report).to_contain_text("published")


def test_only_a_user_with_permission_on_the_dag_gets_the_report(stack, first_run, reader):
    outsider = new_user(stack, "outsider", "cdc_maintenance")
    assert outsider.call("GET", "/dags/cdc_maintenance")["dag_id"] == "cdc_maintenance"
    for path in report_paths(first_run):
        assert reader.client.get(path, follow_redirects=True).status_code == 200
        assert outsider.client.get(path).status_code == 403
    assert reader.client.get("/cdclog/").headers["Location"] == f"{PAGES}/reports/index.html"
    assert "no cdclog pipeline that you may read" in outsider.client.get("/cdclog/").text


@pytest.mark.parametrize("header", ["Authorization: Bearer {}", "Cookie: _token={}"])
@pytest.mark.parametrize(("seconds_left", "status"), [(600, 200), (-600, 401)])
def test_an_expired_login_is_refused(stack, first_run, reader, header, seconds_left, status):
    claims = jwt.decode(reader.token, options={"verify_signature": False})
    claims["exp"] = int(time.time()) + seconds_left
    token = jwt.encode(claims, stack.secrets["AIRFLOW_JWT_SECRET"], "HS512")
    name, value = header.format(token).split(": ")
    with httpx.Client(base_url=reader.url, headers={name: value}, timeout=120, trust_env=False) as client:
        assert client.get(f"{PAGES}/reports/run-1.html").status_code == status
        for path in ("/cdclog/", *report_paths(first_run)):
            assert (client.get(path).status_code == 401) == (status == 401)


@pytest.mark.parametrize("task", RESULTS)
def test_the_other_worker_finishes_a_killed_workers_task(stack, killed_run, task):
    assert {worker_of(stack, killed_run, task, attempt) for attempt in (1, 2)} == {*WORKERS}
    instances = [found for found in stack.airflow.tasks(killed_run).values() if found["task_id"] == task]
    assert {instance["state"] for instance in instances} == {"success"}


def test_the_log_is_that_of_local_mode(stack, killed_run, tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    cdclog(tmp_path, "run", *FILES)

    log = log_of(stack)
    assert len(log) == 304 + 251
    assert log == cdclog(tmp_path, "show", "--format", "jsonl").splitlines()


def test_the_catalog_has_each_row_once_and_each_publication_one_event(stack, killed_run):
    assert stack.catalog().load_table("ks.t_scylla_cdc_log").scan().count() == 304 + 251
    published = stack.postgres.sql("cdclog", "SELECT id FROM cdclog.runs WHERE status = 'published'")
    events = stack.airflow.call("GET", "/assets/events")["asset_events"]
    assert sorted((event["extra"]["run"],) for event in events) == sorted(published)
    assert [event["extra"]["logged"] for event in events] == [301, 1, 2]


def test_maintenance_starts_paused_and_keeps_the_log(stack, killed_run):
    airflow, before = stack.airflow, log_of(stack)
    assert airflow.call("GET", "/dags/cdc_maintenance")["is_paused"]

    airflow.pause("cdc_maintenance", False)
    run = wait_for("its schedule", lambda: airflow.runs("cdc_maintenance"))[0]

    assert airflow.final_state(run) == "success", stack.task_logs()[-8000:]
    assert "Maintaining ks.t" in stack.task_logs()
    assert log_of(stack) == before


def test_no_service_has_a_warehouse_folder(stack, killed_run):
    assert stack.environment("worker-2")["CDCLOG_DATA"] == str(stack.home("worker-2"))
    assert [name for name in stack.services if (stack.home(name) / "warehouse").exists()] == []


def test_no_secret_reaches_a_log_an_xcom_a_rendered_field_a_page_or_a_command_line(
    stack, killed_run, sampled_commands
):
    tables = ("xcom", "rendered_task_instance_fields", "serialized_dag", "log")
    stored = str([stack.postgres.sql("airflow", f"SELECT t::text FROM {table} t") for table in tables])
    pages = (stack.airflow.client.get(path, follow_redirects=True) for path in report_paths(killed_run))
    places = {
        "spark-submit --master spark://": stack.task_logs(),
        "cdclog_run": stored,
        "published": "".join(page.text for page in pages),
        "CoarseGrainedExecutorBackend": "\n".join(sampled_commands.copy()),
    }
    secrets = {name: value for name, value in stack.secrets.items() if re.search("PASSWORD|SECRET|KEY", name)}
    assert stack.environment("worker-1")["CDCLOG_CLUSTER_PASSWORD"] in secrets.values()
    for landmark, text in places.items():
        assert landmark in text
        assert [name for name, secret in secrets.items() if secret in text] == [], landmark


def test_everything_listens_on_loopback(stack, killed_run):
    addresses = listening_addresses(psutil.Process())
    assert addresses >= {(HOST, port) for port in stack.ports.values()}
    assert {host for host, _ in addresses} == {HOST}
