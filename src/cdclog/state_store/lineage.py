"""What a run was given, and by whom. It is stored as JSON, and holds no value of any row."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote

MAX_LISTED = 100  # inputs, and schema changes


@dataclass(frozen=True)
class DagRun:
    dag_id: str = ""
    run_id: str = ""
    task_id: str | None = None  # that does the whole run; None if each stage is a task
    airflow_url: str = ""  # empty if Airflow has no base URL, so that links work only in its own pages

    @property
    def url(self) -> str:
        return self.airflow_url + self._path

    def log_url(self, task_id: str, map_index: int | None = None) -> str:
        """The report plugin's page for the log of a stage's task, or of the one task that does them all."""
        page = f"{self.airflow_url}/cdclog{self._path}/logs/{quote(self.task_id or task_id, safe='')}"
        return page if map_index is None or self.task_id else f"{page}?map_index={map_index}"

    @property
    def _path(self) -> str:
        return f"/dags/{quote(self.dag_id, safe='')}/runs/{quote(self.run_id, safe='')}"


@dataclass(frozen=True)
class Lineage:
    command: str = "run"
    inputs: list[str] = field(default_factory=list)  # the first of the files and cluster tables that it read
    input_count: int = 0
    options: dict[str, Any] = field(default_factory=dict)  # those that are not at their defaults
    schema_changes: list[str] = field(default_factory=list)  # the first; if it failed, it only planned them
    schema_change_count: int = 0
    lasting_options: list[str] = field(default_factory=list)  # those that changed a table's cdc option
    dag_run: DagRun | None = None


_dag_run = ContextVar[DagRun | None]("dag_run", default=None)


@contextmanager
def started_by(dag_run: DagRun | None) -> Iterator[None]:
    """Every run that begins in the block records this DAG run, whichever command begins it."""
    token = _dag_run.set(dag_run)
    try:
        yield
    finally:
        _dag_run.reset(token)


def with_dag_run(lineage: Lineage) -> Lineage:
    return replace(lineage, dag_run=lineage.dag_run or _dag_run.get())
