"""Serves the reports inside Airflow's API server, which puts no login in front of a plugin's routes."""

import re
from html import escape
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from starlette.exceptions import HTTPException

from cdclog.airflow.links import plugin_path
from cdclog.airflow.plugin import internals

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
_PAGE_NAME = re.compile(r"index\.html|run-[0-9]{1,18}\.html")
_NOTICE = """<!doctype html><html lang="en"><meta charset="utf-8"><title>CDC reports</title>
<meta name="color-scheme" content="light dark">
<body style="font: 15px/1.5 system-ui, sans-serif; margin: 2rem">{}</body></html>"""

app = FastAPI(openapi_url=None, redirect_slashes=False)
# A report shows rows, as a task's log may, so it takes the same permission.
of_dag = APIRouter(prefix="/dags/{dag_id}", dependencies=[Depends(internals.may_read_task_logs)])


@app.get("/")
def menu(dag_ids: Annotated[list[str], Depends(internals.readable_pipelines)]) -> Response:
    if not dag_ids:
        return _notice("<p>There is no cdclog pipeline that you may read.</p>")
    if len(dag_ids) == 1:
        return RedirectResponse(_url(dag_ids[0], _INDEX), headers=HEADERS)
    items = "".join(f'<li><a href="{escape(_url(id_, _INDEX))}">{escape(id_)}</a></li>' for id_ in dag_ids)
    return _notice(f"<h1>CDC reports</h1><ul>{items}</ul>")


@of_dag.get("/runs/{run_id}")
def report_of_dag_run(dag_id: str, run_id: str) -> Response:
    if not (folder := internals.reports_folder(dag_id)):
        # Airflow shows the tab on the runs of every DAG.
        raise HTTPException(404, "This DAG is not a cdclog pipeline, so its runs have no CDC report.")
    if (run := internals.planned_run(dag_id, run_id)) is None:
        raise HTTPException(404, "This DAG run has no report: it found nothing new, or has not looked yet.")
    if not (folder / f"run-{run}.html").exists():
        raise HTTPException(404, f"Run {run} has no report yet. The DAG's last task writes it.")
    return RedirectResponse(_url(dag_id, f"run-{run}.html"), headers=HEADERS)


@of_dag.get("/reports/{name}")
def page(dag_id: str, name: str) -> Response:
    folder = internals.reports_folder(dag_id)
    if not folder or not _PAGE_NAME.fullmatch(name) or (folder / name).is_symlink():
        raise HTTPException(404, "There is no such report.")
    try:
        return HTMLResponse((folder / name).read_bytes(), headers=HEADERS)
    except FileNotFoundError:
        missing = "No run has written a report yet." if name == _INDEX else "There is no such report."
        raise HTTPException(404, missing) from None


@app.exception_handler(HTTPException)
def error_page(_: Request, error: HTTPException) -> Response:
    message = "Log in to Airflow to see this report." if error.status_code == 401 else error.detail
    return _notice(f"<p>{escape(message)}</p>", error.status_code)


def _url(dag_id: str, name: str) -> str:
    return f"{plugin_path()}/dags/{quote(dag_id)}/reports/{name}"


def _notice(body: str, status: int = 200) -> Response:
    return HTMLResponse(_NOTICE.format(body), status, HEADERS)


app.include_router(of_dag)
