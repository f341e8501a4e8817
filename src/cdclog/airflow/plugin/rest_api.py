"""What the plugin needs to know about DAGs and their runs, from Airflow's public REST API."""

import re
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx
from fastapi import HTTPException, Request

from cdclog.airflow.links import PLAN_TASK, REPORTS_PARAM, TAG, airflow_path

_PASSED_ON = (b"authorization", b"cookie", b"host")
_OUR_ERROR = re.compile(r"^cdclog\.errors\.\w+: (.+)", re.MULTILINE | re.DOTALL)


class ReportingTask(NamedTuple):
    """The task that begins a DAG run's cdclog run."""

    id: str
    folder: str  # of the reports


class _ForbiddenError(HTTPException):
    def __init__(self) -> None:
        super().__init__(403, "A report takes the permissions to read its DAG's tasks, task logs and XComs.")


class RestApi:
    """Calls stay in the process and carry the caller's credentials: the plugin has no rights of its own."""

    def __init__(self, request: Request) -> None:
        self._transport = httpx.ASGITransport(request.scope["airflow_app"], raise_app_exceptions=False)
        self._headers = [pair for pair in request.headers.raw if pair[0] in _PASSED_ON]

    async def pipelines(self, with_stale: bool) -> list[str]:
        """A DAG is stale while its file does not load."""
        tagged: list[str] = []
        query = {"tags": TAG, "order_by": "dag_id", "exclude_stale": str(not with_stale)}
        while page := (await self._get("dags", **query, offset=len(tagged))).get("dags"):
            tagged += [dag["dag_id"] for dag in page]
        found = []
        for dag_id in tagged:
            with suppress(_ForbiddenError):
                if _reporting(await self._get("dags", dag_id, "tasks", PLAN_TASK)):
                    found.append(dag_id)
        return found

    async def import_errors(self) -> list[str]:
        """The messages with which cdclog has refused to build a DAG, if the caller may see them."""
        with suppress(_ForbiddenError):
            errors = (await self._get("importErrors", limit=100)).get("import_errors", [])
            found = (_OUR_ERROR.search(error["stack_trace"]) for error in errors)
            return list(dict.fromkeys(match[1].strip() for match in found if match))
        return []

    async def is_ours(self, dag_id: str) -> bool:
        return any(tag["name"] == TAG for tag in (await self._get("dags", dag_id)).get("tags", []))

    async def reporting_task(self, dag_id: str) -> ReportingTask | None:
        if found := _reporting(await self._get("dags", dag_id, "tasks", PLAN_TASK)):
            return found
        tasks = (await self._get("dags", dag_id, "tasks")).get("tasks", [])
        return next(filter(None, map(_reporting, tasks)), None)

    async def dag_run_state(self, dag_id: str, run_id: str) -> str | None:
        """None if there is no such DAG run."""
        return (await self._get("dags", dag_id, "dagRuns", run_id)).get("state")

    async def task_state(self, dag_id: str, run_id: str, task_id: str) -> str | None:
        return (await self._get("dags", dag_id, "dagRuns", run_id, "taskInstances", task_id)).get("state")

    async def last_log(self, dag_id: str, run_id: str, task_id: str, map_index: int) -> list[dict[str, Any]]:
        """The events of the task's latest try. Empty if it has not started."""
        task = ("dags", dag_id, "dagRuns", run_id, "taskInstances", task_id)
        instance = await self._get(*task, *([str(map_index)] if map_index >= 0 else []))
        if not (tries := instance.get("try_number")):
            return []
        log = await self._get(*task, "logs", str(tries), map_index=map_index, full_content="true")
        return [event if isinstance(event, dict) else {"event": event} for event in log.get("content", [])]

    async def xcom(self, dag_id: str, run_id: str, task_id: str, key: str) -> str:
        """Empty if there is none."""
        task = ("dags", dag_id, "dagRuns", run_id, "taskInstances", task_id)
        return str((await self._get(*task, "xcomEntries", key)).get("value") or "")

    async def _get(self, *path: str, **query: str | int) -> dict[str, Any]:
        """Empty if there is no such thing."""
        url = "/".join([f"http://localhost{airflow_path()}/api/v2", *(quote(part, safe="") for part in path)])
        async with httpx.AsyncClient(transport=self._transport, headers=self._headers) as client:
            response = await client.get(url, params=query)
        match response.status_code:
            case 200:
                return dict(response.json())
            case 404:
                return {}
            case 401:
                raise HTTPException(401)
            case 403:
                raise _ForbiddenError
            case status:
                raise HTTPException(502, f"Airflow's API answered {status}. See the API server's log.")


def _reporting(task: dict[str, Any]) -> ReportingTask | None:
    """From the task's definition, which only the DAG's author controls. Users can edit conf and XComs."""
    folder = (task.get("params") or {}).get(REPORTS_PARAM, {}).get("value")
    return ReportingTask(task.get("task_id", PLAN_TASK), folder) if isinstance(folder, str) else None
