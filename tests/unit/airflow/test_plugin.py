"""The report plugin: how Airflow finds it, and what it serves. The live tests have it in a real Airflow."""

import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from cdclog.paths import bundled
from tests.support.installed import clean_environment

PROJECT = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
DAG_RUN = "dags/a/dagRuns/r"
PLAN = f"{DAG_RUN}/taskInstances/plan"
PLANNED_RUN = f"{PLAN}/xcomEntries/cdclog_run"
OTHER_PLUGIN = """
from airflow.plugins_manager import AirflowPlugin

class Other(AirflowPlugin):
    name = "other"
"""
# The test's own metadata stands in for that of the installed cdclog.
LOAD_PLUGINS = """
import importlib.metadata, json, pathlib, sys
import importlib_metadata

for module in (importlib.metadata, importlib_metadata):
    found = [d for d in module.distributions() if d.name != "cdclog"]
    found.append(module.PathDistribution(pathlib.Path("cdclog-0.dist-info")))
    module.distributions = lambda found=found: iter(found)

from airflow import plugins_manager as server
from airflow.sdk import plugins_manager as task_runner

loaded = {
    "sources": {plugin["name"]: str(plugin["source"]) for plugin in server.get_plugin_info(["source"])},
    "errors": server.get_import_errors(),
    "routes": [app["url_prefix"] for app in server.get_fastapi_plugins()[0]],
    "views": [view["url_route"] for view in server._get_ui_plugins()[0]],
    "in_tasks": [plugin.name for plugin in task_runner._get_plugins()[0]],
    "modules": list(sys.modules),
}
pathlib.Path("loaded.json").write_text(json.dumps(loaded))
"""


@pytest.mark.parametrize(
    ("by_entry_point", "in_folder"),
    [(True, False), (False, True), (True, True)],
    ids=["entry point", "folder", "both"],
)
def test_the_plugin_is_registered_once_and_needs_no_settings(tmp_path, by_entry_point, in_folder):
    entry_points = PROJECT["entry-points"]["airflow.plugins"] if by_entry_point else {}
    lines = [f"{name} = {target}" for name, target in (entry_points | {"other": "other:Other"}).items()]
    (metadata := tmp_path / "cdclog-0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: cdclog\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text("\n".join(["[airflow.plugins]", *lines]))
    (tmp_path / "other.py").write_text(OTHER_PLUGIN)
    environment = clean_environment() | {
        "AIRFLOW_HOME": str(tmp_path / "airflow"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__CORE__PLUGINS_FOLDER": str(bundled("plugins") if in_folder else tmp_path / "none"),
        "CDCLOG_CONFIG": "absent.toml",
    }

    done = subprocess.run(
        [sys.executable, "-c", LOAD_PLUGINS], cwd=tmp_path, env=environment, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stderr
    assert "already registered" not in done.stdout + done.stderr
    loaded = json.loads((tmp_path / "loaded.json").read_text())
    assert loaded["errors"] == {}
    assert ("cdclog_reports.py" in loaded["sources"]["cdclog"]) == in_folder
    assert (loaded["routes"], loaded["views"]) == (["/cdclog"], ["cdclog-reports", "cdclog-report"])
    assert loaded["in_tasks"] == ["cdclog", "other"]
    assert not {"pyspark", "cdclog.warehouse", "cdclog.airflow.plugin.api"} & {*loaded["modules"]}


@pytest.fixture
def client(airflow_imported, tmp_path):
    """The plugin, beside a REST API that gives `client.answers` to the user ann."""
    from fastapi import FastAPI, Request, Response
    from fastapi.testclient import TestClient

    from cdclog.airflow.plugin.reports import ReportPlugin

    airflow = FastAPI()
    airflow.mount("/cdclog", ReportPlugin.fastapi_apps[0]["app"])

    @airflow.get("/api/v2/{path:path}")
    def rest_api(path: str, request: Request, offset: int = 0):
        answer = client.answers.get(path, 404) if request.cookies.get("user") == "ann" else 401
        if isinstance(answer, list):
            return {"dags": [{"dag_id": dag_id} for dag_id in answer[offset : offset + 2]]}
        return Response(status_code=answer) if isinstance(answer, int) else answer

    client = TestClient(airflow, cookies={"user": "ann"})
    plan = {"params": {"cdclog_reports": {"value": str(tmp_path)}}}
    client.answers = {"dags/a/tasks/plan": plan, PLANNED_RUN: {"value": 7}}
    (tmp_path / "run-7.html").write_text("The seventh")
    return client


@pytest.fixture
def permitted(client, monkeypatch):
    from cdclog.airflow.plugin import api

    for check in (api.get_user, api.may_read_task_logs):
        monkeypatch.setitem(api.app.dependency_overrides, check, lambda: None)
    return client


@pytest.mark.parametrize(
    "path", ["/", "/dags/a/reports/run-7.html", "/dags/a/runs/r", "/dags/a/runs/r/logs/plan"]
)
def test_every_route_takes_a_login(client, path):
    answer = client.get(f"/cdclog{path}")
    assert (answer.status_code, "Log in to Airflow" in answer.text) == (401, True)


def test_a_dag_run_leads_to_its_report_with_the_callers_own_credentials(permitted):
    assert permitted.get("/cdclog/dags/a/runs/r").text == "The seventh"
    permitted.cookies.clear()
    assert permitted.get("/cdclog/dags/a/runs/r").status_code == 401


@pytest.mark.parametrize(
    ("path", "answer", "status", "text"),
    [
        ("dags/a/tasks/plan", 403, 403, "takes the permissions"),
        ("dags/a/tasks/plan", 500, 502, "answered 500"),
        ("dags/a/tasks/plan", {"params": None}, 404, "not a cdclog pipeline"),
        (PLANNED_RUN, 403, 403, "takes the permissions"),
        (PLANNED_RUN, 404, 404, "no such DAG run"),
        (PLANNED_RUN, {"value": "<b>7</b>"}, 404, "no such DAG run"),
        (PLANNED_RUN, {"value": 8}, 404, "Run 8 has no report yet"),
    ],
)
def test_without_a_report_the_page_says_why(permitted, path, answer, status, text):
    permitted.answers[path] = answer
    page = permitted.get("/cdclog/dags/a/runs/r")
    assert (page.status_code, text in page.text) == (status, True)


@pytest.mark.parametrize(
    ("run_state", "plan_state", "text", "reloads"),
    [
        ("queued", None, "is queued", True),
        ("running", "running", "has not finished looking", True),
        ("running", "up_for_retry", "will be tried again", True),
        ("failed", "failed", "failed before it began", False),
        ("failed", "upstream_failed", "the task that failed", False),
        ("success", "skipped", "&lt;b&gt;a.cql", False),
    ],
)
def test_a_dag_run_without_a_run_says_how_far_it_is(permitted, run_state, plan_state, text, reloads):
    del permitted.answers[PLANNED_RUN]
    permitted.answers |= {
        DAG_RUN: {"state": run_state},
        PLAN: {"state": plan_state},
        f"{PLAN}/xcomEntries/cdclog_no_run": {"value": "Held back.\n<b>a.cql"},  # perhaps of an earlier try
    }
    page = permitted.get("/cdclog/dags/a/runs/r").text
    assert (text in page, 'http-equiv="refresh"' in page) == (True, reloads)
    assert 'href="/cdclog/dags/a/runs/r/logs/plan"' in page


def test_a_task_s_latest_log_is_shown_as_text_with_its_error_first(permitted):
    failure = {"event": "Task failed", "error_detail": [{"exc_type": "Oops", "exc_value": "a.cql:2"}]}
    permitted.answers |= {
        f"{PLAN}/1": {"try_number": 2},
        f"{PLAN}/logs/2": {"content": [{"event": "<b>first", "level": "info"}, failure]},
    }
    page = permitted.get("/cdclog/dags/a/runs/r/logs/plan?map_index=1").text
    assert page.index("Oops: a.cql:2") < page.index("INFO &lt;b&gt;first")
    assert 'href="/dags/a/runs/r/tasks/plan/mapped/1"' in page
    assert permitted.get("/cdclog/dags/a/runs/r/logs/plan").status_code == 404


def test_any_task_that_names_the_reports_folder_leads_to_its_run_s_report(permitted):
    task = permitted.answers["dags/a/tasks/plan"] | {"task_id": "revert"}
    permitted.answers |= {
        "dags/b/tasks": {"tasks": [{"task_id": "first"}, task]},
        "dags/b/dagRuns/r/taskInstances/revert/xcomEntries/cdclog_run": {"value": 7},
        "dags/c": {"tags": [{"name": "cdclog"}]},
    }
    assert permitted.get("/cdclog/dags/b/runs/r").text == "The seventh"
    assert "no report of its own" in permitted.get("/cdclog/dags/c/runs/r").text


def test_the_menu_names_a_slip_in_the_settings_once_and_no_other_dag_s_error(permitted):
    ours = {"stack_trace": "Traceback:\n  ...\ncdclog.errors.InputError: cdclog.toml: unknown setting <x>\n"}
    permitted.answers["importErrors"] = {"import_errors": [ours, ours, {"stack_trace": "KeyError: theirs"}]}
    page = permitted.get("/cdclog/").text
    assert (page.count("cdclog.toml: unknown setting &lt;x&gt;"), "theirs" in page) == (1, False)
    permitted.answers["importErrors"] = 403
    assert "no cdclog pipeline that you may read" in permitted.get("/cdclog/").text


def test_the_menu_lists_the_pipelines_that_the_caller_may_read(permitted):
    permitted.answers |= {
        "dags": ["a", "forbidden", "only_tagged", "z"],
        "dags/forbidden/tasks/plan": 403,
        "dags/z/tasks/plan": permitted.answers["dags/a/tasks/plan"],
    }
    assert re.findall(r"/cdclog/dags/(\w+)/reports/index.html", permitted.get("/cdclog/").text) == ["a", "z"]
