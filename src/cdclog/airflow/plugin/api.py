"""Serves the reports inside Airflow's API server, which puts no login in front of a plugin's routes."""

import logging
import re
from dataclasses import replace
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
from cdclog.airflow.links import NO_RUN_KEY, RUN_KEY, airflow_path, plugin_path
from cdclog.airflow.plugin.rest_api import RestApi
from cdclog.errors import InputError
from cdclog.paths import is_uri
from cdclog.report.models import Notice, Tone
from cdclog.report.render import render_notice
from cdclog.state_store.lineage import DagRun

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
_LOG_EVENTS = 1000  # the last
_NO_SUCH_REPORT = "There is no such report."
_PAGE_NAME = re.compile(r"index\.html|run-[0-9]{1,18}\.html")

logger = logging.getLogger(__name__)

app = FastAPI(openapi_url=None, redirect_slashes=False)
# A report shows rows, as a task's log may, so it takes the same permission.
may_read_task_logs = requires_access_dag("GET", DagAccessEntity.TASK_LOGS)
of_dag = APIRouter(prefix="/dags/{dag_id}", dependencies=[Depends(may_read_task_logs)])
Airflow = Annotated[RestApi, Depends()]


@app.get("/", dependencies=[Depends(get_user)])
async def menu(airflow: Airflow) -> Response:
    errors = await airflow.import_errors()
    dag_ids = await airflow.pipelines(with_stale=bool(errors))
    links = {f"The reports of {dag_id}": _url(dag_id, _INDEX) for dag_id in dag_ids}
    if errors:
        remedy = "No run of it can start until that is fixed. Airflow then loads it again by itself."
        return _notice(Notice("A cdclog DAG cannot be loaded.", [*errors, remedy], links, Tone.BAD))
    if len(dag_ids) == 1:
        return RedirectResponse(_url(dag_ids[0], _INDEX), headers=HEADERS)
    title = "CDC reports" if links else "There is no cdclog pipeline that you may read."
    return _notice(Notice(title, links=links))


@of_dag.get("/runs/{run_id}")
async def report_of_dag_run(dag_id: str, run_id: str, airflow: Airflow) -> Response:
    if not (task := await airflow.reporting_task(dag_id)):
        if not await airflow.is_ours(dag_id):  # Airflow shows the tab on the runs of every DAG.
            raise HTTPException(404, "This DAG is not a cdclog pipeline, so its runs have no CDC report.")
        where = ["If it has made cdclog runs, each has a report in the list of all runs."]
        links = {"All runs": f"{plugin_path()}/"}
        return _notice(Notice("This DAG run has no report of its own.", where, links), 404)
    dag_run = DagRun(dag_id, run_id, task.id, airflow_path())
    if not (run := await airflow.xcom(dag_id, run_id, task.id, RUN_KEY)).isdecimal():
        notice = await _why_no_run(airflow, dag_run, task.id)
    elif await run_in_threadpool(_read, f"{task.folder}/run-{int(run)}.html") is None:
        notice = Notice(f"Run {run} has no report yet.", ["The DAG's last task writes it."], is_pending=True)
    else:
        return RedirectResponse(_url(dag_id, f"run-{int(run)}.html"), headers=HEADERS)
    links = {f"The log of {task.id}": dag_run.log_url(task.id), "All runs": _url(dag_id, _INDEX)}
    return _notice(replace(notice, links=links), 404)


async def _why_no_run(airflow: RestApi, dag_run: DagRun, task_id: str) -> Notice:
    ids = dag_run.dag_id, dag_run.run_id
    if not (run_state := await airflow.dag_run_state(*ids)):
        raise HTTPException(404, "There is no such DAG run.")
    state = await airflow.task_state(*ids, task_id)
    if state == "skipped" and (why := await airflow.xcom(*ids, task_id, NO_RUN_KEY)):
        title, *details = why.splitlines()
        return Notice(title, details)
    if state in ("skipped", "success"):
        return Notice("This DAG run began no cdclog run.", [f"The log of {task_id} says why."])
    if state == "up_for_retry":
        return Notice(f"The task {task_id} failed, and will be tried again.", [], {}, Tone.WARNING, True)
    if run_state == "failed" or state in ("failed", "upstream_failed"):
        culprit = task_id if state == "failed" else "the task that failed"
        details = [f"The log of {culprit} says why."]
        return Notice("This DAG run failed before it began a cdclog run.", details, tone=Tone.BAD)
    if run_state == "queued":
        details = ["It starts once the DAG is not paused, and its earlier runs have ended."]
        return Notice("This DAG run is queued, and has not looked for input yet.", details, is_pending=True)
    if run_state == "running":
        return Notice("This DAG run has not finished looking for input.", is_pending=True)
    return Notice(f"This DAG run ended before the task {task_id} ran.")


@of_dag.get("/runs/{run_id}/logs/{task_id}")
async def task_log(dag_id: str, run_id: str, task_id: str, airflow: Airflow, map_index: int = -1) -> Response:
    """Airflow keeps a plugin's links inside its frame, where its own page has room for two lines of a log."""
    if not (events := await airflow.last_log(dag_id, run_id, task_id, map_index)):
        raise HTTPException(404, f"The task {task_id} has no log in this DAG run.")
    lines = [
        f"{event.get('timestamp') or ''} {event.get('level', '').upper()} {event['event']}".strip()
        for event in events[-_LOG_EVENTS:]
        if not event["event"].startswith(("::group::", "::endgroup::"))
    ]
    errors = [
        f"{error['exc_type']}: {error['exc_value']}"
        for event in events
        for error in event.get("error_detail", ())
    ]
    page = f"{DagRun(dag_id, run_id, airflow_url=airflow_path()).url}/tasks/{quote(task_id)}"
    links = {
        "The report": f"{plugin_path()}/dags/{quote(dag_id)}/runs/{quote(run_id, safe='')}",
        "The whole log, in Airflow": page if map_index < 0 else f"{page}/mapped/{map_index}",
    }
    tone = Tone.BAD if errors else Tone.NEUTRAL
    return _notice(Notice(f"The log of {task_id}", errors[:1], links, tone, log=lines))


@of_dag.get("/reports/{name}")
async def page(dag_id: str, name: str, airflow: Airflow) -> Response:
    if not _PAGE_NAME.fullmatch(name) or not (task := await airflow.reporting_task(dag_id)):
        raise HTTPException(404, _NO_SUCH_REPORT)
    if (content := await run_in_threadpool(_read, f"{task.folder}/{name}")) is None:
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
    return _notice(Notice(message), error.status_code)


def _url(dag_id: str, name: str) -> str:
    return f"{plugin_path()}/dags/{quote(dag_id)}/reports/{name}"


def _notice(notice: Notice, status: int = 200) -> Response:
    return HTMLResponse(render_notice(notice), status, HEADERS)


app.include_router(of_dag)
