"""Serves the reports inside Airflow's API server, which puts no login in front of a plugin's routes."""

import logging
import re
from html import escape
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import get_user, requires_access_dag
from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from pyarrow import ArrowException
from starlette.exceptions import HTTPException

from cdclog import filesystem
from cdclog.airflow.links import plugin_path
from cdclog.airflow.plugin.rest_api import RestApi
from cdclog.errors import InputError
from cdclog.paths import is_uri

# Reports quote the users' data. They are escaped, and should that ever fail, nothing in them can run or load.
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "private, no-store",
}
_INDEX = "index.html"
_NO_SUCH_REPORT = "There is no such report."
_PAGE_NAME = re.compile(r"index\.html|run-[0-9]{1,18}\.html")
_NOTICE = """<!doctype html><html lang="en"><meta charset="utf-8"><title>CDC reports</title>
<meta name="color-scheme" content="light dark">
<body style="font: 15px/1.5 system-ui, sans-serif; margin: 2rem">{}</body></html>"""

logger = logging.getLogger(__name__)

app = FastAPI(openapi_url=None, redirect_slashes=False)
# A report shows rows, as a task's log may, so it takes the same permission.
may_read_task_logs = requires_access_dag("GET", DagAccessEntity.TASK_LOGS)
of_dag = APIRouter(prefix="/dags/{dag_id}", dependencies=[Depends(may_read_task_logs)])
Airflow = Annotated[RestApi, Depends()]


@app.get("/", dependencies=[Depends(get_user)])
async def menu(airflow: Airflow) -> Response:
    if not (dag_ids := await airflow.pipelines()):
        return _notice("<p>There is no cdclog pipeline that you may read.</p>")
    if len(dag_ids) == 1:
        return RedirectResponse(_url(dag_ids[0], _INDEX), headers=HEADERS)
    items = "".join(f'<li><a href="{escape(_url(id_, _INDEX))}">{escape(id_)}</a></li>' for id_ in dag_ids)
    return _notice(f"<h1>CDC reports</h1><ul>{items}</ul>")


@of_dag.get("/runs/{run_id}")
async def report_of_dag_run(dag_id: str, run_id: str, airflow: Airflow) -> Response:
    if not (folder := await airflow.reports_folder(dag_id)):
        # Airflow shows the tab on the runs of every DAG.
        raise HTTPException(404, "This DAG is not a cdclog pipeline, so its runs have no CDC report.")
    if (run := await airflow.planned_run(dag_id, run_id)) is None:
        raise HTTPException(404, "This DAG run has no report: it found nothing new, or has not looked yet.")
    if await run_in_threadpool(_read, f"{folder}/run-{run}.html") is None:
        raise HTTPException(404, f"Run {run} has no report yet. The DAG's last task writes it.")
    return RedirectResponse(_url(dag_id, f"run-{run}.html"), headers=HEADERS)


@of_dag.get("/reports/{name}")
async def page(dag_id: str, name: str, airflow: Airflow) -> Response:
    if not _PAGE_NAME.fullmatch(name) or not (folder := await airflow.reports_folder(dag_id)):
        raise HTTPException(404, _NO_SUCH_REPORT)
    if (content := await run_in_threadpool(_read, f"{folder}/{name}")) is None:
        raise HTTPException(404, "No run has written a report yet." if name == _INDEX else _NO_SUCH_REPORT)
    return HTMLResponse(content, headers=HEADERS)


def _read(location: str) -> bytes | None:
    """None if there is no such file. A symbolic link counts as none, as it could lead anywhere."""
    path = filesystem.without_file_scheme(location)
    try:
        if (not is_uri(path) and Path(path).is_symlink()) or not filesystem.exists(location):
            return None
        with filesystem.open_input(location) as file:
            return file.read()
    except (OSError, ArrowException, InputError) as error:
        logger.error("Cannot read the report %s: %s", location, error)
        raise HTTPException(503, "The reports' storage cannot be read. See the API server's log.") from None


@app.exception_handler(HTTPException)
def error_page(_: Request, error: HTTPException) -> Response:
    message = "Log in to Airflow to see this report." if error.status_code == 401 else error.detail
    return _notice(f"<p>{escape(message)}</p>", error.status_code)


def _url(dag_id: str, name: str) -> str:
    return f"{plugin_path()}/dags/{quote(dag_id)}/reports/{name}"


def _notice(body: str, status: int = 200) -> Response:
    return HTMLResponse(_NOTICE.format(body), status, HEADERS)


app.include_router(of_dag)
