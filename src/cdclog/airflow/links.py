"""Where the plugin serves a DAG run's report, and the buttons on tasks that lead there."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from airflow.sdk import BaseOperatorLink, conf

if TYPE_CHECKING:
    from airflow.sdk.types import TaskInstanceKey

URL_PREFIX = "/cdclog"
TAG = "cdclog"  # by which the plugin finds the DAGs

# The XCom that ties a DAG run to its cdclog run. Unlike a return value, it is there when planning fails.
PLAN_TASK = "plan"
RUN_KEY = "cdclog_run"
# The XCom that says why there is no run: a sentence, then a line for each detail.
NO_RUN_KEY = "cdclog_no_run"
# The param that tells the plugin where the reports are, and that its task pushes those XComs.
REPORTS_PARAM = "cdclog_reports"


def airflow_url() -> str:
    return (conf.get("api", "base_url", fallback="") or "").rstrip("/")


def airflow_path() -> str:
    """Airflow itself may be served under a path."""
    return urlsplit(airflow_url()).path


def plugin_path() -> str:
    return airflow_path() + URL_PREFIX


class ReportLink(BaseOperatorLink):
    name = "CDC report"

    def get_link(self, operator: Any, *, ti_key: TaskInstanceKey) -> str:
        return f"{plugin_path()}/dags/{quote(ti_key.dag_id)}/runs/{quote(ti_key.run_id, safe='')}"


class GenerationReportLink(ReportLink):
    def get_link(self, operator: Any, *, ti_key: TaskInstanceKey) -> str:
        return f"{super().get_link(operator, ti_key=ti_key)}#generation-{operator.generation['id']}"
