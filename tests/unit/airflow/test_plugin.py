"""The report plugin as Airflow finds it: by entry point, in the plugins folder, or both."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from cdclog.paths import bundled
from tests.support.installed import clean_environment

PROJECT = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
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


def test_the_routes_take_a_login_and_the_menu_lists_pipelines(airflow_imported):
    from fastapi.testclient import TestClient

    from cdclog.airflow.plugin import api, internals

    client = TestClient(api.app)
    for path in ("/", "/dags/a/reports/index.html"):
        answer = client.get(path)
        assert (answer.status_code, "Log in to Airflow" in answer.text) == (401, True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(api.app.dependency_overrides, internals.readable_pipelines, lambda: ["a", "b"])
        assert "/cdclog/dags/b/reports/index.html" in client.get("/").text
