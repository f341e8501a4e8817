"""What the plugin needs to know about DAGs and their runs, from Airflow's public REST API."""

from contextlib import suppress
from typing import Any
from urllib.parse import quote

import httpx
from fastapi import HTTPException, Request

from cdclog.airflow.links import PLAN_TASK, REPORTS_PARAM, RUN_KEY, TAG, airflow_path

_PASSED_ON = (b"authorization", b"cookie", b"host")


class _ForbiddenError(HTTPException):
    def __init__(self) -> None:
        super().__init__(403, "A report takes the permissions to read its DAG's tasks, task logs and XComs.")


class RestApi:
    """Calls stay in the process and carry the caller's credentials: the plugin has no rights of its own."""

    def __init__(self, request: Request) -> None:
        self._transport = httpx.ASGITransport(request.scope["airflow_app"], raise_app_exceptions=False)
        self._headers = [pair for pair in request.headers.raw if pair[0] in _PASSED_ON]

    async def pipelines(self) -> list[str]:
        tagged: list[str] = []
        while page := (await self._get("dags", tags=TAG, order_by="dag_id", offset=len(tagged))).get("dags"):
            tagged += [dag["dag_id"] for dag in page]
        found = []
        for dag_id in tagged:
            with suppress(_ForbiddenError):
                if await self.reports_folder(dag_id):
                    found.append(dag_id)
        return found

    async def reports_folder(self, dag_id: str) -> str | None:
        """None unless the DAG is a cdclog pipeline.

        It comes from the task's definition, which only the DAG's author controls. Users can edit a run's conf
        and its XComs.
        """
        task = await self._get("dags", dag_id, "tasks", PLAN_TASK)
        folder = (task.get("params") or {}).get(REPORTS_PARAM, {}).get("value")
        return folder if isinstance(folder, str) else None

    async def planned_run(self, dag_id: str, run_id: str) -> int | None:
        task = ("dags", dag_id, "dagRuns", run_id, "taskInstances", PLAN_TASK)
        value = str((await self._get(*task, "xcomEntries", RUN_KEY)).get("value"))
        return int(value) if value.isdecimal() else None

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
